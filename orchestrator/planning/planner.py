"""Plans many runs over the same files, listing and hashing each of them once."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.readers.scenes import GoneSplit, Split
from domains.settings import SPLITS, Domain
from learning.built_in import BUILT_IN
from learning.method import Source
from orchestrator.console import say
from orchestrator.experiment import Experiment
from orchestrator.experiment.config import Config
from orchestrator.planning.agreement import added_splits, check_domains
from orchestrator.planning.builder import Handover, Run, RunBuilder
from orchestrator.planning.models import Models
from orchestrator.planning.parts import Parts
from orchestrator.planning.sequence import DomainStages
from orchestrator.stages import Carried, Prepare, PrepareFrames, Simulation, Stage
from orchestrator.store import sha256
from orchestrator.store.memory import PICKS, POSITION
from orchestrator.store.reader import ROUTER, STATE, USUAL, WEIGHTS

if TYPE_CHECKING:
    from orchestrator.experiment.origin import Origin


class Stored(Protocol):
    """An output folder, which can stand in for a domain's deleted files."""

    def has(self, stage: Stage) -> bool:
        """Whether the stage is finished."""

    def splits(
        self, domain: Domain, classes: tuple[str, ...], seed: int, wanted: tuple[str, ...]
    ) -> dict[str, Split]:
        """The splits as they were last read, if the domain's folder has gone."""

    def fewer_classes(self, domain: Domain, classes: tuple[str, ...]) -> tuple[str, ...]:
        """The first of these classes, if the domain has been learned with only those."""


class Planner:
    """Turns an experiment's configurations into runs, which share the stages that are equal."""

    def __init__(self, experiment: Experiment, stored: Stored | None = None) -> None:
        self.experiment, self._stored = experiment, stored
        self.parts, self.models = Parts(experiment.modules), Models(experiment.modules)
        self._splits: dict[tuple[Any, ...], dict[str, Split]] = {}
        self._carried: dict[Any, tuple[list[DomainStages], Handover]] = {}
        self._agreeing: set[tuple[Any, ...]] = set()
        self._say_once = cache(say)
        self._stages: dict[str, Any] = {}

    def plan(self, config: Config) -> Run:
        """Find a configuration's files, and build the stages of its run."""
        old: list[DomainStages] = []
        start = Handover()
        if config.start_from:
            origin = self.experiment.origin(config.start_from)
            if config.start_from not in self._carried:
                self._carried[config.start_from] = self._carry(origin)
            old, start = self._carried[config.start_from]
            old = [_among(config.classes, each, origin.bundle.classes) for each in old]
            regularizer = config.method.regularizer and config.method.regularizer.name
            if config.setting == "offline" and regularizer != origin.carry.regularizer:
                start = replace(start, held=None)
            if start.experts and not config.method.architecture:
                self._say_once(
                    f"'{config.method.name}' carries on from the bundle's latest expert alone, so "
                    "it loses what the others know. To keep them, add experts to the method."
                )
        return RunBuilder(self, config, old, self.new_domains(config, old)).run(start)

    def new_domains(self, config: Config, old: list[DomainStages]) -> list[DomainStages]:
        """Find the files of a configuration's own domains, and check that all fit together."""
        # Test files are listed only if the run is scored on them.
        wanted = SPLITS if config.score_on == "test" else ("train", "val")
        by_name: dict[str, dict[str, Split]] = {}
        for domain in config.sequence:
            self._refuse_unsaid_classes(config, domain)
            parent = None if domain.protocol else by_name.get(domain.adds_to or "")
            by_name[domain.name] = self._find(
                domain, config.classes, config.data_seed, wanted, parent
            )
            is_gone = not parent or isinstance(parent["train"], GoneSplit)
            if domain.adds_to and is_gone and not (domain.protocol or domain.may_overlap):
                self._say_once(
                    f"The files of '{domain.adds_to}' are not at hand, so '{domain.name}' is not "
                    "checked for ground that its held-out scenes show too."
                )
        found = list(by_name.values())
        new = [
            self._domain_stages(config, domain, splits)
            for domain, splits in zip(config.sequence, found, strict=True)
        ]
        bands = {domain.bands: domain.name for domain in [*old, *new]}
        if len(bands) > 1:
            listed = ", ".join(f"'{name}' has {count}" for count, name in bands.items())
            raise InputError(
                f"domains: a model takes one number of bands, but {listed}. Set `bands`."
            )
        if (together := (config.start_from, frozenset(map(id, found)))) not in self._agreeing:
            check_domains(found, old)
            self._agreeing.add(together)
        return new

    def shared[S: Stage](self, stage: S) -> S:
        """Return the one object that stands for all stages with this key."""
        return self._stages.setdefault(stage.key, stage)

    def is_stored(self, stage: Stage) -> bool:
        """Whether the output folder has this stage."""
        return bool(self._stored and self._stored.has(stage))

    def simulation(self, config: Config, source: Source, key: str, bands: int) -> Simulation:
        """Describe a simulator for stages, with the stages that decode its recordings, if any."""
        if bands != 3 and source.name in source.built_in:
            raise InputError(
                f"{key}: simulated frames are RGB, and the domains are not. Set `bands`."
            )
        simulation = self.parts.simulation(source, config, key)
        if not (source.name in BUILT_IN and BUILT_IN[source.name].recorded):
            return simulation
        domain, classes = self.parts.recording(source, config, key)
        found = self._find(domain, classes, config.data_seed, ("train", "val"))
        if found["train"].bands != 3:
            raise InputError(f"{key}: the frames are not RGB. Set {key}.options.bands.")
        stages = (
            PrepareFrames(label=f"recorded frames {name}", split=split, limit=None, seed=None)
            for name, split in found.items()
        )
        return replace(simulation, recordings=tuple(map(self.shared, stages)))

    def _domain_stages(
        self, config: Config, domain: Domain, splits: dict[str, Split]
    ) -> DomainStages:
        """Build a domain's data stages."""
        stages: dict[str, Stage] = {}
        for name, split in splits.items():
            label, cut = f"{domain.name} {name}", config.patch.cut(domain, name, config.data_seed)
            stages[name] = self.shared(
                Prepare(label=label, split=split, cut=cut)
                if config.setting == "offline"
                else PrepareFrames(label=label, split=split, limit=cut.limit, seed=cut.seed)
            )
        train = splits["train"]
        if isinstance(train, GoneSplit) and not all(map(self.is_stored, stages.values())):
            raise InputError(
                f"{domain.path} has gone, and the output folder has no patches of it that were cut "
                "with these settings. Restore it, or set `patch` and `setting` as they were."
            )
        facts = train.bands, train.size_in_bytes, stages, domain.scale
        return DomainStages(
            domain.name,
            *facts,
            dates=train.dates,
            adds_to=domain.adds_to,
            covers=domain.covers(config.classes),
            outputs=domain.outputs(config.classes),
            is_step=bool(domain.protocol),
        )

    def _refuse_unsaid_classes(self, config: Config, domain: Domain) -> None:
        """A domain that was learned before a class was added would now be taken to have none."""
        if domain.classes or not (self._stored and any(each.classes for each in config.domains)):
            return
        if earlier := self._stored.fewer_classes(domain, config.classes):
            raise InputError(
                f"domain '{domain.name}' was learned before {config.classes[len(earlier)]} was a "
                f"class. Give it `classes: [{', '.join(earlier[1:])}]`, and it is not trained "
                "again. If its labels do cover the new classes, list them all there."
            )

    def _find(
        self,
        domain: Domain,
        classes: tuple[str, ...],
        seed: int,
        wanted: tuple[str, ...],
        parent: dict[str, Split] | None = None,
    ) -> dict[str, Split]:
        identity = (domain.model_dump_json(), classes, seed, wanted, id(parent))
        if identity not in self._splits:
            found = self._stored.splits(domain, classes, seed, wanted) if self._stored else {}
            if found:
                self._say_once(
                    f"'{domain.name}' has gone from its folder, so its stored patches are used."
                )
            elif parent:
                found = added_splits(domain, classes, seed, parent)
            self._splits[identity] = found or find_splits(
                domain, classes, data_seed=seed, wanted=wanted
            )
        return self._splits[identity]

    def _carry(self, origin: "Origin") -> tuple[list[DomainStages], Handover]:
        """Turn a bundle into stages that stand in for earlier domains and their handover."""
        bundle, carry = origin.bundle, origin.carry

        def piece(label: str, files: dict[str, str], patches: int = 0) -> Stage:
            label = f"{label}, from the bundle"
            return self.shared(
                Carried(label=label, bundle=bundle.folder, files=files, patches=patches)
            )

        domains = []
        for j, domain in enumerate(bundle.domains):
            counts = {name: carry.patches.get(f"{name}-{j}", 0) for name in SPLITS}
            stages = {
                name: piece(f"{domain.name} {name}", carry.named(f"{name}-{j}/"), count)
                for name, count in counts.items()
                if count or name == "train"
            }
            domains.append(
                DomainStages(
                    domain.name,
                    bundle.blueprint.bands,
                    0,
                    stages,
                    domain.scale,
                    domain,
                    adds_to=domain.adds_to,
                )
            )
        weights = piece("weights", {WEIGHTS: sha256(bundle.weights), **carry.named(ROUTER, USUAL)})
        held = piece("state", carry.named(STATE, POSITION)) if carry.named(STATE) else None
        ranking = piece("memory", carry.named(PICKS)) if carry.memory else None
        return domains, Handover(weights, ranking, None, held, bool(bundle.experts))


def _among(classes: tuple[str, ...], domain: DomainStages, then: tuple[str, ...]) -> DomainStages:
    """A bundle's domain in a run that may have more classes than the bundle had `then`."""
    learned = domain.learned
    assert learned
    if len(then) < len(classes) and not learned.classes:
        learned = learned.model_copy(update={"classes": then[1:]})
    covers = learned.covers(classes)
    return replace(
        domain, learned=learned, covers=covers, outputs=len(then), is_step=learned.is_step
    )
