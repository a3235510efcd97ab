"""Simulated frames as the task's own examples: relabelled, and cropped as real ones are."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from domains.code import Code
from domains.readers.labels import class_table
from domains.simulators import Simulator
from learning.batches.crops import crop
from learning.batches.data import Batch, Seeds, Use, stack


class Batches(Protocol):
    """A function from a batch's number to that batch."""

    def __call__(self, number: int, /) -> Batch:
        """Make batch `number`, counting from 0."""


class Supply(Protocol):
    """A description of numbered batches, which can be sent to another process and opened there."""

    def open(self) -> AbstractContextManager[Batches]:
        """Start the source of the batches, for the length of a `with` block."""


@dataclass(frozen=True)
class SimulatedBatches:
    """A `Supply` of a simulator's frames.

    `arguments` go to the simulator's class, `lookup` gives the task's class for each of the
    simulator's, and `frame` is the height and width to render.
    """

    code: Code
    arguments: dict[str, Any]
    lookup: tuple[int, ...]
    frame: tuple[int, int]
    seeds: Seeds
    count: int
    """Frames in a batch."""
    weight: float = 1.0
    size: int | None = None
    """The side of a crop. With none, frames stay whole."""
    augment: tuple[str, ...] = ()

    @contextmanager
    def open(self) -> Iterator[Batches]:
        """Start the simulator, yield the function that renders a batch, and close it after."""
        with self.code.loaded() as make, closing(make(**self.arguments)) as simulator:
            yield lambda number: self._batch(simulator, number)

    def _batch(self, simulator: Simulator, number: int) -> Batch:
        table = class_table(self.lookup)
        seed = int(self.seeds.generator(Use.SIMULATOR).integers(2**31))
        rng = self.seeds.generator(Use.SIMULATOR, 1 + number)
        frames = []
        for index in range(number * self.count, (number + 1) * self.count):
            image, mask = simulator.render(seed, index, *self.frame)
            frame = image, table[mask]
            frames.append(crop(frame, self.size, self.augment, rng) if self.size else frame)
        return stack(frames, self.weight)
