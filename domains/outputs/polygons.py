"""A mask's regions as GeoJSON or a GeoPackage, traced a strip at a time."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import features, warp
from rasterio.transform import Affine

from domains import IGNORE
from domains.outputs.masks import open_mask
from domains.readers.placing import moved
from domains.readers.tags import ground_resolution
from domains.storage.overwriting import BLANK_SEAL, SEAL_KEY, replacing

_STRIP_PIXELS = 2**22


class Outlining(NamedTuple):
    """How regions become polygons."""

    simplify: float = 0.0
    """How far an outline may stray from the pixels' edges, in pixels."""
    min_area: float = 0.0
    """In square metres, or in pixels if the mask is not on the Earth."""
    confidence: Path | None = None
    """A raster of each pixel's probability, out of 255."""


class Regions(NamedTuple):
    """Some polygons of one class, in the mask's own coordinates."""

    outlines: np.ndarray
    fields: dict[str, np.ndarray]


_AS_PIXELS = Outlining()


def write_polygons(
    path: Path,
    mask: Path,
    classes: Sequence[str],
    force: bool = False,
    how: Outlining = _AS_PIXELS,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Write a mask's regions: to a GeoPackage in its CRS, or to GeoJSON in longitude and latitude.

    The first class is left out if it is one of two, or is named background.
    """
    write = _write_geopackage if path.suffix == ".gpkg" else _write_geojson
    with open_mask(mask) as dataset, replacing(path, force) as draft:
        write(
            draft, dataset, _regions(dataset, classes, how), {**(tags or {}), SEAL_KEY: BLANK_SEAL}
        )


def first_outlined(classes: Sequence[str]) -> int:
    """The number of the first class that gets polygons."""
    return int(len(classes) == 2 or classes[0].lower() == "background")


def _regions(dataset: Any, classes: Sequence[str], how: Outlining) -> Iterator[Regions]:
    pixel = (ground_resolution(dataset) or 1) ** 2
    for number, traced in _trace(dataset, first_outlined(classes)):
        areas = shapely.area(traced) * pixel
        kept = areas >= how.min_area
        if not (outlines := traced[kept]).size:
            continue
        fields = {"class": np.full(len(outlines), classes[number], object)}
        fields |= {"value": np.full(len(outlines), number), "area": areas[kept].round(4)}
        if how.confidence:
            fields["confidence"] = _means(how.confidence, outlines).round(3)
        outlines = shapely.simplify(outlines, how.simplify) if how.simplify else outlines
        yield Regions(shapely.transform(outlines, partial(moved, dataset.transform)), fields)


def _means(raster: Path, outlines: np.ndarray) -> np.ndarray:
    """The mean of the raster under each polygon, over 255."""
    sums, index = np.zeros(len(outlines) + 1), shapely.STRtree(outlines)
    left, first, right, last = map(int, shapely.total_bounds(outlines))
    rows = max(1, _STRIP_PIXELS // (right - left))
    with open_mask(raster) as dataset:
        for top in range(first, last, rows):
            values = dataset.read(1, window=((top, min(top + rows, last)), (left, right)))
            near = index.query(shapely.box(left, top, right, top + rows))
            owners = np.zeros(values.shape, np.int32)
            if near.size:
                numbered = zip(outlines[near], near + 1, strict=True)
                features.rasterize(numbered, out=owners, transform=Affine.translation(left, top))
            sums += np.bincount(owners.ravel(), values.ravel(), len(sums))
    return sums[1:] / 255 / shapely.area(outlines)


def _write_geojson(
    path: Path, dataset: Any, found: Iterable[Regions], tags: dict[str, str]
) -> None:
    with path.open("w") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for outlines, fields in found:
            placed = shapely.transform(outlines, partial(_on_the_earth, dataset.crs))
            # GeoJSON's outer rings run anticlockwise, and GEOS's normal form is the reverse.
            shapes = shapely.to_geojson(shapely.reverse(shapely.normalize(placed)))
            for shape, *values in zip(
                shapes, *(each.tolist() for each in fields.values()), strict=True
            ):
                properties = json.dumps(dict(zip(fields, values, strict=True)))
                members = f'"type": "Feature", "properties": {properties}, "geometry": {shape}'
                file.write(f"{separator}{{{members}}}")
                separator = ",\n"
        file.write(f"\n], {json.dumps(tags)[1:]}\n")


def _write_geopackage(
    path: Path, dataset: Any, found: Iterable[Regions], tags: dict[str, str]
) -> None:
    import pyogrio.errors
    import pyogrio.raw

    warnings.filterwarnings("ignore", "'crs' was not provided")
    crs = dataset.crs.to_wkt() if dataset.crs else None
    write = partial(
        pyogrio.raw.write, path, layer="predicted", driver="GPKG", geometry_type="Polygon", crs=crs
    )
    kinds: dict[str, Any] = {"class": object, "value": int, "area": float, "confidence": float}
    try:
        empty = [np.empty(0, kind) for kind in kinds.values()]
        write(np.empty(0, object), empty, list(kinds), dataset_metadata=tags)
        for outlines, fields in found:
            write(shapely.to_wkb(outlines), list(fields.values()), list(fields), append=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(str(error)) from error


def _trace(dataset: Any, first: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each class's polygons, in pixels. Those that cross strips are joined first."""
    rows = max(1, _STRIP_PIXELS // dataset.width)
    waiting: dict[int, list[Any]] = {}
    for top in range(0, dataset.height, rows):
        bottom = min(top + rows, dataset.height)
        strip = dataset.read(1, window=((top, bottom), (0, dataset.width)))
        traced = (strip >= first) & (strip != IGNORE)
        found = defaultdict(list)
        for shape, number in features.shapes(strip, traced, transform=Affine.translation(0, top)):
            found[int(number)].append(shapely.geometry.shape(shape))
        for number in sorted({*found, *waiting}):
            pieces = np.array(found[number], object)
            joining = shapely.bounds(pieces)[:, 1] == top
            if above := waiting.pop(number, None):
                joined = shapely.get_parts(shapely.union_all([*above, *pieces[joining]]))
                pieces = np.concatenate([shapely.simplify(joined, 0), pieces[~joining]])
            unfinished = (shapely.bounds(pieces)[:, 3] == bottom) & (bottom < dataset.height)
            if unfinished.any():
                waiting[number] = list(pieces[unfinished])
            if not unfinished.all():
                yield number, pieces[~unfinished]


def _on_the_earth(crs: Any, corners: np.ndarray) -> np.ndarray:
    if not (crs and (crs.is_geographic or crs.is_projected)):
        return corners
    return np.round(warp.transform(crs, "EPSG:4326", *corners.T), 9).T
