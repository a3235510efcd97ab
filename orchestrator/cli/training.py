"""The commands that train, or say what would be trained."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.arguments import Address, File, Json, Out, Overrides
from orchestrator.cli.outputs import show
from orchestrator.errors import RunError

_DEMOS = Path(__file__).parent.with_name("demos")


def plan(file: File, out: Out, overrides: Overrides = None, as_json: Json = False) -> None:
    """Say what would run, without training."""
    from orchestrator.experiment import Experiment

    experiment = Experiment.load(file, overrides or [])

    from orchestrator import running

    planned = running.plan(experiment, out)
    if as_json:
        print(json.dumps(asdict(planned)))
        return
    print(f"Runs: {planned.runs:,}")
    unshared = f"{planned.train_stages_unshared:,} if none were shared"
    print(f"Training stages: {planned.train_stages:,} ({unshared})")
    print(f"Already done: {planned.train_stages_done:,}")


def run(file: File, out: Out, overrides: Overrides = None, address: Address = None) -> None:
    """Run an experiment, or its grid. Only what the output folder lacks is made."""
    from orchestrator.experiment import Experiment

    experiment = Experiment.load(file, overrides or [])

    from orchestrator import running

    try:
        show(running.run(experiment, out, address))
    except RunError as error:
        show(error.results)
        raise


def demo(
    out: Out = "runs/demo",
    online: Annotated[bool, typer.Option("--online", help="SimCS on a stream of streets.")] = False,
    overrides: Overrides = None,
) -> None:
    """Fine-tuning beside ER-PASS, on generated domains. Downloads nothing."""
    run(_DEMOS / ("online.yaml" if online else "offline.yaml"), out, overrides)
