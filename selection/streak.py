"""The greedy loop itself, in float64, over so few rows that their Gram matrix is cheap."""

from dataclasses import dataclass

import numpy as np

from selection.candidates import Floats, Rows
from selection.remaining import NONE


@dataclass(frozen=True)
class Streak:
    """Consecutive picks among a few rows, right for as long as no other row would gain more.

    Attributes:
        places: Where each pick lies among the rows given.
        rows: Each pick's row in the pool.
        overlaps: Each pick's z·r at its turn, which is intra − inter.
    """

    places: Rows
    rows: Rows
    overlaps: Floats

    @classmethod
    def play(
        cls, vectors: Floats, scores: Floats, overlaps: Floats, heads: Rows, successors: Rows
    ) -> "Streak":
        """Make as many picks as there are `vectors`, whose `heads` must be in ascending order."""
        gram = vectors @ vectors.T
        gains, drops = overlaps * scores, gram * scores
        if (successors[heads] == NONE).all():
            places = _order(gains, drops)
            rows = heads[places]
        else:
            places, rows = _order_with_copies(gains, drops, heads.copy(), successors)
        lost = before_each(gram[places])[np.arange(len(places)), places]
        return cls(places, rows, overlaps[places] - lost)


def before_each(steps: Floats) -> Floats:
    """For each step along the first axis, the sum of the steps before it."""
    sums = np.zeros_like(steps)
    np.cumsum(steps[:-1], axis=0, out=sums[1:])
    return sums


def _order(gains: Floats, drops: Floats) -> Rows:
    # A pick's own gain drops to −∞, which keeps this, the hottest loop, at two array calls.
    np.fill_diagonal(drops, np.inf)
    places = []
    for _ in range(len(gains)):
        place = gains.argmax()
        places.append(place)
        gains -= drops[place]
    return np.array(places)


def _order_with_copies(
    gains: Floats, drops: Floats, heads: Rows, successors: Rows
) -> tuple[Rows, Rows]:
    places, rows = [], []
    for _ in range(len(gains)):
        place = gains.argmax()
        # Heads move on as groups give up rows, so a lower place may hold a higher row.
        (tied,) = (gains == gains[place]).nonzero()
        if len(tied) > 1:
            place = tied[heads[tied].argmin()]
        places.append(place)
        rows.append(heads[place])
        gains -= drops[place]
        heads[place] = successors[heads[place]]
        if heads[place] == NONE:
            gains[place] = -np.inf
    return np.array(places), np.array(rows)
