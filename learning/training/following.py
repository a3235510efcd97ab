"""Experts on a stream: noticing a shift in its imagery, and changing the expert that learns."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from domains.readers.cells import cells_of_image
from learning.architectures import Architecture
from learning.batches.data import Example
from learning.experts.descriptors import describe
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Router
from learning.models.network import Network, Tensors, prefixed, section

_BATCHES_AVERAGED = 8


class Follower:
    """Follows a stream. The network is the latest expert in training, stored as a moving mean.

    Frames wait, as descriptors, until the architecture places them. Meanwhile the mean stands
    still, so that an expert is closed as it was before the shift.
    """

    def __init__(
        self, architecture: Architecture, experts: ExpertSet, network: Network, domain: int
    ) -> None:
        """`domain` is the arriving one's place, which only the router's counts use."""
        self._architecture, self._experts, self._network = architecture, experts, network
        self._mean, self._batches = network.weights(), 0
        self._waiting: list[Tensor] = []
        self._domain = domain
        self._domains: list[int] = []  # of the waiting frames
        router = experts.router
        if not (len(router) and router.cells[router.latest]):  # no shift from it could be seen
            router.open(len(experts))

    def follow(self, frames: Sequence[Example]) -> bool:
        """Take note of a batch that was just learned. True if the network became an old expert."""
        router = self._experts.router
        self._waiting += [describe(cells_of_image(image, int(router.side))) for image, _ in frames]
        self._domains += [self._domain] * len(frames)
        means = torch.stack([cells.mean(0) for cells in self._waiting])
        cluster = self._architecture.locate(router, means)
        if cluster is None:
            return False
        if cluster not in range(len(router) + 1):
            raise ValueError(f"the architecture's `locate` chose {cluster!r}, which is no cluster")
        returned = cluster not in (int(router.latest), len(router))
        if cluster != router.latest:
            self._change_to(cluster)
        self._place_waiting(router)
        self._waiting, self._domains, self._batches = [], [], self._batches + 1
        self._network.blend_into(self._mean, max(1 / _BATCHES_AVERAGED, 2 / (self._batches + 1)))
        return returned

    def _change_to(self, cluster: int) -> None:
        experts, router = self._experts, self._experts.router
        experts[router.latest_expert], self._batches = self._mean, 0
        if cluster == len(router):
            router.open(len(experts))
        else:
            router.latest = torch.tensor(cluster)
            self._network.load(experts[router.latest_expert])

    def _place_waiting(self, router: Router) -> None:
        if self._waiting:
            router.absorb(torch.cat(self._waiting))
        for domain in self._domains:
            router.count(domain, 1)

    def served(self) -> ExpertSet:
        """The experts as they would be if the stream ended now. That changes nothing in it."""
        router, differences = deepcopy(self._experts.router), list(self._experts.differences)
        experts = replace(self._experts, router=router, differences=differences)
        self._place_waiting(router)
        experts[router.latest_expert] = self._mean
        return experts

    def state(self) -> Tensors:
        """What the stream goes on from, besides what `served` gives."""
        waiting = dict(zip(map(str, range(len(self._waiting))), self._waiting, strict=True))
        counts = {"counts": torch.tensor([self._batches, *self._domains])}
        return counts | prefixed(
            router=vars(self._experts.router), mean=self._mean, waiting=waiting
        )

    def restore(self, state: Tensors, served: ExpertSet | None = None) -> None:
        """Take up what `state` returned, and what `served` did if it was not made with that."""
        self._experts = replace(
            served or self._experts, router=Router.read(section(state, "router"))
        )
        self._batches, *self._domains = state["counts"].tolist()
        self._waiting = [state[f"waiting/{place}"] for place in range(len(self._domains))]
        for name, value in section(state, "mean").items():
            self._mean[name].copy_(value)
