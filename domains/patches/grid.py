"""Where a scene's patches lie, and which of them are decoded together."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from domains.errors import InputError
from domains.readers.headers import MAX_WHOLE_PIXELS
from domains.readers.reader import Request
from domains.readers.scenes import Scene
from domains.readers.windows import Window
from domains.settings import Cut

_BATCH_BYTES = 32 * 2**20  # of stored pixels, unless a single patch needs more


class Span(NamedTuple):
    """A patch along one axis. Earlier patches cover the pixels before `fresh`."""

    start: int
    fresh: int
    stop: int


class PatchGroup(NamedTuple):
    """Rows and columns of patches that one read decodes."""

    scene_number: int
    request: Request
    rows: list[Span]
    columns: list[Span]

    def cells(self) -> Iterator[tuple[Span, Span]]:
        """The row span and the column span of each patch, row by row."""
        return ((row, column) for row in self.rows for column in self.columns)


def spans(length: int, size: int, stride: int) -> list[Span]:
    """Where patches lie along one axis: one at each stride, and a last flush with the edge."""
    last = max(0, length - size)
    found, covered = [], 0
    for start in (*range(0, last, stride), last):
        found.append(Span(start, max(start, covered), min(start + size, length)))
        covered = start + size
    return found


def count_patches(shapes: Iterable[tuple[int, int]], size: int, stride: int) -> int:
    """How many patches scenes of these shapes give, if all are labelled."""
    return sum(math.prod(len(spans(side, size, stride)) for side in shape) for shape in shapes)


def batches(scenes: Sequence[Scene], scale: float, cut: Cut) -> list[PatchGroup]:
    """Group the scenes' patches into reads, each as wide as possible, to suit TIFF strips."""
    found = []
    for number, scene in enumerate(scenes):
        height, width = scene.zoom(scale).shape
        area = _batch_area(scene, scale * scene.stretch) or height * width
        if area > MAX_WHOLE_PIXELS:
            raise InputError(
                f"{scene.name} would be {width:,} × {height:,} pixels at scale {scale:g}, too many "
                "to decode whole. Lower `scale`, or save the image and its mask as TIFF."
            )
        reach = max(cut.size, area // min(cut.size, height))
        for rows in _runs(spans(height, cut.size, cut.stride), area // min(width, reach)):
            for columns in _runs(spans(width, cut.size, cut.stride), reach):
                window = Window(rows[0].start, columns[0].start, rows[-1].stop, columns[-1].stop)
                fresh = window._replace(top=rows[0].fresh, left=columns[0].fresh)
                found.append(PatchGroup(number, Request(scene, window, fresh), rows, columns))
    return found


def _batch_area(scene: Scene, scale: float) -> int | None:
    """The scaled pixels that one read may give, or None if the scene has to be decoded whole."""
    if not scene.image or not all(file.header.windowed for file in scene.files):
        return None
    # The groups decide the order of the patches, so this is part of `LOGIC_VERSION`.
    depth = scene.image.header.bands * (1 if scene.image.header.dtype == "uint8" else 4)
    return int(_BATCH_BYTES * min(scale, 1) ** 2 / max(depth, 3))


def _runs(patches: list[Span], reach: int) -> list[list[Span]]:
    runs = [[patches[0]]]
    for span in patches[1:]:
        if span.stop - runs[-1][0].start > reach:
            runs.append([])
        runs[-1].append(span)
    return runs
