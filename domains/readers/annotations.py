"""Labels as a labelling tool exports them: COCO's JSON, labelme's, and YOLO's polygons.

One image's part of a COCO file is named as in `result.json#images/a.png`.
"""

import base64
import hashlib
import io
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from domains import IGNORE
from domains.errors import InputError
from domains.readers.headers import File, Header, within_limits
from domains.readers.windows import Window
from domains.storage.files import open_file, stamp

COCO, LABELME, YOLO = "coco", "labelme", "yolo"
DRIVERS = COCO, LABELME, YOLO
MOST_BYTES = 2**31
_LABELME_WORDS = {"_background_": 0, "__ignore__": IGNORE}
_CIRCLE_CORNERS = 64
_LOADING = Lock()  # Threads share one file, and each would otherwise load it.


class Entry(NamedTuple):
    """One image of a COCO file."""

    height: int
    width: int
    things: list[tuple[str, Any]]
    """Each annotation's category, and its outlines or run lengths."""


def read_header(path: str) -> Header:
    """What a JSON file is, by its content: the driver is `json` if it holds no labels."""
    with _parsed(path) as content:
        keys = content.keys() if isinstance(content, dict) else set()
        if {"shapes", "imageHeight", "imageWidth"} <= keys:
            sides = int(content["imageHeight"]), int(content["imageWidth"])
            return within_limits(path, Header(LABELME, *sides))
        if {"images", "annotations", "categories"} <= keys:
            return Header(COCO)
        return Header("footprints" if {"features", "arcs"} & keys else "json")


def entries(file: File) -> Mapping[str, Entry]:
    """A COCO file's images, by their `file_name`."""
    with _LOADING:
        return _entries(file)


@lru_cache(maxsize=3)
def _entries(file: File) -> dict[str, Entry]:
    with _parsed(file.path) as content:
        names = {each["id"]: str(each["name"]) for each in content["categories"]}
        things = defaultdict(list)
        for each in content["annotations"]:
            if not each.get("segmentation"):
                raise ValueError(f"annotation {each.get('id')} is a box, with no segmentation")
            things[each["image_id"]].append((names[each["category_id"]], each["segmentation"]))
        found = {
            each["file_name"]: Entry(
                int(each["height"]), int(each["width"]), things.pop(each["id"], [])
            )
            for each in content["images"]
        }
        if things or len(found) < len(content["images"]):
            raise ValueError("its images repeat, or lack one that an annotation names")
        return found


def entry_file(path: str, whole: File) -> File:
    """One image's part of a COCO file, as a file."""
    name = path.removeprefix(f"{whole.path}#")
    if (entry := entries(whole).get(name)) is None:
        raise InputError(f"{whole.path} no longer lists {name}. Run the command again.")
    digest = hashlib.sha256(json.dumps(entry).encode()).hexdigest()
    return File(path, 0, digest, within_limits(path, Header(COCO, *entry[:2])), parts=(whole,))


def yolo_labels(image: File, text: File | None) -> File:
    """An image's YOLO file, which takes the image's size. With none, it shows no object."""
    header = Header(YOLO, *image.header.whole.shape)
    if text is None:
        return File(image.path, 0, "", header, parts=(image,))
    return File(text.path, text.size, text.digest, header, parts=(text,))


def names_in(file: File) -> list[str]:
    """The class name of each of an image's annotations."""
    return [name for name, _ in _things(file) if name not in _LABELME_WORDS]


def paint(file: File, window: Window, classes: Mapping[str, int]) -> np.ndarray:
    """A window of an image's mask. A pixel takes the last annotation over its centre."""
    from rasterio import errors, features

    mask, things = (
        np.full(file.header.whole.shape, classes.get("outside", 0), np.uint8),
        _things(file),
    )
    classes = {**_LABELME_WORDS, **classes}
    if unknown := sorted({name for name, _ in things} - classes.keys()):
        raise InputError(
            f"{file.path} has annotations that no class declares: {', '.join(unknown[:8])}. List "
            f"each in `labels`, as in `{unknown[0]}: ignore` or with a class's name."
        )
    warnings.filterwarnings("ignore", category=errors.NotGeoreferencedWarning)
    with _explained(file.path):
        for are_runs, some in groupby(things, lambda thing: isinstance(thing[1], dict)):
            if are_runs:
                for name, shape in some:
                    mask[_decoded(shape, mask.shape)] = classes[name]
            elif outlines := [(p, classes[name]) for name, shape in some for p in _polygons(shape)]:
                features.rasterize(outlines, out=mask)
    return mask[window.slices]


def _polygons(outlines: list[Any]) -> list[dict[str, Any]]:
    rings = (np.reshape(each, (-1, 2)).tolist() for each in outlines if np.size(each) > 4)
    return [{"type": "Polygon", "coordinates": [[*ring, ring[0]]]} for ring in rings]


def _things(file: File) -> list[tuple[str, Any]]:
    if file.header.driver == YOLO:
        return _yolo_things(file.parts[0], file.header) if file.digest else []
    if file.parts:
        return entries(file.parts[0])[file.path.removeprefix(f"{file.parts[0].path}#")].things
    with _parsed(file.path) as content:
        return [(str(shape["label"]), _outline(shape)) for shape in content["shapes"]]


def _yolo_things(text: File, header: Header) -> list[tuple[str, Any]]:
    """Each line has a class's number, and then corners as shares of the width and the height."""
    things = []
    with open_file(text.path) as stream, _explained(text.path):
        lines = stream.read(MOST_BYTES).decode("utf-8-sig").splitlines()
        for number, *words in filter(None, map(str.split, lines)):
            if len(words) < 6:
                raise ValueError("it has boxes, and no polygons")
            corners = np.array(words[: len(words) // 2 * 2], float).reshape(-1, 2)  # less any score
            if not (abs(corners - 0.5) < 1.5).all():
                raise ValueError("its corners are not shares of the image's sides")
            things.append((str(int(float(number))), [corners * (header.width, header.height)]))
    return things


def _outline(shape: dict[str, Any]) -> Any:
    """A labelme shape as COCO's list of outlines. One that is a picture stays as it is."""
    kind, points = shape.get("shape_type") or "polygon", shape["points"]
    if kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return [[(left, top), (right, top), (right, bottom), (left, bottom)]]
    if kind == "circle":
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
        return [points[0] + math.dist(*points) * np.c_[np.cos(angles), np.sin(angles)]]
    if kind not in ("polygon", "rectangle", "mask"):
        raise ValueError(f"'{shape['label']}' is a {kind}, which has no area")
    return shape if kind == "mask" else [points]


def _decoded(shape: dict[str, Any], size: tuple[int, ...]) -> np.ndarray:
    """Where COCO's run lengths, or a picture of labelme's, are true."""
    if "counts" not in shape:
        canvas, corner = Image.new("L", (size[1], size[0])), tuple(map(int, shape["points"][0]))
        picture = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
        canvas.paste(picture.convert("L"), (corner[0], corner[1]))
        return np.asarray(canvas) > 0
    from pycocotools import mask as runs

    if tuple(shape["size"]) != size:
        raise ValueError(f"a mask has the size {shape['size']}, which its image has not")
    is_plain = isinstance(shape["counts"], list)
    return runs.decode(runs.frPyObjects(shape, *size) if is_plain else shape) > 0


@contextmanager
def _parsed(path: str) -> Iterator[Any]:
    with open_file(path) as stream, _explained(path):
        if stamp(path).size > MOST_BYTES:
            raise ValueError(f"it is past the limit of {MOST_BYTES // 2**30} GiB")
        yield json.load(stream)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OSError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} cannot be read as annotations ({cause}). Export it again."
        ) from error
