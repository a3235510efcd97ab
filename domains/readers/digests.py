"""Files' digests and headers, remembered in the user's cache folder."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from domains.errors import InputError
from domains.readers import annotations, idd, stacks
from domains.readers.rasters import File, Header, read_header
from domains.storage import files
from domains.storage.cache import cache_folder

FOOTPRINT_SUFFIXES = (".geojson", ".gpkg", ".shp", ".fgb", ".parquet", ".geoparquet")
_BESIDE_A_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg")

_CACHE_NAME = "files-4.sqlite"  # The number rises whenever headers are read differently.


def describe(paths: Iterable[str]) -> tuple[dict[str, File], list[str]]:
    """Hash each file and read its header, using the cache. Also returns what went wrong.

    A path may also name a stack of bands, a shapefile with its side files, or an entry of COCO's.
    """
    members = {path: _members(path) for path in paths}
    found, problems = _describe(member for each in members.values() for member in each)
    described = {}
    for path, names in members.items():
        if found.keys() >= set(names):
            try:
                described[path] = _joined(path, [found[name] for name in names])
            except InputError as error:
                problems.append(str(error))
    return described, problems


def _members(path: str) -> list[str]:
    if ".json#" in path:
        return [path.partition(".json#")[0] + ".json"]
    if path.lower().endswith(".shp"):
        spell = str.upper if path.endswith(".SHP") else str.lower
        return [path, *filter(_exists, (path[:-4] + spell(each) for each in _BESIDE_A_SHAPEFILE))]
    return stacks.band_files(path) or [path]


def _exists(path: str) -> bool:
    try:
        return bool(files.stamp(path))
    except InputError:
        return False


def _joined(path: str, parts: list[File]) -> File:
    first = parts[0]
    if first.path != path:
        return (
            annotations.entry_file(path, first) if len(parts) == 1 else stacks.stack_of(path, parts)
        )
    if not path.lower().endswith(".shp"):
        return first
    digest = hashlib.sha256(" ".join(part.digest for part in parts).encode()).hexdigest()
    return first._replace(digest=digest, parts=tuple(parts))


def _describe(paths: Iterable[str]) -> tuple[dict[str, File], list[str]]:
    problems: list[str] = []
    stamps = {}
    now = time.time_ns()
    for path in dict.fromkeys(paths):
        try:
            stamps[path] = files.stamp(path)
        except InputError as error:
            problems.append(str(error))
    found = _read_cache(stamps)
    new = [path for path in stamps if path not in found]

    def examine(path: str) -> None:
        try:
            header = _header(path)
            with files.open_file(path) as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            found[path] = File(path, stamps[path].size, digest, header)
        except InputError as error:
            problems.append(str(error))

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(examine, new))
    settled = [path for path in new if path in found and _is_settled(stamps[path], now)]
    _write_cache([(stamps[path], found[path]) for path in settled])
    return found, sorted(problems)


def ensure_unchanged(described: Iterable[File]) -> None:
    """Refuse files that were edited after they entered a fingerprint."""
    before = {file.path: file.digest for file in described if not file.array}
    after, _ = describe(before)
    for path, digest in before.items():
        if path not in after or after[path].digest != digest:
            raise InputError(f"{path} changed while it was being read. Run the command again.")


def _header(path: str) -> Header:
    if path.lower().endswith(FOOTPRINT_SUFFIXES + _BESIDE_A_SHAPEFILE):
        return Header("footprints")
    if path.lower().endswith("_polygons.json"):
        return idd.read_header(path)
    return annotations.read_header(path) if path.lower().endswith(".json") else read_header(path)


def _is_settled(stamp: files.Stamp, now: int) -> bool:
    """Whether the filesystem's clock has moved on, so that another edit would alter the stamp."""
    tick = 2 * 10**9 if stamp.changed % 10**7 == 0 else 5 * 10**7
    return now - stamp.changed > tick


@contextmanager
def _cache() -> Iterator[sqlite3.Connection]:
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / _CACHE_NAME, timeout=2)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, facts)")
        yield database


def _read_cache(stamps: dict[str, files.Stamp]) -> dict[str, File]:
    found = {}
    query = "SELECT facts FROM files WHERE path = ? AND stamp = ?"
    with suppress(OSError, sqlite3.Error, ValueError), _cache() as database:
        for path, stamp in stamps.items():
            for (facts,) in database.execute(query, (os.fsencode(path), str(stamp))):
                digest, fields = json.loads(facts)
                header = Header._make(tuple(f) if isinstance(f, list) else f for f in fields)
                found[path] = File(path, stamp.size, digest, header)
    return found


def _write_cache(described: list[tuple[files.Stamp, File]]) -> None:
    rows = [
        (os.fsencode(file.path), str(stamp), json.dumps([file.digest, file.header]))
        for stamp, file in described
    ]
    with suppress(OSError, sqlite3.Error), _cache() as database:
        database.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)
