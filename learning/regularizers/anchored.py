"""What EWC and MAS share: the penalty ½ Σ Ω·(θ − θ*)², and an importance Ω summed over domains."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.data import Examples, stack
from learning.losses import Loss
from learning.network import Network, Tensors, prefixed, section
from learning.regularizers import Penalty


class Anchored(ABC):
    def __init__(self, samples: int = 256) -> None:
        if not isinstance(samples, int) or samples < 1:
            raise ValueError("samples must be a whole number above 0")
        self.samples = samples

    @abstractmethod
    def objective(self, logits: Tensor, labels: Tensor, loss: Loss) -> Tensor:
        """The quantity, for one patch, whose gradient shows which weights matter."""

    @abstractmethod
    def magnitude(self, gradient: Tensor) -> Tensor: ...

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        parameters = dict(network.module.named_parameters())
        importance = {name: value.clone() for name, value in section(state, "importance").items()}
        rows = rng.permutation(len(examples))[: self.samples]
        # One patch at a time: in a batch, gradients cancel before their size is taken.
        for row in rows:
            patch = stack([examples[row]])
            logits = network(network.standardise(patch.images))
            objective = self.objective(logits, network.send(patch.masks).long(), loss)
            gradients = torch.autograd.grad(objective, list(parameters.values()), allow_unused=True)
            for name, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    if name not in importance:
                        importance[name] = torch.zeros_like(gradient)
                    importance[name].add_(self.magnitude(gradient), alpha=1 / len(rows))
        anchor = {name: parameters[name].detach().clone() for name in importance}
        return prefixed(importance=importance, anchor=anchor)

    def penalty(self, network: Network, state: Tensors, stiffest: float) -> Penalty:
        parameters = dict(network.module.named_parameters())
        names = sorted(section(state, "anchor"))
        weights = [parameters[name] for name in names]
        importance, anchor = (
            [torch.empty_like(parameters[name]).copy_(state[f"{part}/{name}"]) for name in names]
            for part in ("importance", "anchor")
        )
        importance = [values.clamp_(max=stiffest) for values in importance]
        return lambda images, logits: _Quadratic.apply(importance, anchor, *weights)


class _Quadratic(torch.autograd.Function):
    """The penalty as one node of the graph, where autograd would make four for every weight."""

    @staticmethod
    def forward(
        ctx: Any, importance: list[Tensor], anchor: list[Tensor], *weights: Tensor
    ) -> Tensor:
        ctx.slopes, terms = [], []
        for weight, centre, stiffness in zip(weights, anchor, importance, strict=True):
            drift = weight - centre  # one weight at a time, while it is in the cache
            ctx.slopes.append(drift * stiffness)
            terms.append(drift.mul_(ctx.slopes[-1]).sum())
        return torch.stack(terms).sum() / 2

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        slopes, ctx.slopes = ctx.slopes, None  # so that autograd may take them without a copy
        torch._foreach_mul_(slopes, outer[0])
        return None, None, *slopes
