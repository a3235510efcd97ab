"""The online memories. They hold frames as their rows, and are never told of a domain."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from learning.data import Examples, Rows

_SAMPLES_A_SIDE = 128


@dataclass
class Reservoir:
    """A uniform sample of the frames so far (Vitter's algorithm R)."""

    size: int
    rows: list[int] = field(default_factory=list)
    seen: int = 0

    def offer(self, rows: Rows, rng: np.random.Generator) -> None:
        for row in rows.tolist():
            self.seen += 1
            if len(self.rows) < self.size:
                self.rows.append(row)
            elif (place := rng.integers(self.seen)) < self.size:
                self.rows[place] = row

    def resize(self, size: int) -> None:
        self.size, self.rows = size, self.rows[:size]

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        return rng.choice(self.rows, min(count, len(self.rows)), replace=False)


class Spreader:
    """Fills a reservoir with frames that differ, so a long domain does not crowd out a short one.

    A frame replaces a random member if it lies farther from its nearest fellow than that one does.
    """

    def __init__(self, reservoir: Reservoir, frames: Examples, classes: int) -> None:
        self.reservoir, self.frames, self.classes = reservoir, frames, classes
        self._looks = np.empty((min(reservoir.size, len(frames)), len(self._look(len(frames) - 1))))
        for place, row in enumerate(reservoir.rows):
            self._looks[place] = self._look(row)

    def offer(self, rows: Rows, rng: np.random.Generator) -> None:
        kept, size = self.reservoir.rows, self.reservoir.size
        self.reservoir.seen += len(rows)
        for row in rows.tolist() if size else ():
            look = self._look(row)
            if len(kept) < size:
                self._looks[len(kept)] = look
                kept.append(row)
                continue
            place = int(rng.integers(size))
            if self._apartness(look, place) > self._apartness(self._looks[place], place):
                self._looks[place], kept[place] = look, row

    def _apartness(self, look: NDArray[np.float64], place: int) -> float:
        """The squared distance to the nearest member, bar the one at this place."""
        distances = np.square(self._looks - look).sum(1)
        distances[place] = np.inf
        return float(distances.min())

    def _look(self, row: int) -> NDArray[np.float64]:
        """Each band's mean and deviation, and the root of each class's share."""
        image, mask = self.frames[row]
        step = max(1, min(mask.shape) // _SAMPLES_A_SIDE)
        image, mask = image[::step, ::step], mask[::step, ::step]
        bands = image.reshape(mask.size, -1).T / np.iinfo(image.dtype).max
        shares = np.bincount(mask.ravel(), minlength=self.classes)[: self.classes] / mask.size
        return np.r_[bands.mean(1), bands.std(1), np.sqrt(shares)]
