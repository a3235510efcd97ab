"""Balanced replay: each domain has an equal part of the memory, and its turn in the batches."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from learning.batches.data import Rows, halved_pool
from learning.memories import Candidates, Memory, Past


class Balanced(Memory):
    """Keeps a uniform sample of each domain. Override `order` to choose in another way."""

    _most_replayed = Fraction(5, 8)

    def __init__(self, most_replayed: float | None = None) -> None:
        """`most_replayed` is the largest share of an offline batch that old patches may fill."""
        if most_replayed is None:
            return
        if not (isinstance(most_replayed, float) and 0 < most_replayed < 1):
            raise ValueError(f"most_replayed must be above 0 and below 1, not {most_replayed!r}")
        self._most_replayed = Fraction(str(most_replayed)).limit_denominator(10**6)

    def order(self, pool: Candidates, new: Rows, rng: np.random.Generator) -> Rows:
        """The newest domain's candidates, best first."""
        return rng.permutation(new)

    def rank(self, pool: Candidates, rng: np.random.Generator) -> Rows:
        """Interleave the domains: each one's best candidate, then each one's second, and so on.

        Old domains keep their order.
        """
        newest = pool.domains == pool.domains[-1]
        ordered = np.r_[np.flatnonzero(~newest), self.order(pool, np.flatnonzero(newest), rng)]
        grouped = ordered[np.argsort(pool.domains[ordered], kind="stable")]
        domains = pool.domains[grouped]
        places = np.arange(len(pool)) - np.searchsorted(domains, domains)
        return grouped[np.argsort(places, kind="stable")]

    def epoch(
        self, new: Rows, kept: Rows, batch_size: int, rng: np.random.Generator, past: Past
    ) -> Sequence[Sequence[Rows]]:
        """Plan one batch a step, of which k old domains fill k/(k + 1), up to `most_replayed`."""
        kept = np.sort(kept)
        old = [rows for rows in np.split(kept, np.searchsorted(kept, past.starts)) if len(rows)]
        share = min(Fraction(len(old), len(old) + 1), self._most_replayed)
        # No longer than one pass over the new domain, nor than ER-PASS's epoch at ratio 0.5.
        halving = halved_pool(past.sizes)
        steps = math.ceil(min(len(new) / (1 - share), Fraction(halving)) / batch_size)

        filled = np.arange(steps * batch_size + 1) * share.numerator // share.denominator
        replayed = np.diff(filled) > 0
        sources = np.where(replayed, (filled[:-1] + rng.integers(len(old))) % len(old), len(old))
        rows = np.empty(len(sources), np.int64)
        for source, own in enumerate([*old, new]):
            places = np.flatnonzero(sources == source)
            rounds = np.tile(own, (math.ceil(len(places) / len(own)), 1))
            rows[places] = rng.permuted(rounds, axis=1).ravel()[: len(places)]
        return [[batch] for batch in rows.reshape(steps, batch_size)]
