"""The frame store: whole scenes of any size, in recording order, for the online setting."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from domains import IGNORE
from domains.errors import InputError
from domains.parallel import Progress
from domains.patches import store
from domains.readers.labels import count_values
from domains.readers.reader import Findings, Reader
from domains.readers.scenes import Split

MAX_FRAME_PIXELS = 8192**2


class Frames:
    """A frame store, opened for reading. Values are as in a patch store."""

    def __init__(self, folder: Path | str) -> None:
        self._mapped = store.Mapped(Path(folder))
        index = self._mapped.index
        self.scenes: list[str] = index["scenes"]
        self.shapes: list[tuple[int, int]] = [(height, width) for height, width in index["shapes"]]
        self._starts = np.cumsum([0] + [height * width for height, width in self.shapes])[:-1]

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """A frame's image (height × width × bands) and mask (height × width)."""
        return self._mapped.example(int(self._starts[number]), *self.shapes[number])


def sampled_scenes(split: Split, limit: int | None, seed: int | None) -> np.ndarray:
    """The places, in order, of the at most `limit` scenes that become frames."""
    return np.sort(np.random.default_rng(abs(seed or 0)).permutation(len(split.scenes))[:limit])


def write_frames(
    split: Split,
    folder: Path | str,
    *,
    limit: int | None,
    seed: int | None,
    threads: int,
    progress: Progress | None = None,
    accept_values: bool = False,
) -> dict[str, Any]:
    """Decode a split, or a seeded sample of `limit` scenes of it, and return facts about it."""
    folder, reader, findings = Path(folder), Reader(split), Findings()
    requests = [reader.whole(split.scenes[n]) for n in sampled_scenes(split, limit, seed)]
    for scene, window, _ in requests:
        if max(np.prod(window.shape), np.prod(scene.region.shape)) > MAX_FRAME_PIXELS:
            raise InputError(
                f"{scene.name} has more than {MAX_FRAME_PIXELS:,} pixels, too many for one frame. "
                "Cut it into tiles, or use `setting: offline`."
            )
    done = count(1)

    def tick() -> None:
        if progress:
            progress(next(done), len(requests))

    names, shapes, pixels = [], [], np.zeros(256, np.int64)
    readings = reader.read_all(requests, findings, threads, tick)
    with store.appending(folder) as append:
        for reading, request in zip(readings, requests, strict=True):
            if reading.mask.min() != IGNORE:
                append(reading.image, reading.mask)
                pixels += count_values(reading.mask)
                names.append(request.scene.name)
                shapes.append(reading.mask.shape)
    facts = reader.conclude(len(names), findings, np.flatnonzero(pixels).tolist(), accept_values)
    store.write_index(
        folder, dtype=reader.dtype.name, bands=split.bands, scenes=names, shapes=shapes
    )
    return facts | {"profile": reader.profile(Frames(folder))}
