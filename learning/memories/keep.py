"""keep: balanced replay of the patches that hold most of what is scored, often seen afresh.

IoU counts a class's pixels against that class's total. With n_ic the pixels of class c in patch i,
a domain's patches are drawn without replacement, at odds of √(0.04 + mean_c n_ic / mean_i n_ic).
The root keeps some background, and the 0.04 some patches that hold nothing else.
"""

import numpy as np

from learning.data import Rows
from learning.memories import Candidates
from learning.memories.balanced import Balanced

_FLOOR = 0.04


class Keep(Balanced):
    counts = True
    refreshes = True
    adds_dice = True

    def order(self, pool: Candidates, new: Rows, rng: np.random.Generator) -> Rows:
        pixels = pool.pixels[new]
        scored = pixels[:, 1:] if pixels.shape[1] == 2 else pixels
        usual = scored.mean(0)
        present = usual > 0
        worth = (scored[:, present] / usual[present]).sum(1) / max(present.sum(), 1)
        # Efraimidis and Spirakis (2006): every start of this order is such a draw.
        return new[np.argsort(rng.exponential(size=len(new)) / np.sqrt(_FLOOR + worth))]
