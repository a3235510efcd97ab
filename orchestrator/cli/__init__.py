"""The `keepseg` command. Each subcommand imports what it needs when it is called."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

from domains.errors import InputError, RunError
from orchestrator.cli import clusters, data, deploy, outputs, report, select, service, training

app = typer.Typer(
    help="Train a segmentation model through a sequence of domains without forgetting.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.demo,
    data.init,
    data.inspect,
    deploy.import_model,
    training.plan,
    training.run,
    training.search,
    clusters.submit,
    outputs.status,
    outputs.results,
    report.report,
    outputs.clean,
    deploy.predict,
    deploy.evaluate,
    deploy.export,
    service.assess,
    service.compare,
    select.select,
    clusters.doctor,
):
    app.command(name="import" if command is deploy.import_model else None)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"keepseg {metadata.version('keepseg')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. Exit with 2 for a mistake in the input, and 1 for work that failed."""
    gc.set_threshold(100_000)  # at the default, 700, collecting takes a third of a large import
    # Ray would repeat, every few seconds, each request that an autoscaler has not met yet.
    os.environ.setdefault("RAY_SCHEDULER_EVENTS", "0")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (ValueError, RunError) as error:
        from orchestrator.console import say
        from selection import SelectionError

        if not isinstance(error, InputError | SelectionError | RunError):
            raise
        say(f"Error: {error}")
        sys.exit(1 if isinstance(error, RunError) else 2)
