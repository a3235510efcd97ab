"""Where a georeferenced picture lies, and a label raster as it falls on another grid."""

import numpy as np
from rasterio import warp
from rasterio.transform import Affine

from domains.errors import InputError
from domains.readers.rasters import File, Header, Pixels, read_pixels
from domains.readers.windows import Window

_MOST_PIXELS = 2**28  # of a label raster, under one window


def grid_of(header: Header, window: Window) -> Affine:
    """The map from a window's own columns and rows to the picture's CRS."""
    assert header.transform
    a, b, c, d, e, f = header.transform
    top, left = window.top, window.left
    return Affine(a, b, c + a * left + b * top, d, e, f + d * left + e * top)


def moved(grid: Affine, points: np.ndarray) -> np.ndarray:
    """N×2 points, as the map sends them."""
    matrix = np.reshape(tuple(grid)[:6], (2, 3))
    return points @ matrix[:, :2].T + matrix[:, 2]


def corners(header: Header, window: Window) -> np.ndarray:
    """A window's four corners in the picture's CRS, in order round it."""
    height, width = window.shape
    return moved(
        grid_of(header, window), np.array([(0, 0), (width, 0), (width, height), (0, height)])
    )


def bounds_in(crs: object, header: Header, window: Window) -> tuple[float, float, float, float]:
    """The west, south, east and north of a window, in another CRS."""
    places = corners(header, window)
    west, south, east, north = warp.transform_bounds(
        header.crs, crs, *places.min(0), *places.max(0)
    )
    return (west, south, east, north) if west <= east else (-180, south, 180, north)


def window_under(mask: File, image: File, window: Window) -> Window | None:
    """The part of a label raster that a window of the image may lie on, if there is any."""
    theirs = mask.header
    try:
        west, south, east, north = bounds_in(theirs.crs, image.header, window)
    except Exception as error:  # rasterio keeps the class of PROJ's errors private
        raise InputError(
            f"{mask.path} cannot be projected onto {image.path} ({error}). Check both CRSs."
        ) from error
    box = np.array([(west, south), (west, north), (east, south), (east, north)])
    places = np.nan_to_num(moved(~grid_of(theirs, theirs.whole), box))[:, ::-1]
    # An edge that falls on a pixel's, to rounding, does not reach into the next.
    edges = np.clip(
        [np.floor(places.min(0) + 1e-3), np.ceil(places.max(0) - 1e-3)], 0, theirs.whole.shape
    )
    found = Window(*edges.astype(int).ravel().tolist())
    return found if min(found.shape) > 0 else None


def read_warped(mask: File, image: File, window: Window) -> tuple[Pixels, np.ndarray] | None:
    """The label raster's pixels under the centres of a window's, and where it has none."""
    if (source := window_under(mask, image, window)) is None:
        return None
    if np.prod(source.shape) > _MOST_PIXELS:
        raise InputError(f"{mask.path} is far finer than {image.path}. Save it with larger pixels.")
    # Each pixel's own number is warped, so that colours and palettes need no care.
    places = np.full(window.shape, -1, np.int32)
    warp.reproject(
        np.arange(np.prod(source.shape), dtype=np.int32).reshape(source.shape),
        places,
        src_transform=grid_of(mask.header, source),
        src_crs=mask.header.crs,
        dst_transform=grid_of(image.header, window),
        dst_crs=image.header.crs,
        dst_nodata=-1,
        tolerance=0,
    )
    if (off := places < 0).all():
        return None
    at = np.unravel_index(np.where(off, places.max(), places), source.shape)
    values, palette, present = read_pixels(mask, source)
    return Pixels(values[at], palette, None if present is None else present[at]), off
