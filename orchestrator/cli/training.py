"""The commands that train, or say what would be trained."""

import json
import shlex
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from domains.errors import RunError
from orchestrator.cli.arguments import Address, File, Json, Out, Overrides
from orchestrator.cli.outputs import show

_DEMOS = Path(__file__).parent.with_name("demos")


def plan(file: File, out: Out, overrides: Overrides = None, as_json: Json = False) -> None:
    """Say what would run and for how long, without training."""
    from orchestrator.experiment import Experiment

    experiment = Experiment.load(file, overrides or [])

    from orchestrator import api
    from orchestrator.console import duration

    planned = api.plan(experiment, out)
    if as_json:
        print(json.dumps(asdict(planned)))
        return
    print(f"Runs: {planned.runs:,}")
    unshared = f"{planned.train_stages_unshared:,} if none were shared"
    print(f"Training stages: {planned.train_stages:,} ({unshared})")
    print(f"Already done: {planned.train_stages_done:,}")
    if planned.seconds:
        early = any(run.train.patience for run in experiment.runs)
        less = ", or less with early stopping" if early else ""
        print(f"Time on this machine: about {duration(planned.seconds)}{less}")


def run(file: File, out: Out, overrides: Overrides = None, address: Address = None) -> None:
    """Run an experiment, or its grid. Only what the output folder lacks is made."""
    from orchestrator.experiment import Experiment

    experiment = Experiment.load(file, overrides or [])

    from orchestrator import api
    from orchestrator.console import plain
    from orchestrator.store.volume import open_volume

    try:
        show(api.run(experiment, out, address))
    except RunError as error:
        show(error.results)
        raise
    print(plain(f"Report: {open_volume(out).address_of('report.html')}"))


def search(
    file: File,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Set the folder's study aside, and begin another.")
    ] = False,
) -> None:
    """Search the ratio and λ, or other keys, on validation splits."""
    from orchestrator.experiment import Experiment

    experiment = Experiment.load(file, overrides or [])

    from domains.errors import redact
    from orchestrator import searches
    from orchestrator.console import plain
    from orchestrator.searches.outcome import Trial, describe_point

    outcome = searches.search(experiment, out, address, restart)
    objective = experiment.search.objective

    def line(trial: Trial) -> str:
        figures = f"validation {objective[0]} {trial.value:.1f}, {trial.memory:,} patches kept"
        return plain(f"trial {trial.number}: {figures} ({describe_point(trial.point)})")

    states = Counter(trial.state for trial in outcome.trials)
    print("Trials:", ", ".join(f"{count} {state}" for state, count in sorted(states.items())))
    if "memory" in objective:
        print("Pareto front:", *map(line, outcome.front), sep="\n  ")
    print(f"Best: {line(outcome.best)}")
    print(f"Smallest memory within one point of the best: {line(outcome.smallest_near_best)}")
    command = ["keepseg", "run", f"{redact(out).rstrip('/')}/best.yaml", "--out", redact(out)]
    print(f"For the best trial's test scores: {plain(shlex.join(command))}")


def demo(
    out: Out = "runs/demo",
    online: Annotated[bool, typer.Option("--online", help="SimCS on a stream of streets.")] = False,
    overrides: Overrides = None,
) -> None:
    """Fine-tuning beside ER-PASS and experts, on generated domains. Downloads nothing."""
    run(_DEMOS / ("online.yaml" if online else "offline.yaml"), out, overrides)
