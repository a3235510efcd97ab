"""Shortlists, and the bound that proves no row outside one can be the best.

With r the sum of the unpicked z, a row gains S z·r. Split r along the direction u that it had when
the shortlist was made. By Cauchy–Schwarz, while r·u ≥ 0,

    S z·r  ≤  S (z·u) (r·u)  +  S √(1 − (z·u)²) ‖r − (r·u) u‖

so two maxima over the rows left out bound all their gains, however r has moved since.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from selection.candidates import Floats, Rows

# What a cosine from a float32 search may be off by.
SLACK = 2.0**-21


@dataclass
class Shortlist:
    """The groups that gained most when r pointed along `direction`.

    `along` and `across` are the largest components of S z among the groups left out, along
    `direction` and at right angles to it.
    """

    groups: Rows
    direction: Floats
    along: float
    across: float

    @classmethod
    def best(
        cls,
        size: int,
        groups: Rows,
        heads: Rows,
        scores: Floats,
        cosines: Floats,
        direction: Floats,
    ) -> "Shortlist":
        """The best `size` of more than `size` groups, given their cosines with `direction`."""
        gains = (cosines + SLACK) * scores
        cut = np.partition(gains, -size - 1)[-size - 1]
        kept = np.flatnonzero(gains > cut)
        if len(kept) < size:
            tied = np.flatnonzero(gains == cut)
            lowest = np.argsort(heads[groups[tied]], kind="stable")[: size - len(kept)]
            kept = np.union1d(kept, tied[lowest])
        across = scores * np.sqrt(np.abs(1 + 4 * SLACK - cosines * cosines))
        across[kept] = 0
        return cls(groups[kept], direction, cut, across.max())


def proven(
    shortlists: list[Shortlist], gains: Floats, projections: Floats, squares: Floats
) -> NDArray[np.bool_]:
    """Whether each pick (a row) beats everything that each shortlist (a column) left out.

    `projections` holds r·u before each pick for each shortlist, and `squares` holds ‖r‖².
    """
    along, across = np.array([(each.along, each.across) for each in shortlists]).reshape(-1, 2).T
    turned = np.sqrt(np.abs(squares[:, None] - projections * projections))
    return (gains[:, None] > along * projections + across * turned) & (projections >= 0)
