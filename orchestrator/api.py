"""`plan` counts an experiment's stages, and `run` makes them."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from actors.sharing import Load
from domains.errors import InputError, RunError
from orchestrator.console import say
from orchestrator.errors import explaining_a_full_disk
from orchestrator.experiment import Experiment
from orchestrator.planning.builder import Run
from orchestrator.planning.checks import check
from orchestrator.planning.estimate import estimate
from orchestrator.planning.planner import Planner
from orchestrator.report import load_report_meanwhile, write_report
from orchestrator.results.records import make_record, write_records
from orchestrator.results.result import Result, write_tables
from orchestrator.results.stored_data import StoredData
from orchestrator.stages import Carried, Stage, Training, ancestry
from orchestrator.store import DamagedError, Store
from orchestrator.store.commands import announce
from orchestrator.tracking import check_tracking, track

if TYPE_CHECKING:
    from orchestrator.execution.work import Failure

Source = Experiment | str | os.PathLike[str]
Checked = Callable[[], Load | None]


@dataclass(frozen=True)
class Plan:
    """The number of an experiment's runs and training stages, and how many of those are done.

    A stage that runs share is counted once, except in `train_stages_unshared`.
    """

    runs: int
    train_stages: int
    train_stages_done: int
    train_stages_unshared: int
    seconds: float = 0.0
    """Roughly how long the rest would take on this machine, if no stage stopped early."""


def plan(experiment: Source, out: str | os.PathLike[str]) -> Plan:
    """Check an experiment, and count what `run` would do. Nothing is trained or written."""
    experiment, store = as_experiment(experiment), Store(out)
    planner = Planner(experiment, StoredData(store))
    runs = [planner.plan(config) for config in planner.experiment.runs]
    counts, checked = _check(planner, runs, store)
    checked()
    missing = unfinished(store, ancestry([goal for each in runs for goal in each.goals]))
    return replace(counts, seconds=estimate(missing, runs[0].config.resources.gpus != 0))


def run(
    experiment: Source, out: str | os.PathLike[str], address: str | None = None
) -> list[Result]:
    """Make whatever the experiment's runs still lack in `out`, and return their results.

    Raises:
        InputError: For a mistake in the settings or the data, before any training.
        RunError: If a run failed, once the others have finished.
    """
    planner = Planner(as_experiment(experiment), StoredData(Store(out)))
    check_tracking(planner.experiment.tracking)
    runs = [planner.plan(config) for config in planner.experiment.runs]
    try:
        return make(planner, runs, Store(out), address)
    except DamagedError as error:  # the scheduler handles the damage that workers find
        say(str(error))
        return make(planner, runs, Store(out), address)


def _check(planner: Planner, runs: list[Run], store: Store) -> tuple[Plan, Checked]:
    """Count the runs' stages, and begin to check all that needs no decoded data."""
    store.check_usable()
    needed = ancestry([stage for each in runs for stage in [*each.trainings, *each.data]])
    untried = unfinished(store, (s for s in needed if isinstance(s, Training | Carried)))
    total, missing = (sum(isinstance(s, Training) for s in each) for each in (needed, untried))
    unshared = sum(len(each.trainings) + bool(each.config.pretrain) for each in runs)
    return Plan(len(runs), total, total - missing, unshared), check(planner, untried)


def make(
    planner: Planner, runs: list[Run], store: Store, address: str | None, report: bool = True
) -> list[Result]:
    """As `run`, for runs that have been planned."""
    _, checked = _check(planner, runs, store)
    for name in (name for each in runs for name in each.unscored):
        raise InputError(
            f"domain '{name}' has no test split. Add a test folder, or set score_on=val to score "
            "on the validation splits."
        )
    goals = [goal for each in runs for goal in each.goals]
    records = [make_record(each) for each in runs]

    with explaining_a_full_disk(store.volume), ExitStack() as ray:
        resources, count = runs[0].config.resources, len(runs)
        early = None
        if unfinished(store, goals):
            from orchestrator.execution.engine import started_early

            early = ray.enter_context(started_early(resources, count, checked, address))
        load = checked()
        store.create()
        with announce(store, "run") as command:
            failures = {}
            if unfinished(store, goals):
                from orchestrator.execution.engine import advance, engine

                with engine(command, goals, resources, count, load, address, early) as scheduler:
                    write_records(store, records)  # only now: a run with bad data must replace none
                    scheduler.add(goals)
                    while scheduler.tasks:
                        advance(scheduler)
                failures = scheduler.failures
                if report:
                    load_report_meanwhile()
                ray.close()
            write_records(store, records)
            finished = {result.run: result for result in write_tables(store)}
            if report:
                write_report(store)
    names = [record["run"] for record in records]
    results = [finished[name] for name in names if name in finished]
    if report:
        track(planner.experiment.tracking, store, records, results)
    if lines := _failed_runs(runs, names, failures):
        heading = f"{len(lines)} of {len(runs)} runs failed (see {store.volume}/failures):"
        raise RunError("\n  ".join([heading, *lines]), results)
    return results


def as_experiment(source: Source) -> Experiment:
    """Load the experiment file at this path. An `Experiment` is returned as it is."""
    return source if isinstance(source, Experiment) else Experiment.load(source)


def unfinished(store: Store, stages: Iterable[Stage]) -> list[Stage]:
    """Those of these stages that have no valid marker in the store."""
    marked = store.keys()
    return [stage for stage in stages if not (stage.key in marked and store.marker(stage.key))]


def _failed_runs(
    runs: list[Run], names: list[str], failures: dict[str, tuple[Stage, "Failure"]]
) -> list[str]:
    lines = []
    for each, name in zip(runs, names, strict=True):
        if failed := [failures[goal.key] for goal in each.goals if goal.key in failures]:
            stage, failure = failed[0]
            lines.append(f"{name}: {stage.kind} {stage.label}: {failure.message}")
    return lines
