"""Giving trained weights outputs for more classes, and leaving the old outputs as they were."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from domains.errors import InputError
from learning.models.network import Network, Tensors

_LESS_LIKELY = 10  # than the background, which the new classes together start as


class Growth:
    """From a model of `before` classes to `network`'s. Its head is what differs in shape.

    Each new output starts as the first class's, with a lower bias, so that it never wins.
    """

    def __init__(self, network: Network, before: int) -> None:
        self.network, self.before = network, before
        self._shapes = {name: value.shape for name, value in network.module.state_dict().items()}
        self._biases: set[str] = set()

    def __call__(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """These weights, grown. A name may have a prefix, as in `teacher/`."""
        grown = dict(tensors)
        for name, axis in self._head(tensors).items():
            old = tensors[name]
            if old.shape[axis] == 1:  # one logit is measured against a zero
                old = torch.cat([torch.zeros_like(old), old], axis)
            new = old.narrow(axis, 0, 1).repeat_interleave(self._added, axis)
            if name.endswith("bias"):
                new = new - math.log(_LESS_LIKELY * self._added)
                self._biases.add(name.rpartition("/")[2])
            grown[name] = torch.cat([old, new], axis)
        return grown

    def padded(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """Values that go with weights, such as importances, with zeros for the new outputs."""
        grown = dict(tensors)
        for name, axis in self._head(tensors).items():
            old = tensors[name]
            old = torch.cat([old, old], axis) if old.shape[axis] == 1 else old
            new = torch.zeros_like(old.narrow(axis, 0, 1)).repeat_interleave(self._added, axis)
            grown[name] = torch.cat([old, new], axis)
        return grown

    @torch.no_grad()
    def share_evenly(self) -> None:
        """In the network as it was just grown, share the first class's probability with the new."""
        state = self.network.module.state_dict()
        for bias in (state[name] for name in self._biases):
            bias[0] = bias[self.before :] = bias[0] - math.log(self._added + 1)

    @property
    def _added(self) -> int:
        return self.network.classes - self.before

    def _head(self, tensors: Mapping[str, Tensor]) -> dict[str, int]:
        """The tensors that have yet to grow, each with its axis of classes."""
        found, olds = {}, {self.before, 1 if self.before == 2 else self.before}
        for name, value in tensors.items():
            shape = self._shapes.get(name.rpartition("/")[2], value.shape)
            axes = [n for n, (a, b) in enumerate(zip(value.shape, shape, strict=False)) if a != b]
            for axis in axes:
                if axes[1:] or value.shape[axis] not in olds or shape[axis] != self.network.classes:
                    raise InputError(
                        f"the model cannot grow from {self.before} classes to "
                        f"{self.network.classes}: {name} goes from {list(value.shape)} to "
                        f"{list(shape)}, where only one axis may follow the count of classes."
                    )
                found[name] = axis
        return found
