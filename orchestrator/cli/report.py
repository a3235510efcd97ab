"""The command that turns an output folder into a page, and into figures for a paper."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.arguments import Folder


class FigureFormat(StrEnum):
    PDF = "pdf"
    SVG = "svg"


def report(
    folder: Folder,
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also save each figure in this folder.")
    ] = None,
    form: Annotated[
        FigureFormat, typer.Option("--format", help="The format of the saved figures.")
    ] = FigureFormat.PDF,
) -> None:
    """Write DIR/report.html: what won, and the figures behind it. The page works offline."""
    from domains.errors import InputError
    from orchestrator.console import plain
    from orchestrator.report import REPORT, write_report
    from orchestrator.store import Store

    store = Store.existing(folder)
    try:
        write_report(store, force=True)
    except PermissionError:
        raise InputError(f"{store.volume} is read-only. Report on a copy of it.") from None
    print(plain(f"{store.volume}/{REPORT}"))
    if figures:
        from orchestrator.report.files import save_figures

        for path in save_figures(store, figures, form.value):
            print(plain(str(path)))
