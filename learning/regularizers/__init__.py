"""A regulariser is an extra loss, weighted by λ, that holds a model near what it knew."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from learning.batches.data import Examples
from learning.losses import Loss
from learning.models.network import Network, Tensors

Penalty = Callable[..., Tensor]
"""The extra loss, before λ, given a batch's standardised `images` and the network's `logits`.

It is also given `features` (the encoder's last map, N×channels×h×w), `maps` (a list of them all),
`labels`, `unlabelled` (N×classes, or None if the labels cover all) and `domains` (N places, or None
online) if it has parameters of those names. If it is an `nn.Module`, it is trained too.
"""


@dataclass(frozen=True)
class Capturable:
    """A penalty that a GPU may replay as a CUDA graph, without calling it again.

    Its result must follow from tensors alone: it keeps no count or running statistic, and draws no
    number in Python.
    """

    penalty: Penalty
    targets: Callable[[Tensor], Tensor] | None = None
    """Computes, from the images alone, what the penalty is given as `targets`: a teacher's answer.

    It is called once for a batch, however many steps are taken on that.
    """
    loss: Callable[[Loss, Tensor, Tensor, Tensor, Tensor], Tensor] | None = None
    """Takes the place of the segmentation loss, where labels leave out some classes.

    It is given that loss, the logits, the labels, the targets, and the N×classes that are left out.
    """

    def __call__(self, images: Tensor, logits: Tensor, **extras: Tensor | None) -> Tensor:
        """Compute the wrapped penalty."""
        if self.targets:
            extras["targets"] = self.targets(images)
        return self.penalty(images, logits, **extras)


@runtime_checkable
class Regularizer(Protocol):
    """What a regulariser defines: the state to keep after learning, and a loss from that state.

    For a model that gains classes it also needs `grow(state, growth)`, which returns the state for
    the grown model, after which any `start_outputs(growth)` may change the new outputs. Offline,
    any `begin(network, examples, state, rng)` sees the new domain first, and returns the state too.
    """

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        """Compute the new state, such as importances or a teacher, once `examples` are learned.

        `state` is empty the first time. The network is in evaluation mode.
        """

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the extra loss for this network, from a state that `consolidate` returned.

        The optimiser diverges if its second derivative in any weight is over `most_curvature`.
        """
