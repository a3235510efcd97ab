"""`predict`: a mask for each scene."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.progress import Progress

from domains.errors import InputError
from learning.settings import Blueprint
from orchestrator.console import say, stderr
from orchestrator.deploy.bundle import Bundle, LearnedDomain
from orchestrator.deploy.runs import Location, open_model
from orchestrator.deploy.scenes import Task, check_fit, plan_tasks
from orchestrator.errors import RunError
from orchestrator.experiment.validation import validate

OVERLAP, MOST_OVERLAP, MOST_WINDOW = 0.25, 0.75, 8192
_FAILURES_SHOWN = 10


def predict(
    source: Location,
    images: Location | Iterable[Location],
    out: Location,
    *,
    run: str | None = None,
    domain: str | None = None,
    polygons: bool = False,
    window: int | None = None,
    overlap: float = OVERLAP,
    precision: str | None = None,
    address: str | None = None,
) -> list[Path]:
    """Write a mask under `out` for each scene, or each in a folder, and return their paths.

    Raises:
        InputError: For a mistake, before any work; for a damaged scene, once the rest are done.
        RunError: If a mask could not be written, once the rest are done.
    """
    if not 0 <= overlap <= MOST_OVERLAP:
        raise InputError(f"--overlap is a share of a window, from 0 to {MOST_OVERLAP}.")
    if window is not None and not 1 <= window <= MOST_WINDOW:
        raise InputError(f"--window is a side in pixels, from 1 to {MOST_WINDOW}.")
    if "://" in os.fspath(out):
        raise InputError("--out: masks are written to a disk. Give a folder, not a URI.")
    named = [images] if isinstance(images, str | os.PathLike) else images
    with open_model(source, run) as bundle:
        learned, blueprint = bundle.domain(domain), _blueprint(bundle, precision)
        tasks = plan_tasks(map(Path, named), Path(out).expanduser().absolute(), polygons)
        for task in tasks:
            check_fit(task.scene, learned, blueprint.bands)
        weights = bundle.weights.read_bytes()
    if window:
        _check_window(blueprint, window)
    _make_folders(tasks)
    _announce(learned, tasks)

    from orchestrator.deploy.segmenter import Recipe, Segmenter

    whole_frames = bundle.setting == "online" and not window
    recipe = Recipe(
        blueprint, bundle.classes, learned, window or bundle.size, overlap, whole_frames
    )
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        line = bar.add_task("Predicting", total=sum(task.pixels for task in tasks))

        def advance(pixels: int) -> None:
            bar.advance(line, pixels)

        if address:
            from orchestrator.deploy.spreading import spread

            failures = spread(recipe, weights, tasks, address, advance)
        else:
            failures = Segmenter(recipe, weights).attempt_all(tasks, advance)
    if failures:
        raise _summed_up(failures, len(tasks))
    return [task.mask for task in tasks]


def _blueprint(bundle: Bundle, precision: str | None) -> Blueprint:
    asked = {"precision": precision} if precision else {}
    return validate(Blueprint, dict(bundle.blueprint) | asked)


def _check_window(blueprint: Blueprint, window: int) -> None:
    from learning.check import check_model

    try:
        check_model(blueprint, window, batch_size=2)
    except InputError as error:
        raise InputError(str(error).replace("patch.size", "--window")) from None


def _make_folders(tasks: Sequence[Task]) -> None:
    for folder in {task.mask.parent for task in tasks}:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(
                f"--out {folder}: {error.strerror}. Give a folder you can write to."
            ) from None


def _announce(domain: LearnedDomain, tasks: Sequence[Task]) -> None:
    """A wrong scale or range gives a poor mask and no error, so the user is told of both."""
    say(f"Reading the scenes as '{domain.name}' was read, at scale {domain.scale:g}.")
    highest = max((high for _, high in domain.range or ()), default=0)
    if highest > 255 and any(task.scene.header.dtype == "uint8" for task in tasks):
        say(f"Warning: its values reach {highest:g}, and some scenes are 8-bit. Check --domain.")


def _summed_up(failures: Sequence[Exception], scenes: int) -> Exception:
    kind = InputError if all(isinstance(each, InputError) for each in failures) else RunError
    lines = "".join(f"\n  {failure}" for failure in failures[:_FAILURES_SHOWN])
    return kind(f"{len(failures):,} of {scenes:,} scenes failed:{lines}")
