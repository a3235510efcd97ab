"""From a run's settings to its stages."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from domains.errors import InputError
from domains.scenes import Split
from domains.settings import Domain
from domains.splits import find_splits
from learning.method import Pretraining, Source
from learning.settings import Blueprint
from orchestrator.experiment.config import Config
from orchestrator.parts import Parts
from orchestrator.stages import (
    Consolidate,
    Epochs,
    Evaluate,
    Pool,
    Prepare,
    PrepareFrames,
    Render,
    Scan,
    Select,
    Simulation,
    Stage,
    Stream,
    Training,
)

S = TypeVar("S", bound=Stage)

# A scan is cut into parts of about this much work, which spread over the trainers.
_BYTES_A_SCAN = 2**30
_PATCHES_A_SCAN = 4096
_MOST_SCANS = 64


@dataclass(frozen=True)
class Run:
    config: Config
    trainings: list[Training]
    scores: list[list[Evaluate]]
    """`scores[i][j]` scores `trainings[i]` on domain j."""
    unscored: list[str]
    """Domains that lack the split to be scored on. They have no column in `scores`."""

    @property
    def goals(self) -> list[Stage]:
        return [*self.trainings, *(cell for row in self.scores for cell in row)]


class Planner:
    """Plans many runs over the same files, listing and hashing each of them once."""

    def __init__(self, folder: Path) -> None:
        self.parts = Parts(folder)
        self._splits: dict[tuple[Any, ...], dict[str, Split]] = {}
        self._stages: dict[str, Any] = {}

    def plan(self, config: Config) -> Run:
        return _Layout(self, config).run()

    def splits(self, config: Config, domain: Domain, classes: tuple[str, ...]) -> dict[str, Split]:
        """A run that is not scored on test splits does not so much as list them."""
        wanted = ("train", "val", "test") if config.score_on == "test" else ("train", "val")
        identity = (domain.model_dump_json(), classes, config.data_seed, wanted)
        if identity not in self._splits:
            found = find_splits(domain, classes, data_seed=config.data_seed, wanted=wanted)
            self._splits[identity] = found
        return self._splits[identity]

    def shared(self, stage: S) -> S:
        return self._stages.setdefault(stage.key, stage)


class _Layout:
    """One run's stages. Each is given only what it reads, so that runs share all they can."""

    def __init__(self, planner: Planner, config: Config) -> None:
        self.planner, self.config, self.method = planner, config, config.method
        self.shared = planner.shared
        self.domains = config.sequence
        self.splits = [planner.splits(config, domain, config.classes) for domain in self.domains]
        self.data = [self._data(k, "train") for k in range(len(self.domains))]
        self.blueprint = Blueprint(
            model=config.model,
            bands=self._bands(),
            classes=len(config.classes),
            precision=config.train.precision,
        )
        self.for_epochs = config.train.without("validate_on", "steps_per_batch", "shuffle")
        self.title = f"{self.method.name}, seed {config.seed}"

    def run(self) -> Run:
        start = self._pretraining(self.config.pretrain) if self.config.pretrain else None
        if self.config.setting == "offline":
            trainings = self._offline(start)
        elif self.method.baseline == "joint":
            trainings = [self._upper_bound(start)]
        else:
            trainings = self._online(start)
        split = self.config.score_on
        scored = [self._data(k, split) for k, found in enumerate(self.splits) if split in found]
        scores = [[self._evaluate(training, data) for data in scored] for training in trainings]
        named = zip(self.domains, self.splits, strict=True)
        return Run(self.config, trainings, scores, [d.name for d, s in named if split not in s])

    def _offline(self, start: Stage | None) -> list[Training]:
        method, trainings = self.method, list[Training]()
        held: Stage | None = None
        pool = Pool(())
        for k, data in enumerate(self.data):
            parts: dict[str, Any] = {}
            if method.baseline == "joint":
                pool = Pool(tuple(self.data[: k + 1]))
            elif method.memory and k:
                ranking = self._select(pool, trainings[-1])
                pool = Pool(tuple(self.data[: k + 1]), ranking, method.memory.budget)
                parts["memory"] = ranking.memory
            else:
                pool = Pool((data,))
            if method.regularizer and k:
                held = self._consolidate(trainings[-1], self.data[k - 1], held)
                parts |= {"held": held, **self._regularizer()}
            stage = Epochs(
                **self._common(k + 1, self.domains[k].name),
                train=self.for_epochs,
                start=trainings[-1] if k and method.baseline != "single" else start,
                pool=pool,
                validation=self._validation(k),
                **parts,
            )
            trainings.append(self.shared(stage))
        return trainings

    def _online(self, start: Stage | None) -> list[Training]:
        memory, regularizer = self.method.memory, self.method.regularizer
        reservoir = (memory and memory.size) or 0
        trainings: list[Training] = []
        for k, domain in enumerate(self.domains):
            stage = Stream(
                **self._common(k + 1, domain.name),
                train=self.config.train.without("validate_on", "epochs", "patience", "schedule"),
                start=trainings[-1] if k else start,
                previous=trainings[-1] if k else None,
                domains=tuple(self.data[0 if reservoir else k : k + 1]),
                reservoir=reservoir,
                refresh_every=regularizer.every if regularizer else None,
                **self._regularizer(),
            )
            trainings.append(self.shared(stage))
        return trainings

    def _upper_bound(self, start: Stage | None) -> Training:
        stage = Epochs(
            **self._common(1, "all domains"),
            train=self.for_epochs,
            start=start,
            pool=Pool(tuple(self.data)),
            validation=self._validation(len(self.data) - 1),
        )
        return self.shared(stage)

    def _pretraining(self, pretrain: Pretraining) -> Stage:
        config = self.config
        simulation = self._simulation(pretrain.simulator, "pretrain.simulator")
        frames = Render(
            label="simulated frames",
            simulation=simulation,
            frames=pretrain.frames,
            seed=config.seed,
        )
        stage = Epochs(
            label=f"simulated frames (seed {config.seed})",
            blueprint=self.blueprint,
            train=self.for_epochs.model_copy(update={"epochs": pretrain.epochs, "patience": None}),
            size=config.patch.size,
            seed=config.seed,
            position=0,
            pool=Pool((self.shared(frames),)),
        )
        return self.shared(stage)

    def _common(self, position: int, name: str) -> dict[str, Any]:
        simulator = self.method.simulator
        return {
            "label": f"{name} ({self.title})",
            "blueprint": self.blueprint,
            "size": self.config.patch.size,
            "seed": self.config.seed,
            "position": position,
            "simulation": simulator and self._simulation(simulator, "method.simulator"),
            "simulated_ratio": simulator.ratio if simulator else 0.0,
        }

    def _regularizer(self) -> dict[str, Any]:
        settings = self.method.regularizer
        if settings is None:
            return {}
        code = self.planner.parts.code(settings, "regularizer")
        return {"regularizer": code, "strength": settings.strength}

    def _simulation(self, source: Source, key: str) -> Simulation:
        if self.blueprint.bands != 3 and source.name in source.built_in:
            raise InputError(
                f"{key}: simulated frames are RGB, and the domains are not. Set `bands`."
            )
        config, parts = self.config, self.planner.parts
        simulation = parts.simulation(source, config, key)
        if source.name != "frames":
            return simulation
        domain, classes = parts.recording(source, config, key)
        found = self.planner.splits(config.model_copy(update={"score_on": "val"}), domain, classes)
        if found["train"].bands != 3:
            raise InputError(f"{key}: the frames are not RGB. Set {key}.options.bands.")
        stages = (
            PrepareFrames(label=f"recorded frames {name}", split=split, limit=None, seed=0)
            for name, split in found.items()
        )
        return replace(simulation, recordings=tuple(map(self.shared, stages)))

    def _select(self, pool: Pool, weights: Training) -> Select:
        assert self.method.memory
        memory = self.planner.parts.code(self.method.memory, "memory")
        parts = self._scan_parts(len(pool.domains)) if self.planner.parts.scans(memory) else 0
        common: dict[str, Any] = {"label": weights.label, "pool": pool}
        scans = (
            Scan(**common, blueprint=self.blueprint, weights=weights, part=part, parts=parts)
            for part in range(parts)
        )
        stage = Select(
            **common,
            memory=memory,
            scans=tuple(map(self.shared, scans)),
            seed=weights.seed,
            position=weights.position,
        )
        return self.shared(stage)

    def _scan_parts(self, domains: int) -> int:
        parts = sum(found["train"].size_in_bytes for found in self.splits[:domains]) / _BYTES_A_SCAN
        if limit := self.config.patch.limit.train:
            parts = min(parts, limit * domains / _PATCHES_A_SCAN)
        return min(max(1, math.ceil(parts)), _MOST_SCANS)

    def _consolidate(self, weights: Training, domain: Stage, held: Stage | None) -> Stage:
        stage = Consolidate(
            label=f"{domain.label.removesuffix(' train')} ({self.title})",
            blueprint=self.blueprint,
            train=self.for_epochs,
            weights=weights,
            regularizer=self._regularizer()["regularizer"],
            domain=domain,
            held=held,
            seed=weights.seed,
            position=weights.position,
        )
        return self.shared(stage)

    def _evaluate(self, weights: Training, domain: Stage) -> Evaluate:
        label = f"{domain.label} after {weights.label}"
        return self.shared(
            Evaluate(label=label, blueprint=self.blueprint, weights=weights, domain=domain)
        )

    def _validation(self, k: int) -> tuple[Stage, ...]:
        train = self.config.train
        if train.patience is None:
            return ()
        usual = "seen" if self.method.baseline == "joint" else "current"
        first = 0 if (train.validate_on or usual) == "seen" else k
        return tuple(self._data(j, "val") for j in range(first, k + 1))

    def _data(self, k: int, name: str) -> Stage:
        domain, config = self.domains[k], self.config
        if name not in self.splits[k]:
            raise InputError(f"domain '{domain.name}' has no {name} split. Add a {name} folder.")
        label, split = f"{domain.name} {name}", self.splits[k][name]
        cut = config.patch.cut(domain, name, config.data_seed)
        if config.setting == "offline":
            return self.shared(Prepare(label=label, split=split, cut=cut))
        return self.shared(
            PrepareFrames(label=label, split=split, limit=cut.limit, seed=cut.seed or 0)
        )

    def _bands(self) -> int:
        bands = {
            found["train"].bands: d.name for d, found in zip(self.domains, self.splits, strict=True)
        }
        if len(bands) > 1:
            listed = ", ".join(f"'{name}' has {count}" for count, name in bands.items())
            raise InputError(
                f"domains: one model needs one number of bands, but {listed}. Set `bands`."
            )
        return next(iter(bands))
