"""A file of weights that holds several experts.

The first expert's tensors have the model's own names. `expert-N/...` is expert N's difference from
those, and `router/...` is the router. A file with neither is one plain model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from torch import Tensor

from learning.experts.differences import add, subtract
from learning.experts.router import Router
from learning.models.growth import Growth
from learning.models.network import Tensors, prefixed, section


@dataclass
class ExpertSet:
    """Experts that share a base, with their router."""

    router: Router
    base: Tensors = field(default_factory=dict)
    differences: list[Tensors] = field(default_factory=list)

    @classmethod
    def read(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """From what `tensors` gives, or None for a plain model."""
        if not (stored := section(tensors, "router")):
            return None
        router = Router.read(stored)
        experts = range(router.expert_count)
        base = {name: value for name, value in tensors.items() if "/" not in name}
        return cls(router, base, [section(tensors, f"expert-{number}") for number in experts])

    def tensors(self) -> Tensors:
        """All of it, as safetensors can hold it."""
        differences = {f"expert-{number}": each for number, each in enumerate(self.differences)}
        return self.base | prefixed(router=vars(self.router), **differences)

    def grown(self, growth: Growth) -> Self:
        """The same experts with more outputs. Only their heads change, and are kept whole."""
        base = growth(self.base)
        head = {name for name, value in base.items() if value.shape != self.base[name].shape}
        differences = []
        for own in self.differences:
            weights = growth(add({name: self.base[name] for name in head}, own))
            rest = {key: each for key, each in own.items() if key.partition("/")[2] not in head}
            differing = {n: value for n, value in weights.items() if not value.equal(base[n])}
            differences.append(rest | prefixed(whole=differing))
        return type(self)(self.router, base, differences)

    def __len__(self) -> int:
        return len(self.differences)

    def __getitem__(self, expert: int) -> Tensors:
        """An expert's state dict."""
        return add(self.base, self.differences[expert])

    def __setitem__(self, expert: int, weights: Mapping[str, Tensor]) -> None:
        """Replace an expert, or add the next one."""
        if expert == 0 and len(self) <= 1:
            self.base = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        self.differences[expert : expert + 1] = [subtract(weights, self.base)]


def weights_of(tensors: Mapping[str, Tensor], expert: int | None = None) -> Mapping[str, Tensor]:
    """The state dict of a plain model, or of an expert: by default, the one trained last."""
    if (experts := ExpertSet.read(tensors)) is None:
        return tensors
    return experts[experts.router.latest_expert if expert is None else expert]
