"""Where a georeferenced picture lies, and one as it falls on another's grid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import warp
from rasterio.transform import Affine

from domains.errors import InputError
from domains.readers.headers import NO_CRS, File, Header
from domains.readers.rasters import Pixels, read_pixels
from domains.readers.windows import Window

_MOST_PIXELS = 2**28  # of a label raster, under one window
_ANY_CRS = "EPSG:3857"


class Under(NamedTuple):
    """Which pixel of another picture lies under the centre of each of a window's."""

    source: Window
    at: tuple[np.ndarray, ...]
    """Its row and its column within `source`."""
    off: np.ndarray
    """Where there is none."""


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
    if crs == header.crs == NO_CRS:
        return (*places.min(0), *places.max(0))
    west, south, east, north = warp.transform_bounds(
        header.crs, crs, *places.min(0), *places.max(0)
    )
    return (west, south, east, north) if west <= east else (-180, south, 180, north)


def window_under(mask: File, image: File, window: Window) -> Window | None:
    """The part of a label raster that a window of the image may lie on, if there is any."""
    theirs = mask.header
    west, south, east, north = _bounds_for(mask, image, window)
    box = np.array([(west, south), (west, north), (east, south), (east, north)])
    places = np.nan_to_num(moved(~grid_of(theirs, theirs.whole), box))[:, ::-1]
    # An edge that falls on a pixel's, to rounding, does not reach into the next.
    edges = np.clip(
        [np.floor(places.min(0) + 1e-3), np.ceil(places.max(0) - 1e-3)], 0, theirs.whole.shape
    )
    found = Window(*edges.astype(int).ravel().tolist())
    return found if min(found.shape) > 0 else None


def reaching(masks: Sequence[File], images: Sequence[File]) -> Iterator[list[File]]:
    """For each image, the label rasters that reach it, in the order of their paths."""
    by_crs = defaultdict(list)
    for mask in masks:
        by_crs[mask.header.crs].append(mask)
    trees = [
        (some, shapely.STRtree(shapely.polygons([corners(m.header, m.header.whole) for m in some])))
        for some in by_crs.values()
    ]
    for image in images:
        whole = image.header.whole
        near = (
            some[place]
            for some, tree in trees
            for place in tree.query(shapely.box(*_bounds_for(some[0], image, whole)))
        )
        yield sorted(mask for mask in near if window_under(mask, image, whole))


def _bounds_for(mask: File, image: File, window: Window) -> tuple[float, float, float, float]:
    try:
        return bounds_in(mask.header.crs, image.header, window)
    except Exception as error:  # rasterio keeps the class of PROJ's errors private
        raise InputError(
            f"{mask.path} cannot be projected onto {image.path} ({error}). Check both CRSs."
        ) from error


def read_warped(
    mask: File, image: File, window: Window
) -> Iterator[tuple[File, Pixels, np.ndarray]]:
    """Yield each label raster that reaches a window, its pixels there, and where it has none."""
    for part in mask.parts if mask.header.is_mosaic else (mask,):
        if found := pixels_under(part, image, window):
            values, palette, present = read_pixels(part, found.source)
            present = None if present is None else present[found.at]
            yield part, Pixels(values[found.at], palette, present), found.off


def pixels_under(mask: File, image: File, window: Window) -> Under | None:
    """Which pixels of a georeferenced picture a window of the image lies on, if any."""
    if (source := window_under(mask, image, window)) is None:
        return None
    if np.prod(source.shape) > _MOST_PIXELS:
        raise InputError(f"{mask.path} is far finer than {image.path}. Save it with larger pixels.")
    # Each pixel's own number is warped, so that colours and palettes need no care.
    places, is_local = np.full(window.shape, -1, np.int32), mask.header.crs == NO_CRS
    warp.reproject(
        np.arange(np.prod(source.shape), dtype=np.int32).reshape(source.shape),
        places,
        src_transform=grid_of(mask.header, source),
        src_crs=_ANY_CRS if is_local else mask.header.crs,
        dst_transform=grid_of(image.header, window),
        dst_crs=_ANY_CRS if is_local else image.header.crs,
        dst_nodata=-1,
        tolerance=0,
    )
    if (off := places < 0).all():
        return None
    return Under(source, np.unravel_index(np.where(off, places.max(), places), source.shape), off)
