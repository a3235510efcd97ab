"""`keepseg select`: selection alone, for embeddings made elsewhere."""

import os
from pathlib import Path
from typing import Annotated

import typer


def select(
    pool: Annotated[
        Path, typer.Argument(help="A Parquet file with the columns id, embedding and score.")
    ],
    ratio: Annotated[float, typer.Option(help="The share of the pool to pick, from 0 to 1.")],
    out: Annotated[Path, typer.Option(help="The Parquet file to write the picks to.")],
    backend: Annotated[
        str | None,
        typer.Option(
            help="faiss-gpu, faiss-cpu, torch-cuda or torch-cpu.",
            show_default="the first that is present",
        ),
    ] = None,
) -> None:
    """Pick from your own embeddings as ER-PASS does, and write id, intra, inter and gain."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from rich.console import Console
    from rich.progress import Progress

    from learning.method import Budget
    from selection import SelectionError, backends, pick
    from selection.pool import read_pool

    if not 0 <= ratio <= 1:
        raise SelectionError(f"--ratio must be from 0 to 1, not {ratio}")
    if out.is_dir():
        raise SelectionError(f"--out {out} is a folder: name a file, such as picks.parquet")
    if out.exists() and pool.exists() and out.samefile(pool):
        raise SelectionError(f"--out {out} is the pool itself: name another file")
    backend = backends.choose(backend)

    console = Console(stderr=True)
    draft = out.with_name(f".{out.name}.{os.getpid()}.partial")
    try:
        # Made before the work, so that an unwritable folder fails at once.
        out.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise SelectionError(f"--out {out} cannot be written: {error.strerror}") from error
    try:
        with Progress(console=console) as bar:
            task = bar.add_task("Reading", total=None)
            candidates = read_pool([pool])
            size = len(candidates.scores)
            budget = Budget(ratio=ratio).of(size)
            bar.update(task, description="Selecting", total=budget)
            try:
                picks = pick(
                    candidates.features,
                    candidates.scores,
                    budget,
                    backend=backend,
                    progress=lambda done, _: bar.update(task, completed=done),
                )
            except SelectionError as error:
                raise SelectionError(f"{pool}: {error}") from error
        ids = candidates.id_column.take(picks.indices)
        columns = {"id": ids, "intra": picks.intra, "inter": picks.inter, "gain": picks.gain}
        pq.write_table(
            pa.table(columns, metadata={"backend": backend}), draft, use_dictionary=False
        )
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    typer.echo(f"Picked {budget:,} of {size:,} with {backend}: {out}")
