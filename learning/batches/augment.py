"""Augmentation of a whole batch on its device, with a separate draw for each patch."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learning.batches.data import Rows
from learning.models.network import Network

_JITTER = 0.2


class DeviceBatch(NamedTuple):
    """A batch on the device."""

    images: Tensor
    """N×bands×H×W, standardised."""
    labels: Tensor
    """N×H×W classes, with 255 for a pixel that is ignored."""
    weight: float = 1.0
    """The factor on this batch's mean loss."""
    domains: Rows | None = None
    """Each patch's domain, by its place in the run's sequence. None online."""
    unlabelled: NDArray[np.bool_] | None = None
    """N×classes: those that each patch's labels do not cover, if any do not."""


def augment(
    network: Network,
    images: Tensor,
    labels: Tensor,
    names: Collection[str],
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Apply those of `flips`, `turns` and `color` that `names` holds, at random for each patch.

    Takes and returns N×bands×H×W standardised images and N×H×W labels.
    """
    count, bands = images.shape[:2]
    mirror = rng.random(count) < (0.5 if "flips" in names else 0)
    turns = rng.integers(4 if "turns" in names else 1, size=count)
    # A quarter turn is a transposition and a flip, so three choices make all eight symmetries.
    moves = [
        (turns % 2 == 1, lambda pixels: pixels.transpose(-2, -1)),
        ((turns == 1) | (turns == 2), lambda pixels: pixels.flip(-2)),
        ((turns >= 2) ^ mirror, lambda pixels: pixels.flip(-1)),
    ]
    for chosen, move in moves:
        if chosen.any():
            where = network.send(chosen)[:, None, None]
            images = torch.where(where[:, None], move(images), images)
            labels = torch.where(where, move(labels), labels)
    if "color" in names:
        # Contrast and brightness for each date, and a smaller cast for each band.
        dates = network.spec.dates
        draws = rng.uniform(-_JITTER, _JITTER, (2, count, dates)).repeat(bands // dates, 2)
        draws = draws + rng.uniform(-_JITTER, _JITTER, (2, count, bands)) / 4
        gain, shift = network.send(draws.astype(np.float32))[..., None, None]
        images = images * (1 + gain) + 2 * shift
    return images.contiguous(memory_format=torch.channels_last), labels
