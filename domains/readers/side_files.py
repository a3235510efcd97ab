"""What the files beside a picture add to it: world files, `.prj`, `.aux.xml` and `.msk`."""

import hashlib
import json
import posixpath
from collections.abc import Collection, Iterable
from types import SimpleNamespace

from domains.errors import InputError
from domains.readers import tags
from domains.readers.headers import NO_CRS, Header
from domains.readers.rasters import gdal_driver, gdal_header, open_gdal
from domains.storage import files

_WORLD_FILES = {
    **dict.fromkeys((".tif", ".tiff"), (".tfw", ".tifw", ".tiffw")),
    **dict.fromkeys((".jpg", ".jpeg"), (".jgw", ".jpgw", ".jpegw")),
    ".png": (".pgw", ".pngw"),
    ".jp2": (".j2w", ".jp2w"),
    ".bmp": (".bpw", ".bmpw"),
    ".gif": (".gfw", ".gifw"),
    ".webp": (".wpw", ".webpw"),
}
_SUFFIXES = (
    ".wld",
    ".prj",
    ".aux.xml",
    ".msk",
    *(e for ends in _WORLD_FILES.values() for e in ends),
)
_ADDED = ("transform", "crs", "resolution", "nodata", "masked", "colours", "descriptions")


def side_files(paths: Iterable[str], among: Iterable[str] | None = None) -> dict[str, list[str]]:
    """The side files of those pictures that have any. `among` saves listing their folders."""
    paths = list(paths)
    if among is None:
        among = files.ending_with(_SUFFIXES, set(map(posixpath.dirname, paths)))
    present = {path.lower(): path for path in among if path.lower().endswith(_SUFFIXES)}
    found = {}
    for path in paths if present else ():
        stem, suffix = posixpath.splitext(path.lower())
        if suffix in _WORLD_FILES:
            ends = (*_WORLD_FILES[suffix], ".wld", ".prj", f"{suffix}.aux.xml", f"{suffix}.msk")
            found[path] = [present[stem + end] for end in ends if stem + end in present]
    return {path: sides for path, sides in found.items() if sides}


def with_side_files(path: str, header: Header, sides: Collection[str]) -> Header:
    """The header as the side files change it, with a digest of that change if there is any.

    So the statistics that a GIS saves beside a file, on opening it, change no key.
    """
    if header.orientation or header.raw or not (driver := gdal_driver(path, header)):
        return header
    names = tuple(map(posixpath.basename, sides))
    masks = [side for side in sides if side.lower().endswith(".msk")]
    for mask in masks:  # which GDAL would open as whatever it is
        if gdal_driver(mask, Header("pillow")) != "GTiff":
            raise InputError(f"{mask} is no TIFF. Remove it.")
    alone = header if header.driver == driver else gdal_header(path, Header(driver))
    full = gdal_header(path, Header(driver, sides=names))
    if not full.crs:
        full = _in_crs(path, full, next((s for s in sides if s.lower().endswith(".prj")), None))
    added = {key: getattr(full, key) for key in _ADDED if getattr(full, key) != getattr(alone, key)}
    if not added:
        return header._replace(sides=names)
    facts = json.dumps([added, [files.digest(mask) for mask in masks]]).encode()
    header = full if "masked" in added else header._replace(**added)
    return header._replace(sides=names, side_digest=hashlib.sha256(facts).hexdigest())


def _in_crs(path: str, header: Header, side: str | None) -> Header:
    """GDAL reads a `.prj` only for other formats, though tools write one for these too."""
    from rasterio.crs import CRS

    with open_gdal(path, header) as dataset:
        grid = dataset.transform
    if grid.is_identity or not side:
        return (
            header if grid.is_identity else header._replace(crs=NO_CRS, transform=tuple(grid)[:6])
        )
    try:
        with files.open_file(side) as stream:
            crs = CRS.from_wkt(stream.read(2**16).decode("utf-8-sig").strip())
    except ValueError as error:
        raise InputError(f"{side} holds no CRS ({error}). Export it again.") from error
    placed = SimpleNamespace(crs=crs, transform=grid, height=header.height, width=header.width)
    resolution = tags.ground_resolution(placed)
    return header._replace(crs=crs.to_string(), transform=tuple(grid)[:6], resolution=resolution)
