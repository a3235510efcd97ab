"""A fresh view of a patch that has been seen many times: moved, stretched and perhaps turned."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from domains import IGNORE
from learning.network import Network

_ZOOM, _STRETCH = 0.25, 0.075  # as logarithms
_SHIFT = 0.5  # of half a side


def warp(
    network: Network,
    images: Tensor,
    labels: Tensor,
    names: Collection[str],
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """`names` are the augmentations in use, which say what symmetries the imagery has."""
    count = len(images)
    angle = rng.uniform(0, 2 * np.pi if "turns" in names else 0, count)
    across, down = np.exp(
        rng.uniform(-_ZOOM, _ZOOM, count) + rng.uniform(-_STRETCH, _STRETCH, (2, count))
    )
    right, lower = rng.uniform(-_SHIFT, _SHIFT, (2, count))
    cos, sin = np.cos(angle), np.sin(angle)
    maps = np.stack([across * cos, -down * sin, right, across * sin, down * cos, lower], axis=1)
    grid = functional.affine_grid(
        network.send(maps.reshape(count, 2, 3).astype(np.float32)), list(images.shape), False
    )
    # Bicubic, since the model would tell replayed patches from new ones by a bilinear blur.
    images = functional.grid_sample(images, grid, "bicubic", "reflection", False)
    moved = functional.grid_sample(labels[:, None].float(), grid, "nearest", "reflection", False)
    labels = moved[:, 0].to(labels.dtype)
    if not {"flips", "turns"} <= {*names}:  # past its edge the patch is mirrored, or upside down
        labels = torch.where((grid.abs() > 1).any(-1), IGNORE, labels)
    return images, labels
