import json

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio.warp import transform_geom

from domains.errors import InputError
from domains.patches import grid
from domains.patches.cutting import Patches, write_patches
from domains.settings import Cut
from tests.domains.making import THREE, UTM, noise, read_test, save, splits_of


def box(top, left, bottom, right):
    """The ground under these pixels."""
    return shapely.box(
        368000 + left / 2, 5807000 - bottom / 2, 368000 + right / 2, 5807000 - top / 2
    )


SHAPES = [box(2, 3, 14, 20) - box(5, 6, 8, 9), box(10, 16, 30, 40), box(900, 900, 910, 910)]
KINDS = ["house", "pond", "far away"]
TRUTH = np.zeros((24, 32), np.uint8)
TRUTH[2:14, 3:20], TRUTH[5:8, 6:9], TRUTH[10:, 16:] = 1, 0, 2


def write(path, crs="EPSG:4326", shapes=SHAPES, layer=None):
    outlines = [transform_geom(UTM["crs"], crs, shape) for shape in shapes]
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".geojson":
        features = [
            {"type": "Feature", "properties": {"kind": kind}, "geometry": outline}
            for kind, outline in zip(KINDS, outlines, strict=False)
        ]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    else:
        binary = shapely.to_wkb([shapely.geometry.shape(outline) for outline in outlines])
        kinds = [np.array(KINDS[: len(shapes)], object)]
        options = {"crs": crs, "layer": layer, "geometry_type": "Polygon"}
        pyogrio.raw.write(str(path), binary, kinds, ["kind"], **options)


@pytest.fixture
def root(tmp_path):
    save(tmp_path / "test/images/a.tif", noise(0), **UTM)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("all.geojson", "EPSG:4326"),
        ("test/labels/a.geojson", "EPSG:4326"),
        ("gis/all.gpkg", "EPSG:3857"),
        ("all.gpkg", "EPSG:32633"),
    ],
)
def test_footprints_land_on_their_pixels(root, name, crs):
    write(root / name, crs)
    assert np.array_equal(read_test(root)[1], TRUTH > 0)
    labels = {"house": "building", "pond": "water"}
    assert np.array_equal(read_test(root, THREE, attribute="kind", labels=labels)[1], TRUTH)


def test_windows_are_burnt_as_the_whole_is(root, monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_BYTES", 400)
    write(root / "all.geojson")
    write_patches(
        splits_of(root, wanted=["test"])["test"], Cut(size=8, stride=8), root / "o", threads=3
    )
    masks = Patches(root / "o").masks
    assert np.array_equal(masks.reshape(3, 4, 8, 8).swapaxes(1, 2).reshape(24, 32), TRUTH > 0)


def test_a_scene_with_no_footprints_is_background_and_noted(root):
    write(root / "test/labels/a.geojson", shapes=[])
    _, mask, facts = read_test(root)
    assert not mask.any()
    untouched, plain = facts["notes"]
    assert untouched.startswith("No shape touches test/images/a.tif")
    assert plain == "Every labelled test pixel is 'background'."


def test_one_of_several_layers_has_to_be_chosen(root):
    write(root / "all.gpkg", shapes=SHAPES[:1], layer="houses")
    write(root / "all.gpkg", shapes=SHAPES[1:], layer="ponds")
    with pytest.raises(InputError, match=r"houses, ponds\. Name one as `layer`"):
        read_test(root)
    assert np.array_equal(read_test(root, layer="ponds")[1], TRUTH == 2)


@pytest.mark.parametrize(
    ("written", "settings", "words"),
    [
        ({"crs": "EPSG:32633"}, {}, "names no CRS that fits"),
        ({"shapes": [SHAPES[1].exterior]}, {}, "lines or points"),
        ({}, {"attribute": "sort"}, "has the fields: kind"),
        ({}, {"attribute": "kind", "labels": {"house": "building"}}, "no class declares: pond"),
        ({}, {"classes": THREE}, "no class declares: inside"),
    ],
)
def test_doubtful_footprints_are_refused(root, written, settings, words):
    write(root / "all.geojson", **written)
    with pytest.raises(InputError, match=f"all.geojson.*{words}"):
        read_test(root, **settings)


def test_a_crs_kept_in_another_file_is_refused(root):
    crs = {"type": "link", "properties": {"href": "all.crs"}}
    (root / "all.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs}))
    with pytest.raises(InputError, match="links to its CRS"):
        read_test(root)


def test_an_image_with_no_crs_and_a_damaged_file_are_refused(root):
    (root / "all.geojson").write_text('{"type": "FeatureCollection", "features": [{"ty')
    with pytest.raises(InputError, match=r"all\.geojson cannot be read"):
        read_test(root)
    save(root / "test/images/a.tif", noise(0))
    with pytest.raises(InputError, match=r"a\.tif has no CRS"):
        read_test(root)
