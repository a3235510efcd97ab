"""A file's pixels exactly as they are stored.

Pillow reads what it reads faithfully; GDAL reads TIFF, JPEG 2000 and 16-bit colour PNG, which
Pillow would cut to 8 bits. The file's first bytes decide, not its name.
"""

import math
import posixpath
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from domains.errors import InputError
from domains.readers import remote_tiff, tags, virtual
from domains.readers.headers import File, Header, within_limits
from domains.readers.windows import Window
from domains.storage import files

Image.MAX_IMAGE_PIXELS = None  # `within_limits` takes its place, and gives the fix.

_GDAL_OPTIONS = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # with it, a truncated PNG reads with no error
    "GDAL_CACHEMAX": 64 * 2**20,
}
# Only the side files that a header names are in a fingerprint, so no other may be read.
_NO_SIDE_FILES = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DRIVERS = {b"\x89PNG": "PNG", b"\xff\xd8": "JPEG", b"BM": "BMP", b"GIF": "GIF", b"RIFF": "WEBP"}
_DRIVERS |= dict.fromkeys(_TIFF_STARTS, "GTiff")
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Pixels(NamedTuple):
    """The stored values of a window of a file."""

    values: np.ndarray  # height × width × bands
    palette: np.ndarray | None = None  # entries × 3
    present: np.ndarray | None = None  # false where an inner mask says so


def read_header(path: str) -> Header:
    """A picture's header. One that is past the limits is refused before anything is decoded."""
    with files.open_file(path) as stream:
        start = stream.read(26)
    if start[:4] in _TIFF_STARTS:
        return gdal_header(path, Header("GTiff"))
    if virtual.is_virtual(path):
        return gdal_header(path, Header("VRT"))
    if start[:6] == b"\x93NUMPY" or (start[:2] == b"PK" and path.lower().endswith(".npz")):
        values = _numpy_values(path)
        height, width, bands = values.shape
        return within_limits(path, Header("numpy", height, width, bands, values.dtype.name))
    if start[4:8] == b"jP  ":
        return gdal_header(path, Header("JP2OpenJPEG"))
    if start[:4] == b"\x89PNG" and start[24:] in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        return gdal_header(path, Header("PNG"))
    return _pillow_header(path)


def gdal_driver(path: str, header: Header) -> str | None:
    """The driver with which GDAL opens a picture, if it has one."""
    if header.driver != "pillow":
        return (
            header.driver if header.driver in ("JP2OpenJPEG", "VRT", *_DRIVERS.values()) else None
        )
    with files.open_file(path) as stream:
        start = stream.read(4)
    return next((driver for first, driver in _DRIVERS.items() if start.startswith(first)), None)


def read_pixels(file: File, window: Window) -> Pixels:
    """Decode a window of a file, with no scaling and no palette applied."""
    if file.array:
        return Pixels(file.array()[window.slices].copy())
    if file.header.driver == "numpy":
        return Pixels(_numpy_values(file.path)[window.slices].copy())
    if file.header.driver == "stack":
        return Pixels(np.dstack([_band_pixels(part, file.header, window) for part in file.parts]))
    if file.header.driver != "pillow":
        return _gdal_pixels(file, window)
    with _open_pillow(file.path) as opened:
        picture = opened.convert("RGB") if opened.mode == "CMYK" else opened
        if file.header.orientation:
            picture = picture.transpose(_UPRIGHT[file.header.orientation])
        values = np.atleast_3d(np.asarray(picture))[window.slices]
        if picture.mode == "1":
            return Pixels(values.astype(np.uint8), np.array([[0] * 3, [255] * 3], np.uint8))
        if picture.mode == "P":
            return Pixels(values, np.array(picture.getpalette(), np.uint8).reshape(-1, 3))
        return Pixels(values)


def _band_pixels(part: File, whole: Header, window: Window) -> np.ndarray:
    """One band of a stack. Each pixel takes the value under its centre, if the band is coarser."""
    own = part.header
    rows, columns = (
        (2 * np.arange(window[axis], window[axis + 2]) + 1) * own.whole.shape[axis] // (2 * length)
        for axis, length in enumerate(whole.whole.shape)
    )
    source = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    values, _, present = read_pixels(part, source)
    gaps = (values == own.nodata) if own.nodata != whole.nodata else None
    values = values.astype(whole.dtype)
    for missing in (gaps, None if present is None else ~present):
        if missing is not None and missing.any():
            values[missing] = np.nan
    return (
        values if source.shape == window.shape else values[rows - rows[0]][:, columns - columns[0]]
    )


def _numpy_values(path: str) -> np.ndarray:
    """A file's one array, as H×W×bands. The bands are the shorter of its first and last axes."""
    try:
        with files.on_disk(path) as name:
            values = np.load(name, mmap_mode="r", allow_pickle=False)
            if not isinstance(values, np.ndarray):
                with values as archive:
                    if len(archive) != 1:
                        raise ValueError(f"it holds several arrays: {', '.join(archive)}")
                    (values,) = archive.values()
        if values.ndim not in (2, 3) or values.dtype.kind not in "biuf" or not values.size:
            raise ValueError(f"it holds {values.dtype} values of the shape {values.shape}")
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise _damaged(path, error) from error
    values = values.view(np.uint8) if values.dtype == bool else values
    is_first = values.ndim == 3 and values.shape[0] < values.shape[2]
    return np.moveaxis(values, 0, 2) if is_first else np.atleast_3d(values)


def looks_like_alpha(band: np.ndarray) -> bool:
    """Whether a band looks like transparency: mostly off or on, or else of one strength."""
    sample = band[::3, ::3]
    partial = sample[(sample != 0) & (sample != 255) & (sample != 65535)]
    return bool(2 * partial.size <= np.count_nonzero(sample) or partial.min() == partial.max())


@contextmanager
def open_gdal(path: str, header: Header, window: Window | None = None) -> Iterator[Any]:
    """The file as a rasterio dataset, with the header's side files.

    Of a VRT or a large remote TIFF, only `window` may be read.
    """
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    prefix = "GTIFF_RAW:" if header.raw else ""
    try:
        with (
            _source(path, header, window) as name,
            rasterio.Env(**_GDAL_OPTIONS, **({} if header.sides else _NO_SIDE_FILES)),
            rasterio.open(prefix + name, driver=header.driver) as dataset,
        ):
            yield dataset
    except rasterio.errors.RasterioError as error:
        raise _damaged(path, error.__cause__ or error) from error


@contextmanager
def _source(path: str, header: Header, window: Window | None) -> Iterator[str]:
    """What GDAL is to open. A file with side files is seen in a folder that has only those."""
    with ExitStack() as held:
        if header.driver == "VRT":
            name = held.enter_context(virtual.checked_text(path, window or Window(0, 0, 1, 1)))
        elif header.driver == "GTiff" and remote_tiff.is_read_by_tiles(path):
            name = held.enter_context(remote_tiff.sparse_copy(path, window))
        else:
            name = held.enter_context(files.on_disk(path))
        if header.sides:
            folder, own = posixpath.split(path)
            links = Path(held.enter_context(tempfile.TemporaryDirectory()))
            for side in header.sides:
                (links / side).symlink_to(held.enter_context(files.on_disk(f"{folder}/{side}")))
            (links / own).symlink_to(name)
            name = str(links / own)
        yield name


@contextmanager
def _open_pillow(path: str) -> Iterator[Image.Image]:
    try:
        with files.open_file(path) as stream:
            yield Image.open(stream, formats=("PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM"))
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise _damaged(path, "it is not a picture") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise _damaged(path, error) from error


def _damaged(path: str, cause: object) -> InputError:
    return InputError(f"{path} cannot be decoded ({cause}). Copy or export it again, or remove it.")


def _pillow_header(path: str) -> Header:
    with _open_pillow(path) as picture:
        exif = Image.Exif()
        exif.load(picture.info.get("exif", b""))  # `getexif` would decode a whole PNG
        orientation = exif.get(_EXIF_ORIENTATION)
        width, height = picture.size[::-1] if orientation in (5, 6, 7, 8) else picture.size
        header = Header(
            "pillow",
            height,
            width,
            bands=3 if picture.mode == "CMYK" else len(picture.getbands()),
            dtype={"I;16": "uint16", "I": "int32", "F": "float32"}.get(picture.mode, "uint8"),
            palette=picture.mode == "P",
            alpha=picture.mode in ("RGBA", "LA"),
            lossy=picture.format in ("JPEG", "MPO"),
            orientation=orientation if orientation in _UPRIGHT else None,
            colours=tags.RGB if picture.mode in ("RGB", "RGBA", "P", "CMYK") else (),
        )
    return within_limits(path, header)


def gdal_header(path: str, opened: Header) -> Header:
    """A file's header, when GDAL opens it with the driver and the side files of `opened`."""
    with open_gdal(path, opened) as dataset:
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        is_cmyk = structure.get("SOURCE_COLOR_SPACE") == "CMYK"
        if is_cmyk and opened.driver == "GTiff" and not opened.raw:
            return gdal_header(path, opened._replace(raw=True))
        if dataset.subdatasets:
            raise InputError(f"{path} has several pages. Save them as the bands of one page.")
        if dataset.dtypes[0].startswith("complex"):
            raise InputError(f"{path} holds complex numbers. Save their amplitude instead.")
        nodata = dataset.nodata
        header = opened._replace(
            height=dataset.height,
            width=dataset.width,
            bands=dataset.count,
            dtype=dataset.dtypes[0],
            palette=dataset.count == 1 and dataset.colorinterp[0].name == "palette",
            nodata=nodata if nodata is not None and math.isfinite(nodata) else None,
            masked=[flag.name for flag in dataset.mask_flag_enums[0]] == ["per_dataset"],
            lossy="JPEG" in structure.get("COMPRESSION", ""),
            transform=tuple(dataset.transform)[:6] if dataset.crs else None,
            resolution=tags.ground_resolution(dataset),
            colours=tags.band_colours(dataset),
            descriptions=tags.band_descriptions(dataset),
            crs=dataset.crs.to_string() if dataset.crs else None,
        )
        within_limits(path, header)
        if dataset.colorinterp[-1].name != "alpha":
            return header
    # Unless told otherwise GDAL tags any fourth 8-bit band as alpha, near infrared too.
    top, left = (max(0, side // 2 - 256) for side in header.whole.shape)
    bottom, right = (min(side, side // 2 + 256) for side in header.whole.shape)
    with open_gdal(path, header, Window(top, left, bottom, right)) as dataset:
        middle = dataset.read(header.bands, window=((top, bottom), (left, right)))
    return header._replace(alpha=looks_like_alpha(middle))


def _gdal_pixels(file: File, window: Window) -> Pixels:
    header, extent = file.header, window.extent
    values = np.empty((*window.shape, header.bands), header.dtype)
    header = header if header.masked else header._replace(sides=())
    with open_gdal(file.path, header, window) as dataset:
        dataset.read(window=extent, out=values.transpose(2, 0, 1))
        palette = np.array([*dataset.colormap(1).values()], np.uint8) if header.palette else None
        present = dataset.read_masks(1, window=extent) > 0 if header.masked else None
    return Pixels(values, None if palette is None else palette[:, :3], present)
