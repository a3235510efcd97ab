"""`keepseg init` and `keepseg inspect`: from folders to an experiment whose data is sound."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from domains.errors import InputError
from orchestrator.cli.arguments import File, Json, Overrides
from orchestrator.cli.forcing import Force

if TYPE_CHECKING:
    from domains.inspection.census import Census
    from orchestrator.experiment.config import Config

_THREADS = min(16, os.cpu_count() or 1)


def init(
    data_dir: Annotated[Path, typer.Argument(help="One domain's folder, or a folder of them.")],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("experiment.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write an experiment file for the domains and mask values in a folder."""
    from domains.inspection.finding import find_domains
    from domains.inspection.survey import survey
    from domains.storage.overwriting import claim, save
    from orchestrator.console import plain, stderr
    from orchestrator.experiment.advice import Machine
    from orchestrator.experiment.template import template_text

    if not data_dir.is_dir():
        raise InputError(f"{data_dir} is not a folder. Give the folder that holds the data.")
    claim([out], force)
    domains, passed_over = find_domains(data_dir)
    surveys = []
    for each in domains:
        with stderr.status("Reading masks"):
            surveys.append(found := survey(each, _THREADS))
        remarks = [f"{sum(found.scenes.values()):,} scenes, format {each.domain.format}"]
        remarks += ["two dates a scene"] * bool(each.domain.dates)
        remarks += [f"{len(each.unpaired):,} unpaired files left out"] * bool(each.unpaired)
        remarks += ["the file shows other readings"] * bool(each.others)
        remarks += [f"{len(found.problems)} problems, which `inspect` lists"] * bool(found.problems)
        typer.echo(plain(f"{each.domain.name}: {'; '.join(remarks)}"))
    for name in passed_over:
        typer.echo(plain(f"{name}: left out, as none of its pictures pairs with a mask"))
    # With no seal: an experiment file is the user's from the start.
    save(out, template_text(surveys, out, Machine.here()).encode(), force)
    typer.echo(f"Wrote {out}. Name the classes in it, then check it: keepseg inspect {out}")


def inspect(
    file: File,
    overrides: Overrides = None,
    as_json: Json = False,
    sheet: Annotated[
        Path | None, typer.Option(help="Write scenes with their labels laid over them, as a PNG.")
    ] = None,
    force: Force = False,
) -> None:
    """Read all the data, show each class's share of it, and list every problem."""
    from domains.inspection.census import ask_what_is_labelled, unlearnable
    from domains.storage.overwriting import claim, save
    from orchestrator.experiment import Experiment

    experiment = Experiment.load(file, overrides or ())
    config = experiment.config
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--sheet {sheet}: name a .png or .jpg file.")
    claim([sheet] if sheet else [], force)
    censuses = _take_censuses(config)
    learned = experiment.origin(config.start_from).bundle.classes if config.start_from else ()
    ask_what_is_labelled(censuses, config.classes, learned)
    problems = [problem for census in censuses for problem in census.problems]
    problems += _band_mismatch(censuses)
    problems += [] if config.start_from else unlearnable(censuses, config.classes)
    if as_json:
        typer.echo(json.dumps({"domains": [_as_json(c) for c in censuses], "problems": problems}))
    else:
        _print_tables(censuses)
    if sheet:
        from domains.inspection.sheet import contact_sheet, encode_sheet

        picture = contact_sheet({c.name: c.splits for c in censuses}, config.classes)
        save(sheet, encode_sheet(picture, sheet.suffix), force)
        typer.echo(f"Wrote {sheet}", err=True)
    if problems:
        heading = [f"{len(problems)} problems:"] if len(problems) > 1 else []
        raise InputError("\n".join(heading + problems))


def _take_censuses(config: "Config") -> list["Census"]:
    from rich.progress import Progress

    from domains.inspection.census import take_census
    from orchestrator.console import stderr

    patching = config.patch if config.setting == "offline" else None
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("Reading scenes", total=None)
        return [
            take_census(
                domain,
                config.classes,
                patching,
                data_seed=config.data_seed,
                threads=_THREADS,
                progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
            for domain in config.domains
        ]


def _band_mismatch(censuses: Sequence["Census"]) -> list[str]:
    bands = {c.name: n.bands for c in censuses for n in c.counts.values() if n.scenes}
    if len(set(bands.values())) < 2:
        return []
    listed = ", ".join(f"'{name}' has {count}" for name, count in bands.items())
    return [f"One model needs one number of bands, but {listed}. Choose them with `bands`."]


def _as_json(census: "Census") -> dict[str, Any]:
    splits = {name: count._asdict() for name, count in census.counts.items()}
    return {"name": census.name, "splits": splits, "notes": census.notes}


def _print_tables(censuses: Sequence["Census"]) -> None:
    from rich import box
    from rich.table import Column, Table

    from orchestrator.console import plain, stdout

    for census in (census for census in censuses if census.counts):
        counts = list(census.counts.values())
        columns = [Column(name, justify="right") for name in census.counts]
        table = Table(plain(census.name), *columns, box=box.SIMPLE_HEAD)
        table.add_row("scenes", *(f"{count.scenes:,}" for count in counts))
        table.add_row("patches", *(f"{count.patches:,}" for count in counts))
        pixels = [count.pixels | {"ignore": count.ignored} for count in counts]
        for name in pixels[0]:
            shares = (f"{of[name]:,} {of[name] / max(1, sum(of.values())):6.1%}" for of in pixels)
            table.add_row(plain(name), *shares)
        stdout.print(table)
        ranges = ", ".join(f"{low:g} to {high:g}" for low, high in counts[0].range)
        scaling = [] if ranges == "0 to 255" else [f"Values are scaled from {ranges}."]
        for note in scaling + census.notes:
            stdout.print(plain(f"  {note}"), soft_wrap=True)
