"""The table of built-in parts: the one place that knows their names. Imports no torch."""

from dataclasses import dataclass
from typing import Any, Literal

from domains.schema import Settings
from domains.simulators.settings import CarlaOptions, StreetsOptions


@dataclass(frozen=True)
class Strength:
    """A regulariser's usual λ, and the range that a search tries."""

    default: float = 1.0
    low: float = 1e-2
    high: float = 1e2


@dataclass(frozen=True)
class BuiltIn:
    """A part that an experiment can name in one word."""

    slot: Literal["architecture", "memory", "regularizer", "simulator"]
    target: str
    """Its class, as `module:Class`."""
    version: int = 1
    """Raised when it, or a class that it derives from, would give another result."""
    keyed_as: str | None = None
    """What stage keys call it. When its class moves, put the old `target` here."""
    size: int | None = None
    """A memory's usual count of patches. With none, it keeps half of its pool."""
    strength: Strength = Strength()
    from_weights: bool = False
    """Whether a regulariser's state can be made from a model alone, with none of its data."""
    online: bool = False
    """Whether a memory also serves a stream."""
    stream_key: dict[str, Any] | None = None
    """What stands for the memory in the keys of format 1's online stages."""
    options: type[Settings] | None = None
    """A simulator's options, which its class is given as one object."""
    recorded: bool = False
    """Whether a simulator's options are a domain, whose decoded frames its class is given."""
    external: bool = False
    """Whether it needs a folder, a server or a program of the user's."""


BUILT_IN = {
    "experts": BuiltIn("architecture", "learning.architectures.experts:Experts"),
    "balanced": BuiltIn("memory", "learning.memories.balanced:Balanced", size=400),
    "er": BuiltIn("memory", "learning.memories.er:ER", online=True, stream_key={}),
    "er-pass": BuiltIn("memory", "learning.memories.er_pass:ERPass"),
    "gain": BuiltIn("memory", "learning.memories.gain:Gain"),
    "keep": BuiltIn(
        "memory", "learning.memories.keep:Keep", size=400, online=True, stream_key={"keeps": True}
    ),
    "random": BuiltIn("memory", "learning.memories.random:Random"),
    "score": BuiltIn("memory", "learning.memories.score:Score"),
    "ewc": BuiltIn("regularizer", "learning.regularizers.ewc:EWC", strength=Strength(10, 1, 1e5)),
    "lwf": BuiltIn(
        "regularizer",
        "learning.regularizers.lwf:LwF",
        strength=Strength(0.1, 1e-2, 10),
        from_weights=True,
    ),
    "mas": BuiltIn(
        "regularizer", "learning.regularizers.mas:MAS", strength=Strength(0.003, 1e-3, 1e2)
    ),
    "mib": BuiltIn(
        "regularizer",
        "learning.regularizers.mib:MiB",
        strength=Strength(10, 1, 1e3),
        from_weights=True,
    ),
    "plop": BuiltIn("regularizer", "learning.regularizers.plop:PLOP", from_weights=True),
    "relabel": BuiltIn("regularizer", "learning.regularizers.relabel:Relabel", from_weights=True),
    "carla": BuiltIn(
        "simulator", "domains.simulators.carla:Carla", options=CarlaOptions, external=True
    ),
    "frames": BuiltIn(
        "simulator",
        "domains.patches.recorded:Recorded",
        keyed_as="domains.simulators.recorded:Recorded",
        recorded=True,
        external=True,
    ),
    "streets": BuiltIn("simulator", "domains.simulators.streets:Streets", options=StreetsOptions),
}
ROUTING_VERSION = 1
"""Raised when a stored router would choose otherwise for some scene."""
SIM = "streets"
"""The simulator that `sim` stands for, and the default one."""


def targets(slot: str) -> dict[str, str]:
    """The class of each built-in part of one kind, by its name."""
    return {name: part.target for name, part in BUILT_IN.items() if part.slot == slot}


def with_target(target: str) -> BuiltIn | None:
    """The built-in part whose class this is, if any."""
    return next((part for part in BUILT_IN.values() if part.target == target), None)


def identity(target: str) -> dict[str, Any]:
    """What stands for a part's class in a stage key. It stays the same if a built-in moves.

    A user's class may build on any built-in part, so its key holds all their versions.
    """
    if part := with_target(target):
        version = {"version": part.version} if part.version > 1 else {}
        return {"target": part.keyed_as or target, **version}
    raised = {name: part.version for name, part in BUILT_IN.items() if part.version > 1}
    return {"target": target, **({"versions": raised} if raised else {})}
