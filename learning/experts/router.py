"""The router: which expert a scene needs, told from descriptors of its cells.

It knows some clusters of imagery: offline one for each domain, and online one for each stretch of
the stream. Each has a mean descriptor, and all share one covariance. A scene belongs to the cluster
at the least Mahalanobis distance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from domains.readers.cells import FEWEST_CELLS, cell_side
from learning.experts.descriptors import length

_RIDGE = 0.001
# A scene is novel if it lies this far from its nearest cluster, for each number in a descriptor,
# and over this share of its way to the nearest cluster of another expert, or else ten times as far.
_FAR, _UNCLEAR, _SURELY = 0.2, 0.6, 10
_LEAST_SHARE, _FEW_CELLS, _LONE = 0.1, 64, 1.5


class Choice(NamedTuple):
    """What the router chose for a scene."""

    domain: int
    """The learned domain that it is most like, which says how to read it."""
    expert: int
    novel: bool = False
    """Whether it is like no domain, and so goes to the expert that was trained last."""


@dataclass
class Router:
    """Sums over the cells that were learned. No single cell or scene can be read from it."""

    side: Tensor
    """Of a cell, in pixels."""
    means: Tensor
    """clusters × length."""
    cells: Tensor
    """How many each cluster's mean is over. 0 for a domain whose imagery keepseg never saw."""
    scatter: Tensor
    """The sum of the outer products of the cells' differences from their own cluster's mean."""
    experts: Tensor
    """Each cluster's expert."""
    examples: Tensor
    """clusters × domains: how many patches or frames each cluster took from each domain."""
    latest: Tensor
    """The cluster that was learned last."""

    @classmethod
    def empty(cls, bands: int, side: int) -> Self:
        """A router that knows no cluster yet."""
        size, none = length(bands), torch.zeros(0, dtype=torch.long)
        means, scatter = torch.zeros(0, size).double(), torch.zeros(size, size).double()
        return cls(torch.tensor(side), means, none, scatter, none, none.view(0, 0), torch.tensor(0))

    @classmethod
    def read(cls, tensors: Mapping[str, Tensor]) -> Self:
        """From what `vars` gives of one."""
        return cls(*(tensors[field.name] for field in fields(cls)))

    def check(self, bands: int, domains: int) -> None:
        """Raise ValueError unless it is whole, for a model with so many bands and domains."""
        clusters, size = len(self), length(bands)
        shapes = [
            (),
            (clusters, size),
            (clusters,),
            (size, size),
            (clusters,),
            (clusters, domains),
            (),
        ]
        found = [value.shape for value in vars(self).values()]
        if found != shapes or not self.examples.any(0).all():
            raise ValueError("its router is not for these bands and domains")
        if self.side != cell_side(int(self.side)) or not 0 <= self.latest < clusters:
            raise ValueError("its router is damaged")

    def __len__(self) -> int:
        return len(self.means)

    @property
    def latest_expert(self) -> int:
        """The expert that was trained last."""
        return int(self.experts[self.latest])

    @property
    def expert_count(self) -> int:
        """How many experts it chooses among. Several clusters may share one."""
        return len(self.experts.unique())

    @property
    def doubt(self) -> float:
        """How few the cells are for a covariance of this size: near 0 for a thousand or more."""
        return (len(self.scatter) / max(int(self.cells.sum()), 1)) ** 2

    def open(self, expert: int) -> None:
        """Add an empty cluster that this expert serves, and make it the latest."""
        self.latest = torch.tensor(len(self))
        self.means, self.examples = (
            functional.pad(rows, (0, 0, 0, 1)) if rows.numel() else rows.new_zeros(1, rows.shape[1])
            for rows in (self.means, self.examples)
        )
        self.cells = torch.cat([self.cells, torch.tensor([0])])
        self.experts = torch.cat([self.experts, torch.tensor([expert])])

    def absorb(self, descriptors: Tensor) -> None:
        """Add cells to the latest cluster."""
        new, cluster = descriptors.double(), int(self.latest)
        mean, before = new.mean(0), int(self.cells[cluster])
        shift, share = mean - self.means[cluster], len(new) / (before + len(new))
        self.scatter += (new - mean).T @ (new - mean) + before * share * shift.outer(shift)
        self.means[cluster] += share * shift
        self.cells[cluster] += len(new)

    def count(self, domain: int, examples: int) -> None:
        """Note that the latest cluster took so many more examples from this domain."""
        if (more := domain + 1 - self.examples.shape[1]) > 0:
            self.examples = torch.cat([self.examples, self.examples.new_zeros(len(self), more)], 1)
        self.examples[self.latest, domain] += examples

    def add_domain(self, descriptors: Tensor, expert: int, size: int) -> None:
        """Add the next domain, which has `size` examples, as a cluster of its own."""
        self.open(expert)
        self.absorb(descriptors)
        self.count(self.examples.shape[1], size)

    def add_unseen(self, domains: int) -> Self:
        """Add domains that the first expert learned elsewhere, until there are so many in all."""
        for domain in range(self.examples.shape[1], domains):
            self.open(0)
            self.count(domain, 1)
        return self

    def whitening(self) -> Tensor:
        """The matrix after which descriptors' plain distances are Mahalanobis distances."""
        covariance = self.scatter / self.cells.sum().clamp_min(1)
        ridge = _RIDGE * (1 + 10 * self.doubt)
        covariance += torch.diag(ridge * covariance.diag() + 1e-7)
        identity = torch.eye(len(covariance), dtype=covariance.dtype)
        lower = torch.linalg.cholesky(covariance)
        return torch.linalg.solve_triangular(lower, identity, upper=False).T


class Chooser:
    """A router that is ready for many scenes."""

    def __init__(self, router: Router) -> None:
        self.router, self.side = router, int(router.side)
        self.whitening, self.far = router.whitening(), _FAR * (1 + router.doubt)
        self.means = router.means @ self.whitening
        few = min(1, int(router.cells.sum()) / _FEW_CELLS) ** 0.5  # whose ridge shrinks distances
        self.unseen = (router.cells == 0) * _FAR * few
        # A new cell lies farther out than those that the covariance was fitted to.
        count = max(int(router.cells.sum()), 1)
        fitted = float((router.scatter @ self.whitening * self.whitening).sum()) / count
        self.lone = _LONE * fitted / max(1 - fitted / count, 1 / count) / len(router.scatter)
        """How far from its cluster a single cell may lie by chance."""
        taken = router.examples
        least = _LEAST_SHARE * torch.minimum(taken.amax(0), taken.amax(1, keepdim=True))
        self.pairs = ((taken >= least) & (taken > 0)).nonzero()
        """Each cluster with each domain that it stands for."""

    def told(self, domain: int) -> Choice:
        """The choice for a scene whose domain is known."""
        return Choice(domain, int(self.router.experts[self.router.examples[:, domain].argmax()]))

    def choose(self, views: Mapping[int, Tensor]) -> Choice:
        """Choose, given for each possible domain the scene's descriptors when read as that one."""
        distinct = {id(view): view for view in views.values()}
        measured = {
            key: measure(
                view.double() @ self.whitening,
                torch.ones(len(view)).double(),
                self.means,
                self.unseen,
                self.lone,
            )
            for key, view in distinct.items()
        }
        pairs = [(cluster, domain) for cluster, domain in self.pairs.tolist() if domain in views]
        columns = [measured[id(views[domain])][:, cluster] for cluster, domain in pairs]
        experts = self.router.experts[[cluster for cluster, _ in pairs]]
        nearest, novel = decide(torch.stack(columns, 1), experts, self.far)
        expert = self.router.latest_expert if novel else int(experts[nearest])
        return Choice(pairs[nearest][1], expert, bool(novel))


def measure(cells: Tensor, weights: Tensor, means: Tensor, unseen: Tensor, lone: float) -> Tensor:
    """Compare a scene's whitened descriptors with each whitened mean, as 2 × clusters.

    The first row is the mean squared distance of the cells' centre, less what chance would add. So
    it is about 0 within a cluster, however many cells a scale gives. The second is that as evidence
    of novelty: less where the cells differ widely, and none where they are few.

    A cluster with no cells lies at the distance that `unseen` has for it, where others have 0. So
    it takes what no other is near.
    """
    shares = weights / weights.sum()
    centre, count = shares @ cells, 1 / shares.square().sum()
    spread = shares @ (cells - centre).square().mean(1) * count / (count - 1).clamp_min(0.5)
    spread = torch.where(count > 1.5, spread, lone)
    distances = (centre - means).square().mean(1) - spread / count
    evidence = distances / spread.clamp_min(1) * (count > FEWEST_CELLS - 0.5)
    return torch.stack([torch.where(unseen > 0, unseen, distances), evidence * (unseen == 0)])


def decide(measured: Tensor, experts: Tensor, far: float) -> tuple[Tensor, Tensor]:
    """The nearest cluster, and whether the scene is novel, from what `measure` gives."""
    nearest, evidence = measured[0].argmin(0, keepdim=True), measured[1]
    rival = evidence.masked_fill(experts == experts[nearest], torch.inf).min()
    return nearest, evidence[nearest] > (_UNCLEAR * rival).clamp(far, _SURELY * far)
