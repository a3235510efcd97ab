"""What the router sees of a cell: its colours, and how strongly fixed filters respond to it.

The filters are random and never trained, so a descriptor means the same for every model and stage.
Stored routers depend on every number here.
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from domains.readers.cells import cells_of_patch
from learning.batches.data import Examples

_FILTERS, _LEVELS = 32, 3
_FAINTEST = 0.01  # is added before a logarithm, so that flat imagery is no outlier
_MOST_CELLS, _MOST_EXAMPLES = 2048, 1024


def length(bands: int) -> int:
    """The count of numbers in a descriptor."""
    return 2 * (bands + _FILTERS * _LEVELS)


@cache
def filters_for(bands: int) -> Tensor:
    """3×3 filters that ignore brightness. With several bands, half of them see only colour."""
    # `RandomState`, since NumPy promises never to change its numbers.
    filters = np.random.RandomState(0).standard_normal((_FILTERS, bands, 3, 3))
    filters -= filters.mean((2, 3), keepdims=True)
    if bands > 1:
        filters[_FILTERS // 2 :] -= filters[_FILTERS // 2 :].mean(1, keepdims=True)
    return torch.tensor(filters * (3 / bands) ** 0.5, dtype=torch.float32)


def describe_pixels(cells: Tensor, filters: Tensor) -> Tensor:
    """Describe N×bands×side×side values in [0, 1], as N×length."""
    mean, deviation = _moments(cells)
    sizes = [deviation]
    for _ in range(_LEVELS):
        sizes += _moments(functional.conv2d(cells, filters).abs())
        cells = functional.avg_pool2d(cells, 2)
    return torch.cat([mean, (torch.cat(sizes, 1) + _FAINTEST).log()], 1)


def _moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    mean = maps.mean((2, 3), keepdim=True)
    return mean.flatten(1), (maps - mean).square().mean((2, 3)).sqrt()


def describe(cells: NDArray[np.integer]) -> Tensor:
    """Describe N×side×side×bands stored pixels, as N×length."""
    values = torch.from_numpy(cells / np.float32(np.iinfo(cells.dtype).max))
    return describe_pixels(values.permute(0, 3, 1, 2), filters_for(cells.shape[3]))


def describe_domain(examples: Examples, side: int) -> Tensor:
    """Describe at most 2,048 cells, from examples that are spread evenly over a domain."""
    rows = range(0, len(examples), -(-len(examples) // _MOST_EXAMPLES))
    each, rng = _MOST_CELLS // len(rows), np.random.RandomState(0)
    cells = (cells_of_patch(examples[row][0], side) for row in rows)
    return torch.cat([describe(some[rng.permutation(len(some))[:each]]) for some in cells])
