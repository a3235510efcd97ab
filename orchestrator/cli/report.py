"""The command that turns an output folder into a page, and into figures for a paper."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.arguments import Folder
from orchestrator.cli.forcing import Force


class FigureFormat(StrEnum):
    """The file formats that `keepseg report` can save figures in."""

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
    force: Force = False,
) -> None:
    """Write DIR/report.html: what leads, and the figures behind it. The page works offline."""
    from orchestrator.console import plain
    from orchestrator.errors import explaining_a_read_only_folder
    from orchestrator.report import REPORT, draw_report, refuse_losing_report
    from orchestrator.store import Store
    from orchestrator.store.commands import announce

    store = Store.existing(folder)
    if not force:
        refuse_losing_report(store)
    saved = []
    with announce(store, "report"):
        if figures:
            from orchestrator.report.files import save_figures

            saved = save_figures(store, figures, form.value, force)
        with explaining_a_read_only_folder(store.volume):
            draw_report(store)
    for path in (store.volume.address_of(REPORT), *saved):
        print(plain(str(path)))
