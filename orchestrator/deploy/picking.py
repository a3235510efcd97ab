"""`assess --pick`: the tiles most worth labelling, by diversity and by the model's doubt."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from domains import IGNORE
from domains.errors import InputError, RunError
from domains.outputs.tiles import Tile, refuse_other_tiles, write_tiles
from domains.parallel import in_order
from domains.readers.cells import pixels_of_file
from domains.readers.digests import describe
from domains.readers.headers import File
from domains.readers.windows import Window, Zoom
from learning.batches.data import Example
from learning.evaluation.doubt import features_and_doubt
from orchestrator.console import say
from orchestrator.deploy.predicting import progress_bar
from orchestrator.deploy.preprocessing import Given, Preprocessing, readings_of, router_of
from orchestrator.deploy.recipe import MOST_WINDOW, OVERLAP, recipe_for
from orchestrator.deploy.scenes import NamedScene
from orchestrator.deploy.segmenter import Segmenter
from orchestrator.deploy.tasks import Piece, SceneTask
from orchestrator.store.bundle import Bundle
from selection import pick
from selection.pool import pool_table, read_pool

_LEAST_TILE, _MOST_EMPTY, _READERS, _SHORTLIST = 16, 0.5, 2, 2


@dataclass(frozen=True)
class Pick:
    """A tile that was written, and where it lies in its scene, in stored pixels."""

    image: str
    scene: str
    top: int
    left: int
    uncertainty: float


def check_picking(out: Any, scenes: Sequence[NamedScene], tile: int | None, force: bool) -> None:
    """Raise InputError for bad options, before any work."""
    if "://" in str(out):
        raise InputError("--out: tiles are written to a disk. Give a folder, not a URI.")
    if tile is not None and not _LEAST_TILE <= tile <= MOST_WINDOW:
        raise InputError(f"--tile is a side in pixels, from {_LEAST_TILE} to {MOST_WINDOW}.")
    refuse_other_tiles(Path(out).expanduser().absolute(), [scene for scene, _ in scenes], force)


@dataclass(frozen=True)
class Scanning:
    """The work that gives a scene's tiles as candidates. `side` is a tile's, after scaling."""

    side: int

    def windows(self, task: SceneTask) -> list[Window]:
        """The scene's whole tiles in stored pixels, or the scene itself if it is smaller."""
        side = max(1, round(self.side / task.preprocessing.scale))
        rows, columns = (
            range(0, max(1, n - side + 1), side) for n in task.scene.header.whole.shape
        )
        whole = task.scene.header.whole
        return [
            Window(t, le, t + side, le + side).within(whole) for t, le in product(rows, columns)
        ]

    def __call__(self, segmenter: Segmenter, task: SceneTask) -> pa.Table | None:
        """A row for each tile that is mostly filled, whose id is its place among `windows`."""
        how, windows, kept = task.preprocessing, self.windows(task), list[int]()
        pixels, network = (
            pixels_of_file(task.scene, how.imagery),
            segmenter.slider_of(how.expert).network,
        )
        height, width = network.window_for(self.side, self.side)

        def read(window: Window) -> np.ndarray:
            zoom = Zoom(window, how.scale)
            return zoom.smooth(pixels(window), zoom.whole)

        def tiles() -> Iterator[Example]:
            for number, image in enumerate(
                in_order(read, windows, _READERS if task.scene.header.windowed else 1)
            ):
                if (empty := ~image.any(2)).mean() <= _MOST_EMPTY:
                    kept.append(number)
                    yield image[:height, :width], (IGNORE * empty[:height, :width]).astype(np.uint8)

        coming = tiles()
        if (first := next(coming, None)) is None:
            return None
        features, doubts = features_and_doubt(network, chain([first], coming))
        return pool_table(kept, features, doubts)


def pick_tiles(
    bundle: Bundle,
    scenes: Sequence[NamedScene],
    nearest: Sequence[str | None],
    given: Given,
    sources: Sequence[str],
    count: int,
    tile: int | None,
    folder: Path,
    address: str | None,
    force: bool,
) -> list[Pick]:
    """Scan each scene, read as its `nearest` domain, and write the tiles that are picked."""
    recipe, weights = recipe_for(bundle, None, OVERLAP, None), bundle.weights.read_bytes()
    segmenter, scanning, router = (
        Segmenter(recipe, weights),
        Scanning(tile or bundle.size),
        router_of(bundle),
    )

    def preprocessing(scene: File, name: str | None) -> Preprocessing:
        readings = readings_of(scene, bundle.domains, bundle.blueprint.bands, given)
        name = name if name in readings else list(readings)[-1]
        return replace(readings[name], expert=router.told(name).expert if router else None)

    held_out = _held_out(bundle, [scene for scene, _ in scenes])
    tasks = [
        SceneTask(scene, (Piece(scene, path, preprocessing(scene, name)),))
        for (scene, path), name in zip(scenes, nearest, strict=True)
        if scene not in held_out
    ]
    if not tasks:
        raise InputError("the model is scored on all of these scenes. Pick tiles from others.")
    with (
        progress_bar("Scanning", sum(task.pixels for task in tasks)) as advance,
        ExitStack() as ray,
    ):
        if address:
            from actors.cluster import connect
            from orchestrator.deploy.spreading import spread

            ray.enter_context(connect(address))
            tables = spread(recipe, weights, sources, scanning, tasks, address, advance)
        else:
            tables = [(scanning(segmenter, task), advance(task.pixels))[0] for task in tasks]
        for errors in (each for each in tables if isinstance(each, list)):
            raise RunError(str(errors[0]))
        filled = [number for number, table in enumerate(tables) if table is not None]
        if not filled:
            raise InputError("every tile of these scenes is mostly empty. Lower --tile.")
        chunks = [tables[number] for number in filled]
        owners = np.repeat(filled, [len(chunk) for chunk in chunks])
        if count > len(owners):
            say(f"The scenes have only {len(owners):,} tiles, so all are picked.")
        order = _select(every := pa.concat_tables(chunks), min(count, len(owners)), bool(address))
    rows = every.select(["id", "score"]).take(order).to_pylist()
    windows = {number: scanning.windows(tasks[number]) for number in set(owners[order].tolist())}
    chosen = [
        (tasks[n], windows[n][row["id"]])
        for n, row in zip(owners[order].tolist(), rows, strict=True)
    ]
    tiles = (
        Tile(
            task.scene,
            window,
            task.pieces[0].mask,
            segmenter.mask_of(task.scene, task.preprocessing, window),
            task.preprocessing.imagery.nodata,
        )
        for task, window in chosen
    )
    images = write_tiles(folder, tiles, bundle.classes, bundle.blueprint.dates, force)
    return [
        Pick(str(image), task.scene.path, window.top, window.left, round(row["score"], 4))
        for image, (task, window), row in zip(images, chosen, rows, strict=True)
    ]


def _held_out(bundle: Bundle, scenes: Sequence[File]) -> set[File]:
    """The scenes that the model is scored on, whose tiles must not become training data."""
    known = {d for each in bundle.domains for s in ("val", "test") for d in each.digests.get(s, ())}
    files = describe(scene.path for scene in scenes)[0] if known else {}
    found = {s for s in scenes if s.path in files and files[s.path].digest[:16] in known}
    if found:
        say(f"No tile is picked from {len(found):,} scenes that the model is scored on.")
    return found


def _select(tiles: pa.Table, count: int, on_ray: bool) -> np.ndarray:
    """Draw a shortlist at odds of each tile's doubt, and have ER-PASS pick its half.

    Asked for a few of very many, ER-PASS would pick near copies of the most usual tile.
    """
    doubts = tiles["score"].to_numpy()
    draws = np.random.default_rng(0).exponential(size=len(doubts)) / (doubts + 1e-9)
    shortlist = np.argsort(draws)[: _SHORTLIST * count]
    chunk = tiles.take(shortlist)
    if not on_ray:
        pool = read_pool([chunk])
        return shortlist[pick(pool.features, pool.scores, count).indices]
    import ray

    from actors.selector import Selector

    selector = Selector.remote(1)  # type: ignore[attr-defined]
    return shortlist[ray.get(selector.pick.remote([ray.put(chunk)], count)).indices]
