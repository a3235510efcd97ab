"""`assess`: which learned domain each unlabelled scene is nearest, and whether it is new."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from domains.errors import InputError
from domains.parallel import in_order
from domains.readers.cells import cell_side, cells_of_scene, pixels_of_file
from domains.readers.headers import File
from domains.readers.windows import Zoom
from orchestrator.bundles.learned import open_source
from orchestrator.bundles.runs import Location
from orchestrator.console import say
from orchestrator.deploy.predicting import progress_bar
from orchestrator.deploy.preprocessing import Given, readings_of
from orchestrator.deploy.scenes import as_list, find_scenes
from orchestrator.store.bundle import Bundle
from orchestrator.validation import validate

if TYPE_CHECKING:
    from orchestrator.bundles.usual import Usuals
    from orchestrator.deploy.picking import Pick

_THREADS = 2


@dataclass(frozen=True)
class Assessed:
    """One scene. Its verdict is None if it is empty or damaged, or the model has no statistics."""

    scene: str
    nearest: str | None
    distance: float | None
    """From the nearest domain, where 1 is the line that its validation scenes set."""
    novel: bool | None


@dataclass(frozen=True)
class Assessment:
    """What `assess` found, and any tiles that it picked, the most worth labelling first."""

    scenes: list[Assessed]
    picks: list["Pick"]


def assess(
    source: Location,
    images: Location | Iterable[Location],
    *,
    others: Location | Iterable[Location] = (),
    run: str | None = None,
    scale: float | None = None,
    bands: Sequence[int] | None = None,
    pick: int = 0,
    out: Location | None = None,
    tile: int | None = None,
    address: str | None = None,
    force: bool = False,
    modules: Location | None = None,
    model: Any = None,
) -> Assessment:
    """Say of each scene which learned domain it is nearest, and whether it is like none.

    With `pick`, so many tiles of `tile` pixels a side are written to `out`, for labelling. The
    other arguments are those of `predict`.
    """
    if pick < 0 or bool(pick) != bool(out):
        raise InputError("give --pick a number of tiles, and --out the folder to write them to.")
    given = validate(Given, {"scale": scale, "bands": bands, "accept_values": True})
    with open_source(source, run, modules, model, needs_code=bool(pick)) as opened:
        from orchestrator.bundles.usual import usual_of

        bundle, images, others = opened.bundle, as_list(images), as_list(others)
        folder = Path(out).expanduser().absolute() if out else None
        scenes = find_scenes(images, others, bundle.blueprint, folder)
        if pick and folder:
            from orchestrator.deploy.picking import check_picking, pick_tiles

            check_picking(out, scenes, tile, force)
        usuals = usual_of(opened)
        if unseen := [each.name for j, each in enumerate(bundle.domains) if j not in usuals]:
            say(f"The model has no statistics of {', '.join(unseen)}, so no scene is like that.")
        found = []
        with progress_bar("Assessing", len(scenes)) as advance:
            judge = partial(_assessed, bundle, usuals, given)
            for each in in_order(judge, [scene for scene, _ in scenes], _THREADS):
                found.append(each)
                advance(1)
        picks = []
        if pick and folder:
            nearest = [each.nearest for each in found]
            picks = pick_tiles(
                bundle, scenes, nearest, given, images + others, pick, tile, folder, address, force
            )
    return Assessment(found, picks)


def _assessed(bundle: Bundle, usuals: "Usuals", given: Given, scene: File) -> Assessed:
    from learning.experts.descriptors import describe

    readings = readings_of(scene, bundle.domains, bundle.blueprint.bands, given)
    pixels, side = cache(partial(pixels_of_file, scene)), cell_side(bundle.size)

    @cache
    def view(how: Any) -> Any:
        cells = cells_of_scene(pixels(how.imagery), Zoom(scene.header.whole, how.scale), side)
        return describe(cells) if cells.any() else None

    try:
        views = {
            j: view(readings[domain.name])
            for j, domain in enumerate(bundle.domains)
            if j in usuals and domain.name in readings
        }
    except InputError as error:
        say(f"Not assessed: {error}")
        views = {}
    distances = {j: usuals[j].distance(cells) for j, cells in views.items() if cells is not None}
    if not (finite := [j for j, distance in distances.items() if math.isfinite(distance)]):
        return Assessed(scene.path, None, None, None)
    nearest = bundle.domains[j := min(finite, key=distances.__getitem__)]
    return Assessed(
        scene.path, nearest.adds_to or nearest.name, round(distances[j], 3), distances[j] > 1
    )
