"""`predict`: a mask for each scene."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.progress import Progress

from domains.errors import InputError, RunError, redact, some_of
from domains.outputs.masks import mask_suffix
from domains.outputs.predictions import Outputs
from domains.parallel import in_order
from orchestrator.bundles.learned import open_learned
from orchestrator.bundles.runs import Location
from orchestrator.console import say, stderr
from orchestrator.deploy.destination import Destination
from orchestrator.deploy.preprocessing import Given, choose_preprocessing, router_of
from orchestrator.deploy.recipe import OVERLAP, recipe_for
from orchestrator.deploy.scenes import as_list, find_scenes, mount
from orchestrator.deploy.tasks import Piece, plan_tasks, refuse_clashes
from orchestrator.validation import validate

_FAILURES_SHOWN, _THREADS = 10, 8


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
    threshold: float | None = None,
    flips: bool = False,
    neighbours: bool = True,
    probabilities: bool = False,
    polygons: bool | str = False,
    simplify: float = 1.0,
    min_area: float = 0.0,
    window: int | None = None,
    overlap: float = OVERLAP,
    precision: str | None = None,
    address: str | None = None,
    force: bool = False,
    modules: Location | None = None,
    model: Any = None,
) -> list[Any]:
    """Write a mask under `out` for each scene, or each in a folder, and return their paths or URIs.

    Each scene is read as the learned domain that it fits, or as `domain`, whose expert then
    segments it if the model has experts. `scale` and `bands` overrule its georeferencing and its
    band tags, and `accept_values` the check of its units.
    `others` are further pictures of each scene, or folders of them: radar, height or a later date.
    `polygons` is `geojson` (or True) or `gpkg`. Files that are up to date are not made again.
    Only with `force` is a file replaced that is not keepseg's own unedited output.
    `modules` is the folder with the code of a user's model, or `model` the function that builds it.

    Raises:
        InputError: For a mistake, before any work; for a damaged scene, once the rest are done.
        RunError: If a mask could not be written, once the rest are done.
    """
    given = validate(Given, {"scale": scale, "bands": bands, "accept_values": accept_values})
    shapes = {"polygons": "geojson" if polygons is True else polygons or None, "simplify": simplify}
    outputs = validate(Outputs, {"probabilities": probabilities, "min_area": min_area, **shapes})
    with open_learned(source, run, modules, model) as bundle:
        domains, weights = bundle.domains_named(domain), bundle.weights.read_bytes()
        recipe = recipe_for(bundle, window, overlap, precision, threshold, flips)
        router = router_of(bundle)
    destination, images, others = Destination(os.fspath(out)), as_list(images), as_list(others)
    _refuse_one_store(images + others, os.fspath(out))
    scenes, names = zip(
        *find_scenes(images, others, recipe.blueprint, destination.path), strict=True
    )
    masks = list(map(Path.with_suffix, names, in_order(mask_suffix, scenes, _THREADS)))
    refuse_clashes(list(map(Piece, scenes, masks)), outputs, destination.path)
    chosen = choose_preprocessing(scenes, domains, recipe.blueprint.bands, given, router)
    tasks = plan_tasks(list(map(Piece, scenes, masks, chosen)), recipe, neighbours)

    options = vars(recipe) | {"blueprint": recipe.blueprint.model_dump_json(), "outputs": outputs}
    made_by = hashlib.sha256(repr(options).encode() + hashlib.sha256(weights).digest()).hexdigest()
    files = [
        [name for piece in task.pieces for name in outputs.names(piece.mask)] for task in tasks
    ]
    origins = (
        dict.fromkeys(own, task.origin(made_by)) for task, own in zip(tasks, files, strict=True)
    )
    done = destination.finished(
        {name: text for each in origins for name, text in each.items()}, force
    )
    tasks = [task for task, own in zip(tasks, files, strict=True) if not done.issuperset(own)]
    if kept := len(masks) - sum(len(task.pieces) for task in tasks):
        say(f"{kept:,} of {len(masks):,} masks are up to date, and are kept.")
    if tasks:
        from orchestrator.deploy.segmenter import Segmenter, Writing

        _say_what_is_stale(destination, outputs, [p.mask for task in tasks for p in task.pieces])
        destination.prepare(masks)
        writing = Writing(str(destination.path or out), outputs, force, made_by)
        with progress_bar("Predicting", sum(task.pixels for task in tasks)) as advance:
            if address:
                from orchestrator.deploy.spreading import Prediction, spread

                work = Prediction(writing, destination.path)
                ended = spread(recipe, weights, images + others, work, tasks, address, advance)
                failures = [error for errors in ended for error in errors]
            else:
                failures = Segmenter(recipe, weights).attempt_all(tasks, writing, advance)
        if failures:
            raise _summed_up(failures, len(masks))
    return list(map(destination.address, masks))


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, which only a terminal shows."""
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        line = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(line, amount)


def _say_what_is_stale(destination: Destination, outputs: Outputs, masks: list[Path]) -> None:
    every = Outputs(probabilities=True, polygons="geojson"), Outputs(polygons="gpkg")
    others = (
        name
        for mask in filter(destination.has, masks)
        for kind in every
        for name in kind.names(mask)
        if name not in outputs.names(mask)
    )
    if stale := [str(name) for name in others if destination.has(name)]:
        say(f"These were not asked for, and will not match the new masks: {some_of(stale)}.")


def _refuse_one_store(inputs: list[str], out: str) -> None:
    """In an object store, masks among the scenes would be taken for scenes the next time."""
    for given in (each for each in inputs if "://" in each and "://" in out):
        folder, name = mount(given)
        target = redact(out).partition("?")[0].rstrip("/")
        if target == folder or (not name and target.startswith(f"{folder}/")):
            raise InputError(f"--out lies among the scenes in {folder}. Give a folder beside it.")


def _summed_up(failures: Sequence[Exception], scenes: int) -> Exception:
    kind = InputError if all(isinstance(each, InputError) for each in failures) else RunError
    lines = "".join(f"\n  {failure}" for failure in failures[:_FAILURES_SHOWN])
    return kind(f"{len(failures):,} of {scenes:,} scenes failed:{lines}")
