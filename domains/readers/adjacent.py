"""Georeferenced tiles that lie side by side on one grid, read as one large scene."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from domains.readers.headers import TILES, File, Header
from domains.readers.joined import Stored
from domains.readers.windows import Window

_ROUNDING = 0.02  # of a pixel


def mosaics(files: Sequence[File]) -> Iterator[File]:
    """A file for each set of tiles that touch, are of one kind, and lie in one folder.

    A tile that overlaps another is in none: the two may show their shared ground differently.
    """
    kinds = defaultdict(list)
    for file in files:
        header = file.header
        if header.transform and not (header.transform[1] or header.transform[3]):
            a, _, c, _, e, f = header.transform
            phases = (
                round(origin / side / _ROUNDING) * _ROUNDING % 1
                for origin, side in ((c, a), (f, e))
            )
            pixels = header.bands, header.dtype, header.palette, header.alpha, header.masked
            grid = header.crs, f"{a:.9g} {e:.9g}", *(round(phase, 2) % 1 for phase in phases)
            kinds[posixpath.dirname(file.leaves[0].path), *pixels, header.nodata, *grid].append(
                file
            )
    for tiles in (tiles for tiles in kinds.values() if tiles[1:]):
        for group in _touching([place_in(tiles[0].header, tile.header) for tile in tiles]):
            yield _mosaic([tiles[number] for number in group])


def place_in(whole: Header, tile: Header) -> Window:
    """Where a tile lies on another's grid."""
    assert whole.transform
    assert tile.transform
    a, _, c, _, e, f = whole.transform
    return tile.whole.shifted(
        round((tile.transform[5] - f) / e), round((tile.transform[2] - c) / a)
    )


def read_tiles(
    mosaic: File, window: Window, bands: int, read: Callable[[File, Window], Stored]
) -> Stored:
    """A window of the mosaic. Where no tile lies, pixels are missing."""
    values = np.zeros((*window.shape, bands), mosaic.header.value_type)
    missing = np.ones(window.shape, bool)
    for tile in mosaic.parts:
        if (place := place_in(mosaic.header, tile.header)).overlaps(window):
            shared = place.within(window)
            own, gaps = read(tile, shared.shifted(-place.top, -place.left))
            at = shared.shifted(-window.top, -window.left).slices
            np.copyto(values[at], own, where=True if gaps is None else ~gaps[..., None])
            missing[at] &= False if gaps is None else gaps
    return values, missing if missing.any() else None


def _touching(places: list[Window]) -> list[list[int]]:
    import shapely

    boxes = shapely.box(*np.transpose(places))
    pairs = shapely.STRtree(boxes).query(boxes)
    ones, others = pairs[:, pairs[0] != pairs[1]]
    shared = shapely.area(shapely.intersection(boxes[ones], boxes[others]))
    doubled = ones[shared > 0]
    neighbours = defaultdict(list)
    for one, other in np.c_[ones, others][
        ~np.isin(ones, doubled) & ~np.isin(others, doubled)
    ].tolist():
        neighbours[one].append(other)
    groups = []
    while neighbours:
        group, waiting = [], [next(iter(neighbours))]
        while waiting:
            if (number := waiting.pop()) in neighbours:
                group.append(number)
                waiting += neighbours.pop(number)
        groups.append(sorted(group))
    return groups


def _mosaic(tiles: list[File]) -> File:
    first = tiles[0].header
    assert first.transform
    top, left, bottom, right = Window.around([place_in(first, tile.header) for tile in tiles])
    a, b, c, d, e, f = first.transform
    grid = a, b, c + a * left, d, e, f + e * top
    header = first._replace(driver=TILES, height=bottom - top, width=right - left, transform=grid)
    return File(tiles[0].path, 0, "", header, parts=tuple(tiles))
