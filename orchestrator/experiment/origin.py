"""The bundle that `start_from` names, and the settings that an experiment takes from it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from domains.code import Code, is_own
from domains.errors import InputError, suggest
from domains.schema import Settings
from learning.built_in import BUILT_IN
from learning.method import BUDGETS, Method, has_budget
from learning.settings import Model, Train
from orchestrator.experiment.config import Config
from orchestrator.experiment.document import Document
from orchestrator.experiment.names import only_tunes
from orchestrator.store.bundle import CARRY, EXPORT_AGAIN, PIXEL_FREE, Bundle
from orchestrator.store.reader import ROUTER, STATE
from orchestrator.validation import validate

_File = Annotated[str, Field(pattern=r"^(carry|state)/((train|val|test)-\d+/)?\w+\.\w+$")]


class Carry(Settings):
    """The content of a bundle's `carry.json`.

    A bundle may be anyone's, so it can name no outside file, host or module.
    """

    patches: dict[str, NonNegativeInt] = Field(default_factory=dict)
    files: dict[_File, str] = Field(default_factory=dict)
    memory: bool = False
    joint: bool = False
    regularizer: str | None = None
    settings: dict[Literal["patch", "train", "method", "seed", "data_seed"], Any] = Field(
        default_factory=dict
    )

    def named(self, *starts: str) -> dict[str, str]:
        """The hashes of the files whose names, within the folder, start in one of these ways."""
        files = self.files.items()
        return {name: each for name, each in files if name.partition("/")[2].startswith(starts)}

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        method = self.settings.get("method")
        if method is not None and not Method.model_validate(method).is_self_contained:
            raise ValueError("its method reaches outside the bundle.")
        if any(map(is_own, Train.model_validate(self.settings.get("train", {})).loss)):
            raise ValueError("its loss reaches outside the bundle.")
        return self


@dataclass(frozen=True)
class Origin:
    """A bundle that a run starts from, with what it holds for carrying on."""

    bundle: Bundle
    carry: Carry

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        """Read and check a bundle. One with no `carry.json` has an empty `carry`."""
        bundle = Bundle.read(folder)
        path = bundle.folder / (CARRY if (bundle.folder / CARRY).exists() else PIXEL_FREE)
        path /= "carry.json"
        try:
            return cls(
                bundle, validate(Carry, json.loads(path.read_bytes()) if path.exists() else {})
            )
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error} {EXPORT_AGAIN}") from None

    def under(self, document: Document) -> Document:
        """The document, with the bundle's own settings wherever it gives none."""
        bundle = self.bundle
        defaults: Document = {
            "classes": list(bundle.classes),
            "setting": bundle.setting,
            "model": bundle.blueprint.model.model_dump(mode="json"),
            "patch": {"size": bundle.size},
        }
        defaults.update(self.carry.settings.items())
        weights = defaults.get("train", {}).get("class_weights")
        if weights and isinstance(classes := document.get("classes", defaults["classes"]), list):
            own = [*weights[: len(bundle.classes)], *[1] * len(classes)]  # a new class weighs 1
            defaults["train"] = defaults["train"] | {"class_weights": own[: len(classes)]}
        merged = {**defaults, **document}
        for key in ("model", "patch", "train"):
            if isinstance(document.get(key), dict) and isinstance(defaults.get(key), dict):
                merged[key] = defaults[key] | document[key]
        if only_tunes(document.get("method")) and "method" in defaults:
            method, tuning = defaults["method"], document["method"]
            if method.get("memory") and has_budget(tuning.get("memory", {})):
                method = method | {"memory": method["memory"] | dict.fromkeys(BUDGETS)}
            tuned = {slot: (method.get(slot) or {}) | part for slot, part in tuning.items()}
            merged["method"] = method | tuned
        return merged

    def check(self, config: Config) -> None:
        """Raise InputError if a run with these settings cannot start from the bundle."""
        for problem in self._problems(config):
            raise InputError(f"start_from: {problem}")

    def check_code(self, model: Model, modules: Path, is_named: bool) -> None:
        """Raise InputError unless the model's code is the user's, whose file may name it."""
        if is_named:
            self.bundle.refuse_own_code(Code.find(model.arch, {}, modules, "model.arch"))
        else:
            self.bundle.code_in(modules, "`modules`", "model.arch")

    def _problems(self, config: Config) -> list[str]:
        bundle, carry, method = self.bundle, self.carry, config.method
        fixed: dict[str, tuple[Any, Any]] = {
            "setting": (bundle.setting, config.setting),
            "model": (self._shape(bundle.blueprint.model), self._shape(config.model)),
        }
        if carry.patches or bundle.experts or (method.architecture and carry.named(ROUTER)):
            fixed["patch.size"] = bundle.size, config.patch.size
        if carry.named(STATE) and bundle.setting == "online":
            optimizer = carry.settings.get("train", {}).get("optimizer")
            fixed["train.optimizer"] = optimizer, config.train.optimizer
        problems = [
            f"the bundle has {key} {theirs}, and this file has {ours}. Leave `{key}` out."
            for key, (theirs, ours) in fixed.items()
            if theirs != ours
        ]
        if config.classes[: len(bundle.classes)] != bundle.classes:
            problems.append(
                f"the bundle has the classes {', '.join(bundle.classes)}. `classes` must start "
                "with those, in that order, and may add more."
            )
        for name in {d.name for d in bundle.domains} & {d.name for d in config.sequence}:
            problems.append(
                f"the bundle has learned '{name}'. List only new domains, or rename it."
            )
        names = [d.name for d in bundle.domains if not d.adds_to] + [
            d.name for d in config.sequence
        ]
        for name in {d.adds_to for d in config.sequence if d.adds_to}.difference(names):
            problems.append(f"`adds_to` names no domain '{name}'. {suggest(name, names)}")
        if config.pretrain or method.baseline == "single":
            problems.append(
                "`pretrain` and 'single' begin from new weights. Remove one or the other."
            )
        regularizer = method.regularizer and method.regularizer.name
        has_state = regularizer == carry.regularizer or (
            regularizer in BUILT_IN
            and BUILT_IN[regularizer].from_weights
            and not (carry.regularizer and bundle.setting == "online")  # whose stream holds another
        )
        needs = {
            "all the old patches": method.baseline == "joint" and not carry.joint,
            "a memory": method.memory and not carry.memory,
            f"the state of {regularizer}": regularizer and not has_state,
        }
        flag = " with --with-memory" if method.memory or method.baseline else ""
        for lacks in filter(needs.get, needs):
            problems.append(
                f"'{method.name}' needs {lacks}, which the bundle lacks. Export a run of that "
                f"method{flag}, or set `method` to experts, lwf or finetune, or for new classes to "
                "relabel."
            )
        return problems

    def _shape(self, model: Model) -> dict[str, Any]:
        """What the weights depend on. A user's code may have been renamed, and is tried later."""
        spec = self.bundle.blueprint.model_copy(update={"model": model})
        shape = model.model_dump(include={"options", "logits", "dates"})
        shape |= (
            {"arch": "your own"} if model.is_own else model.model_dump(include={"arch", "encoder"})
        )
        return shape | ({"mean": spec.mean, "std": spec.std})
