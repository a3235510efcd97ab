"""experts: a model for each kind of imagery, so that nothing is forgotten and no pixel is kept.

Distances are squared Mahalanobis distances between mean descriptors, less what chance would add.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from learning.batches.data import halved_pool

if TYPE_CHECKING:  # planning reads this class, and should not wait for torch
    from torch import Tensor

    from learning.experts.router import Router

_SETTLED = 32  # frames, before which a cluster's mean is too rough to test against
_FEWEST, _MOST_WAITING = 4, 64
_ORDINARY, _SHIFTED = 1.5, 6.0  # in standard errors


class Experts:
    """Opens an expert for each domain that lies over `alike` from all others, up to `most`."""

    adds_dice = True
    recrops = True

    def __init__(self, alike: float = 1.0, most: int = 64) -> None:
        if not isinstance(alike, int | float) or alike < 0:
            raise ValueError("alike must be a number, 0 or above")
        if not isinstance(most, int) or most < 1:
            raise ValueError("most must be a whole number above 0")
        self.alike, self.most = alike, most

    def extends(self, router: Router, cells: Tensor) -> int | None:
        """The nearest expert, if a router could hardly tell the two apart or there is no room."""
        whitening = router.whitening()
        white, means = cells.double() @ whitening, router.means @ whitening
        chance = white.var(0, correction=0).sum() / len(white) + means.shape[1] / router.cells
        distances = ((white.mean(0) - means).square().sum(1) - chance).clamp_min(0)
        distances[router.cells == 0] = np.inf
        # With few cells, chance adds so much that a small distance shows nothing.
        nearest = distances.argmin()
        alike = distances[nearest] < self.alike and chance[nearest] < 4 * self.alike
        return int(router.experts[nearest]) if alike or self._is_full(router) else None

    def epoch_size(self, sizes: Sequence[int]) -> int:
        """As many as ER-PASS takes, and at most twice the new domain."""
        return min(halved_pool(sizes), 2 * sizes[-1])

    def locate(self, router: Router, frames: Tensor) -> int | None:
        """Test whether the frames all lie to one side of the present cluster's mean."""
        present, sizes = int(router.latest), router.examples.sum(1)
        if sizes[present] < _SETTLED:
            return present
        if len(frames) < _FEWEST:
            return None
        gaps = (frames.double() - router.means[:, None]) @ router.whitening()
        distances, errors = _distances(gaps, sizes)
        if errors[present] < _SHIFTED or distances[present] < self.alike:
            return present if errors[present] < _ORDINARY or len(frames) >= _MOST_WAITING else None
        nearest = int(distances.argmin())
        known = errors[nearest] < _SHIFTED / 2
        return nearest if known or self._is_full(router) else len(router)

    def _is_full(self, router: Router) -> bool:
        return router.expert_count >= self.most


def _distances(gaps: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The frames' distance from each cluster, and that in standard errors.

    `gaps` is clusters × frames × length, and `sizes` the frames behind each mean. Products
    of two different frames' gaps average 0 unless both lie the same way.
    """
    count = gaps.shape[1]
    first, second = np.array(np.triu_indices(count, 1)).tolist()
    products = (gaps @ gaps.mT)[:, first, second]
    spread = gaps.square().sum(2).mean(1) - products.mean(1)
    distances = products.mean(1) - spread / sizes
    error = (products.square().mean(1) / len(first)).sqrt() * (1 + count / sizes)
    return distances, distances / error.clamp_min(1e-12)
