"""The stages: cached units of work, each named by a hash of what decides its result.

A stage's fields are all that its work is given, and every field is hashed unless it is marked
`unkeyed`. So a new setting cannot change a result without also changing the key.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from domains.code import Code
from domains.readers.scenes import Split
from domains.settings import Cut
from learning.built_in import identity, with_target
from learning.method import Budget
from learning.settings import Model, ModelSpec, Train

UNKEYED = {"key": False}
WHEN_SET = {"key": "when set"}
"""For a field whose absence, None, leaves the key that a stored stage already has."""

Unlabelled = tuple[int, ...]
"""The model's classes that a domain's labels do not cover."""

Count = Callable[["Stage"], int]
"""The number of patches or frames that a data stage holds."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """A unit of work whose result is stored under its `key`. Each subclass is one kind."""

    kind: ClassVar[str]
    """Also the module of `orchestrator.execution.work` that does it."""
    version: ClassVar[int] = 1
    """Raised whenever the same fields would give a different result."""

    label: str = field(default="", metadata=UNKEYED)

    @cached_property
    def key(self) -> str:
        """Its name in the store: its kind, and a hash of its version and settings."""
        return f"{self.kind}-{digest([self.version, self.settings()])[:32]}"

    def settings(self) -> dict[str, Any]:
        """The fields that enter its key, as JSON values. A parent appears as its own key."""
        return _keyed_fields(self)

    @cached_property
    def parents(self) -> list["Stage"]:
        """The stages whose results it reads: all that its fields hold, each once."""
        found = (stage for f in fields(self) for stage in _stages_in(getattr(self, f.name)))
        return list({stage.key: stage for stage in found}.values())

    def cost(self, count: Count) -> float:
        """Roughly how long it takes, in patches sent forward through the model."""
        return 20.0

    def detached(self) -> "Stage":
        """A copy that knows its parents only by key, and so is small to send to a worker."""
        return replace(self, **{f.name: _detach(getattr(self, f.name)) for f in fields(self)})


@dataclass(frozen=True, eq=False)
class Finished(Stage):
    """Stands for a stage of which only the key is known."""

    finished_key: str

    @cached_property
    def key(self) -> str:
        """The key of the stage that it stands for."""
        return self.finished_key


@dataclass(frozen=True)
class TrainingSet:
    """A training set: all of `domains`, or with a ranking, its first picks and the last domain."""

    domains: tuple[Stage, ...]
    ranking: Stage | None = None
    budget: Budget | None = None

    def size(self, count: Count) -> int:
        """The number of patches in it, given each data stage's `count`."""
        if isinstance(self.ranking, Select) and self.budget:
            return self.budget.of(self.ranking.pool.size(count)) + count(self.domains[-1])
        return sum(map(count, self.domains))


@dataclass(frozen=True)
class Simulation:
    """A simulator, and how its frames become the task's."""

    code: Code
    recordings: tuple[Stage, ...]
    lookup: tuple[int, ...]
    """The task's class for each of the simulator's."""
    frame: tuple[int, int]
    server: Mapping[str, Any] = field(default_factory=dict, metadata=UNKEYED)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prepare(Stage):
    """Decodes one split of a domain, and cuts it into patches."""

    kind = "prepare"

    split: Split
    cut: Cut


@dataclass(frozen=True, eq=False, kw_only=True)
class PrepareFrames(Stage):
    """Decodes one split of a domain into whole frames, for the online setting or a simulator."""

    kind = "frames"

    split: Split
    limit: int | None
    seed: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Carried(Stage):
    """A piece of a bundle, standing in for the stage that once made it."""

    kind = "carried"

    bundle: Path = field(metadata=UNKEYED)
    files: Mapping[str, str]
    """Each file's hash, by its name in the bundle."""
    patches: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Render(Stage):
    """A fixed set of simulated frames, for pre-training."""

    kind = "render"

    simulation: Simulation
    frames: int
    seed: int

    def cost(self, count: Count) -> float:
        """Five forward passes for each frame."""
        return 5.0 * self.frames


@dataclass(frozen=True)
class WeightsFile:
    """Encoder weights on the driver's disk."""

    sha256: str
    model: Model = field(metadata=UNKEYED)
    """The settings as the user gave them, which name the file."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pretrained(Stage):
    """An encoder's published weights. The driver makes this stage, and no run's record keeps it."""

    kind = "pretrained"

    model: Model
    bands: int
    file: WeightsFile | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Training(Stage):
    """The settings that offline and online training stages have in common."""

    blueprint: ModelSpec
    train: Train
    size: int
    """The side of a patch, or of the crops that are taken from whole frames."""
    seed: int
    position: int
    start: Stage | None = None
    """The stage whose weights it begins from. With none, they are new."""
    weights_file: WeightsFile | None = field(default=None, metadata=WHEN_SET)
    architecture: Code | None = field(default=None, metadata=WHEN_SET)
    regularizer: Code | None = None
    strength: float = 0.0
    simulation: Simulation | None = None
    simulated_ratio: float = 0.0
    grows_from: int | None = field(default=None, metadata=WHEN_SET)
    """The count of classes in `start`, if this model has more."""
    unlabelled: tuple[Unlabelled, ...] | None = field(default=None, metadata=WHEN_SET)
    """For each domain that it draws on."""

    @property
    def pretrained(self) -> Pretrained | None:
        """The weights that its encoder begins from, if they are neither random nor `start`'s."""
        model, bands = self.blueprint.model, self.blueprint.bands
        if self.start or not (model.weights or self.weights_file):
            return None
        model = model.model_copy(update={"mean": None, "std": None, "logits": 1, "features": None})
        return Pretrained(label=model.encoder, model=model, bands=bands, file=self.weights_file)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainOffline(Training):
    """Trains for epochs on a training set. `held` is the stage with the regulariser's state."""

    kind = "train"

    pool: TrainingSet
    memory: Code | None = None
    held: Stage | None = None
    validation: tuple[Stage, ...] = ()
    validation_unlabelled: tuple[Unlabelled, ...] | None = field(default=None, metadata=WHEN_SET)
    adds_to: int | None = field(default=None, metadata=WHEN_SET)
    """For experts, the place of the domain whose expert is to learn these labels."""

    def cost(self, count: Count) -> float:
        """Three forward passes for each real or simulated patch, in every epoch."""
        return 3.0 * self.train.epochs * self.pool.size(count) * (1 + self.simulated_ratio)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainOnline(Training):
    """Trains on one domain's frames as they arrive, continuing the stream from `previous`."""

    kind = "stream"

    domains: tuple[Stage, ...]
    """The arriving domain, after the earlier ones if the reservoir points into them."""
    previous: Stage | None
    reservoir: int
    refresh_every: int | None
    memory: Code | None = field(default=None, metadata=WHEN_SET)

    def settings(self) -> dict[str, Any]:
        """The keyed fields. A built-in memory may enter as its `stream_key`, to keep old keys."""
        keyed = super().settings()
        part = self.memory and with_target(self.memory.target)
        if part and part.stream_key is not None and part.version == 1:
            del keyed["memory"]
            keyed |= part.stream_key
        return keyed

    def cost(self, count: Count) -> float:
        """Three forward passes for each new, replayed or simulated frame, in every step."""
        batches = 1 + self.simulated_ratio + bool(self.reservoir)
        return 3.0 * self.train.steps_per_batch * count(self.domains[-1]) * batches


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Stage):
    """Computes features and scores for one of a training set's `parts`, for a memory to rank."""

    kind = "scan"

    blueprint: ModelSpec
    weights: Stage
    pool: TrainingSet
    part: int
    parts: int
    unlabelled: tuple[Unlabelled, ...] | None = field(default=None, metadata=WHEN_SET)
    """For each domain of the pool."""

    def cost(self, count: Count) -> float:
        """One forward pass for each patch of its part, and a fixed overhead."""
        return 20.0 + self.pool.size(count) / self.parts


@dataclass(frozen=True, eq=False, kw_only=True)
class Select(Stage):
    """Ranks a whole training set for a memory, so that every budget shares one ranking."""

    kind = "select"

    memory: Code
    pool: TrainingSet
    scans: tuple[Stage, ...]
    seed: int
    position: int
    classes: int | None = field(default=None, metadata=WHEN_SET)
    """How many there are, if the memory counts their pixels."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Compress(Stage):
    """Keeps as many of a ranking's first picks as fit in `bytes`, with their pixels.

    It is a ranking itself, all of which the next stage replays from those pixels.
    """

    kind = "compress"

    ranking: Stage
    pool: TrainingSet
    bytes: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Consolidate(Stage):
    """Computes a regulariser's state from trained weights, their domain, and the state `held`."""

    kind = "consolidate"

    blueprint: ModelSpec
    train: Train
    weights: Stage
    regularizer: Code
    domain: Stage | None
    """None for a bundle's weights, whose data is gone."""
    held: Stage | None
    seed: int
    position: int
    unlabelled: Unlabelled | None = field(default=None, metadata=WHEN_SET)
    grows_from: int | None = field(default=None, metadata=WHEN_SET)
    """The count of classes that `held` is for, if the model now has more."""

    def cost(self, count: Count) -> float:
        """A fixed guess, whatever the size of the domain."""
        return 500.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Describe(Stage):
    """Describes, for a router, the scenes of a data stage as they look at one scale."""

    kind = "describe"

    domain: Stage
    split: Split | None
    """None for a bundle's sample, whose scenes are gone."""
    scale: float
    side: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluate(Stage):
    """Scores one stage's weights on one split: a cell of the score matrix."""

    kind = "evaluate"

    blueprint: ModelSpec
    weights: Stage
    domain: Stage
    zooms: tuple[float, ...] | None = field(default=None, metadata=WHEN_SET)
    """For experts, each learned domain's scale over this split's."""
    views: tuple[Stage, ...] | None = field(default=None, metadata=WHEN_SET)
    """The split as described at each of those that differ, from the least up."""
    own: int | None = field(default=None, metadata=WHEN_SET)
    """For experts, the place of the split's domain, if it has been learned."""
    routing: int | None = field(default=None, metadata=WHEN_SET)
    """For experts, the version of the router's rules."""
    unlabelled: Unlabelled | None = field(default=None, metadata=WHEN_SET)

    def cost(self, count: Count) -> float:
        """One forward pass for each example, and a fixed overhead."""
        return 20.0 + count(self.domain)


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, in hexadecimal. The order of a dictionary's keys is ignored."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def ancestry(goals: list[Stage], skip: Callable[[Stage], bool] = lambda _: False) -> list[Stage]:
    """The goals and all that they need, parents first, passing over skipped stages."""
    ordered: dict[str, Stage] = {}
    entered: set[str] = set()
    waiting = [(goal, False) for goal in reversed(goals)]
    while waiting:
        stage, parents_listed = waiting.pop()
        if parents_listed:
            ordered[stage.key] = stage
        elif stage.key not in entered:
            entered.add(stage.key)
            if not skip(stage):
                waiting += [(stage, True), *((parent, False) for parent in reversed(stage.parents))]
    return list(ordered.values())


def _keyed_fields(value: Any) -> dict[str, Any]:
    held = ((f, getattr(value, f.name)) for f in fields(value) if f.metadata != UNKEYED)
    return {f.name: _plain(item) for f, item in held if item is not None or f.metadata != WHEN_SET}


def _plain(value: Any) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, Stage):
        return value.key
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, Split):
        return value.fingerprint
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Code):
        return _keyed_fields(value) | identity(value.target)
    if is_dataclass(value):
        return _keyed_fields(value)
    raise TypeError(f"{type(value).__name__} cannot be part of a stage key")


def _stages_in(value: Any) -> Iterator[Stage]:
    if isinstance(value, Stage):
        yield value
    elif isinstance(value, tuple):
        yield from (item for item in value if isinstance(item, Stage))
    elif isinstance(value, TrainingSet | Simulation):
        yield from (stage for f in fields(value) for stage in _stages_in(getattr(value, f.name)))


def _detach(value: Any) -> Any:
    if isinstance(value, Stage):
        return Finished(value.key, label=value.label)
    if isinstance(value, tuple):
        return tuple(map(_detach, value))
    if isinstance(value, TrainingSet | Simulation):
        return replace(value, **{f.name: _detach(getattr(value, f.name)) for f in fields(value)})
    return value
