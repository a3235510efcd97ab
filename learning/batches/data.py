"""Labelled pixels: batches, and the rows of several domains under one numbering."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Example = tuple[NDArray[Any], NDArray[np.uint8]]
"""An H×W×bands image, uint8 or uint16, and its H×W mask."""


class Examples(Protocol):
    """A sequence of images with their masks, such as a patch or frame store."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Example: ...


class Batch(NamedTuple):
    """N×H×W×bands images and N×H×W masks: arrays, or tensors that are already on the device."""

    images: Any
    masks: Any
    weight: float = 1.0
    """The factor on this batch's mean loss."""


def stack(examples: Sequence[Example], weight: float = 1.0) -> Batch:
    """Stack examples of one size into a batch, widening 8-bit images if others are 16-bit."""
    images = [image for image, _ in examples]
    if len({image.dtype for image in images}) > 1:
        # 255 × 257 = 65535, so an 8-bit domain joins a 16-bit one without loss.
        images = [image * np.uint16(257) if image.dtype == np.uint8 else image for image in images]
    return Batch(np.stack(images), np.stack([mask for _, mask in examples]), weight)


@dataclass(frozen=True)
class Arrays:
    """Examples of one size, held as N×H×W×bands images and N×H×W masks."""

    images: NDArray[Any]
    masks: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, row: int) -> Example:
        return self.images[row], self.masks[row]


class Chain:
    """Domains laid end to end. A row keeps its number when a later domain is added."""

    def __init__(self, domains: Sequence[Examples]) -> None:
        self.domains = domains
        self.starts = np.cumsum([0, *map(len, domains)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def domains_of(self, rows: Rows | int) -> Any:
        """The domain that each row is in, by its place in the chain."""
        return np.searchsorted(self.starts, rows, side="right") - 1

    def __getitem__(self, row: int) -> Example:
        domain = int(self.domains_of(row))
        return self.domains[domain][int(row - self.starts[domain])]


class Use(IntEnum):
    """What random numbers are for. Each use has its own stream, so a new part disturbs no other."""

    TORCH = 0
    ORDER = 1
    AUGMENT = 2
    MEMORY = 3
    REGULARIZER = 4
    SIMULATOR = 5
    FINISHING = 6


class Seeds(NamedTuple):
    """The source of a stage's randomness: the run's seed, and its position in the sequence."""

    seed: int
    position: int

    def generator(self, use: Use, count: int = 0) -> np.random.Generator:
        """A new generator for this use. `count` tells apart several of the same use."""
        return np.random.default_rng([self.seed, self.position, use, count])


def halved_pool(sizes: Sequence[int]) -> int:
    """The patches in ER-PASS's last epoch at ratio 0.5, for domains of these sizes."""
    return reduce(lambda pool, size: pool // 2 + size, sizes)


def shuffled_batches(rows: Rows, size: int, rng: np.random.Generator) -> Rows:
    """Shuffle rows into a steps × `size` array. The last batch is filled up from the start."""
    return np.resize(rng.permutation(rows), (-(-len(rows) // size), size))
