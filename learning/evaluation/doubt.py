"""For unlabelled tiles: their features, and how unsure the model is of them."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from domains import IGNORE
from learning.batches.data import Example
from learning.evaluation.inference import batches_of
from learning.models.network import Network, for_each_class


@torch.no_grad()
def features_and_doubt(
    network: Network, tiles: Iterable[Example]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each tile's mean encoder features, and its pixels' mean entropy, from 0 to 1.

    A pixel whose mask is `IGNORE` has no entropy.
    """
    features, doubts = [], []
    for batch in batches_of(network, tiles):
        logits, maps = network.with_features(network.standardise(batch.images))
        logits = for_each_class(logits)
        entropy = torch.special.entr(logits.softmax(1)).sum(1) / math.log(logits.shape[1])
        doubts.append((entropy * (network.send(batch.masks) != IGNORE)).mean((1, 2)).clamp(0, 1))
        features.append(maps.mean((2, 3), dtype=torch.float32))
    return torch.cat(features).cpu().numpy(), torch.cat(doubts).cpu().numpy()
