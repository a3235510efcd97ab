"""A memory decides which patches are kept after a stage, and how they are mixed into the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from learning.data import Rows, shuffled_batches
from selection import Picks


@dataclass(frozen=True)
class Candidates:
    """A stage's whole training set: the old memory in pick order, then the new domain."""

    domains: Rows
    """Each candidate's domain, by its place in the sequence."""
    features: NDArray[np.float32]
    """n×d mean encoder features, with d = 0 for a memory that does not scan."""
    scores: NDArray[np.floating]
    """The trained model's IoU on each, in [0, 1]; 0 for a memory that does not scan."""
    pixels: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 0), np.int64))
    """n×classes pixel counts of the masks, for a memory that counts."""

    def __len__(self) -> int:
        return len(self.domains)


@dataclass(frozen=True)
class Past:
    """The domains so far, with the new one last."""

    starts: Rows
    """Each one's first row."""
    sizes: Sequence[int]
    """The patches that each had when it was learned."""


@runtime_checkable
class Memory(Protocol):
    """Three more class attributes are False where they are absent.

    `counts`: whether `rank` reads pixel counts, which cost a pass over the masks.
    `refreshes`: whether replayed patches are warped, and batch norm is settled after training.
    `adds_dice`: whether stages that replay add a Dice term to a loss of cross-entropy alone.
    """

    scans: bool
    """Whether `rank` reads features and scores, which cost a pass of the model."""

    def rank(self, pool: Candidates, rng: np.random.Generator) -> Rows | Picks:
        """Indices into the pool, best first. A memory of any size is the start of this list."""

    def epoch(
        self, new: Rows, kept: Rows, batch_size: int, rng: np.random.Generator
    ) -> Sequence[Sequence[Rows]]:
        """For each step of an epoch, the rows of each batch. The batches' losses are added."""


class Merged:
    """Mixes as ER-PASS does: the new domain and the memory are one dataset, one batch a step."""

    def epoch(
        self, new: Rows, kept: Rows, batch_size: int, rng: np.random.Generator
    ) -> Sequence[Sequence[Rows]]:
        # Sorted, so that what is learned depends on which patches were kept and not on their order.
        rows = np.sort(np.concatenate([kept, new]))
        return [[batch] for batch in shuffled_batches(rows, batch_size, rng)]
