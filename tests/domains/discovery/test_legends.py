"""Exports whose class names lie in a file beside the labels."""

import numpy as np
import pytest

from domains.errors import InputError
from tests.domains import ground
from tests.domains.ground import IMAGES, MASKS
from tests.domains.making import save

COLOURS = np.array([(0, 0, 0), (250, 50, 83), (61, 61, 245)], np.uint8)
SWAPPED = np.array([0, 2, 1], np.uint8)
SQUARE = "0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5"


def write_export(folder, masks, legend):
    for place, (image, mask) in enumerate(zip(IMAGES, masks, strict=True)):
        save(folder / f"JPEGImages/s{place}.png", image)
        save(folder / f"SegmentationClass/s{place}.png", mask)
        save(
            folder / f"SegmentationObject/s{place}.png",
            np.kron(np.arange(16, dtype="u1").reshape(4, 4), np.ones((8, 8), "u1")),
        )
    for name, text in legend.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder


CVAT = "# label:color_rgb:parts:actions\nbackground:0,0,0::\npond:61,61,245::\nRoofs:250,50,83::\n"


@pytest.mark.parametrize(
    ("masks", "legend"),
    [
        (COLOURS[MASKS], {"labelmap.txt": CVAT}),
        (SWAPPED[MASKS], {"labelmap.txt": CVAT}),
        (
            SWAPPED[MASKS],
            {"classes.csv": ";id;name;about\n7;0;ground;any\n8;1;pond;a b\n9;2;roof;c"},
        ),
        (SWAPPED[MASKS], {"class_names.txt": "_background_\npond\nroof\n"}),
        (SWAPPED[MASKS], {"_classes.csv": "Pixel Value, Class\n0, background\n1, pond\n2, roof"}),
        (
            COLOURS[MASKS],
            {"class_dict.csv": "name,r,g,b\nground,0,0,0\nroof,250,50,83\npond,61,61,245"},
        ),
    ],
)
def test_a_tools_names_decide_the_classes_whatever_their_order(tmp_path, masks, legend):
    np.testing.assert_array_equal(ground.read(write_export(tmp_path, masks, legend))[1], MASKS)


def test_labels_may_use_a_tools_names_and_one_left_out_is_refused(tmp_path):
    write_export(tmp_path, COLOURS[MASKS], {"labelmap.txt": CVAT.replace("pond", "lake")})
    with pytest.raises(InputError, match="no class declares"):
        ground.read(tmp_path)
    np.testing.assert_array_equal(ground.read(tmp_path, labels={"lake": "pond"})[1], MASKS)


def write_yolo(folder, names, line=SQUARE):
    for place, image in enumerate(IMAGES):
        split = ("train", "valid", "test")[place // 2]
        save(folder / f"{split}/images/s{place}.png", image)
        (folder / split / "labels").mkdir(exist_ok=True)
        if place != 1:
            (folder / f"{split}/labels/s{place}.txt").write_text(
                f"{place % 2} {line}\n" * (place < 5)
            )
    for name, text in names.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ({"data.yaml": "nc: 2\nnames: [pond, roof]"}, (2, 1)),
        ({"dataset.yml": "names:\n  0: roof\n  1: pond"}, (1, 2)),
        ({"classes.txt": "pond\nroof\n"}, (2, 1)),
        ({}, (1, 2)),
    ],
)
def test_yolos_polygons_take_their_images_size_and_their_names(tmp_path, names, numbers):
    expected = np.zeros_like(MASKS)
    for place in (0, 2, 3, 4):
        expected[place, 8:16, 8:24] = numbers[place % 2]
    _, masks, notes = ground.read(write_yolo(tmp_path, names))
    np.testing.assert_array_equal(masks, expected[[4, 5, 0, 1, 2, 3]])
    assert "No file labels train/images/s1.png" in notes


@pytest.mark.parametrize(
    ("names", "line", "words"),
    [
        ({}, "0.5 0.5 0.2 0.2", "boxes, and no polygons"),
        ({}, "8 8 24 8 24 16", "not shares"),
        ({"data.yaml": "names: [roof, car]"}, SQUARE, "no class declares: car"),
    ],
)
def test_doubtful_yolo_labels_are_refused(tmp_path, names, line, words):
    with pytest.raises(InputError, match=words):
        ground.read(write_yolo(tmp_path, names, line))
