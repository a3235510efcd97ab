"""Labels held as polygons, reprojected and burnt onto each GeoTIFF a window at a time."""

import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Mapping
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from rasterio import features, warp
from rasterio.crs import CRS

from domains.errors import InputError
from domains.readers.placing import bounds_in, corners, grid_of, moved
from domains.readers.rasters import File
from domains.readers.windows import Window
from domains.settings import Domain
from domains.storage.files import open_file

_LINKED_CRS = re.compile(rb'"crs"\s*:\s*\{[^}]*"(?:href|url)"', re.IGNORECASE)
_STARTS = (b"{", b"SQLite format 3", b"fgb", b"PAR1", b"PK")
_LOADING = Lock()  # Threads share one file, and each would otherwise load it.


class Layer(NamedTuple):
    """A file's polygons, with the key by which each is looked up in `labels`."""

    crs: CRS
    index: shapely.STRtree
    keys: np.ndarray
    has_lines: bool


def burn(
    mask: File, image: File, window: Window, domain: Domain, classes: Mapping[str, int]
) -> tuple[np.ndarray, bool]:
    """Rasterise shapes onto a window of the image, as class numbers. Also says if any was near.

    A pixel takes the class of the last shape over its centre. `classes` maps keys to numbers.
    """
    grid, header = grid_of(image.header, window), image.header
    with _LOADING:
        layer = load(mask, domain.layer, domain.attribute)
    if layer.has_lines and not domain.width:
        raise InputError(f"{mask.path} holds lines or points. Give their `width`, in metres.")
    radius = (domain.width or 0) / 2 / (header.resolution or 1)  # in pixels
    shapes, keys = _near(layer, mask, image, window, math.ceil(radius))
    if (thin := shapely.get_dimensions(shapes) < 2).any():
        # Widened among the pixels, since a degree east is shorter than a degree north.
        among = shapely.transform(shapes[thin], partial(moved, ~grid))
        shapes[thin] = shapely.transform(shapely.buffer(among, radius), partial(moved, grid))
    if unknown := sorted(set(keys) - set(classes)):
        raise InputError(
            f"{mask.path} has polygons that no class declares: {', '.join(unknown[:8])}. List each "
            f"in `labels`, as in `{unknown[0]}: ignore` or with a class's name."
        )
    burnt = np.full(window.shape, classes.get("outside", 0), np.uint8)
    if keys:
        numbered = zip(shapes, (classes[key] for key in keys), strict=True)
        features.rasterize(numbered, out=burnt, transform=grid)
    return burnt, _reach(shapes, image, window)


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
        shapes = shapely.transform(
            layer.index.geometries[near],
            lambda xy: np.column_stack(warp.transform(layer.crs, crs, *xy.T)).reshape(-1, 2),
        )
    except Exception as error:  # rasterio keeps the class of PROJ's errors private
        raise InputError(
            f"{file.path} cannot be projected onto {image.path} ({error}). Check both CRSs."
        ) from error
    return shapes, layer.keys[near].tolist()


@lru_cache(maxsize=4)
def load(file: File, layer: str | None, attribute: str | None) -> Layer:
    """Read a layer's polygons into a spatial index, keyed by `attribute` or else as `inside`."""
    named, shapes, columns = _read(file, layer)
    if attribute and attribute not in columns and len(shapes):
        raise InputError(
            f"{file.path} has the fields: {', '.join(columns)}. Name one as `attribute`."
        )
    drawn = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    shapes = shapes[drawn]
    crs = CRS.from_user_input(named) if named else None
    if not crs or (crs.is_geographic and np.abs(shapely.bounds(shapes)).max(initial=0) > 360):
        raise InputError(
            f"{file.path} names no CRS that fits its coordinates. Export it again with its CRS, "
            "or in longitude and latitude."
        )
    values = (
        columns[attribute][drawn].tolist() if attribute in columns else ["inside"] * len(shapes)
    )
    keys, has_lines = (
        np.array(list(map(_key, values)), str),
        any(shapely.get_dimensions(shapes) < 2),
    )
    return Layer(crs, shapely.STRtree(shapes), keys, has_lines)


def text_fields(file: File) -> dict[str, list[str]]:
    """The distinct values of each field that holds text, in a file of one layer."""
    _, _, columns = _read(file, None)
    return {
        name: sorted(set(map(_key, values)))
        for name, values in columns.items()
        if any(isinstance(value, str) for value in values)
    }


def _read(file: File, layer: str | None) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
    """Read a layer's CRS, shapes and columns.

    Only bytes that are in its digest are used, so that a journal beside it can change nothing.
    """
    path, content = file.path, _content(file)
    if not content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(_STARTS):
        raise InputError(
            f"{path} is no GeoJSON, GeoPackage, shapefile, FlatGeobuf or GeoParquet. Export it "
            "again as one."
        )
    if _LINKED_CRS.search(content):  # GDAL would fetch it
        raise InputError(f"{path} links to its CRS. Export it again in longitude and latitude.")
    warnings.filterwarnings("ignore", ".*non conformant file extension", RuntimeWarning)
    try:
        if content.startswith(b"PAR1"):
            return _read_parquet(content)
        listed = enumerate(pyogrio.list_layers(content))
        layers = {name: number for number, (name, geometry) in listed if geometry}
        if layer not in layers and (layer or len(layers) != 1):
            raise InputError(f"{path} has the layers: {', '.join(layers)}. Name one as `layer`.")
        meta, _, outlines, columns = pyogrio.raw.read(
            content, layer=layers[layer or min(layers)], force_2d=True
        )
        return (
            meta["crs"],
            shapely.from_wkb(outlines),
            dict(zip(meta["fields"], columns, strict=True)),
        )
    except InputError:
        raise
    except (RuntimeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} cannot be read ({error}). Export it again.") from error


def _content(file: File) -> bytes:
    """A file's bytes, or a shapefile's as one archive. Any other archive could hold a VRT."""
    contents = {}
    for part in file.parts or (file,):
        with open_file(part.path) as stream:
            contents[f"shapes{part.path[-4:].lower()}"] = stream.read()
    first, *_ = contents.values()
    if not file.parts:
        return b"" if first.startswith(b"PK") else first
    for lacking in {"shapes.shx", "shapes.dbf"} - contents.keys():
        raise InputError(f"{file.path} has no {lacking[-4:]} file beside it. Copy that too.")
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        for name, content in contents.items():
            packed.writestr(name, content)
    return archive.getvalue()


def _read_parquet(content: bytes) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
    """pyogrio's own GDAL is built without Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.ParquetFile(pa.BufferReader(content)).read()
    if b"geo" not in (table.schema.metadata or {}):
        raise ValueError("it is a table with no geometry")
    geo = json.loads(table.schema.metadata[b"geo"])
    columns = {name: table[name].to_numpy() for name in table.column_names}
    crs = geo["columns"][geo["primary_column"]].get("crs", "OGC:CRS84")
    shapes = shapely.force_2d(shapely.from_wkb(columns.pop(geo["primary_column"])))
    return json.dumps(crs) if isinstance(crs, dict) else crs, shapes, columns


def _key(value: Any) -> str:
    """A field's value as a key of `labels`. Integers arrive as floats if any value is empty."""
    if value is None or value != value:
        return "null"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
