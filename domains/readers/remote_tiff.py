"""A window of a large tiled TIFF in an object store, such as a COG, with no copy of the whole.

GDAL is given a sparse local file, which has the TIFF's directories and that window's tiles.
"""

import io
import struct
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import TiffImagePlugin as tiff

from domains.readers.windows import Window
from domains.storage import files, remote

LEAST_BYTES = 2**26
"""A smaller file is fetched whole, and cached."""
_NEAR = 2**16  # bytes between two tiles, that cost less than another request
_MOST_DIRECTORIES = 64


class _Outline(NamedTuple):
    pieces: dict[int, bytes]
    """All that is not pixels, by its offset."""
    planes: list[dict[int, Any]]
    """The directories of full size: the picture's, and any mask's."""


def is_read_by_tiles(path: str) -> bool:
    """Whether the TIFF is remote, large and tiled."""
    if not remote.holding(path) or (stamp := files.stamp(path)).size < LEAST_BYTES:
        return False
    planes = _outline(path, stamp).planes
    return bool(planes) and all(tiff.TILEOFFSETS in plane for plane in planes)


@contextmanager
def sparse_copy(path: str, window: Window | None) -> Iterator[str]:
    """Yield the name of a local file in which this window can be read, and no other."""
    stamp = files.stamp(path)
    pieces, planes = _outline(path, stamp)
    tiles = sorted(tile for plane in planes for tile in _tiles(plane, window)) if window else []
    with tempfile.NamedTemporaryFile() as copy, files.open_file(path) as source:
        copy.truncate(stamp.size)
        for offset, content in pieces.items():
            copy.seek(offset)
            copy.write(content)
        for start, stop in _joined(tiles):
            source.raw.seek(start, 0)
            copy.seek(start)
            copy.write(source.raw.read(stop - start) or b"")
        copy.flush()
        yield copy.name


class _Recorder(io.RawIOBase):
    """A file that keeps what is read from it."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self.pieces: dict[int, bytes] = {}

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        offset, content = self._stream.tell(), self._stream.read(size)
        self.pieces[offset] = max(content, self.pieces.get(offset, b""), key=len)
        return content


@lru_cache(maxsize=8)
def _outline(path: str, stamp: files.Stamp) -> _Outline:
    directories: list[Any] = []
    with files.open_file(path) as stream:
        recorder: Any = _Recorder(stream)
        start = recorder.read(16)
        start = start if start[2:4] == b"+\0" else start[:8]
        try:
            offset = tiff.ImageFileDirectory_v2(start).next
            while offset and len(directories) < _MOST_DIRECTORIES:
                recorder.seek(offset)
                directory = tiff.ImageFileDirectory_v2(start)
                directory.load(recorder)
                directories.append(dict(directory))
                offset = directory.next
        except (SyntaxError, ValueError, struct.error):  # GDAL then says what is wrong with it
            return _Outline({}, [])
    widths = [each.get(tiff.IMAGEWIDTH) for each in directories]
    planes = [each for each, n in zip(directories, widths, strict=True) if n == widths[0]]
    return _Outline(recorder.pieces, planes)


def _tiles(plane: Mapping[int, Any], window: Window) -> list[tuple[int, int]]:
    """Where the tiles under a window start and stop in the file."""
    high, wide = plane[tiff.TILELENGTH], plane[tiff.TILEWIDTH]
    grid = -1, -(-plane[tiff.IMAGELENGTH] // high), -(-plane[tiff.IMAGEWIDTH] // wide)
    rows = slice(window.top // high, -(-window.bottom // high))
    columns = slice(window.left // wide, -(-window.right // wide))
    starts, sizes = (
        np.reshape(plane[tag], grid)[:, rows, columns].ravel()
        for tag in (tiff.TILEOFFSETS, tiff.TILEBYTECOUNTS)
    )
    return list(zip(starts[sizes > 0].tolist(), (starts + sizes)[sizes > 0].tolist(), strict=True))


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined = spans[:1]
    for start, stop in spans[1:]:
        if start - joined[-1][1] <= _NEAR:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined
