"""The settings of one run, typed and checked. Imports neither torch nor Ray."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from domains.code import is_own
from domains.errors import suggest
from domains.schema import Settings, when_set
from domains.settings import MAX_CLASSES, Domain, Patching
from learning.built_in import BUILT_IN
from learning.method import Method, Pretraining, has_budget
from learning.settings import PLAIN_UNET, Model, Train, architecture
from orchestrator.experiment.protocols import with_steps

Seed = Annotated[int, Field(ge=0, lt=2**63)]

WAIT_SECONDS = 60.0
"""How long to wait for a node that fits a trainer, while no autoscaler is starting one."""
DEFAULT_METHOD = {"offline": "er-pass", "online": "finetune+sim"}
_ONLINE_MODEL = {"arch": "deeplabv3plus", "weights": "imagenet"}
_ONLINE_TRAIN = {"epochs": 30, "patience": None, "augment": ["scale", "crop", "flips"]}
_ONLINE_SGD = {"optimizer": "sgd", "lr": 0.007, "weight_decay": 1e-4}
_ONLINE_RESERVOIR = 800


class Resources(Settings):
    """Where and how stages run. Nothing here changes a result beyond rounding."""

    cpus: int | None = Field(None, ge=1)
    gpus: float | None = Field(None, ge=0, le=64)
    simulators: int | None = Field(None, ge=1, le=64)
    compile: bool | None = when_set(None)
    graphs: bool = when_set(True)
    checkpoint_seconds: float = Field(120, ge=0)
    cache_gib: float = Field(50, gt=0)
    wait_seconds: float = Field(WAIT_SECONDS, ge=0)

    @property
    def workers(self) -> int:
        """How many trainers share one stage's work, each with a GPU."""
        return max(1, int(self.gpus or 0))

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise ValueError(f"gpus: above 1, give a whole number, and not {self.gpus:g}.")
        return self


class Tracking(Settings):
    """Where finished runs are logged, besides the output folder."""

    mlflow: str | None = Field(None, min_length=1)
    experiment: str | None = Field(None, min_length=1)


class Config(Settings):
    """All the settings of one run: an experiment file at one point of its grid."""

    name: str | None = None
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    domains: tuple[Domain, ...] = Field(min_length=1, max_length=200)
    patch: Patching = Patching()
    model: Model = Model()
    setting: Literal["offline", "online"] = "offline"
    train: Train = Train()
    method: Method
    pretrain: Pretraining | None = None
    start_from: Path | None = None
    seed: Seed = 0
    data_seed: Seed = 0
    order: tuple[str, ...] | None = Field(None, min_length=1)
    score_on: Literal["test", "val"] = "test"
    resources: Resources = Resources()

    @property
    def sequence(self) -> list[Domain]:
        """The domains in the order that they are learned."""
        by_name = {domain.name: domain for domain in self.domains}
        return [by_name[name] for name in self.order or by_name]

    @property
    def own_code(self) -> list[str]:
        """The user's model, losses and datasets that it names."""
        formats = (domain.format for domain in self.domains)
        return list(filter(is_own, [self.model.arch, *self.train.loss, *formats]))

    @model_validator(mode="before")
    @classmethod
    def _spell_out_protocols(cls, given: Any) -> Any:
        return with_steps(given) if isinstance(given, dict) else given

    @model_validator(mode="before")
    @classmethod
    def _take_online_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("setting") != "online":
            return given
        model, train = given.get("model", {}), given.get("train", {})
        method = given["method"]
        if not isinstance(model, dict) or not isinstance(train, dict):
            return given
        sgd = _ONLINE_SGD if str(train.get("optimizer", "sgd")).lower() == "sgd" else {}
        memory = method.get("memory")
        if isinstance(memory, dict) and not has_budget(memory):
            method = {**method, "memory": {**memory, "size": _ONLINE_RESERVOIR}}
        arch = architecture(str(model.get("arch")))
        plain = arch == PLAIN_UNET or is_own(arch)  # which have no weights to fetch
        return {
            **given,
            "model": model if plain else _ONLINE_MODEL | model,
            "train": _ONLINE_TRAIN | sgd | train,
            "method": method,
        }

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [domain.name for domain in self.domains]
        _refuse_repeats("classes", self.classes)
        _refuse_repeats("domains", names)
        _refuse_repeats("order", self.order or ())
        for name in self.order or ():
            if name not in names:
                raise ValueError(f"order: there is no domain '{name}'. {suggest(name, names)}")
        sequence = self.sequence
        for place, domain in ((n, each) for n, each in enumerate(sequence) if each.adds_to):
            earlier = [each.name for each in sequence[:place] if not each.adds_to]
            if domain.adds_to not in earlier and (domain.adds_to in names or not self.start_from):
                raise ValueError(
                    f"domain '{domain.name}': `adds_to` must name an earlier domain that adds to "
                    f"none. {suggest(str(domain.adds_to), earlier)}"
                )
        for domain in self.domains:
            domain.check(self.classes)
        weights = self.train.class_weights
        if weights is not None and (len(weights) != len(self.classes) or not any(weights)):
            raise ValueError(
                f"train.class_weights: give one weight for each of the {len(self.classes)} "
                "classes, not all zero."
            )
        if self.train.batch_size < self.resources.workers:
            raise ValueError(
                f"resources.gpus: a batch of {self.train.batch_size} cannot be divided between "
                f"{self.resources.workers} GPUs. Use fewer, or raise train.batch_size."
            )
        return self

    @model_validator(mode="after")
    def _check_setting(self) -> Self:
        memory = self.method.memory
        if self.setting == "offline":
            for name in {"scale", "crop"} & set(self.train.augment):
                raise ValueError(f"train.augment: '{name}' needs whole frames (setting: online).")
        elif memory and memory.name in BUILT_IN and not BUILT_IN[memory.name].online:
            names = " or ".join(repr(name) for name, part in BUILT_IN.items() if part.online)
            raise ValueError(f"method: '{memory.name}' needs whole domains. Online, use {names}.")
        elif memory and memory.name in BUILT_IN and memory.options:
            raise ValueError(
                f"method.memory.options: '{memory.name}' has none online. Remove them."
            )
        elif memory and memory.bytes is not None:
            raise ValueError("method.memory.bytes: a stream's frames are kept whole. Give `size`.")
        elif memory and memory.size is None:
            raise ValueError("method.memory.ratio: a stream has no known length. Give `size`.")
        elif self.method.baseline == "single":
            raise ValueError("method: 'single' needs domain boundaries (setting: offline).")
        elif self.method.baseline == "joint" and self.method.regularizer:
            raise ValueError("method: online, 'joint' is one stage. Remove the regularizer.")
        return self


def _refuse_repeats(key: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{key}: '{name}' appears {count} times. Each needs its own name.")
