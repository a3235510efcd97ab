"""Small squares spread over a scene, which are enough to tell what kind of imagery it is."""

from collections.abc import Callable
from functools import cache

import numpy as np

from domains.readers.headers import File
from domains.readers.imagery import Imagery
from domains.readers.windows import Window, Zoom

MOST_EMPTY = 0.1
"""A cell is passed over if over this share of it is 0 in every band, as missing pixels are."""
FEWEST_CELLS = 4
ACROSS = 4
_READ_WHOLE = 2**20  # pixels, up to which one read is faster than one for each cell

Pixels = Callable[[Window], np.ndarray]
"""Gives the H×W×bands pixels of a window."""


def cell_side(patch: int) -> int:
    """The side of a cell, for a model with patches of this side."""
    return min(max(patch, 16), 64)


def pixels_of_file(file: File, imagery: Imagery) -> Pixels:
    """Read a file's windows. One that is small, or that has no tiles, is decoded only once."""
    header = file.header
    if header.windowed and header.height * header.width > _READ_WHOLE:
        return lambda window: imagery.read(file, window)[0]
    whole = cache(lambda: imagery.read(file, header.whole)[0])
    return lambda window: whole()[window.slices]


def cells_of_image(image: np.ndarray, side: int) -> np.ndarray:
    """`cells_of_scene` for an H×W×bands array."""
    whole = Zoom(Window(0, 0, *image.shape[:2]), 1)
    return cells_of_scene(lambda window: image[window.slices], whole, side)


def cells_of_patch(image: np.ndarray, side: int) -> np.ndarray:
    """`cells_of_image`, without the zeros that pad a small scene to the size of a patch."""
    filled = image.any(2)
    height, width = (len(line) - line[::-1].argmax() for line in (filled.any(1), filled.any(0)))
    return cells_of_image(image[:height, :width], side)


def cells_of_scene(pixels: Pixels, zoom: Zoom, side: int) -> np.ndarray:
    """Up to 16 cells of the scaled scene that hold imagery, as N×side×side×bands.

    A scene that is mostly empty is searched on a finer grid. If it is all empty, so are its cells.
    """

    def read(window: Window) -> np.ndarray:
        cell = zoom.smooth(pixels(zoom.source(window)), window)
        short = [(0, side - length) for length in window.shape]
        return cell if window.shape == (side, side) else np.pad(cell, [*short, (0, 0)], "symmetric")

    for across in (ACROSS, ACROSS**2):
        rows, columns = (_spread(length, side, across) for length in zoom.shape)
        cells = np.stack([read(Window(t, le, b, r)) for t, b in rows for le, r in columns])
        filled = cells[cells.any(3).mean((1, 2)) >= 1 - MOST_EMPTY]
        if len(filled) >= FEWEST_CELLS or max(zoom.shape) // side <= across:
            break
    found = filled if len(filled) else cells
    return found[:: -(-len(found) // ACROSS**2)]


def _spread(length: int, side: int, most: int) -> list[tuple[int, int]]:
    """Spans at the middles of equal parts, as many as fit without overlapping."""
    count, side = min(max(length // side, 1), most), min(side, length)
    starts = ((length * (2 * part + 1) // count - side) // 2 for part in range(count))
    return [(start, start + side) for start in starts]
