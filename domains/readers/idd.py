"""IDD ships no masks, only outlines in JSON, which are painted here with IDD's own ids."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from domains.datasets.driving import IDD_IDS
from domains.errors import InputError
from domains.readers.headers import File, Header, within_limits
from domains.readers.rasters import Pixels
from domains.readers.windows import Window
from domains.storage.files import open_file

_IDS = {chain.split(" > ")[0]: number for number, chain in IDD_IDS.items()}


def read_header(path: str) -> Header:
    """The header of an IDD polygon file, which gives the size of its image."""
    with _outlines(path) as outlines:
        header = Header("idd", int(outlines["imgHeight"]), int(outlines["imgWidth"]))
    return within_limits(path, header)


def read_pixels(file: File, window: Window) -> Pixels:
    """Paint an IDD polygon file's ids, and return a window of them.

    Later objects cover earlier ones. As in IDD's own script, unknown names are skipped.
    """
    mask = Image.new("L", (file.header.width, file.header.height), _IDS["unlabeled"])
    brush = ImageDraw.Draw(mask)
    with _outlines(file.path) as outlines:
        for thing in outlines["objects"]:
            number = _IDS.get(thing["label"], _IDS.get(thing["label"].removesuffix("group")))
            if number is not None and not thing.get("deleted") and len(thing["polygon"]) >= 3:
                brush.polygon([(x, y) for x, y in thing["polygon"]], number)
    return Pixels(np.asarray(mask)[window.slices][..., None])


@contextmanager
def _outlines(path: str) -> Iterator[Any]:
    with open_file(path) as stream:
        try:
            yield json.load(stream)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not an IDD polygon file ({error!r}). Unpack the download again."
            ) from error
