"""The `method` section: an architecture, a memory, a regulariser and a simulator, each optional."""

import math
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ByteSize, Field, JsonValue, model_validator

from domains.errors import suggest
from domains.schema import Settings, when_set
from domains.simulators.settings import StreetsOptions
from learning.built_in import BUILT_IN, SIM, Strength, targets

_Side = Annotated[int, Field(ge=8, le=8192)]

BUDGETS = ("ratio", "size", "bytes")
PARTS = ("architecture", "memory", "regularizer", "simulator")
BASELINES = ("finetune", "single", "joint")

ARCHITECTURES, MEMORIES, REGULARIZERS, SIMULATORS = map(targets, PARTS)


def has_budget(memory: dict[str, Any]) -> bool:
    """Whether a memory's settings say how much it keeps."""
    return any(memory.get(key) is not None for key in BUDGETS)


def with_usual_budget(memory: dict[str, Any], like: str) -> dict[str, Any]:
    """A memory's settings, with the budget of the built-in named `like` if they give none."""
    if has_budget(memory):
        return memory
    size = BUILT_IN[like].size if like in BUILT_IN else None
    return memory | ({"size": size} if size else {"ratio": 0.5})


def usual_strength(like: str) -> Strength:
    """The default λ and search range of the named built-in, or general ones for another name."""
    return BUILT_IN[like].strength if like in BUILT_IN else Strength()


class Part(Settings):
    """A built-in name or `module:Class`, and the keyword arguments of that class."""

    built_in: ClassVar[dict[str, str]]

    name: str
    options: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if ":" not in self.name and self.name not in self.built_in:
            raise ValueError(
                f"unknown name '{self.name}'. {suggest(self.name, self.built_in)} "
                "Name a class of your own as module:Class."
            )
        return self

    @property
    def target(self) -> str:
        """The part's class, as `module:Class`."""
        return self.built_in.get(self.name, self.name)


class Budget(Settings):
    """How much of a pool is kept: a share of it, or a fixed count."""

    ratio: float | None = Field(None, ge=0, le=1)
    size: int | None = Field(None, ge=0)

    def of(self, pool: int) -> int:
        """How many candidates are kept from a pool of this size. A ratio is rounded down."""
        if self.size is not None:
            return min(self.size, pool)
        # As typed, so that 0.29 of 100 is 29 and not the 28.999... of binary arithmetic.
        return math.floor(Fraction(str(self.ratio)) * pool)


class MemorySettings(Budget, Part):
    """The `method.memory` section: which memory, and how much it keeps."""

    built_in = MEMORIES

    bytes: Annotated[ByteSize, Field(ge=0)] | None = when_set(None)
    """The most that it may take, compressed: a number, or text such as `20MB`."""

    @model_validator(mode="before")
    @classmethod
    def _take_one_budget(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if len(keys := [key for key in BUDGETS if given.get(key) is not None]) > 1:
            raise ValueError(f"give `{keys[0]}` or `{keys[1]}`, not both: set the other to null")
        return with_usual_budget(given, str(given.get("name")))

    @property
    def budget(self) -> Budget | None:
        """The ratio or size alone, without the memory's name and options. None with `bytes`."""
        return Budget(ratio=self.ratio, size=self.size) if self.bytes is None else None


class ArchitectureSettings(Part):
    """The `method.architecture` section: what the method adds to the model."""

    built_in = ARCHITECTURES


class RegularizerSettings(Part):
    """The `method.regularizer` section: which regulariser, and its weight λ."""

    built_in = REGULARIZERS

    strength: float = Field(alias="lambda", ge=0)
    every: int = Field(50, ge=1)
    """Online, the batches between two refreshes of the teacher, anchor or importance."""

    @model_validator(mode="before")
    @classmethod
    def _take_the_usual_strength(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {"lambda": usual_strength(str(given.get("name"))).default, **given}


class Source(Part):
    """Where simulated frames come from."""

    built_in = SIMULATORS

    name: str = SIM
    classes: dict[str, str] = Field(default_factory=dict)
    frame: tuple[_Side, _Side] | None = None
    """Height and width of a rendered frame, before it is scaled and cropped as real ones are."""


class SimulatorSettings(Source):
    """The `method.simulator` section. `ratio` is the simulated frames for each real one."""

    ratio: float = Field(1.0, gt=0, le=100)


class Pretraining(Settings):
    """Epochs over a fixed set of simulated frames, before the first domain."""

    simulator: Source = Source()
    frames: int = Field(2000, ge=1)
    epochs: int = Field(30, ge=1)


class Method(Settings):
    """A method's name, and the baseline or the parts that it consists of."""

    name: str
    baseline: Literal["single", "joint"] | None = None
    architecture: ArchitectureSettings | None = when_set(None)
    memory: MemorySettings | None = None
    regularizer: RegularizerSettings | None = None
    simulator: SimulatorSettings | None = None

    @property
    def is_self_contained(self) -> bool:
        """Whether it names no module, folder, server or program of the user's."""
        names = [word.strip().lower() for word in self.name.split("+")]
        names += [part.name for slot in PARTS if (part := getattr(self, slot))]
        # A file can rename the simulator and keep its options, so they count whatever its name.
        options = self.simulator.options if self.simulator else {}
        return options.keys() <= StreetsOptions.model_fields.keys() and not any(
            ":" in name or (name in BUILT_IN and BUILT_IN[name].external) for name in names
        )

    @model_validator(mode="after")
    def _check_baseline(self) -> Self:
        if self.baseline and self.memory:
            raise ValueError(f"'{self.baseline}' fixes what is trained on: remove the memory")
        if self.baseline and self.architecture:
            raise ValueError(f"'{self.baseline}' trains one model: remove the architecture")
        if self.baseline == "single" and self.regularizer:
            raise ValueError("'single' has no earlier model to stay near: remove the regularizer")
        return self
