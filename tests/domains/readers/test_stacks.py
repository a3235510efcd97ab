"""Scenes of several files, arrays, and values that would be misread in silence."""

import numpy as np
import pytest
from PIL import Image

from domains.errors import InputError
from domains.outputs.geotiffs import georeferencing
from domains.outputs.masks import mask_suffix
from orchestrator.deploy.scenes import find_scenes
from tests.domains import ground
from tests.domains.ground import IMAGES, MASKS, grid, raster
from tests.learning.rig import blueprint


@pytest.mark.parametrize("name", ["s{}_{}.tif", "s{}/{}.tif"])
@pytest.mark.parametrize(
    "bands", [("B02", "B8A", "B11"), ("red", "green", "blue"), ("B2_10m", "B03_10m", "B11_20m")]
)
def test_a_file_for_each_band_makes_one_scene(name, bands, tmp_path):
    expected = IMAGES.copy()
    expected[..., 2] = IMAGES[:, ::2, ::2, 2].repeat(2, 1).repeat(2, 2)
    for place, image in enumerate(IMAGES):
        for number, (band, step) in enumerate(zip(bands, (1, 1, 2), strict=True)):
            path = tmp_path / "images" / name.format(place, band)
            raster(path, image[::step, ::step, number], grid(place, step))
    ground.write(tmp_path, "masks", MASKS)
    images, masks, notes = ground.read(tmp_path)
    np.testing.assert_array_equal(images, expected)
    np.testing.assert_array_equal(masks, MASKS)
    assert not notes
    tasks = find_scenes([str(tmp_path / "images")], (), blueprint())
    assert [(t.name.name, t.scene.header.bands) for t in tasks] == [
        (f"s{n}.tif", 3) for n in range(6)
    ]


def test_tiles_that_are_only_named_like_bands_stay_apart(tmp_path):
    for place in range(6):
        for kind, pixels in (("images", IMAGES[..., 0]), ("masks", MASKS)):
            raster(tmp_path / f"{kind}/sheet_B{place}.tif", pixels[place], grid(place))
    np.testing.assert_array_equal(ground.read(tmp_path)[0], IMAGES[..., :1])


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_arrays_are_scenes_and_masks(first, save, tmp_path):
    for kind, arrays in (
        ("images", IMAGES.transpose(0, 3, 1, 2) if first else IMAGES),
        ("masks", MASKS.astype(int)),
    ):
        (tmp_path / kind).mkdir()
        for place, values in enumerate(arrays):
            save(tmp_path / kind / f"s{place}", values)
    images, masks, _ = ground.read(tmp_path)
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(masks, MASKS)


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    ground.write(tmp_path, "masks", MASKS[:1])
    (tmp_path / "images").mkdir()
    np.save(tmp_path / "images/s0", np.array([[{}]]))
    with pytest.raises(InputError, match=r"s0\.npy cannot be decoded"):
        ground.splits_of(tmp_path)


@pytest.mark.parametrize(
    ("kind", "fill"), [("int16", -32768), ("float32", -9999), ("float32", np.finfo("float32").min)]
)
def test_an_untagged_fill_is_refused_with_the_setting_that_mends_it(kind, fill, tmp_path):
    images = IMAGES.astype(kind)
    images[:, :2] = fill
    ground.write(tmp_path, arrays=images)
    ground.write(tmp_path, "masks", MASKS)
    with pytest.raises(InputError, match="looks like a fill") as refusal:
        ground.read(tmp_path, range=[0, 255])
    nodata = str(refusal.value).partition("nodata: ")[2].partition("`")[0]
    masks = ground.read(tmp_path, nodata=float(nodata))[1]
    assert (masks[:, :2] == 255).all()
    np.testing.assert_array_equal(masks[:, 2:], MASKS[:, 2:])


@pytest.mark.parametrize(
    ("gain", "offset", "is_problem"), [(1e-4, 0, True), (1, 5000, True), (0.01, 1310, False)]
)
def test_a_scene_that_is_clipped_flat_is_named(gain, offset, is_problem, tmp_path):
    images = IMAGES + np.float32(1000)
    images[3] = images[3] * gain + offset
    ground.write(tmp_path, arrays=images)
    ground.write(tmp_path, "masks", MASKS)
    notes = ground.read(tmp_path, range=[1000, 1300])[2]
    assert "values of images/s3.tif lie outside" in notes
    assert ("s3.tif has values of about" in notes) == is_problem


def test_a_pictures_world_file_places_its_mask(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.jpg")
    (tmp_path / "a.jgw").write_text("1\n0\n0\n-1\n368000.5\n5806999.5\n")
    (task,) = find_scenes([str(tmp_path / "a.jpg")], (), blueprint())
    assert (mask_suffix(task.scene), georeferencing(task.scene)) == (".tif", {"transform": grid(0)})
