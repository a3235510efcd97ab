"""A scene from top to bottom, a few rows at a time, so that its size does not decide memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from domains.parallel import in_order
from domains.readers.headers import File, Header
from domains.readers.imagery import Imagery
from domains.readers.windows import Window, Zoom

_STRIP_BYTES = 32 * 2**20
_READERS = 2


class Strips:
    """Rows that arrive in strips of one height, and are wanted in strips of another."""

    def __init__(self, strips: Iterable[np.ndarray]) -> None:
        self._coming = iter(strips)
        self._held: list[np.ndarray] = []
        self._top = self._bottom = 0

    def take(self, top: int, bottom: int) -> np.ndarray:
        """Rows `top` up to `bottom`. Earlier rows are dropped, and cannot be taken again."""
        while self._bottom < bottom:
            self._held.append(next(self._coming))
            self._bottom += len(self._held[-1])
        rows = self._held[0] if len(self._held) == 1 else np.concatenate(self._held)
        self._held, self._top = [rows[top - self._top :]], top
        return self._held[0][: bottom - top]


def read_strips(file: File, imagery: Imagery, zoom: Zoom, window: Window) -> Iterator[np.ndarray]:
    """Yield a window of the scaled scene in strips, decoded ahead on other threads."""

    def read(strip: Window) -> np.ndarray:
        return zoom.smooth(imagery.read(file, zoom.source(strip))[0], strip)

    strips = _cut(file.header, window, zoom.scale)
    return in_order(read, strips, min(_READERS, len(strips)))


def read_gaps(file: File, imagery: Imagery, window: Window) -> Iterator[np.ndarray]:
    """Yield a window of the unscaled scene in strips that are true where it has no data."""
    for strip in _cut(file.header, window, 1):
        missing = imagery.read_stored(file, strip)[1]
        yield np.broadcast_to(False, strip.shape) if missing is None else missing


def pixel_bytes(header: Header) -> int:
    """The bytes that one decoded pixel takes, counted as at least 3."""
    return max(3, header.bands * np.dtype(header.dtype).itemsize)


def _cut(header: Header, window: Window, scale: float) -> list[Window]:
    if not header.windowed:
        return [window]
    rows = max(1, int(_STRIP_BYTES * min(scale, 1) ** 2 / (pixel_bytes(header) * window.shape[1])))
    # A power of two, as the sides of a TIFF's tiles are, so that none is decoded twice.
    rows = 1 << (rows.bit_length() - 1)
    tops = range(window.top, window.bottom, rows)
    return [window._replace(top=top, bottom=min(top + rows, window.bottom)) for top in tops]
