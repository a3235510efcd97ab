"""One run's stages. Each is given only what it reads, so that runs share all that they can."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from domains import IGNORE
from domains.code import Code
from domains.errors import InputError
from domains.readers.cells import cell_side
from domains.readers.scenes import GoneSplit
from learning.built_in import ROUTING_VERSION
from learning.method import Budget, Pretraining, Source
from learning.settings import ModelSpec, Train
from orchestrator.experiment.config import Config
from orchestrator.planning import sequence
from orchestrator.planning.models import Models
from orchestrator.planning.parts import Parts
from orchestrator.planning.sequence import DomainStages
from orchestrator.stages import (
    Compress,
    Consolidate,
    Describe,
    Evaluate,
    Render,
    Scan,
    Select,
    Simulation,
    Stage,
    Training,
    TrainingSet,
    TrainOffline,
    TrainOnline,
    Unlabelled,
)

# A scan is cut into parts of about this much work, which spread over the trainers.
_BYTES_A_SCAN = 2**30
_PATCHES_A_SCAN = 4096
_MOST_SCANS = 64


@dataclass(frozen=True)
class Handover:
    """All that one domain's stages pass to the next domain's."""

    weights: Stage | None = None
    ranking: Stage | None = None
    budget: Budget | None = None
    held: Stage | None = None
    """The regulariser's state, and online the optimiser's and the reservoir too."""
    experts: bool = False
    """Whether a bundle's weights are several experts."""


@dataclass(frozen=True)
class Run:
    """One configuration with all its stages, from its data to its scores."""

    config: Config
    columns: list[DomainStages]
    """The domains in order, with any from a bundle first: the columns of the score matrix."""
    trainings: list[Training]
    scores: list[list[Evaluate | None]]
    """`scores[i][j]` scores `trainings[i]` on domain j, if that has the split."""
    before: list[Evaluate | None]
    """The same for the bundle that the run starts from, if there is one."""
    end: Handover
    compressed: list[Stage]
    """The memory after each training, if it has a budget in bytes."""

    @property
    def unscored(self) -> list[str]:
        """The run's own domains that lack the split to be scored on."""
        own = (domain for domain in self.columns if not (domain.learned or domain.adds_to))
        return [domain.name for domain in own if self.config.score_on not in domain.splits]

    @property
    def data(self) -> list[Stage]:
        """The stages that hold the splits of all its domains."""
        return [stage for domain in self.columns for stage in domain.splits.values()]

    @property
    def goals(self) -> list[Stage]:
        """The stages that must all be finished for the run to be.

        They include the last memory and regulariser state, so that a finished run is ready for a
        next domain even if its files have gone by then.
        """
        cells = (cell for row in [self.before, *self.scores] for cell in row)
        wanted = [*self.data, *self.trainings, *cells, self.end.ranking, self.end.held]
        return [stage for stage in wanted if stage]


class Resolver(Protocol):
    """Finds what many runs have in common, once for them all."""

    parts: Parts
    models: Models

    def shared[S: Stage](self, stage: S) -> S:
        """The one object that stands for all stages with this key."""

    def is_stored(self, stage: Stage) -> bool:
        """Whether the output folder has this stage."""

    def simulation(self, config: Config, source: Source, key: str, bands: int) -> Simulation:
        """A simulator as stages hold it. `key` is its place in the experiment, for messages."""


class RunBuilder:
    """Builds one run's stages. `old` are the domains from a bundle, and `new` those to learn."""

    def __init__(
        self, planner: Resolver, config: Config, old: list[DomainStages], new: list[DomainStages]
    ) -> None:
        self.planner, self.shared = planner, planner.shared
        self.config, self.method = config, config.method
        self.domains, self.first = [*old, *new], len(old)
        self.data = tuple(domain.splits["train"] for domain in self.domains)
        self.weights_file = None if config.start_from else planner.models.weights_file(config.model)
        self.blueprint = planner.models.spec(config, new[0].bands, max(each.dates for each in new))
        self.train = planner.parts.with_losses(config.train).without("unlabelled")
        self.counts = sequence.class_counts(self.domains)

    def run(self, start: Handover) -> Run:
        """Build each new domain's stages in turn. `start` is what a bundle hands over, if any."""
        for domain in self.domains[self.first :]:
            sequence.refuse_unscored_classes(self.domains, domain, self.config.classes)
        before = []
        if start.weights:
            before = self._scores(start.weights, self.first - 1, start.experts * self.first)
        if self.config.pretrain:
            start = Handover(self._pretraining(self.config.pretrain))
        online, baseline = self.config.setting == "online", self.method.baseline
        places = range(self.first, len(self.domains))
        if online and baseline == "joint":  # the upper bound: the whole stream at once
            online, places = False, places[-1:]
        if start.weights and self.first and self.method.regularizer and not (online or start.held):
            start = replace(start, held=self._consolidate(self.first - 1, start.weights, None))
        trainings, rankings, handover = [], [], start
        for k in places:
            learn = self._online if online else self._offline
            training, handover = learn(k, start if baseline == "single" else handover)
            trainings.append(training)
            rankings.append(handover.ranking)
        scores = [
            self._scores(each, k, each.position if each.architecture else 0)
            for k, each in zip(places, trainings, strict=True)
        ]
        compressed: list[Stage] = [each for each in rankings if isinstance(each, Compress)]
        return Run(self.config, self.domains, trainings, scores, before, handover, compressed)

    def _offline(self, k: int, given: Handover) -> tuple[Training, Handover]:
        method = self.method
        memory = self.planner.parts.code(method.memory, "memory") if method.memory else None
        replays = memory is not None and given.ranking is not None
        if replays:
            pool = TrainingSet(self.data[: k + 1], given.ranking, given.budget)
        else:
            pool = TrainingSet(self.data[0 if method.baseline == "joint" else k : k + 1])
        held = given.held if method.regularizer else None
        train = self._with_dice_if_asked(self._for_epochs(k))
        if memory and replays and self.planner.parts.asks(memory, "adds_dice"):
            train = train.with_dice()
        validation = self._validation(k)
        lacking = tuple(self._unscored(k, domain) for domain in validation)
        stage = TrainOffline(
            **self._common(k, given, len(pool.domains)),
            **(self._regularizer() if held else {}),
            train=train,
            start=given.weights,
            pool=pool,
            memory=memory if replays else None,
            held=held,
            validation=tuple(domain.splits["val"] for domain in validation),
            validation_unlabelled=lacking if any(lacking) else None,
            adds_to=self._parent(k) if method.architecture else None,
        )
        stage = self._training(stage)
        return stage, Handover(
            weights=stage,
            ranking=self._select(k, stage) if memory else None,
            budget=method.memory.budget if method.memory else None,
            held=self._consolidate(k, stage, stage.held) if method.regularizer else None,
        )

    def _online(self, k: int, given: Handover) -> tuple[Training, Handover]:
        memory, regularizer = self.method.memory, self.method.regularizer
        reservoir = (memory.size or 0) if memory else 0
        train = self._train(k).without("validate_on", "epochs", "patience", "schedule")
        stage = TrainOnline(
            **self._common(k, given, k + 1 if reservoir else 1),
            **self._regularizer(),
            train=self._with_dice_if_asked(train),
            start=given.weights,
            previous=given.held,
            domains=self.data[0 if reservoir else k : k + 1],
            reservoir=reservoir,
            refresh_every=regularizer.every if regularizer else None,
            memory=self.planner.parts.code(memory, "online memory") if memory else None,
        )
        stage = self._training(stage)
        return stage, Handover(weights=stage, held=stage)

    def _training[T: Training](self, stage: T) -> T:
        """The stage as it is run. An import replaces it with one that takes no step."""
        return self.shared(stage)

    def _pretraining(self, pretrain: Pretraining) -> Stage:
        config = self.config
        frames = Render(
            label="simulated frames",
            simulation=self._simulation(0, pretrain.simulator, "pretrain.simulator"),
            frames=pretrain.frames,
            seed=config.seed,
        )
        stage = TrainOffline(
            label=f"simulated frames (seed {config.seed})",
            blueprint=self._blueprint(0),
            train=self._for_epochs(0).model_copy(
                update={"epochs": pretrain.epochs, "patience": None}
            ),
            size=config.patch.size,
            seed=config.seed,
            position=0,
            weights_file=self.weights_file,
            pool=TrainingSet((self.shared(frames),)),
        )
        return self.shared(stage)

    def _select(self, k: int, trained: TrainOffline) -> Stage:
        assert self.method.memory
        memory = self.planner.parts.code(self.method.memory, "memory")
        parts = self._scan_parts(k) if self.planner.parts.scans(memory) else 0
        common: dict[str, Any] = {"label": self._label(k), "pool": trained.pool}
        scan = partial(Scan, **common, blueprint=trained.blueprint, unlabelled=trained.unlabelled)
        scans = (scan(weights=trained, part=part, parts=parts) for part in range(parts))
        stage = Select(
            **common,
            memory=memory,
            scans=tuple(map(self.shared, scans)),
            seed=trained.seed,
            position=trained.position,
            classes=self.counts[k] if self.planner.parts.asks(memory, "counts") else None,
        )
        ranking, room = self.shared(stage), self.method.memory.bytes
        if room is None:
            return ranking
        return self.shared(Compress(**common, ranking=ranking, bytes=int(room)))

    def _scan_parts(self, k: int) -> int:
        parts = sum(domain.size_in_bytes for domain in self.domains[: k + 1]) / _BYTES_A_SCAN
        if limit := self.config.patch.limit.train:
            parts = min(parts, limit * (k + 1) / _PATCHES_A_SCAN)
        return min(max(1, math.ceil(parts)), _MOST_SCANS)

    def _consolidate(self, k: int, trained: Stage, held: Stage | None) -> Stage:
        stage = Consolidate(
            label=self._label(k),
            blueprint=self._blueprint(k),
            train=self._for_epochs(k),
            weights=trained,
            regularizer=self._regularizer()["regularizer"],
            domain=None if k < self.first else self.data[k],
            held=held,
            seed=self.config.seed,
            position=k + 1,
            unlabelled=self._unlabelled(k, self.domains[k]) or None,
            grows_from=getattr(trained, "grows_from", None) if held else None,
        )
        return self.shared(stage)

    def _scores(self, weights: Stage, k: int, routed: int) -> list[Evaluate | None]:
        """For weights that have learned domain k, and have a router for `routed` domains."""

        def cell(j: int, data: Stage) -> Evaluate:
            stage = Evaluate(
                label=f"{data.label} after {weights.label}",
                blueprint=self._blueprint(k),
                weights=weights,
                domain=data,
                unlabelled=self._unscored(k, self.domains[j]) or None,
                **(self._routing(j, data, routed) if routed else {}),
            )
            return self.shared(stage)

        splits = (domain.splits.get(self.config.score_on) for domain in self.domains)
        return [cell(j, data) if data else None for j, data in enumerate(splits)]

    def _routing(self, j: int, data: Stage, learned: int, by_scenes: bool = True) -> dict[str, Any]:
        """The router chooses the scale too, if the domain has been learned and has its scenes."""
        own, split = self.domains[j].scale, getattr(data, "split", None) if by_scenes else None
        scales = [each.scale if split and j < learned else own for each in self.domains[:learned]]
        side = cell_side(self.config.patch.size)
        views = [
            Describe(label=data.label, domain=data, split=split, scale=scale, side=side)
            for scale in sorted(set(scales))
        ]
        if isinstance(split, GoneSplit) and not all(map(self.planner.is_stored, views)):
            return self._routing(j, data, learned, by_scenes=False)
        return {
            "zooms": tuple(scale / own for scale in scales),
            "views": tuple(map(self.shared, views)),
            "own": j if j < learned else None,
            "routing": ROUTING_VERSION,
        }

    def _parent(self, k: int) -> int | None:
        return sequence.place_added_to(self.domains, self.domains[k])

    def _validation(self, k: int) -> list[DomainStages]:
        train = self.config.train
        if train.patience is None:
            return []
        usual = "seen" if self.method.baseline == "joint" else "current"
        domains = [each for each in self.domains[: k + 1] if not each.adds_to]
        if (train.validate_on or usual) != "seen":
            domains = [self.domains[k if (parent := self._parent(k)) is None else parent]]
        for name in (domain.name for domain in domains if "val" not in domain.splits):
            raise InputError(
                f"domain '{name}' has no validation split for early stopping to read. Add a val "
                "folder, or set train.patience=null."
            )
        return domains

    def _blueprint(self, k: int) -> ModelSpec:
        return self.blueprint.model_copy(update={"classes": self.counts[k]})

    def _train(self, k: int) -> Train:
        weights = self.train.class_weights
        return self.train.model_copy(
            update={"class_weights": weights and weights[: self.counts[k]]}
        )

    def _for_epochs(self, k: int) -> Train:
        return self._train(k).without("validate_on", "steps_per_batch", "shuffle")

    def _unlabelled(self, k: int, domain: DomainStages) -> Unlabelled:
        is_naive = self.config.train.unlabelled == "background"
        return () if is_naive else sequence.unlabelled(domain, self.domains[: k + 1])

    def _unscored(self, k: int, domain: DomainStages) -> Unlabelled:
        return sequence.unscored(self.counts[k], domain.covers, domain.is_step)

    def _simulation(self, k: int, source: Source, key: str) -> Simulation:
        whole = self.planner.simulation(self.config, source, key, self.blueprint.bands)
        return replace(
            whole, lookup=tuple(n if n < self.counts[k] else IGNORE for n in whole.lookup)
        )

    def _common(self, k: int, given: Handover, domains: int) -> dict[str, Any]:
        """For a stage that draws on so many domains, of which k is the last."""
        config, simulator = self.config, self.method.simulator
        start = given.weights
        before = (
            start.blueprint.classes if isinstance(start, Training) else self.counts[self.first - 1]
        )
        grows = start is not None and before < self.counts[k]
        if grows and given.held and self.method.regularizer:
            self.planner.parts.code(self.method.regularizer, "growing regularizer")
        lacking = tuple(self._unlabelled(k, each) for each in self.domains[: k + 1][-domains:])
        common = {
            "label": self._label(k),
            "blueprint": self._blueprint(k),
            "grows_from": before if grows else None,
            "unlabelled": lacking if any(lacking) else None,
            "size": config.patch.size,
            "seed": config.seed,
            "position": k + 1,
            "weights_file": self.weights_file,
            "architecture": self._architecture(),
        }
        if simulator:
            common["simulation"] = self._simulation(k, simulator, "method.simulator")
            common["simulated_ratio"] = simulator.ratio
        return common

    def _architecture(self) -> Code | None:
        slot = "online architecture" if self.config.setting == "online" else "architecture"
        settings = self.method.architecture
        return self.planner.parts.code(settings, slot) if settings else None

    def _with_dice_if_asked(self, train: Train) -> Train:
        code = self._architecture()
        return train.with_dice() if code and self.planner.parts.asks(code, "adds_dice") else train

    def _regularizer(self) -> dict[str, Any]:
        settings = self.method.regularizer
        if settings is None:
            return {}
        code = self.planner.parts.code(settings, "regularizer")
        return {"regularizer": code, "strength": settings.strength}

    def _label(self, k: int) -> str:
        return f"{self.domains[k].name} ({self.method.name}, seed {self.config.seed})"
