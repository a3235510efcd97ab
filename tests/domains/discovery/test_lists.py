"""Splits that are listed, and splits of scenes that cover the same ground."""

import pytest

from domains.errors import InputError
from tests.domains import ground
from tests.domains.ground import IMAGES, MASKS, grid, raster

LISTED = {"train": [0, 2, 5], "val": [1], "test": [3]}


def lists(pattern, line, heading=""):
    return {
        pattern.format(split): heading + "".join(line.format(n=n) for n in places)
        for split, places in LISTED.items()
    }


def table(heading, line):
    rows = (line.format(n=n, split=split) for split, places in LISTED.items() for n in places)
    return {"meta.csv": heading + "".join(rows)}


def places_in(folder, files=(), **settings):
    ground.write(folder)
    ground.write(folder, "masks", MASKS)
    for name, text in dict(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    splits = ground.splits_of(folder, **settings).items()
    return {name: [int(scene.name[-5]) for scene in split.scenes] for name, split in splits}


@pytest.mark.parametrize(
    "files",
    [
        lists("{}.txt", "s{n}\r\n", "\ufeff"),
        lists("splits/{}_list.txt", "/old/disk/images/s{n}.tif masks/s{n}.tif\n"),
        lists("ImageSets/Segmentation/{}.txt", "s{n}\n") | {"ImageSets/Main/train.txt": "s1\n"},
        lists("{}.csv", "7,images\\s{n}.tif\n", "id,file\n"),
        table("index;name;set\n", "1;s{n};{split}\n"),
        table("", "{split},s{n}.tif\n"),
    ],
)
def test_lists_are_followed(files, tmp_path):
    assert places_in(tmp_path, files) == LISTED


def test_a_log_is_no_list_and_lists_can_be_passed_over(tmp_path):
    drawn = places_in(tmp_path)
    assert places_in(tmp_path, {"train.txt": "epoch 1: 0.5\n"}) == drawn != LISTED
    assert places_in(tmp_path, lists("{}.txt", "s{n}\n"), splits="none") == drawn


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.txt": "s0\ns9\n"}, "'s9' in the train list is no scene"),
        ({"train.txt": "s0\ns1\n", "val.txt": "s1\n"}, "lists images/s1.tif for train and val"),
        ({"a/train.txt": "s0\n", "b/train.txt": "s1\n"}, "several sets of split lists: a, b"),
    ],
)
def test_lists_that_cannot_be_followed_are_refused(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        places_in(tmp_path, files)


def write_at(folder, places):
    for number, place in enumerate(places):
        raster(
            folder / f"images/s{number}.tif", IMAGES[number % 6] // (1 + number // 6), grid(place)
        )
        raster(folder / f"masks/s{number}.tif", MASKS[number % 6], grid(place))


def test_scenes_of_the_same_ground_are_drawn_together(tmp_path):
    places = [*range(0, 18, 3), *range(0, 18, 3), *(n + 0.5 for n in range(0, 18, 3))]
    write_at(tmp_path, places)
    splits = ground.splits_of(tmp_path).values()
    grounds = [{int(places[int(scene.name[8:-4])]) for scene in split.scenes} for split in splits]
    assert sum(map(len, grounds)) == 6
    assert not any(split.notes for split in splits)


def test_tiles_that_all_overlap_are_refused_unless_allowed(tmp_path):
    write_at(tmp_path, [n / 2 for n in range(6)])
    with pytest.raises(InputError, match="overlap so much"):
        ground.splits_of(tmp_path)
    assert len(ground.splits_of(tmp_path, may_overlap=True)) == 3


def test_an_overlap_between_given_splits_is_named(tmp_path):
    write_at(tmp_path / "train", [0])
    raster(tmp_path / "val/images/v.tif", IMAGES[1], grid(0.75))
    raster(tmp_path / "val/masks/v.tif", MASKS[1], grid(0.75))
    (note,) = ground.splits_of(tmp_path)["val"].notes
    assert "train/images/s0.tif (train) and val/images/v.tif (val) by 25.0%" in note
