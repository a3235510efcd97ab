"""`predict`: a mask for each scene."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.progress import Progress

from domains.errors import InputError, RunError
from domains.storage.overwriting import make_folders, refuse_losses
from orchestrator.bundles.learned import open_learned
from orchestrator.bundles.runs import Location
from orchestrator.console import stderr
from orchestrator.deploy.preprocessing import Given, choose_preprocessing, router_of
from orchestrator.deploy.recipe import OVERLAP, recipe_for
from orchestrator.deploy.scenes import plan_tasks
from orchestrator.validation import validate

_FAILURES_SHOWN = 10


def predict(
    source: Location,
    images: Location | Iterable[Location],
    out: Location,
    *,
    others: Location | Iterable[Location] = (),
    run: str | None = None,
    domain: str | None = None,
    scale: float | None = None,
    bands: Sequence[int] | None = None,
    accept_values: bool = False,
    polygons: bool = False,
    window: int | None = None,
    overlap: float = OVERLAP,
    precision: str | None = None,
    address: str | None = None,
    force: bool = False,
    modules: Location | None = None,
    model: Any = None,
) -> list[Path]:
    """Write a mask under `out` for each scene, or each in a folder, and return their paths.

    Each scene is read as the learned domain that it fits, or as `domain`, whose expert then
    segments it if the model has experts. `scale` and `bands` overrule its georeferencing and its
    band tags, and `accept_values` the check of its units.
    `others` are further pictures of each scene, or folders of them: radar, height or a later date.
    Only with `force` is a file replaced that is not keepseg's own unedited output.
    `modules` is the folder with the code of a user's model, or `model` the function that builds it.

    Raises:
        InputError: For a mistake, before any work; for a damaged scene, once the rest are done.
        RunError: If a mask could not be written, once the rest are done.
    """
    if "://" in os.fspath(out):
        raise InputError("--out: masks are written to a disk. Give a folder, not a URI.")
    given = validate(Given, {"scale": scale, "bands": bands, "accept_values": accept_values})
    with open_learned(source, run, modules, model) as bundle:
        domains, weights = bundle.domains_named(domain), bundle.weights.read_bytes()
        recipe, router = recipe_for(bundle, window, overlap, precision), router_of(bundle)
    folder = Path(out).expanduser().absolute()
    tasks = plan_tasks(_paths(images), _paths(others), recipe.blueprint, folder, polygons, force)
    outputs = [path for task in tasks for path in task.outputs]
    refuse_losses(outputs, force)
    scenes = [task.scene for task in tasks]
    chosen = choose_preprocessing(scenes, domains, recipe.blueprint.bands, given, router)
    tasks = [task._replace(preprocessing=how) for task, how in zip(tasks, chosen, strict=True)]
    make_folders(outputs)

    from orchestrator.deploy.segmenter import Segmenter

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


def _paths(given: Location | Iterable[Location]) -> list[Path]:
    return list(map(Path, [given] if isinstance(given, str | os.PathLike) else given))


def _summed_up(failures: Sequence[Exception], scenes: int) -> Exception:
    kind = InputError if all(isinstance(each, InputError) for each in failures) else RunError
    lines = "".join(f"\n  {failure}" for failure in failures[:_FAILURES_SHOWN])
    return kind(f"{len(failures):,} of {scenes:,} scenes failed:{lines}")
