"""The commands that read or tidy an output folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.arguments import Folder, Json

if TYPE_CHECKING:
    from orchestrator.results.result import Result

_MOST_MATRICES = 3


class Format(StrEnum):
    """The layouts that `keepseg results` can print its table in."""

    TABLE = "table"
    CSV = "csv"
    MARKDOWN = "markdown"
    LATEX = "latex"


class Kind(StrEnum):
    """The tables that it can print."""

    SUMMARY = "summary"
    DOMAINS = "domains"
    CLASSES = "classes"
    COURSE = "course"
    DIFFERENCES = "differences"


def results(
    folder: Folder,
    as_json: Json = False,
    form: Annotated[
        Format, typer.Option("--format", help="How to lay out the table.")
    ] = Format.TABLE,
    kind: Annotated[Kind, typer.Option("--table", help="Which table to print.")] = Kind.SUMMARY,
    against: Annotated[
        str | None, typer.Option(metavar="METHOD", help="The baseline of paired differences.")
    ] = None,
) -> None:
    """Print the finished runs' scores, as mean ± deviation over seeds."""
    from orchestrator.console import say, stdout
    from orchestrator.results import paper_tables, tables
    from orchestrator.results.records import read_records
    from orchestrator.results.result import results_of
    from orchestrator.store import Store

    store = Store.existing(folder)
    records = read_records(store)
    finished = results_of(store, records)
    if len(finished) < len(records) or not records:
        say(f"{len(finished)} of {len(records)} runs have finished. `keepseg status` tells more.")
    kind = Kind.DIFFERENCES if against else kind
    if (form, kind) == (Format.TABLE, Kind.SUMMARY) and not as_json:
        show(finished)
        return
    for remark in tables.remarks(finished):
        say(remark)
    if as_json:
        print(json.dumps([result.to_json() for result in finished]))
        return
    table = (
        paper_tables.differences(finished, against)
        if against
        else paper_tables.TABLES[kind](finished)
    )
    if finished and not table.rows:
        say("No two settings share their data and a seed, so there is no difference to show.")
    if form is Format.TABLE:
        stdout.print(tables.to_terminal(table))
    else:
        write = {"csv": tables.to_csv, "markdown": tables.to_markdown, "latex": tables.to_latex}
        print(write[form](table), end="")


def show(finished: Sequence["Result"]) -> None:
    """Print the table of these runs, and if they have few settings, each one's matrix."""
    from orchestrator.console import say, stdout
    from orchestrator.results import tables

    if not finished:
        return
    groups = tables.by_setting(finished)
    for group in groups if len(groups) <= _MOST_MATRICES else []:
        title = f"{group[0].method}: {group[0].config['score_on']} IoU"
        title += " (superseded)" if group[0].superseded else ""
        stdout.print(tables.to_terminal(tables.matrix(group, every_column=False), title))
    stdout.print(tables.to_terminal(tables.summary(finished)))
    for remark in tables.remarks(finished):
        say(remark)


def status(folder: Folder, as_json: Json = False) -> None:
    """Show the stages done, running and failed, and the time left."""
    from orchestrator.console import duration, plain
    from orchestrator.status import read_status

    now = read_status(folder)
    if as_json:
        print(json.dumps(asdict(now)))
        return
    print(f"Runs: {now.runs_done} of {now.runs} done")
    others = f"{len(now.running)} running, {len(now.failed)} failed"
    print(f"Stages: {now.done} of {now.stages} done, {others}")
    for entry in now.running:
        print(plain(f"  running: {entry['stage']}, {entry['fraction']:.0%}"))
    for entry in now.failed:
        print(plain(f"  failed: {entry['stage']}: {entry['message']}"))
    if now.seconds_left is not None:
        print(f"Time left: about {duration(now.seconds_left)}")
    elif not now.active and now.runs_done < now.runs:
        print("No command is at work here. Run the same one again to carry on.")


def clean(
    folder: Folder,
    forget: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Drop this run's record first.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Free the space of stages that no recorded run uses."""
    from orchestrator import cleaning
    from orchestrator.console import size

    cleaned = cleaning.clean(folder, forget or [], dry_run)
    verb = "Would free" if dry_run else "Freed"
    print(f"{verb} {size(cleaned.bytes)}: {cleaned.stages} unused stages, and any leftovers.")
