"""Experience replay: each step takes a batch of the new domain and a batch of a random memory."""

from collections.abc import Sequence

import numpy as np

from learning.data import Rows, shuffled_batches
from learning.memories.random import Random


class ER(Random):
    def epoch(
        self, new: Rows, kept: Rows, batch_size: int, rng: np.random.Generator
    ) -> Sequence[Sequence[Rows]]:
        replayed = min(batch_size, len(kept))
        return [
            [batch, rng.choice(kept, replayed, replace=False)]
            for batch in shuffled_batches(new, batch_size, rng)
        ]
