"""What `predict` writes for a GIS, beside plain ways to the same."""

import json
from itertools import pairwise

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import torch
from rasterio import features
from rasterio.transform import Affine

from domains.errors import InputError
from learning.experts.loading import load_network
from orchestrator import Predictor, predict
from tests.domains.ground import grid, raster
from tests.orchestrator.deploy.plain import picture
from tests.s3 import s3_bucket, upload

IMAGE = picture(120, 150, 7)[0]
TOWN = {"domain": "town", "precision": "fp32"}


def read(path):
    with rasterio.open(path) as file:
        return file.read().squeeze()


def write_tiles(folder, rows=(0, 50, 120), columns=(0, 40, 100, 150)):
    names = {}
    for top, bottom in pairwise(rows):
        for left, right in pairwise(columns):
            names[name := f"{top}_{left}.tif"] = np.s_[top:bottom, left:right]
            raster(folder / name, IMAGE[names[name]], grid(0) @ Affine.translation(left, top))
    return names


@pytest.fixture
def scene(tmp_path):
    raster(tmp_path / "scene.tif", IMAGE, grid(0))
    return tmp_path / "scene.tif"


def test_probabilities_are_the_networks_and_a_threshold_cuts_them(bundle, tmp_path):
    raster(tmp_path / "a.tif", IMAGE[:32, :32], grid(0), nodata=IMAGE[0, 0, 0])
    (mask,) = predict(
        bundle.folder, tmp_path / "a.tif", tmp_path / "o", probabilities=True, threshold=0.3, **TOWN
    )
    present = (IMAGE[:32, :32] != IMAGE[0, 0, 0]).all(2)
    network = load_network(
        bundle.blueprint.model_copy(update={"precision": "fp32"}),
        bundle.weights.read_bytes(),
        False,
    )
    with torch.no_grad():
        expected = network(network.standardise((IMAGE[:32, :32] * present[..., None])[None]))[
            0, 0
        ].sigmoid()
    found = read(tmp_path / "o/a.probabilities.tif")
    np.testing.assert_allclose(found, np.where(present, expected, np.nan), atol=1e-4)
    np.testing.assert_array_equal(read(mask), np.where(present, found > 0.3, 255))
    with pytest.raises(InputError, match="--threshold is a probability"):
        Predictor(bundle.folder, threshold=50)


def test_with_flips_a_mirrored_scene_gives_the_mirrored_mask(bundle):
    flipping, window = Predictor(bundle.folder, flips=True, precision="fp32"), IMAGE[:32, :32]
    for axis in (0, 1):
        mirrored = flipping(np.flip(window, axis), domain="town")
        np.testing.assert_array_equal(np.flip(mirrored, axis), flipping(window, domain="town"))


def test_a_large_mask_is_a_cog_with_overviews(bundle, tmp_path):
    raster(tmp_path / "a.tif", np.pad(IMAGE, ((0, 0), (0, 900), (0, 0))), grid(0))
    with rasterio.open(*predict(bundle.folder, tmp_path / "a.tif", tmp_path / "o", **TOWN)) as mask:
        assert (mask.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], mask.overviews(1)[:2]) == ("COG", [2, 4])


@pytest.mark.parametrize(("scale", "together"), [(1, 2048), (1, 45), (0.7, 45)])
def test_adjacent_tiles_get_what_their_mosaic_does(
    bundle, scene, tmp_path, monkeypatch, scale, together
):
    monkeypatch.setattr("orchestrator.deploy.tasks._TOGETHER", together)
    names, options = write_tiles(tmp_path / "tiles"), TOWN | {"scale": scale, "probabilities": True}
    predict(bundle.folder, scene, tmp_path / "whole", **options)
    whole, gaps = read(tmp_path / "whole/scene.probabilities.tif"), {}
    for neighbours in (True, False):
        predict(
            bundle.folder,
            tmp_path / "tiles",
            out := tmp_path / str(neighbours),
            neighbours=neighbours,
            **options,
        )
        found = {name: read(out / name.replace(".tif", ".probabilities.tif")) for name in names}
        gaps[neighbours] = max(abs(found[name] - whole[at]).max() for name, at in names.items())
    assert gaps[True] < 0.01 < 0.05 < gaps[False]


def test_scenes_that_overlap_are_each_predicted_from_their_own_pixels(bundle, tmp_path):
    for number, (name, left) in enumerate((("a", 0), ("b", 40))):
        pixels = np.random.default_rng(number).integers(1, 256, (64, 64, 3), np.uint8)
        raster(tmp_path / f"in/{name}.tif", pixels, grid(0) @ Affine.translation(left, 0))
    options = TOWN | {"probabilities": True}
    for neighbours in (True, False):
        predict(
            bundle.folder,
            tmp_path / "in",
            tmp_path / str(neighbours),
            neighbours=neighbours,
            **options,
        )
    for name in ("a", "b"):
        both = [read(tmp_path / f"{each}/{name}.probabilities.tif") for each in (True, False)]
        np.testing.assert_array_equal(*both)


def test_a_half_done_folder_is_resumed_and_a_damaged_tile_stops_no_other(
    bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr("orchestrator.deploy.tasks._TOGETHER", 30)
    write_tiles(tmp_path / "tiles", columns=(0, 40, 100, 140, 150))

    def written(**options):
        before = {path: path.stat().st_ino for path in (tmp_path / "o").glob("*.tif")}
        masks = predict(bundle.folder, tmp_path / "tiles", tmp_path / "o", **TOWN, **options)
        return {mask.stem for mask in masks if before.get(mask) != mask.stat().st_ino}

    assert len(written()) == 8
    (tmp_path / "o/0_40.tif").unlink()
    assert written() == {"0_40"}
    raster(tmp_path / "tiles/0_0.tif", IMAGE[:50, 40:80], grid(0))
    assert written() == {"0_0", "0_40", "50_0", "50_40"}
    assert len(written(threshold=0.4)) == 8
    (damaged := tmp_path / "tiles/0_0.tif").write_bytes(damaged.read_bytes()[:900])
    with pytest.raises(InputError, match="1 of 8 scenes failed"):
        written()


def test_polygons_are_simplified_sifted_and_have_their_mean_probability(bundle, scene, tmp_path):
    options = TOWN | {"probabilities": True, "min_area": 20}
    for _ in range(2):  # the second finds it sealed
        (mask,) = predict(bundle.folder, scene, tmp_path / "o", polygons="gpkg", **options)
    meta, _, outlines, (names, _, areas, sureness) = pyogrio.raw.read(tmp_path / "o/scene.gpkg")
    labels, chances = read(mask), read(tmp_path / "o/scene.probabilities.tif")
    regions = [
        shapely.geometry.shape(shape)
        for shape, _ in features.shapes(labels, labels == 1, transform=grid(0))
    ]
    large = [region for region in regions if region.area >= 20]
    assert (meta["crs"], set(names), len(outlines)) == ("EPSG:32633", {"roof"}, len(large))
    for region, outline, area, sure in zip(
        large, shapely.from_wkb(outlines), areas, sureness, strict=True
    ):
        inside = features.geometry_mask([region], labels.shape, grid(0), invert=True)
        assert (area, sure) == (region.area, pytest.approx(chances[inside].mean(), abs=0.003))
        assert outline.hausdorff_distance(region) <= 2
    assert shapely.count_coordinates(shapely.from_wkb(outlines)) < shapely.count_coordinates(large)
    predict(bundle.folder, scene, tmp_path / "o", polygons=True, **options)
    found = json.loads((tmp_path / "o/scene.geojson").read_text())["features"]
    assert [each["properties"]["confidence"] for each in found] == sureness.tolist()


def test_an_object_store_is_read_written_resumed_and_not_overwritten(bundle, tmp_path, capsys):
    names = write_tiles(tmp_path / "tiles")
    predict(bundle.folder, tmp_path / "tiles", tmp_path / "here", **TOWN)
    with s3_bucket() as (client, uri):
        upload(client, tmp_path / "tiles", tmp_path)
        for _ in range(2):
            masks = predict(bundle.folder, uri("tiles"), uri("masks"), **TOWN)
        assert "6 of 6 masks are up to date" in capsys.readouterr().err
        assert "hush" not in masks[0]
        for name in names:
            client.download_file("bucket", f"masks/{name}", tmp_path / "back.tif")
            np.testing.assert_array_equal(
                read(tmp_path / "back.tif"), read(tmp_path / "here" / name)
            )
        assert len(predict(bundle.folder, uri("tiles/0_0.tif"), tmp_path / "one", **TOWN)) == 1
        client.put_object(Bucket="bucket", Key="masks/0_0.tif", Body=b"mine")
        for out, words in (("masks", "would be lost"), ("tiles/masks", "among the scenes")):
            with pytest.raises(InputError, match=words):
                predict(bundle.folder, uri("tiles"), uri(out), **TOWN)
