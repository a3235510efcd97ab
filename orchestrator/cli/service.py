"""The commands that watch a model in service, and gate its next release."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.arguments import Json
from orchestrator.cli.deploy import (
    Bands,
    Builder,
    Images,
    Model,
    Modules,
    Others,
    Run,
    Scale,
    band_numbers,
)
from orchestrator.cli.forcing import Force

_LISTED = 40
_STOPPED = 3


def assess(
    source: Model,
    images: Images,
    others: Others = None,
    run: Run = None,
    scale: Scale = None,
    bands: Bands = None,
    pick: Annotated[
        int, typer.Option(metavar="N", help="Write the N tiles most worth labelling.")
    ] = 0,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The folder for those tiles.")
    ] = None,
    tile: Annotated[
        int | None, typer.Option(help="A tile's side.", show_default="patch.size")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="Scan and select on the Ray at host:port, or 'auto'.")
    ] = None,
    modules: Modules = None,
    model: Builder = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Say which learned domain each scene is nearest, and whether it is new to the model."""
    from orchestrator.console import plain, say, stdout
    from orchestrator.deploy import assessing
    from orchestrator.results import tables

    found = assessing.assess(
        source,
        images,
        others=others or (),
        run=run,
        scale=scale,
        bands=band_numbers(bands),
        pick=pick,
        out=out,
        tile=tile,
        address=address,
        force=force,
        modules=modules,
        model=model,
    )
    if as_json:
        print(json.dumps(asdict(found) if pick else {"scenes": asdict(found)["scenes"]}))
        return
    farthest = sorted(found.scenes, key=lambda each: -(each.distance or 0))[:_LISTED]
    rows: list[list[tables.Cell]] = [
        [
            each.scene,
            each.nearest,
            tables.spread_of([each.distance], 2),
            "new" if each.novel else None,
        ]
        for each in farthest
    ]
    stdout.print(tables.to_terminal(tables.Table(["scene", "nearest", "distance", ""], rows)))
    if len(found.scenes) > _LISTED:
        say(f"Those are the {_LISTED} farthest. --json lists all.")
    if any(each.nearest for each in found.scenes):
        novel = sum(bool(each.novel) for each in found.scenes)
        print(f"{novel:,} of {len(found.scenes):,} scenes are new to the model.")
    if pick:
        print(plain(f"Wrote {len(found.picks):,} tiles, with the model's guesses, to {out}"))


def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A bundle, or an output folder.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same, for the next release.")],
    data: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [KEY=VALUE]...", help="An experiment file with the domains."
        ),
    ] = None,
    max_drop: Annotated[
        float | None, typer.Option(metavar="D", help="Exit with 3 if a domain fell by more points.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path(
        "comparison.html"
    ),
    old_run: Run = None,
    new_run: Run = None,
    modules: Modules = None,
    model: Builder = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Score two models on the same held-out data, and show what changed."""
    from orchestrator.console import say, stdout
    from orchestrator.deploy import comparing
    from orchestrator.results import tables

    overrides = list(data or ())
    file = (
        overrides.pop(0)
        if overrides and ("=" not in overrides[0] or Path(overrides[0]).is_file())
        else None
    )
    found = comparing.compare(
        old,
        new,
        file,
        overrides,
        max_drop=max_drop,
        page=out,
        old_run=old_run,
        new_run=new_run,
        force=force,
        modules=modules,
        model=model,
    )

    def cells(each: Any) -> list[tables.Cell]:
        figures = (tables.spread_of([value]) for value in (each.old, each.new, each.change))
        return [*figures, each.interval and "{:+.1f} to {:+.1f}".format(*each.interval)]

    if as_json:
        print(json.dumps(asdict(found) | {"passed": found.passed}))
    else:
        rows: list[list[tables.Cell]] = []
        for each in found.domains:
            rows.append([each.domain, *cells(each), f"{each.scenes:,}"])
            several = each.classes.items() if len(each.classes) > 2 else ()
            rows += [[f"  {name}", *cells(own), ""] for name, own in several]
        columns = ["domain", "old", "new", "change", "95% interval", "scenes"]
        stdout.print(tables.to_terminal(tables.Table(columns, rows)))
    say(f"The scenes that changed most: {out}")
    if found.dropped:
        say(f"Stopped: {', '.join(found.dropped)} fell by more than {max_drop:g} points.")
        raise typer.Exit(_STOPPED)
