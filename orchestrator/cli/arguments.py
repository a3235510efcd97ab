"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override, such as train.lr=0.001."),
]
Out = Annotated[str, typer.Option(metavar="DIR", help="The output folder, or its URI.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="An output folder, or its URI.")]
Address = Annotated[
    str | None,
    typer.Option(help="A Ray head's host:port, or 'auto'. By default, a private local Ray."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
