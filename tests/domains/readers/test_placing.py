"""Labels that are laid on by their georeferencing."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio.raw
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import warp
from rasterio.crs import CRS
from rasterio.transform import Affine

from domains.errors import InputError
from tests.domains import ground
from tests.domains.ground import COUNT, MASKS, SIDE, UTM, grid, raster

ROW = np.hstack(MASKS)


@given(st.sampled_from([0.5, 1, 2, 4]), st.integers(0, 3), st.integers(0, 12))
@settings(max_examples=12)
def test_one_raster_of_any_pixel_size_and_extent_labels_all(tmp_path_factory, pixel, top, left):
    folder, top, left = tmp_path_factory.mktemp("d"), 4 * top, 4 * left
    ground.write(folder)
    part = ROW[top:, left:].repeat(2, 0).repeat(2, 1)[:: int(2 * pixel), :: int(2 * pixel)]
    raster(folder / "masks/city.tif", part, Affine.translation(left, -top) @ grid(0, pixel))
    expected = ROW.copy()
    expected[:top], expected[:, :left] = 255, 255
    _, masks, notes = ground.read(folder)
    np.testing.assert_array_equal(np.hstack(masks), expected[:, left // SIDE * SIDE :])
    assert ("images/s0.tif" in notes) == (left >= SIDE)


def test_a_raster_in_another_crs_gives_each_pixel_the_label_under_its_centre(tmp_path):
    ground.write(tmp_path)
    (west,), (north,) = warp.transform(UTM, "EPSG:4326", [367900], [5807100])
    labels, step = np.random.default_rng(0).integers(3, size=(60, 120), dtype=np.uint8), 6e-5
    raster(tmp_path / "masks/all.tif", labels, Affine(step, 0, west, 0, -step, north), "EPSG:4326")
    rows, columns = np.indices(ROW.shape).reshape(2, -1) + 0.5
    x, y = np.array(warp.transform(UTM, "EPSG:4326", 368000 + columns, 5807000 - rows))
    expected = labels[((north - y) / step).astype(int), ((x - west) / step).astype(int)]
    assert (np.hstack(ground.read(tmp_path)[1]).ravel() == expected).mean() > 0.999


def test_a_mask_that_lies_off_its_image_is_moved_and_keyed_as_such(tmp_path):
    ground.write(tmp_path)
    ground.write(tmp_path, "masks", MASKS)
    raster(tmp_path / "masks/s1.tif", MASKS[1], grid(1) @ Affine.translation(1, 0))
    found = ground.read(tmp_path)[1][1]
    np.testing.assert_array_equal(found, np.c_[np.full(SIDE, 255), MASKS[1][:, :-1]])
    raster(tmp_path / "masks/s1.tif", MASKS[1], grid(40))
    with pytest.raises(InputError, match=r"s1\.tif is georeferenced to other ground"):
        ground.splits_of(tmp_path)


def box(place, top, left, side):
    west = 368000 + place * SIDE + left
    return shapely.box(west, 5807000 - top - side, west + side, 5807000 - top)


def write_shapes(path, shapes, kinds):
    outlines = shapely.to_wkb(shapes)
    if path.suffix == ".parquet":
        column = {"encoding": "WKB", "crs": CRS.from_string(UTM).to_dict(projjson=True)}
        geo = json.dumps({"primary_column": "shape", "columns": {"shape": column}})
        pq.write_table(pa.table({"shape": outlines, "kind": kinds}, metadata={"geo": geo}), path)
    else:
        options = {"crs": UTM, "geometry_type": shapes[0].geom_type}
        options |= {"driver": "GeoJSON"} if path.suffix == ".json" else {}
        pyogrio.raw.write(path, outlines, [np.array(kinds, object)], ["kind"], **options)


@pytest.mark.parametrize("suffix", [".shp", ".fgb", ".parquet", ".gpkg", ".json"])
def test_each_vector_format_gives_the_same_masks(suffix, tmp_path):
    ground.write(tmp_path)
    shapes = [box(place, place, 3, 9) for place in range(COUNT - 1)]
    write_shapes(tmp_path / f"survey{suffix}", shapes, ["roof", "pond", "roof", "roof", "pond"])
    expected = np.zeros_like(MASKS)
    for place, number in enumerate([1, 2, 1, 1, 2]):
        expected[place, place : place + 9, 3:12] = number
    _, masks, notes = ground.read(tmp_path, attribute="kind")
    np.testing.assert_array_equal(masks, expected)
    assert "No shape touches images/s5.tif," in notes


def test_a_shapefiles_table_is_in_its_key_and_is_needed(tmp_path):
    ground.write(tmp_path)
    keys = set()
    for kind in ("roof", "pond"):
        write_shapes(tmp_path / "survey.shp", [box(0, 0, 0, 9)], [kind])
        keys.add(ground.splits_of(tmp_path, attribute="kind")["train"].fingerprint)
    assert len(keys) == 2
    (tmp_path / "survey.dbf").unlink()
    with pytest.raises(InputError, match=r"has no \.dbf file"):
        ground.read(tmp_path, attribute="kind")


def test_a_line_takes_a_width_and_nothing_counts_outside_the_area(tmp_path):
    ground.write(tmp_path)
    # It runs just north of the scenes, so only its width reaches them.
    line = shapely.LineString([(367000, 5807001), (369000, 5807001)])
    write_shapes(tmp_path / "roads.gpkg", [line], ["roof"])
    with pytest.raises(InputError, match="Give their `width`"):
        ground.read(tmp_path, attribute="kind")
    write_shapes(tmp_path / "done.gpkg", [box(0, 0, 0, 70)], ["any"])
    expected = np.full(ROW.shape, 255)
    expected[:, :70], expected[:2, :70] = 0, 1
    _, masks, _ = ground.read(tmp_path, attribute="kind", width=6, area="done.gpkg")
    np.testing.assert_array_equal(np.hstack(masks), expected[:, :96])


def test_label_tiles_of_other_names_and_grids_are_matched_by_place(tmp_path):
    ground.write(tmp_path)
    for number, left in enumerate(range(0, 144, 48)):
        place = Affine.translation(left, 0) @ grid(0)
        raster(tmp_path / f"labels/sheet-{number}.tif", ROW[:, left : left + 48], place)
    expected = np.where(np.arange(160) < 144, ROW[:, :160], 255)
    _, masks, notes = ground.read(tmp_path)
    np.testing.assert_array_equal(np.hstack(masks), expected)
    assert "no label reaches there: images/s5.tif" in notes


@pytest.mark.parametrize(
    ("names", "settings", "numbers"),
    [
        (["roof.shp", "pond.gpkg"], {}, [1, 2]),
        (["cell_7.fgb", "cell_12.fgb"], {"labels": {"inside": "pond"}}, [2, 2]),
        (["north.shp", "south.shp"], {"attribute": "kind"}, [2, 1]),
        (["north.shp", "south.shp"], {"labels": {"inside": "roof", "south": "pond"}}, [1, 2]),
    ],
)
def test_many_files_of_shapes_are_classes_or_districts(tmp_path, names, settings, numbers):
    ground.write(tmp_path)
    expected = np.zeros_like(MASKS)
    for place, (name, kind) in enumerate(zip(names, ["pond", "roof"], strict=True)):
        write_shapes(tmp_path / name, [box(place, 2, 2, 5), box(place + 2, 2, 2, 5)], [kind] * 2)
        expected[[place, place + 2], 2:7, 2:7] = numbers[place]
    np.testing.assert_array_equal(ground.read(tmp_path, **settings)[1], expected)


def test_a_file_of_shapes_that_no_class_names_is_not_burnt_in_unasked(tmp_path):
    ground.write(tmp_path)
    write_shapes(tmp_path / "roof.shp", [box(0, 2, 2, 5)], ["a"])
    write_shapes(tmp_path / "aoi.shp", [box(0, 0, 0, 200)], ["a"])
    with pytest.raises(InputError, match="no class declares: aoi"):
        ground.read(tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("driver", "name", "saved_as"),
    [
        ("GML", "a.gml", "a.gml"),
        ("KML", "a.kml", "a.kml"),
        ("LIBKML", "a.kmz", "a.kmz"),
        ("OpenFileGDB", "a.gdb", "a.gdb"),
        ("GeoJSONSeq", "a.geojsonl", "a.geojsonl"),
        ("ESRI Shapefile", "a.shp.zip", "download.zip"),
        ("GPKG", "a.gpkg", "labels.dat"),
        ("SQLite", "a.sqlite", "a.db"),
    ],
)
def test_shapes_are_known_by_their_content(tmp_path, driver, name, saved_as):
    ground.write(tmp_path)
    outlines = shapely.to_wkb([box(place, 2, 2, 5) for place in range(COUNT)])
    options = {"crs": UTM, "geometry_type": "Polygon", "driver": driver}
    pyogrio.raw.write(tmp_path / name, outlines, [], [], **options)
    (tmp_path / name).rename(tmp_path / saved_as)
    expected = np.zeros_like(MASKS)
    expected[:, 2:7, 2:7] = 1
    for masks in (None, saved_as):
        found = ground.read(tmp_path, labels={"inside": "roof"}, masks=masks)[1]
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "text", ['{"type": "gdal_streamed_alg"}', '{"a": "<OGRVRTDataSource>", "features": []}']
)
def test_a_file_that_only_points_to_other_data_is_refused(tmp_path, text):
    ground.write(tmp_path)
    (tmp_path / "all.geojson").write_text(text)
    with pytest.raises(InputError, match="only points to other data"):
        ground.read(tmp_path)


def test_each_years_picture_gets_its_own_shapes_and_both_are_held_out_alike(tmp_path):
    for year, left in ((2019, 0), (2023, 16)):
        raster(tmp_path / f"ortho_{year}.tif", ground.IMAGES[year % 6], grid(0))
        write_shapes(tmp_path / f"roofs_{year}.shp", [box(0, 0, left, 16)], ["a"])
    for split in ground.splits_of(tmp_path, labels={"inside": "roof"}).values():
        early, late = ([s for s in split.scenes if year in s.name] for year in ("2019", "2023"))
        assert [scene.region for scene in early] == [scene.region for scene in late]
        assert all(scene.mask.path.endswith("2019.shp") for scene in early)
