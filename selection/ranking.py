"""The greedy order of a whole pool, produced a streak of picks at a time."""

from collections.abc import Iterator

import numpy as np

from selection.backends import Search
from selection.candidates import Candidates, Floats, Rows
from selection.remaining import Remaining
from selection.shortlist import SLACK, Shortlist, proven
from selection.streak import Streak, before_each

# Each shortlist is about this many times shorter than the one that it is drawn from.
NARROWING = 6
# The innermost shortlist's size follows the length of the last streak, within these limits.
SHORTEST, LONGEST = 8, 128


class Ranking:
    """Yields the rows, intra and intra − inter of successive picks, until the pool is spent.

    It never sees a budget, which is why a smaller budget's picks are a prefix of a larger one's.
    """

    def __init__(self, candidates: Candidates, search: Search) -> None:
        self.candidates = candidates
        self.search = search
        self.first = self._most_central()
        self.remaining = Remaining(candidates, self.first)
        self.residual = candidates.total - candidates.unit(np.array([self.first]))[0]
        self.everything = self.remaining.searchable()
        self.shortlists: list[Shortlist] = []
        self.size = LONGEST

    def __iter__(self) -> Iterator[tuple[Rows, Floats, Floats]]:
        rows = np.array([self.first])
        intra = self.candidates.unit(rows) @ self.candidates.total
        yield rows, intra, intra
        while True:
            yield self._advance()

    def _most_central(self) -> int:
        """The first pick, which goes by intra alone (Algorithm 2 of the paper)."""
        candidates, total = self.candidates, self.candidates.total
        cosines = self._cosines(np.arange(candidates.size), _direction(total))
        close = np.flatnonzero(cosines >= cosines.max() - 4 * SLACK)
        blocks = candidates.blocks(len(close))
        intra = np.concatenate([np.vecdot(candidates.unit(close[b]), total) for b in blocks])
        return int(close[intra.argmax()])

    def _cosines(self, rows: Rows, direction: Floats) -> Floats:
        return self.search(rows, direction.astype(np.float32)) * self.candidates.scales[rows]

    def _advance(self) -> tuple[Rows, Floats, Floats]:
        """Play a streak in the innermost shortlist, and keep as much of it as is proven."""
        candidates, remaining, residual = self.candidates, self.remaining, self.residual
        groups = self._innermost()
        older = len(self.shortlists)
        groups = self._narrow(groups)
        groups, vectors, rival = self._with_idle(groups)
        scores = candidates.scores[groups]
        streak = Streak.play(
            vectors,
            scores,
            np.vecdot(vectors, residual),
            remaining.heads[groups],
            remaining.successors,
        )
        places, gains = streak.places, streak.overlaps * scores[streak.places]

        axes = np.array([candidates.total, *(each.direction for each in self.shortlists)])
        components = (vectors @ axes.T)[places]
        projections = axes[1:] @ residual - before_each(components[:, 1:])
        squares = residual @ residual - before_each(
            2 * streak.overlaps - ~candidates.blank[streak.rows]
        )
        holds = proven(self.shortlists, gains, projections, squares)
        # A shortlist made for this very r holds the best row, even if ties leave no margin.
        holds[0, older:] = True
        valid = holds.all(axis=1)
        if rival is not None:
            valid &= (gains > 0) | ((gains == 0) & (streak.rows < rival))
        count = len(valid) if valid.all() else int(valid.argmin())

        last = holds[min(count, len(holds) - 1)]
        del self.shortlists[-1 if last.all() else last.argmin() :]
        self.size = min(max(SHORTEST, 2 * count, self.size * 3 // 4), LONGEST)
        rows = streak.rows[:count]
        remaining.remove(groups[places[:count]], rows)
        self.residual = residual - np.bincount(places[:count], minlength=len(groups)) @ vectors
        return rows, components[:count, 0], streak.overlaps[:count]

    def _innermost(self) -> Rows:
        """What is left of the innermost shortlist that has anything left."""
        while self.shortlists:
            shortlist = self.shortlists[-1]
            shortlist.groups = self.remaining.among(shortlist.groups)
            if len(shortlist.groups):
                return shortlist.groups
            self.shortlists.pop()
        self.everything = self.remaining.among(self.everything)
        return self.everything

    def _narrow(self, groups: Rows) -> Rows:
        """Nest new shortlists inside `groups` until one is short enough for a streak."""
        if len(groups) <= self.size:
            return groups
        direction = _direction(self.residual)
        cosines = self._cosines(groups, direction)
        while len(groups) > self.size:
            size = len(groups) // NARROWING
            if size < 2 * self.size:
                size = self.size
            scores = self.candidates.scores[groups]
            shortlist = Shortlist.best(
                size, groups, self.remaining.heads, scores, cosines, direction
            )
            self.shortlists.append(shortlist)
            groups, cosines = shortlist.groups, cosines[groups.searchsorted(shortlist.groups)]
        return groups

    def _with_idle(self, groups: Rows) -> tuple[Rows, Floats, int | None]:
        """A streak's groups in order of their heads, their z, and the lowest idle row left out."""
        heads, idle = self.remaining.heads, self.remaining.idle
        if len(idle) and not (
            len(groups) and np.vecdot(self.candidates.unit(groups), self.residual).min() > 0
        ):
            groups, idle = np.concatenate([groups, idle[: self.size]]), idle[self.size :]
        groups = groups[np.argsort(heads[groups])]
        return groups, self.candidates.unit(groups), int(idle[0]) if len(idle) else None


def _direction(vector: Floats) -> Floats:
    return vector / (np.sqrt(vector @ vector) or 1)
