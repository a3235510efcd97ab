"""Labels held as polygons, reprojected and burnt onto each GeoTIFF a window at a time."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import features, warp
from rasterio.crs import CRS

from domains.errors import InputError
from domains.readers.headers import File
from domains.readers.placing import bounds_in, corners, grid_of, moved
from domains.readers.vector_files import Table, is_no_class, names_of, read_tables, several_layers
from domains.readers.windows import Window
from domains.settings import Domain

INSIDE = "inside"
_LOADING = Lock()  # Threads share one file, and each would otherwise load it.


class Layer(NamedTuple):
    """Shapes in one CRS, with the key by which each is looked up in `labels`."""

    crs: CRS
    index: shapely.STRtree
    keys: np.ndarray
    has_lines: bool
    layers: list[str]
    """Their names, if they came from several layers of a file."""


def burn(
    mask: File, image: File, window: Window, domain: Domain, classes: Mapping[str, int]
) -> tuple[np.ndarray, bool]:
    """Rasterise shapes onto a window of the image, as class numbers. Also says if any was near.

    A pixel takes the class of the last shape over its centre. `classes` maps keys to numbers.
    """
    grid, header = grid_of(image.header, window), image.header
    with _LOADING:
        layer = load(mask, domain.layer, domain.attribute)
    if not classes.keys() >= set(layer.layers):
        raise several_layers(mask, layer.layers)
    if layer.has_lines and not domain.width:
        raise InputError(f"{mask.path} holds lines or points. Give their `width`, in metres.")
    radius = (domain.width or 0) / 2 / (header.resolution or 1)  # in pixels
    shapes, keys = _near(layer, mask, image, window, math.ceil(radius))
    if (thin := shapely.get_dimensions(shapes) < 2).any():
        # Widened among the pixels, since a degree east is shorter than a degree north.
        among = shapely.transform(shapes[thin], partial(moved, ~grid))
        shapes[thin] = shapely.transform(shapely.buffer(among, radius), partial(moved, grid))
    if INSIDE in domain.labels and not domain.attribute:  # for any file that is not named
        keys = [key if key in classes else INSIDE for key in keys]
    if unknown := sorted(set(keys) - set(classes)):
        raise InputError(
            f"{mask.path} has polygons that no class declares: {', '.join(unknown[:8])}. List each "
            f"in `labels`, as in `{unknown[0]}: ignore` or with a class's name."
        )
    burnt = np.full(window.shape, classes.get("outside", 0), np.uint8)
    if keys:
        features.rasterize(_outlines(shapes, [classes[k] for k in keys]), out=burnt, transform=grid)
    return burnt, _reach(shapes, image, window)


def _outlines(shapes: np.ndarray, numbers: list[int]) -> list[tuple[dict[str, Any], int]]:
    """Each polygon as GeoJSON, with its shape's number. Shapely's own conversion is slower."""
    polygons, owners = shapely.get_parts(shapes, return_index=True)
    if (shapely.get_type_id(polygons) != shapely.GeometryType.POLYGON).any():
        return list(zip(shapes, numbers, strict=True))
    _, corners, (rings, parts) = shapely.to_ragged_array(polygons)
    points = corners.tolist()
    lines = [points[start:stop] for start, stop in pairwise(rings.tolist())]
    return [
        ({"type": "Polygon", "coordinates": lines[start:stop]}, numbers[owner])
        for (start, stop), owner in zip(pairwise(parts.tolist()), owners.tolist(), strict=True)
        if stop > start
    ]


def touches(area: File, image: File) -> bool:
    """Whether any of an area's polygons reaches the image."""
    whole = image.header.whole
    return _reach(_near(load(area, None, None), area, image, whole, 0)[0], image, whole)


def _reach(shapes: np.ndarray, image: File, window: Window) -> bool:
    return bool(shapely.intersects(shapes, shapely.Polygon(corners(image.header, window))).any())


def outside(area: File, image: File, window: Window) -> np.ndarray:
    """Where a window's pixels lie under none of an area's polygons."""
    with _LOADING:
        layer = load(area, None, None)
    if layer.layers:
        raise InputError(f"{area.path} has several layers. Save the `area` as a file of its own.")
    if layer.has_lines:
        raise InputError(f"{area.path} holds lines or points, and an `area` needs polygons.")
    shapes, _ = _near(layer, area, image, window, 0)
    if not len(shapes):
        return np.ones(window.shape, bool)
    return features.geometry_mask(shapes, window.shape, grid_of(image.header, window))


def _near(
    layer: Layer, file: File, image: File, window: Window, margin: int
) -> tuple[np.ndarray, list[str]]:
    """The shapes that may reach a window, in the image's CRS and in order, and their keys."""
    top, left, bottom, right = window
    wider, crs = (
        Window(top - margin, left - margin, bottom + margin, right + margin),
        image.header.crs,
    )
    try:
        near = np.sort(layer.index.query(shapely.box(*bounds_in(layer.crs, image.header, wider))))
        shapes = _projected(layer.index.geometries[near], layer.crs, CRS.from_user_input(crs))
    except Exception as error:  # rasterio keeps the class of PROJ's errors private
        raise InputError(
            f"{file.path} cannot be projected onto {image.path} ({error}). Check both CRSs."
        ) from error
    return shapes, layer.keys[near].tolist()


def _projected(shapes: np.ndarray, crs: CRS, wanted: CRS) -> np.ndarray:
    def project(xy: np.ndarray) -> np.ndarray:
        return np.column_stack(warp.transform(crs, wanted, *xy.T)).reshape(-1, 2)

    return shapes if crs == wanted else shapely.transform(shapes, project)


def tables_of(file: File, layer: str | None) -> list[tuple[File, Table]]:
    """The layers of a file, or of each of the files that it stands for."""
    members = file.parts if file.parts and file.parts[0].path != file.path else (file,)
    named = zip(members, names_of(members), strict=True)
    found = [
        (member, table) for member, name in named for table in read_tables(member, layer, name)
    ]
    return sorted(found, key=lambda each: not is_no_class(each[1].name))  # so that they hide none


def are_tiles(names: Sequence[str]) -> bool:
    """Whether files' names differ only by numbers, so that they name no classes."""
    return len({re.sub(r"[\d\W_]", "", name) for name in names}) == 1


@lru_cache(maxsize=4)
def load(file: File, layer: str | None, attribute: str | None) -> Layer:
    """Read shapes into a spatial index.

    A shape's key is its `attribute`; or else, among several files or layers, the name of its own.
    """
    tables = tables_of(file, layer)
    names = [table.name for _, table in tables]
    layers = names if len({member.path for member, _ in tables}) < len(tables) else []
    if layers and attribute:
        raise several_layers(file, layers)
    by_name, parts, keys, crs = layers or not are_tiles(names), [], list[str](), None
    for member, (name, named, shapes, columns) in tables:
        drawn = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
        if not (shapes := shapes[drawn]).size:
            continue
        if attribute and attribute not in columns:
            raise InputError(
                f"{member.path} has the fields: {', '.join(columns)}. Name one as `attribute`."
            )
        own = CRS.from_user_input(named) if named else None
        if not own or (own.is_geographic and np.abs(shapely.bounds(shapes)).max() > 360):
            raise InputError(
                f"{member.path} names no CRS that fits its coordinates. Export it again with its "
                "CRS, or in longitude and latitude."
            )
        parts.append(_projected(shapes, own, crs := crs or own))
        whole = [name if by_name else INSIDE] * len(shapes)
        keys += map(_key, columns[attribute][drawn].tolist()) if attribute else whole
    shapes = np.concatenate(parts) if parts else np.empty(0, object)
    has_lines = bool((shapely.get_dimensions(shapes) < 2).any())
    index = shapely.STRtree(shapes)
    return Layer(crs or CRS.from_epsg(4326), index, np.array(keys, "object"), has_lines, layers)


def class_fields(table: Table, most: int) -> dict[str, set[str]]:
    """The distinct values of each field that has at most so many."""
    found = {name: set(map(_key, values.tolist())) for name, values in table.columns.items()}
    return {name: keys for name, keys in found.items() if len(keys) <= most}


def _key(value: Any) -> str:
    """A field's value as a key of `labels`. Integers arrive as floats if any value is empty."""
    if value is None or value != value:
        return "null"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
