"""Predicted masks as files: a GeoTIFF georeferenced like its scene, or a palette PNG."""

import colorsys
import json
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import Image, PngImagePlugin

from domains import IGNORE
from domains.errors import InputError
from domains.readers.rasters import JOINED, MAX_WHOLE_PIXELS, File, Header, gdal_driver, open_gdal
from domains.readers.windows import Window
from domains.storage import files
from domains.storage.overwriting import BLANK_SEAL, SEAL_KEY, replacing

TILE = 256
Block = tuple[Window, np.ndarray]
"""A window of a mask and its pixels. It covers whole tiles, except at the scene's edge."""

_CLASSES_TAG = "KEEPSEG_CLASSES"
_DRIVERS = {".tif": "GTiff", ".png": "PNG"}


def mask_suffix(scene: File) -> str:
    """`.tif` for a georeferenced scene, or one too large to encode whole. Otherwise `.png`."""
    huge = scene.header.height * scene.header.width > MAX_WHOLE_PIXELS
    return ".tif" if huge or georeferencing(scene) else ".png"


def georeferencing(scene: File) -> dict[str, Any]:
    """A scene's georeferencing, as arguments to `rasterio.open`. Side files are read too."""
    header = scene.header
    if header.driver in JOINED:
        return georeferencing(scene.parts[0])
    if header.driver == "stack":
        return georeferencing(max(scene.parts, key=lambda part: part.header.height))
    if not (header.windowed or header.sides):
        return {}
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    driver = gdal_driver(scene.path, header)
    # Side files, such as RPCs, are then sought by name, and not by listing a vast folder.
    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
        open_gdal(scene.path, header)
        if driver == "VRT"
        else rasterio.open(files.gdal_name(scene.path), driver=driver) as dataset,
    ):
        points, their_crs = dataset.gcps
        found = {
            "crs": dataset.crs or their_crs or header.crs,
            "transform": None if dataset.transform.is_identity else dataset.transform,
            "gcps": points,
            "rpcs": dataset.rpcs,
        }
    return {name: value for name, value in found.items() if value}


def write_mask(
    path: Path, scene: File, classes: Sequence[str], blocks: Iterable[Block], force: bool = False
) -> None:
    """Write a scene's mask from blocks of class numbers, with `IGNORE` where it has no data."""
    write = _write_tiff if path.suffix == ".tif" else _write_png
    with replacing(path, force) as draft:
        write(draft, scene, classes, blocks)


@contextmanager
def open_mask(path: Path) -> Iterator[Any]:
    """Open a `.tif` or `.png` mask as a rasterio dataset."""
    with open_gdal(str(path), Header(_DRIVERS[path.suffix])) as dataset:
        yield dataset


def is_mask(path: Path) -> bool:
    """Whether `write_mask` made this file, even if it has been edited since."""
    try:
        with open_mask(path) as dataset:
            return _CLASSES_TAG in dataset.tags()
    except (InputError, KeyError):
        return False


def class_colours(count: int) -> np.ndarray:
    """A 256×3 palette with hues a golden angle apart. Class 0 and unused values are black."""
    hues = [colorsys.hsv_to_rgb(number * 0.618 % 1, 1, 1) for number in range(count - 1)]
    return np.pad(np.multiply(hues, 255).astype(np.uint8), ((1, 256 - count), (0, 0)))


def _write_png(path: Path, scene: File, classes: Sequence[str], blocks: Iterable[Block]) -> None:
    mask = np.empty(scene.header.whole.shape, np.uint8)
    for window, block in blocks:
        mask[window.slices] = block
    picture, notes = Image.fromarray(mask), PngImagePlugin.PngInfo()
    picture.putpalette(class_colours(len(classes)).tobytes())
    notes.add_text(SEAL_KEY, BLANK_SEAL)
    notes.add_text(_CLASSES_TAG, json.dumps(classes))
    picture.save(path, "PNG", pnginfo=notes, transparency=IGNORE, compress_level=3)


def _write_tiff(path: Path, scene: File, classes: Sequence[str], blocks: Iterable[Block]) -> None:
    height, width = scene.header.whole.shape
    profile = {"height": height, "width": width, "count": 1, "dtype": "uint8", "nodata": IGNORE}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "IF_SAFER"}
    profile |= layout | {"compress": "deflate"} | georeferencing(scene)
    checksums: dict[Window, int] = {}

    def write(window: Window, block: np.ndarray) -> None:
        checksums[window] = zlib.crc32(np.ascontiguousarray(block).data)
        dataset.write(block, 1, window=_extent(window))

    with (
        rasterio.open(files.gdal_name(str(path)), "w", "GTiff", **profile) as dataset,
        ThreadPoolExecutor(1) as writer,
    ):
        dataset.write_colormap(1, dict(enumerate(class_colours(len(classes)).tolist())))
        tags = {SEAL_KEY: BLANK_SEAL, _CLASSES_TAG: json.dumps(classes)}
        writing = writer.submit(dataset.update_tags, **tags)
        for window, block in blocks:
            writing.result()
            writing = writer.submit(write, window, block)
        writing.result()
    if not _reads_back(path, checksums):
        raise OSError("it did not read back as it was written")


def _reads_back(path: Path, checksums: dict[Window, int]) -> bool:
    """Whether the file reads back with these checksums.

    GDAL only logs a write that fails as the file closes, as on a full disk.
    """
    try:
        with open_gdal(str(path), Header("GTiff")) as dataset:
            found = (zlib.crc32(dataset.read(1, window=_extent(part))) for part in checksums)
            return list(found) == list(checksums.values())
    except InputError:
        return False


def _extent(window: Window) -> tuple[tuple[int, int], ...]:
    return (window.top, window.bottom), (window.left, window.right)
