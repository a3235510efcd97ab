"""ER-PASS without its performance term: the submodular gain alone, with every S = 1."""

import numpy as np

from learning.memories import Candidates, Merged
from selection import Picks, pick


class Gain(Merged):
    scans = True

    def rank(self, pool: Candidates, rng: np.random.Generator) -> Picks:
        return pick(pool.features, np.ones(len(pool)), len(pool))
