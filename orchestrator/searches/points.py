"""The space that a search explores, and the run at each of its points."""

import math
from pathlib import Path
from typing import Any

from domains.errors import InputError
from learning.evaluation.metrics import foreground, summarise
from learning.method import usual_strength
from orchestrator.execution.scorable import has_score
from orchestrator.experiment import Experiment
from orchestrator.experiment.config import Config
from orchestrator.experiment.document import Document
from orchestrator.experiment.names import built_in_base
from orchestrator.experiment.space import Distribution
from orchestrator.planning.builder import Run
from orchestrator.planning.planner import Planner, Stored
from orchestrator.results.result import scores_of
from orchestrator.stages import Evaluate, Stage, TrainOffline, TrainOnline, digest
from orchestrator.store import Store

Point = dict[str, Any]

_UNSEARCHABLE = ("resources", "score_on", "grid", "search", "name")


class Space:
    """The keys that a search varies, with their distributions, and the run at any point.

    Every run made here is scored on validation splits, and so knows nothing of test files.
    """

    def __init__(self, experiment: Experiment, stored: Stored | None = None) -> None:
        self.experiment = experiment
        self.planner = Planner(experiment, stored)
        # An override of a key that the grid also lists is held as an axis of one value.
        self._fixed = {
            key: values[0] for key, values in experiment.grid.items() if len(values) == 1
        }
        base = experiment.at(self._fixed)
        self.keys = experiment.search.space or _usual_space(base, experiment.modules)
        for key in self.keys:
            if key.partition(".")[0] in _UNSEARCHABLE:
                raise InputError(f"search.space: {key} cannot be searched. Remove it.")
        held = {key: _value_at(base, key) for key in self.keys}
        self.first = {key: value for key, value in held.items() if self.keys[key].holds(value)}
        """The file's own values, where the space has them."""
        self.corners = self._corners()

    def run_at(self, point: Point) -> Run:
        """Plan the run that has these values, scored on validation splits."""
        config = self.experiment.at({**self._fixed, **point})
        return self.planner.plan(config.model_copy(update={"score_on": "val"}))

    def document_at(self, point: Point) -> Document:
        """Return the run that has these values as a whole experiment file."""
        return self.experiment.document_at({**self._fixed, **point})

    def fingerprint(self) -> str:
        """A hash that changes with the data, and with any setting that is not searched."""
        return digest(sorted({goal.key for run in self.corners for goal in run.goals}))

    def _corners(self) -> list[Run]:
        """A run at each end of each key, so that a bad range is found before any training."""
        start = {key: distribution.ends[0] for key, distribution in self.keys.items()}
        runs = []
        for key, distribution in self.keys.items():
            low, *_ = ends = distribution.ends
            inside = [low + (ends[1] - low) / math.pi] if distribution.is_continuous else []
            try:
                along = [self.run_at({**start, key: value}) for value in [*ends, *inside]]
            except InputError as error:
                raise InputError(f"search.space.{key}: {error}") from None
            idle = len({run.config.model_dump_json() for run in along}) < min(len(ends), 2)
            if idle and "method" not in self.keys:
                method = along[0].config.method.name
                raise InputError(f"search.space: {key} changes nothing for '{method}'. Remove it.")
            runs += along
        for run in runs:
            scored = (domain for domain in run.columns if not domain.adds_to)
            for name in (domain.name for domain in scored if "val" not in domain.splits):
                raise InputError(
                    f"domain '{name}' has no validation split for a search to score. Add a val "
                    "folder, or if it comes from a bundle, export that with --with-memory."
                )
            if run.compressed and self.experiment.search.max_memory is not None:
                raise InputError(
                    "search.max_memory counts patches. Bound method.memory.bytes in search.space."
                )
            objective = self.experiment.search.objective[0]
            if objective == "bwt" and len(run.trainings) < 2 and not run.before:
                raise InputError("search.objective: bwt needs two stages or more. Use final.")
        return runs


def goals_at(run: Run, stage: int) -> list[Stage]:
    """The evaluations that a trial needs for its value after training stage `stage`, from 0."""
    return [cell for row in _rows(run, stage) for cell in row if cell]


def value_at(store: Store, run: Run, stage: int, objective: str) -> tuple[float, float]:
    """The objective as if the sequence ended at this stage, and the mean score there.

    Either is NaN while it is undefined, and NaN prunes no trial.

    Raises:
        InputError: If the objective is undefined after the last stage.
    """
    keys = ([cell.key if cell else None for cell in row] for row in _rows(run, stage))
    before, *matrix = (scores_of(store, row) for row in keys)
    summary = summarise(matrix, before)
    value, final = getattr(summary, objective), summary.final
    if value is None and stage + 1 == len(run.trainings):
        raise _no_objective(run, objective)
    return math.nan if value is None else value, math.nan if final is None else final


def check_objective(store: Store, run: Run, objective: str) -> None:
    """Refuse a run whose objective would be undefined. Its data must have been prepared."""
    domains = run.columns[:-1] if objective == "bwt" else run.columns
    classes = len(run.config.classes)
    splits = (domain.splits["val"] for domain in domains if not domain.adds_to)
    if not any(has_score(store, split, classes) for split in splits):
        raise _no_objective(run, objective)


def _no_objective(run: Run, objective: str) -> InputError:
    which = "before the last " if objective == "bwt" else ""
    return InputError(
        f"search.objective: {objective} is undefined, since the validation split of every "
        f"domain {which}holds no {foreground(run.config.classes)}. Add scenes that hold one."
    )


def _rows(run: Run, stage: int) -> list[list[Evaluate | None]]:
    """The matrix up to this stage, under its `before` row, less the domains yet to come."""
    first = len(run.columns) - len(run.trainings)
    scores = enumerate(run.scores[: stage + 1])
    before = [*run.before[:first], *[None] * (stage + 1)] if run.before else []
    return [before, *([*row[: first + i + 1], *[None] * (stage - i)] for i, row in scores)]


def most_kept(store: Store, run: Run) -> int:
    """The largest memory that the run will hold. Its data must have been prepared."""

    def count(stage: Stage) -> int:
        return store.facts(stage.key)["patches"]

    method, last = run.config.method, run.trainings[-1]
    if run.compressed:  # known only for the stages that were trained
        return max((count(each) for each in run.compressed if store.marker(each.key)), default=0)
    if isinstance(last, TrainOnline):
        return min(last.reservoir, sum(map(count, last.domains)))
    pools = [stage.pool.size(count) for stage in run.trainings if isinstance(stage, TrainOffline)]
    if method.memory:
        return max(map(method.memory.of, pools))
    return max(pools) if method.baseline == "joint" else 0


def _usual_space(config: Config, modules: Path) -> dict[str, Distribution]:
    method, space = config.method, {}
    if method.memory and (room := method.memory.bytes) is not None:
        space["method.memory.bytes"] = Distribution(integer=(room // 20, room))
    elif method.memory and method.memory.size is None:
        space["method.memory.ratio"] = Distribution(uniform=(0.05, 0.9))
    elif method.memory and method.memory.size:
        space["method.memory.size"] = Distribution(
            integer=(method.memory.size // 20, method.memory.size)
        )
    if method.regularizer:
        strength = usual_strength(built_in_base(method.regularizer.name, modules))
        space["method.regularizer.lambda"] = Distribution(loguniform=(strength.low, strength.high))
    if method.simulator:
        space["method.simulator.ratio"] = Distribution(loguniform=(0.25, 10))
    if not space:
        raise InputError(
            f"search: '{method.name}' has no ratio or λ to search. Choose a method that has, such "
            "as er-pass+lwf, or list keys under search.space."
        )
    return space


def _value_at(config: Config, key: str) -> Any:
    value: Any = config.model_dump(mode="json")
    for step in key.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value["name"] if key == "method" else value
