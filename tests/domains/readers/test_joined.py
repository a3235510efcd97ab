"""Scenes of several pictures: other sensors, and two dates."""

import numpy as np
import pytest

from domains.errors import InputError
from domains.readers.changes import draw_change
from tests.domains import ground
from tests.domains.ground import IMAGES, MASKS, SIDE, grid, raster
from tests.domains.making import save

LATER = IMAGES[:, ::-1]


def write_pairs(folder, first="A", last="B", label="label", suffix=".png"):
    for place, pictures in enumerate(zip(IMAGES, LATER, MASKS, strict=True)):
        for name, pixels in zip((first, last, label), pictures, strict=True):
            if suffix == ".tif":
                raster(folder / name / f"s{place}.tif", pixels, grid(place))
            else:
                save(folder / name / f"s{place}.png", pixels)
    return folder


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (("A", "B", "label"), {}),
        (("A", "B", "label", ".tif"), {}),
        (("x/before", "x/after", "x/masks"), {}),
        (("Image1", "Image2", "gt"), {}),
        (("A", "B", "OUT"), {"masks": "OUT"}),
        (("2016", "2012", "labels"), {"dates": ["2016", "2012"]}),
    ],
)
def test_two_dates_are_one_scene_with_the_earlier_first(tmp_path, names, settings):
    images, masks, _ = ground.read(write_pairs(tmp_path, *names), **settings)
    np.testing.assert_array_equal(images, np.concatenate([IMAGES, LATER], 3))
    np.testing.assert_array_equal(masks, MASKS)
    assert ground.splits_of(tmp_path, **settings)["train"].dates == 2


def test_bands_and_a_range_serve_both_dates_and_alpha_is_a_gap(tmp_path):
    alpha = 255 * np.tri(SIDE, dtype=np.uint8)
    save(write_pairs(tmp_path) / "B/s0.png", np.dstack([LATER[0], alpha]))
    images, masks, _ = ground.read(tmp_path, bands=[3, 1], range=[[0, 255], [0, 510]])
    expected = np.concatenate([IMAGES, LATER], 3)[..., [2, 0, 5, 3]] * [257, 128.5, 257, 128.5]
    assert np.abs(images - expected)[1:].max() <= 1
    np.testing.assert_array_equal(masks[0] == 255, alpha == 0)


def test_unchanged_ground_has_the_same_values_in_both_dates(tmp_path):
    ground.write(tmp_path, "A", IMAGES * np.uint16(9))
    ground.write(
        tmp_path, "B", np.where(MASKS[..., None], IMAGES * np.uint16(20), IMAGES * np.uint16(9))
    )
    ground.write(tmp_path, "label", MASKS)
    same = ground.read(tmp_path)[0][MASKS == 0]
    np.testing.assert_array_equal(same[:, :3], same[:, 3:])


@pytest.mark.parametrize(
    ("pixels", "words"),
    [(None, "has no partner among"), (LATER[1, :9], "one size"), (LATER[1, ..., 0], "later date")],
)
def test_a_date_that_is_missing_or_unlike_the_other_is_named(tmp_path, pixels, words):
    (write_pairs(tmp_path) / "B/s1.png").unlink()
    if pixels is None:
        assert len(ground.read(tmp_path, unpaired="skip")[0]) == 5
    else:
        save(tmp_path / "B/s1.png", pixels)
    with pytest.raises(InputError, match=rf"s1\.png.*{words}"):
        ground.read(tmp_path)


def test_optical_radar_and_one_coarse_height_raster_meet_on_the_first_grid(tmp_path):
    radar, heights = (
        IMAGES[..., :2].astype(np.float32)[::-1],
        np.arange(8 * 44).reshape(8, 44) % 255,
    )
    ground.write(tmp_path, "optical")
    ground.write(tmp_path, "radar", radar)
    ground.write(tmp_path, "labels", MASKS)
    raster(tmp_path / "dem.tif", heights.astype(np.int16), grid(0, 4))
    images, masks, _ = ground.read(tmp_path, images=["optical", "radar", "dem.tif"], range=[0, 255])
    fine = heights.repeat(4, 0).repeat(4, 1)
    expected = np.dstack([np.hstack(IMAGES)[:, :176], np.hstack(radar)[:, :176], fine])
    np.testing.assert_array_equal(np.hstack(images)[:, :176], 257 * expected)
    assert (np.hstack(masks)[:, 176:] == 255).all()


def test_scenes_of_several_sensors_meet_at_a_ground_resolution(tmp_path):
    for place, pixel in enumerate([1, 0.5, 2, 1.02, 0.5, 1]):
        raster(tmp_path / f"images/s{place}.tif", IMAGES[place], grid(3 * place, pixel))
        raster(tmp_path / f"masks/s{place}.tif", MASKS[place], grid(3 * place, pixel))
    scenes = [
        s for split in ground.splits_of(tmp_path, scale="100 cm").values() for s in split.scenes
    ]
    assert [scene.zoom(1).shape[0] for scene in sorted(scenes)] == [32, 16, 64, 32, 16, 32]
    save(tmp_path / "images/s0.tif", IMAGES[0])
    with pytest.raises(InputError, match=r"s0\.tif has no CRS"):
        ground.splits_of(tmp_path, scale="1m")


def test_generated_changes_are_where_the_dates_differ():
    image, mask = draw_change("suburb", "a", 128, ["same", "built", "demolished"])
    difference = np.abs(image[..., :3].astype(int) - image[..., 3:]).mean(2)
    assert all(difference[mask == n].mean() > 1.5 * difference[mask == 0].mean() for n in (1, 2))
    np.testing.assert_array_equal(draw_change("suburb", "a", 128, ["same", "changed"])[1], mask > 0)
