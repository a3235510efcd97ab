"""Whether a scene is like a learned domain, from statistics that hold no pixel.

Each domain has the mean and covariance of its cells' descriptors. A scene's offset is the median of
its whitened cells. That is set against the offsets of the domain's own validation scenes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from domains.readers.cells import ACROSS

_RIDGE = 0.003
_MOST_CELLS = ACROSS**2
# On a log scale, the line is this many deviations over the validation scenes' median.
_DEVIATIONS, _LEAST_DEVIATION, _UNKNOWN_DEVIATION = 2.5, 0.1, 0.25
_FEWEST_SCENES = 3


class Usual(NamedTuple):
    """What one domain's scenes are usually like."""

    mean: Tensor
    whitening: Tensor
    lines: Tensor
    """The offset past which a scene is novel, for each count of cells from 1. Few vary more."""

    @classmethod
    def of(cls, training: Sequence[Tensor], held_out: Sequence[Tensor]) -> Self:
        """From each scene's descriptors. With none held out, every fifth training scene is."""
        if not held_out:
            held_out, training = (
                training[::5],
                [t for n, t in enumerate(training) if n % 5] or training,
            )
        cells = torch.cat(list(training)).double()
        covariance = torch.cov(cells.T, correction=0)
        ridge = _RIDGE * (1 + 10 * (len(covariance) / len(cells)) ** 2)
        lower = torch.linalg.cholesky(covariance + torch.diag(ridge * covariance.diag() + 1e-7))
        usual = cls(
            cells.mean(0).float(), torch.linalg.inv(lower).T.float().contiguous(), torch.empty(0)
        )
        rng, lines = np.random.RandomState(0), []
        for count in range(1, _MOST_CELLS + 1):
            drawn = (scene[rng.permutation(len(scene))[:count]] for scene in held_out)
            lines.append(_line(np.log([usual._offset(some) + 1e-6 for some in drawn])))
        return usual._replace(lines=torch.tensor(lines, dtype=torch.float32))

    @classmethod
    def read(cls, tensors: Mapping[str, Tensor], size: int) -> Self:
        """Raises ValueError unless they are for descriptors of this length."""
        usual = cls(*(tensors[name].float() for name in cls._fields))
        if [each.shape for each in usual] != [(size,), (size, size), (_MOST_CELLS,)]:
            raise ValueError("they are for other bands")
        return usual

    def distance(self, cells: Tensor) -> float:
        """A scene's offset over the line for so many cells: above 1, it is novel."""
        return self._offset(cells) / float(self.lines[min(len(cells), _MOST_CELLS) - 1])

    def _offset(self, cells: Tensor) -> float:
        return float(((cells - self.mean) @ self.whitening).quantile(0.5, 0).square().mean().sqrt())


def _line(logs: np.ndarray) -> float:
    middle = np.median(logs)
    deviation = 1.48 * np.median(abs(logs - middle))  # which one odd scene does not widen
    least = _LEAST_DEVIATION if len(logs) >= _FEWEST_SCENES else _UNKNOWN_DEVIATION
    return float(np.exp(middle + _DEVIATIONS * max(deviation, least)))
