"""A memory decides which patches are kept after a stage, and how they are mixed into the next."""

from collections.abc import Sequence
from dataclasses import dataclass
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

    def __len__(self) -> int:
        return len(self.domains)


@runtime_checkable
class Memory(Protocol):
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
