"""How large a trainer is, and how many of them the cluster has room for."""

import math
from dataclasses import dataclass

import ray
from ray._private.state import state

from domains.errors import InputError

# Past this, more threads on one CPU model gain next to nothing.
_MOST_THREADS = 16


@dataclass(frozen=True)
class Machines:
    """Alike nodes: running ones, or ones that an autoscaler could start."""

    cpus: float
    gpus: float
    count: float = 1


@dataclass(frozen=True)
class Shape:
    cpus: int
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def room_on(self, machines: list[Machines]) -> float:
        """How many trainers fit. A share of a GPU cannot span two."""
        per_gpu = math.floor(1 / self.gpus + 1e-9) if self.gpus else 0
        fits = (
            (min(m.cpus // self.cpus, m.gpus * per_gpu if self.gpus else math.inf), m.count)
            for m in machines
        )
        return sum(each * count for each, count in fits if each)


def running() -> list[Machines]:
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Machines(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes]


def on_order() -> list[Machines]:
    """What the cluster's autoscaler may grow to. Empty where there is none."""
    config = state.get_cluster_config()
    return [
        Machines(
            group.resources.get("CPU", 0),
            group.resources.get("GPU", 0),
            math.inf if group.max_count < 0 else group.max_count,
        )
        for group in (config.node_group_configs if config else [])
        if group.max_count
    ]


def choose_shape(
    cpus: int | None, gpus: float | None, runs: int, machines: list[Machines]
) -> Shape:
    """Fill in what the user left open, so that this many runs side by side fill the machines."""
    usable = [m for m in machines if m.cpus >= (cpus or 1)]
    if gpus is None:
        gpus = 1.0 if any(m.gpus for m in usable) else 0.0
    usable = [m for m in usable if m.gpus or not gpus]
    if not usable:
        sizes = sorted({f"{m.cpus:g} CPU and {m.gpus:g} GPU" for m in machines})
        raise InputError(
            f"resources: a trainer needs {Shape(cpus or 1, gpus)}, and no node has that. The "
            f"cluster's nodes have {'; '.join(sizes)}. Lower resources.cpus or resources.gpus."
        )
    if cpus is None:
        if gpus:
            share = min(m.cpus * gpus / m.gpus for m in usable)
        else:
            share = min(sum(m.cpus * m.count for m in usable) / runs, *(m.cpus for m in usable))
        cpus = max(1, min(int(share), _MOST_THREADS))
    return Shape(cpus, gpus)
