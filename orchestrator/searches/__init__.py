"""`search`: Ray Tune drives Optuna, on the same stages and actors as `run`."""

import os
import tempfile
import time
from pathlib import Path

from actors.sharing import Load
from domains.errors import InputError, RunError, redact
from domains.storage.overwriting import BLANK_SEAL
from orchestrator.api import Source, as_experiment, unfinished
from orchestrator.console import say
from orchestrator.errors import explaining_a_full_disk
from orchestrator.experiment.document import to_yaml
from orchestrator.planning.checks import check
from orchestrator.report import write_report
from orchestrator.results.stored_data import StoredData
from orchestrator.searches.outcome import Outcome, check_stored_values
from orchestrator.searches.points import Space, check_objective
from orchestrator.searches.study import JOURNAL, Study
from orchestrator.store import FORMAT, Store
from orchestrator.store.commands import Command, announce
from orchestrator.store.summaries import write_summary, write_table

_SEARCH_FILES = (JOURNAL, "trials.parquet", "best.yaml", "search.json")


def search(
    experiment: Source,
    out: str | os.PathLike[str],
    address: str | None = None,
    restart: bool = False,
) -> Outcome:
    """Bring the study in `out` up to `search.trials` trials. No test split is ever read.

    Raises:
        InputError: For a mistake in the settings or the data, or a study that they do not match.
        RunError: If no trial is complete.
    """
    experiment, store = as_experiment(experiment), Store(out)
    space = Space(experiment, StoredData(store))
    if any(len(values) > 1 for values in experiment.grid.values()):
        say("A search leaves the grid aside, and takes the file's other values.")
    trainings = (stage for run in space.corners for stage in run.trainings)
    load = check(space.planner, unfinished(store, trainings))()

    with explaining_a_full_disk(store.volume), tempfile.TemporaryDirectory() as scratch:
        store.create()
        with announce(store, "search") as command:
            _claim(command, space, restart)
            study = Study(store, space, experiment.search, Path(scratch))
            try:
                if study.remaining:
                    _run_trials(command, study, space, load, address, Path(scratch))
            finally:
                outcome = _write_outcome(store, study, space)
            write_report(store)
    if not outcome.trials:
        raise InputError(
            "search: no point of the space can be run within search.max_memory. Raise it, or let "
            "search.space reach smaller memories."
        )
    if not outcome.front:
        errors = "".join(f"\n  trial {t.number}: {t.error}" for t in outcome.trials[:5] if t.error)
        raise RunError(f"None of the {len(outcome.trials)} trials is complete:{errors}")
    if len(outcome.trials) < experiment.search.trials:
        say(f"The space has no more points to try after {len(outcome.trials)}.")
    return outcome


def _run_trials(
    command: Command,
    study: Study,
    space: Space,
    load: Load | None,
    address: str | None,
    scratch: Path,
) -> None:
    from orchestrator.execution.engine import engine
    from orchestrator.searches.trials import Trials
    from orchestrator.searches.tuning import tune_trials

    # A quarter at a time, so that most trials are proposed, and judged, with others' results known.
    width = study.search.concurrency or max(2, study.search.trials // 4)
    goals = [goal for run in space.corners for goal in run.goals]
    resources = space.corners[0].config.resources
    with engine(command, goals, resources, width, load, address) as scheduler:
        for run in space.corners:
            check_objective(command.store, run, study.search.objective[0])
        check_stored_values(command.store, study, space)
        at_once = study.search.concurrency or min(width, scheduler.trainers.room() or 1)
        tune_trials(Trials(study, space, scheduler), study.remaining, at_once, scratch)


def _claim(command: Command, space: Space, restart: bool) -> None:
    """Record the search's terms, or raise InputError if the folder is busy or its study has others.

    Trials compare only within one space, objective, dataset and set of other settings. With
    `restart`, the earlier study is set aside first.
    """
    volume, search = command.store.volume, space.experiment.search
    if any(note["verb"] == "search" for note in command.others()):
        raise InputError(
            f"{volume} has a search at work. Wait for it, or give another --out. One that died on "
            "another machine is given up after five minutes."
        )
    if restart:
        aside = time.strftime("earlier-searches/%Y%m%d-%H%M%S")
        for name in [*(f"trials/{name}" for name in volume.files("trials")), *_SEARCH_FILES]:
            if (content := volume.read(name)) is not None:
                volume.write(f"{aside}/{name}", content)
                volume.remove(name)
    terms = {
        "space": {
            key: each.model_dump(mode="json", exclude_none=True) for key, each in space.keys.items()
        },
        "objective": list(search.objective),
        "max_memory": search.max_memory,
        "fingerprint": space.fingerprint(),
    }
    before = volume.read_json("search.json") if volume.read(JOURNAL) else terms
    if not (isinstance(before, dict) and before.keys() >= terms.keys()):
        raise InputError(
            f"{volume}/search.json is damaged or missing, so the study cannot be extended. Add "
            "--restart, which sets it aside and keeps its trained stages."
        )
    for name, value in terms.items():
        if before[name] != value:
            what = "other data or settings" if name == "fingerprint" else f"another search.{name}"
            raise InputError(
                f"The study in {volume} was made with {what}, so its trials would not compare. "
                "Undo the change, give another --out, or add --restart, which sets that study "
                "aside and keeps its trained stages."
            )
    volume.write_json("search.json", {"format": FORMAT, **terms})


def _write_outcome(store: Store, study: Study, space: Space) -> Outcome:
    outcome = Outcome.of(study)
    if outcome.trials:
        write_table(store.volume, "trials.parquet", outcome.table())
    if outcome.front:
        best = outcome.best
        objective = study.search.objective[0]
        heading = f"# Trial {best.number}, with a validation {objective} of {best.value:.2f}.\n"
        document = to_yaml(space.document_at(best.point))
        text = f"{heading}{redact(document)}# {BLANK_SEAL}\n"
        write_summary(store.volume, "best.yaml", text.encode())
    return outcome
