"""What EWC and MAS share: the penalty ½ Σ Ω·(θ − θ*)², and an importance Ω summed over domains."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.batches.data import Example, Examples, stack
from learning.cpu.threads import side_by_side
from learning.gpu.graphs import Graphed, Outputs
from learning.losses import Loss
from learning.models.growth import Growth
from learning.models.network import Network, Tensors, prefixed, section
from learning.regularizers import Capturable, Penalty

_FEWEST_REPLAYS = 32  # that repay a capture


class Anchored(ABC):
    """A base for regularisers that pull each weight to its old value, by its importance.

    Importance is measured on at most `samples` patches. A subclass that sets `capturable` has those
    passes replayed as a CUDA graph.
    """

    def __init__(self, samples: int = 256) -> None:
        if not isinstance(samples, int) or samples < 1:
            raise ValueError("samples must be a whole number above 0")
        self.samples = samples

    @abstractmethod
    def objective(self, logits: Tensor, labels: Tensor, loss: Loss) -> Tensor:
        """The quantity, for one patch, whose gradient shows which weights matter."""

    @abstractmethod
    def magnitude(self, gradient: Tensor) -> Tensor:
        """Turn one patch's gradient into its contribution to the importance, elementwise."""

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        """Add these examples' mean importance to the state's, and anchor at the present weights."""
        clone = network.frozen(network.module.state_dict())
        if clone.precision == "fp16":  # in which gradients that are not scaled would round to 0
            clone.precision = "fp32"
        clone.narrow()
        clone.passes = Counter()  # which threads would miscount
        names, weights = zip(*clone.module.requires_grad_().named_parameters(), strict=True)

        def magnitudes(image: Tensor, mask: Tensor) -> Outputs:
            objective = self.objective(clone(clone.standardise(image)), mask.long(), loss)
            found = torch.autograd.grad(objective, weights, allow_unused=True)
            return [each if each is None else self.magnitude(each.float()) for each in found]

        # Not inherited, since a subclass may keep a count in Python, which a graph would freeze.
        capturable = vars(type(self)).get("capturable", False) and len(examples) >= _FEWEST_REPLAYS
        measure = Graphed(magnitudes, clone, "The importance pass") if capturable else magnitudes

        def of_patch(example: Example) -> Outputs:
            patch = stack([example])
            return measure(clone.send(patch.images), clone.send(patch.masks))

        importance = {name: value.clone() for name, value in section(state, "importance").items()}
        rows = rng.permutation(len(examples))[: self.samples].tolist()
        # One patch at a time: in a batch, gradients cancel before their size is taken.
        for found in side_by_side(of_patch, (examples[row] for row in rows), network.device):
            reached = {name: x for name, x in zip(names, found, strict=True) if x is not None}
            for name, value in reached.items():
                known = importance.get(name)
                importance[name] = (
                    torch.zeros_like(value) if known is None else _laid_out(known, value)
                )
            sums = [importance[name] for name in reached]
            torch._foreach_add_(sums, list(reached.values()), alpha=1 / len(rows))
        network.passes.update(forward=len(rows), backward=len(rows))
        parameters = dict(network.module.named_parameters())
        anchor = {name: parameters[name].detach().clone() for name in importance}
        return prefixed(importance=importance, anchor=anchor)

    def grow(self, state: Tensors, growth: Growth) -> Tensors:
        """The new outputs have no importance, and so are free."""
        importance = growth.padded(section(state, "importance"))
        return prefixed(importance=importance, anchor=growth(section(state, "anchor")))

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build ½ Σ Ω·(θ − θ*)², with each importance Ω capped at `most_curvature`."""
        parameters = dict(network.module.named_parameters())
        names = sorted(section(state, "anchor"))
        weights = [parameters[name] for name in names]
        for name, weight in zip(names, weights, strict=True):
            for key in (f"importance/{name}", f"anchor/{name}"):
                state[key] = _laid_out(state[key], weight)  # so that one copy is held, and not two
        importance, anchor = (
            [state[f"{part}/{name}"] for name in names] for part in ("importance", "anchor")
        )
        if most_curvature < math.inf:
            importance = [values.clamp(max=most_curvature) for values in importance]
        return Capturable(lambda images, logits: _Quadratic.apply(importance, anchor, *weights))


def _laid_out(values: Tensor, like: Tensor) -> Tensor:
    """The values with another tensor's type, device and strides, copied only if those differ."""
    values = values.to(like)
    return values if values.stride() == like.stride() else torch.empty_like(like).copy_(values)


class _Quadratic(torch.autograd.Function):
    """The penalty as one node of the graph, where autograd would make four for every weight."""

    @staticmethod
    def forward(
        ctx: Any, importance: list[Tensor], anchor: list[Tensor], *weights: Tensor
    ) -> Tensor:
        if weights[0].is_cuda:  # in four kernels, and not four for each weight
            drifts = torch._foreach_sub(weights, anchor)
            ctx.slopes = list(torch._foreach_mul(drifts, importance))
            torch._foreach_mul_(drifts, ctx.slopes)
            return torch.stack(torch._foreach_norm(drifts, 1)).sum() / 2
        ctx.slopes, terms = [], []
        for weight, centre, omega in zip(weights, anchor, importance, strict=True):
            drift = weight - centre  # one weight at a time, while it is in the cache
            ctx.slopes.append(drift * omega)
            terms.append(drift.mul_(ctx.slopes[-1]).sum())
        return torch.stack(terms).sum() / 2

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        slopes, ctx.slopes = ctx.slopes, None  # so that autograd may take them without a copy
        torch._foreach_mul_(slopes, outer[0])
        return None, None, *slopes
