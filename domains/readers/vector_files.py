"""Files of shapes, known by their content. GDAL is given a copy of only the bytes that are hashed.

So a journal beside a file changes nothing, and no file can make GDAL reach the network.
"""

import json
import posixpath
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from domains.errors import InputError
from domains.readers.headers import File
from domains.storage import files

SUFFIXES = (".geojson", ".gpkg", ".shp", ".fgb", ".parquet", ".geoparquet")
"""Of the files that are taken for labels by their names alone."""
BESIDE_A_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg")
GEODATABASE = ".gdb/gdb"
"""The end of the path of the file that stands for such a folder."""
AREA = re.compile(
    r"(?i)(?:.*[\W_])?(?:aoi|roi|study[\W_]?area|area[\W_]of[\W_]interest)(?:[\W_].*)?"
    r"|area|extent|boundary|bounds|outline"
)
"""The name of a file or a layer that says where labels were drawn."""
_INDEX = re.compile(r"(?i)(?:tiles?[\W_]?)?(?:index|grid)|tiles")
MOST_UNPACKED = 2**34

_STARTS = {
    ".gpkg": rb"SQLite format 3\0.{52}GP",
    ".sqlite": rb"SQLite format 3\0.*(?:geometry_columns|spatial_ref_sys)",
    ".fgb": rb"fgb",
    ".json": rb'\W*\{.*"(?:Feature|FeatureCollection|features|Topology)"',
    ".kml": rb"\W*<.*<kml\b",
    ".gpx": rb"\W*<.*<gpx\b",
    ".gml": rb"\W*<.*opengis\.net/gml",
}
_PACKED = re.compile(r"(?i)(\.(shp|shx|dbf|prj|cpg|kml)|\.gdb/[\w.]+)$")
# GDAL picks a driver by such words anywhere near the start, and would fetch a linked CRS.
_OTHER_DRIVER = re.compile(rb"(?i)<OGRVRT|<OGRWFS|WFS_Capabilities|gdal_streamed_alg")
_LINKED_CRS = re.compile(rb'(?i)"crs"\s*:\s*\{[^}]*"(?:href|url)"')
_OPTIONS = {".gml": {"DOWNLOAD_SCHEMA": "NO", "WRITE_GFS": "NO"}}
_START_BYTES = 2**16


class Table(NamedTuple):
    """A layer. It is named after its file, unless that has several."""

    name: str
    crs: Any
    shapes: np.ndarray
    columns: dict[str, np.ndarray]


def holds_shapes(path: str) -> bool:
    """Whether a file of any name starts as one of shapes does, or is an archive of such."""
    with files.open_file(path) as stream:
        start = stream.read(_START_BYTES)
        if start.startswith(b"PK") and zipfile.is_zipfile(stream):
            return any(map(_PACKED.search, zipfile.ZipFile(stream).namelist()))
    return path.lower().endswith(GEODATABASE) or bool(_suffix_for(start))


def is_no_class(name: str) -> bool:
    """Whether a file or a layer is named as an area of interest or an index of tiles is."""
    return bool(AREA.fullmatch(name) or _INDEX.fullmatch(name))


def names_of(files: Sequence[File]) -> list[str]:
    """Each file's stem, or if those are all the same, its folder's name."""
    paths = [Path(file.path.removesuffix("/gdb")) for file in files]
    is_same = len(paths) > len({path.stem for path in paths}) == 1
    return [path.parent.name if is_same else path.stem for path in paths]


def read_tables(file: File, layer: str | None, stem: str) -> list[Table]:
    """The layer of this name, or with None, every layer that has shapes. One is named `stem`."""
    from shapely.errors import ShapelyError

    warnings.filterwarnings("ignore", ".*non conformant file extension", RuntimeWarning)
    try:
        with tempfile.TemporaryDirectory() as folder, files.open_file(file.path) as stream:
            if stream.peek(4).startswith(b"PAR1"):
                return [Table(stem, *_read_parquet(stream))]
            sources = list(_copies(file, stream, Path(folder)))
            layers = {name: source for source in sources for name in _layers(source)}
            if not layers or (layer and layer not in layers):
                raise several_layers(file, list(layers))
            chosen = [layer] if layer else layers
            tables = [Table(name, *_read_layer(layers[name], name)) for name in chosen]
            tables = [table for table in tables if len(table.shapes)] or tables[:1]
            return tables if tables[1:] else [tables[0]._replace(name=stem)]
    except InputError:
        raise
    except (
        *(RuntimeError, LookupError, TypeError, ValueError, OSError),
        *(ShapelyError, zipfile.BadZipFile),
    ) as error:
        raise InputError(f"{file.path} cannot be read ({error}). Export it again.") from error


def several_layers(file: File, names: list[str]) -> InputError:
    """The error for a file whose layer has to be chosen."""
    return InputError(f"{file.path} has the layers: {', '.join(names)}. Name one as `layer`.")


def _suffix_for(start: bytes) -> str | None:
    return next((end for end, rule in _STARTS.items() if re.match(rule, start, re.DOTALL)), None)


def _copies(file: File, stream: IO[bytes], folder: Path) -> Iterator[Path]:
    """Copy a file's parts, or unpack it, and yield what GDAL is to open."""
    start = stream.read(_START_BYTES)
    if file.parts:
        for part in file.parts:
            with files.open_file(part.path) as source:
                _copy(file, source, folder / _inner_name(part.path))
    elif start.startswith(b"PK"):
        archive = zipfile.ZipFile(stream)
        members = [each for each in archive.infolist() if _PACKED.search(each.filename)]
        members = [each for each in members if "__MACOSX" not in each.filename]
        names = [_inner_name(each.filename) for each in members]
        if sum(each.file_size for each in members) > MOST_UNPACKED or len({*names}) < len(names):
            raise ValueError("it is too large, or has two files of one name: unpack it")
        for member, name in zip(members, names, strict=True):
            _copy(file, archive.open(member), folder / name)
    elif suffix := _suffix_for(start) or (file.path.lower().endswith("json") and ".json"):
        stream.seek(0)
        _copy(file, stream, folder / f"shapes{suffix}")
    else:
        raise InputError(
            f"{file.path} is in no format of shapes that keepseg reads. Export it as a GeoPackage."
        )
    for path in sorted(folder.iterdir()):
        for end in (".shx", ".dbf") if path.suffix == ".shp" else ():
            if not path.with_suffix(end).exists():
                raise InputError(f"{file.path} has no {end} file beside it. Copy that too.")
        if path.suffix not in BESIDE_A_SHAPEFILE:
            yield path


def _inner_name(path: str) -> str:
    folder, name = posixpath.split(path)
    stem, suffix = posixpath.splitext(name)
    if folder.lower().endswith(".gdb"):
        return f"shapes.gdb/{name}"
    return re.sub(r"[^\w .-]", "_", stem) + suffix.lower()


def _copy(file: File, source: IO[bytes], target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    start = source.read(-1 if target.suffix == ".json" else _START_BYTES)
    if _LINKED_CRS.search(start):
        raise InputError(f"{file.path} links to its CRS. Export it in longitude and latitude.")
    if _OTHER_DRIVER.search(start, 0, _START_BYTES):
        raise InputError(f"{file.path} only points to other data. Export it as a GeoPackage.")
    with target.open("wb") as copy:
        copy.write(start)
        shutil.copyfileobj(source, copy)


def _layers(source: Path) -> list[str]:
    import pyogrio

    if source.suffix == ".gml":  # whose layers cannot be listed without asking for its schema
        return [pyogrio.read_info(source, layer=0, **_OPTIONS[".gml"])["layer_name"]]
    listed = [name for name, geometry in pyogrio.list_layers(source) if geometry]
    # GPX lists each point of a line again, as `track_points`.
    return [name for name in listed if source.suffix != ".gpx" or "_" not in name]


def _read_layer(source: Path, name: str) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
    import pyogrio
    import shapely

    options = _OPTIONS.get(source.suffix, {})
    meta, _, outlines, columns = pyogrio.raw.read(source, layer=name, force_2d=True, **options)
    return meta["crs"], shapely.from_wkb(outlines), dict(zip(meta["fields"], columns, strict=True))


def _read_parquet(stream: IO[bytes]) -> tuple[Any, np.ndarray, dict[str, np.ndarray]]:
    """pyogrio's own GDAL is built without Parquet."""
    import pyarrow.parquet as pq
    import shapely

    table = pq.ParquetFile(stream).read()
    if b"geo" not in (table.schema.metadata or {}):
        raise ValueError("it is a table with no geometry")
    geo = json.loads(table.schema.metadata[b"geo"])
    columns = {name: table[name].to_numpy() for name in table.column_names}
    crs = geo["columns"][geo["primary_column"]].get("crs", "OGC:CRS84")
    shapes = shapely.force_2d(shapely.from_wkb(columns.pop(geo["primary_column"])))
    return json.dumps(crs) if isinstance(crs, dict) else crs, shapes, columns
