"""Predicted masks as files: a COG georeferenced like its scene, or a palette PNG."""

import colorsys
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from domains import IGNORE
from domains.errors import InputError
from domains.outputs.geotiffs import cog, georeferencing
from domains.readers.headers import MAX_WHOLE_PIXELS, File, Header
from domains.readers.rasters import open_gdal
from domains.readers.windows import Window
from domains.storage.overwriting import BLANK_SEAL, SEAL_KEY, replacing

Block = tuple[Window, np.ndarray]
"""A window of a mask and its pixels. It covers whole tiles, except at the scene's edge."""

_CLASSES_TAG = "KEEPSEG_CLASSES"
_DRIVERS = {".tif": "GTiff", ".png": "PNG"}


def mask_suffix(scene: File) -> str:
    """`.tif` for a georeferenced scene, or one too large to encode whole. Otherwise `.png`."""
    huge = scene.header.height * scene.header.width > MAX_WHOLE_PIXELS
    return ".tif" if huge or georeferencing(scene) else ".png"


def write_mask(
    path: Path,
    scene: File,
    classes: Sequence[str],
    blocks: Iterable[Block],
    force: bool = False,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Write a scene's mask from blocks of class numbers, with `IGNORE` where it has no data."""
    tags = {SEAL_KEY: BLANK_SEAL, _CLASSES_TAG: json.dumps(classes), **(tags or {})}
    write = _write_tiff if path.suffix == ".tif" else _write_png
    with replacing(path, force) as draft:
        write(draft, scene, class_colours(len(classes)), blocks, tags)


@contextmanager
def open_mask(path: Path) -> Iterator[Any]:
    """Open a `.tif` or `.png` mask as a rasterio dataset."""
    with open_gdal(str(path), Header(_DRIVERS[path.suffix])) as dataset:
        yield dataset


def is_mask(path: Path) -> bool:
    """Whether `predict` made this file, even if it has been edited since."""
    if path.name.endswith(".probabilities.tif"):
        return True
    try:
        with open_mask(path) as dataset:
            return _CLASSES_TAG in dataset.tags()
    except (InputError, KeyError):
        return False


def class_colours(count: int) -> np.ndarray:
    """A 256×3 palette with hues a golden angle apart. Class 0 and unused values are black."""
    hues = [colorsys.hsv_to_rgb(number * 0.618 % 1, 1, 1) for number in range(count - 1)]
    return np.pad(np.multiply(hues, 255).astype(np.uint8), ((1, 256 - count), (0, 0)))


def _write_png(
    path: Path, scene: File, colours: np.ndarray, blocks: Iterable[Block], tags: Mapping[str, str]
) -> None:
    mask = np.empty(scene.header.whole.shape, np.uint8)
    for window, block in blocks:
        mask[window.slices] = block
    picture, notes = Image.fromarray(mask), PngImagePlugin.PngInfo()
    picture.putpalette(colours.tobytes())
    for key, text in tags.items():
        notes.add_text(key, text)
    picture.save(path, "PNG", pnginfo=notes, transparency=IGNORE, compress_level=3)


def _write_tiff(
    path: Path, scene: File, colours: np.ndarray, blocks: Iterable[Block], tags: Mapping[str, str]
) -> None:
    with cog(path, scene, tags, nodata=IGNORE) as (dataset, write):
        dataset.write_colormap(1, dict(enumerate(colours.tolist())))
        for window, block in blocks:
            write(window, block)
