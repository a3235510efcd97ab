"""COCO's and labelme's files give the masks that their shapes were drawn from."""

import base64
import io
import json
from itertools import groupby

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as runs

from domains.errors import InputError
from tests.domains import ground
from tests.domains.ground import IMAGES, MASKS, SIDE


def save(folder, count=6):
    folder.mkdir(parents=True, exist_ok=True)
    for place in range(count):
        Image.fromarray(IMAGES[place]).save(folder / f"s{place}.png")


def outlines(mask):
    cells = np.argwhere(mask[::4, ::4]) * 4
    return [[x, y, x + 4, y, x + 4, y + 4, x, y + 4] for y, x in cells.tolist()]


def lengths(mask):
    counts = [len(list(run)) for _, run in groupby([False, *mask.T.ravel()])]
    return {"size": mask.shape, "counts": [counts[0] - 1, *counts[1:]]}


def packed(mask):
    found = runs.encode(np.asfortranarray(mask.astype(np.uint8)))
    return found | {"counts": found["counts"].decode()}


def coco(path, places, encode=outlines, name="s{}.png", names=("roof", "pond")):
    content = {
        "categories": [{"id": 10 + n, "name": each} for n, each in enumerate(names, 1)],
        "images": [
            {"id": n, "file_name": name.format(n), "height": SIDE, "width": SIDE} for n in places
        ],
        "annotations": [
            {"image_id": n, "category_id": 10 + c, "segmentation": encode(MASKS[n] == c)}
            for n in places
            for c in (1, 2)
        ],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("encode", [outlines, lengths, packed])
@pytest.mark.parametrize("name", ["s{}.png", "C:\\upload\\s{}.png"])
def test_coco_in_each_encoding(encode, name, tmp_path):
    save(tmp_path / "photos")
    coco(tmp_path / "annotations/instances_default.json", range(6), encode, name)
    np.testing.assert_array_equal(ground.read(tmp_path)[1], MASKS)


def test_cocos_files_give_the_splits_and_other_names_need_labels(tmp_path):
    save(tmp_path / "photos")
    for split, places in {"train2017": range(4), "val2017": [4]}.items():
        coco(tmp_path / f"annotations/instances_{split}.json", places, names=("house", "pond"))
    with pytest.raises(InputError, match="no class declares: house"):
        ground.read(tmp_path)
    labels = {"house": "roof", "pond": "pond"}
    assert {k: len(s.scenes) for k, s in ground.splits_of(tmp_path).items()} == {
        "train": 4,
        "val": 1,
    }
    _, masks, notes = ground.read(tmp_path, labels=labels)
    np.testing.assert_array_equal(masks, MASKS[:5])
    assert "not read: photos/s5.png" in notes


def test_an_edit_changes_only_its_own_splits_key(tmp_path):
    save(tmp_path)
    coco(tmp_path / "result.json", range(6))
    before = ground.splits_of(tmp_path)
    content = json.loads((tmp_path / "result.json").read_text())
    content["annotations"].pop()
    (tmp_path / "result.json").write_text(json.dumps(content))
    after = ground.splits_of(tmp_path)
    assert sum(before[name].fingerprint != after[name].fingerprint for name in before) == 1


@pytest.mark.parametrize(
    ("count", "encode", "message"),
    [(5, outlines, r"result.json#s5.png has no image"), (6, lambda mask: [], "is a box")],
)
def test_what_coco_lacks_is_named(count, encode, message, tmp_path):
    save(tmp_path, count)
    coco(tmp_path / "result.json", range(6), encode)
    with pytest.raises(InputError, match=message):
        ground.read(tmp_path)


def test_labelmes_shapes(tmp_path):
    save(tmp_path, 3)
    Image.new("L", (3, 2), 1).save(picture := io.BytesIO(), "PNG")
    shapes = [
        {"label": "roof", "shape_type": "rectangle", "points": [[12, 10], [2, 4]]},
        {"label": "_background_", "points": [[2, 4], [4, 4], [4, 6], [2, 6]]},
        {"label": "pond", "shape_type": "circle", "points": [[20, 20], [20, 25]]},
        {"label": "__ignore__", "shape_type": "mask", "points": [[0, 30], [2, 31]]},
    ]
    shapes[-1]["mask"] = base64.b64encode(picture.getvalue()).decode()
    for place in range(3):
        content = {"shapes": shapes, "imageHeight": SIDE, "imageWidth": SIDE}
        (tmp_path / f"s{place}.json").write_text(json.dumps(content), encoding="utf-8-sig")
    expected = 2 * (np.hypot(*np.indices((SIDE, SIDE)) - 19.5) < 5)
    expected[4:10, 2:12], expected[4:6, 2:4], expected[30:, :3] = 1, 0, 255
    np.testing.assert_array_equal(ground.read(tmp_path)[1][0], expected)


@pytest.mark.parametrize(
    ("name", "message"), [("labels/s0.txt", "YOLO"), ("labels/s0.xml", "CVAT")]
)
def test_another_format_is_named(name, message, tmp_path):
    save(tmp_path / "images")
    (tmp_path / "labels").mkdir()
    (tmp_path / name).write_text("0 0.1 0.1")
    with pytest.raises(InputError, match=f"{name} is .*{message}"):
        ground.splits_of(tmp_path)
