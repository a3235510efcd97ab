"""What the regularisers that distil share: the previous model, as their state holds it."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from learning.batches.data import Examples
from learning.losses import Loss
from learning.models.folding import streamline
from learning.models.growth import Growth
from learning.models.network import Network, Tensors, for_each_class, prefixed, section


class Teaching:
    """A base for regularisers whose state is the previous model and its count of classes."""

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        """Keep the present weights as the teacher."""
        return {"known": torch.tensor(network.classes), **prefixed(teacher=network.weights())}

    def grow(self, state: Tensors, growth: Growth) -> Tensors:
        """The teacher's new outputs are never read."""
        return growth(state) | {"known": state["known"].clamp(max=growth.before)}


def old_logits(network: Network, state: Tensors) -> Callable[[Tensor], Tensor]:
    """A function from images to the teacher's logits, one for each class that it has learned."""
    known, teacher = int(state["known"]), teacher_of(network, state)
    return torch.no_grad()(lambda images: for_each_class(teacher(images)(images))[:, :known])


def teacher_of(network: Network, state: Tensors) -> Callable[[Tensor], Network]:
    """A function that gives the state's teacher, made fast for such standardised images."""

    @cache
    def teacher(bands: int, side: int) -> Network:
        return streamline(network.frozen(section(state, "teacher")), side, bands)

    return lambda images: teacher(*images.shape[1:3])


def as_known(logits: Tensor, known: int) -> Tensor:
    """Log probabilities of the first `known` classes, where the first stands for the later too."""
    logs = for_each_class(logits).log_softmax(1)
    first = torch.cat([logs[:, :1], logs[:, known:]], 1).logsumexp(1, keepdim=True)
    return torch.cat([first, logs[:, 1:known]], 1)
