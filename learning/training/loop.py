"""What both training loops are given."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from learning.batches.augment import DeviceBatch
from learning.batches.data import Batch, Chain, Rows, Seeds
from learning.memories import Memory, Merged
from learning.training.checkpoints import Checkpoints
from learning.training.step import Learner


@dataclass(frozen=True, kw_only=True)
class Loop:
    """One stage of training."""

    learner: Learner
    examples: Chain
    """The domains that the stage draws on, with the new one last."""
    size: int
    """The side of a training crop, in pixels."""
    seeds: Seeds
    checkpoints: Checkpoints
    memory: Memory = field(default_factory=Merged)
    simulated: Callable[[int], Batch] | None = None
    """The simulated batch of each number."""
    observe: Callable[[int, dict[str, float]], None] = lambda step, values: None
    """Is told the loss and the validation score, each with its step."""
    progress: Callable[[int, int], None] = lambda done, total: None
    unlabelled: NDArray[np.bool_] | None = None
    """For each domain of `examples`, the classes that its labels do not cover."""

    def with_coverage(self, batch: DeviceBatch, rows: Rows) -> DeviceBatch:
        """The batch of these rows, knowing which classes their labels leave out."""
        if self.unlabelled is None:
            return batch
        return batch._replace(unlabelled=self.unlabelled[self.examples.domains_of(rows)])
