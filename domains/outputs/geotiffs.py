"""Writing Cloud-Optimised GeoTIFFs a block at a time, georeferenced like their scene."""

import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil

from domains.errors import InputError
from domains.readers.headers import JOINED, NO_CRS, File, Header
from domains.readers.rasters import gdal_driver, open_gdal
from domains.readers.windows import Window
from domains.storage import files

TILE = 256
Write = Callable[[Window, np.ndarray], None]
"""Writes H×W or H×W×bands values to a window."""


def georeferencing(scene: File) -> dict[str, Any]:
    """A scene's georeferencing, as arguments to `rasterio.open`. Side files are read too."""
    header = scene.header
    if header.driver in JOINED:
        return georeferencing(scene.parts[0])
    if header.driver == "stack":
        return georeferencing(max(scene.parts, key=lambda part: part.header.height))
    if not (header.windowed or header.sides) or header.orientation:
        return {}
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    driver = gdal_driver(scene.path, header)
    # Side files, such as RPCs, are then sought by name, and not by listing a vast folder.
    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
        open_gdal(scene.path, header._replace(driver=str(driver)))
        if driver == "VRT" or "://" in scene.path
        else rasterio.open(files.gdal_name(scene.path), driver=driver) as dataset,
    ):
        points, their_crs = dataset.gcps
        found = {
            "crs": dataset.crs or their_crs or (header.crs != NO_CRS and header.crs),
            "transform": None if dataset.transform.is_identity else dataset.transform,
            "gcps": points,
            "rpcs": dataset.rpcs,
        }
    return {name: value for name, value in found.items() if value}


@contextmanager
def tiled_tiff(path: Path, shape: tuple[int, int], **profile: Any) -> Iterator[tuple[Any, Write]]:
    """Yield a new file's dataset, and a function that writes to it beside the caller's work."""
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "IF_SAFER"}
    profile = {"count": 1, "dtype": "uint8", "compress": "zstd", "zstd_level": 1} | layout | profile
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with (
        rasterio.open(files.gdal_name(str(path)), "w", "GTiff", *shape[::-1], **profile) as dataset,
        ThreadPoolExecutor(1) as writer,
    ):
        writing = writer.submit(int)

        def write(window: Window, values: np.ndarray) -> None:
            nonlocal writing
            writing.result()
            writing = writer.submit(dataset.write, _planes(values), window=window.extent)

        yield dataset, write
        writing.result()


@contextmanager
def cog(
    path: Path, scene: File, tags: Mapping[str, str], **profile: Any
) -> Iterator[tuple[Any, Write]]:
    """As `tiled_tiff`, for a COG of the scene's size and place. Whole numbers count as classes."""
    checksums: dict[Window, int] = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        plain, place = Path(folder, "plain.tif"), georeferencing(scene)
        with tiled_tiff(plain, scene.header.whole.shape, **profile, **place) as (dataset, write):
            dataset.update_tags(**tags)

            def checked(window: Window, values: np.ndarray) -> None:
                checksums[window] = zlib.crc32(_planes(values).data)
                write(window, values)

            yield dataset, checked
        is_real = profile.get("dtype") == "float32"
        overviews = (
            {"resampling": "average", "predictor": "yes"} if is_real else {"resampling": "nearest"}
        )
        options = {"compress": "deflate", "blocksize": TILE, "bigtiff": "IF_SAFER"} | overviews
        try:
            rasterio.shutil.copy(
                files.gdal_name(str(plain)),
                files.gdal_name(str(path)),
                "COG",
                num_threads=2,
                **options,
            )
        except Exception as error:  # rasterio keeps the class of GDAL's errors private
            raise OSError(str(error)) from error
    if not _reads_back(path, checksums):
        raise OSError("it did not read back as it was written")


def _planes(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.atleast_3d(values).transpose(2, 0, 1))


def _reads_back(path: Path, checksums: dict[Window, int]) -> bool:
    """Whether the file reads back with these checksums.

    GDAL only logs a write that fails as the file closes, as on a full disk.
    """
    try:
        with open_gdal(str(path), Header("GTiff")) as dataset:
            found = (zlib.crc32(dataset.read(window=part.extent)) for part in checksums)
            return list(found) == list(checksums.values())
    except InputError:
        return False
