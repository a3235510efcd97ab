"""Georeferenced scenes that cover the same ground."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from domains.readers.headers import Header
from domains.readers.scenes import Scene
from domains.readers.windows import Window

_LINKED = 0.05  # of the smaller scene. Neighbouring tiles often share a narrow rim.
_ROUNDING = 1e-3
_SHOWN = 3


def same_ground(headers: Sequence[Header | None]) -> list[int]:
    """For each scene, the place of the first one that a chain of overlaps ties it to."""
    first = list(range(len(headers)))

    def root(place: int) -> int:
        while first[place] != place:
            first[place] = first[first[place]]
            place = first[place]
        return place

    for one, other, share in _overlaps([(each, each.whole) if each else None for each in headers]):
        if share > _LINKED:
            low, high = sorted((root(one), root(other)))
            first[high] = low
    return list(map(root, range(len(headers))))


def across_splits(splits: Mapping[str, Sequence[Scene]]) -> list[str]:
    """A note that names scenes which overlap one of another split, if any do."""
    listed = [(name, scene) for name, scenes in splits.items() for scene in scenes]
    places = [scene.image and (scene.image.header, scene.region) for _, scene in listed]
    found = [
        (share, f"{listed[i][1].name} ({listed[i][0]}) and {listed[j][1].name} ({listed[j][0]})")
        for i, j, share in (_overlaps(places) if len(splits) > 1 else ())
        if listed[i][0] != listed[j][0] and share > _ROUNDING
    ]
    worst = [f"{names} by {share:.1%}" for share, names in sorted(found, reverse=True)[:_SHOWN]]
    more = f"; and {len(found) - _SHOWN:,} more pairs" if len(found) > _SHOWN else ""
    note = f"Scenes of different splits overlap, which inflates scores: {'; '.join(worst)}{more}."
    return [note] if found else []


def _overlaps(places: Sequence[tuple[Header, Window] | None]) -> Iterator[tuple[int, int, float]]:
    """Pairs that overlap, with the share of the smaller. The first of equals stands for all."""
    placed = {n: place for n, place in enumerate(places) if place and place[0].transform}
    if len(placed) < 2:
        return
    import shapely
    from rasterio import warp

    from domains.readers.placing import corners

    numbers, crss = np.array(list(placed)), np.array([header.crs for header, _ in placed.values()])
    rings = np.array([corners(*place) for place in placed.values()])
    for crs in set(crss.tolist()) - {crss[0]}:
        try:
            moved = warp.transform(crs, str(crss[0]), *rings[crss == crs].reshape(-1, 2).T)
            rings[crss == crs] = np.column_stack(moved).reshape(-1, 4, 2)
        except Exception:  # too far apart to share a projection, or on no common Earth
            rings[crss == crs] = np.nan
    sound = np.isfinite(rings).all((1, 2))
    # Thousands of scenes of one place would otherwise make millions of pairs.
    rings, firsts, copies = np.unique(rings[sound], return_index=True, return_inverse=True, axis=0)
    numbers = numbers[sound]
    for number, first in zip(numbers.tolist(), numbers[firsts][copies].tolist(), strict=True):
        if number != first:
            yield first, number, 1.0
    shapes = shapely.convex_hull(shapely.polygons(rings))
    pairs = shapely.STRtree(shapes).query(shapes)
    ones, others = pairs[:, pairs[0] < pairs[1]]
    common = shapely.area(shapely.intersection(shapes[ones], shapes[others]))
    shares = common / np.maximum(shapely.area(shapes)[np.array([ones, others])].min(0), 1e-300)
    yield from zip(
        *(numbers[firsts][each].tolist() for each in (ones, others)), shares.tolist(), strict=True
    )
