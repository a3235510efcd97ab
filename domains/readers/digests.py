"""Files' digests and headers, remembered in the user's cache folder."""

import json
import os
import posixpath
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from domains.errors import InputError
from domains.readers import annotations, idd, stacks, vector_files, virtual
from domains.readers.headers import File, Header, digest_of_parts
from domains.readers.rasters import read_header
from domains.readers.side_files import side_files, with_side_files
from domains.storage import files
from domains.storage.cache import cache_folder

_CACHE_NAME = "files-6.sqlite"  # The number rises whenever headers are read differently.


def describe(paths: Iterable[str], hashed: bool = True) -> tuple[dict[str, File], list[str]]:
    """Hash each file and read its header, using the cache. Also returns what went wrong.

    A path may also name a stack of bands, a VRT, a shapefile, or an entry of COCO's.
    Without `hashed`, a digest may be empty.
    """
    members, unlisted = {}, []
    for path in dict.fromkeys(paths):
        try:
            members[path] = _members(path)
        except InputError as error:
            unlisted.append(str(error))
    found, problems = _describe((name for names in members.values() for name in names), hashed)
    described = {}
    for path, names in members.items():
        if found.keys() >= set(names):
            try:
                described[path] = _joined(path, [found[name] for name in names])
            except InputError as error:
                problems.append(str(error))
    return described, unlisted + problems


def _members(path: str) -> list[str]:
    if ".json#" in path:
        return [path.partition(".json#")[0] + ".json"]
    if path.lower().endswith(".shp"):
        spell = str.upper if path.endswith(".SHP") else str.lower
        beside = (path[:-4] + spell(each) for each in vector_files.BESIDE_A_SHAPEFILE)
        return [path, *filter(_exists, beside)]
    if path.lower().endswith(vector_files.GEODATABASE):
        return [path, *sorted(files.ending_with((".gdbtable", ".gdbtablx"), {path[:-4]}))]
    if virtual.is_virtual(path):
        return [path, *virtual.sources_of(path)]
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
    if len(parts) == 1 and not path.lower().endswith(".shp"):
        return first
    size = sum(part.size for part in parts)
    return first._replace(size=size, digest=digest_of_parts(parts), parts=tuple(parts))


def _describe(paths: Iterable[str], hashed: bool = True) -> tuple[dict[str, File], list[str]]:
    problems: list[str] = []
    paths, now, stamps = list(dict.fromkeys(paths)), time.time_ns(), {}
    sides = side_files(paths)
    for path in paths:
        try:
            stamps[path] = [files.stamp(each) for each in (path, *sides.get(path, ()))]
        except InputError as error:
            problems.append(str(error))
    found = _read_cache(stamps)
    new = [path for path in stamps if path not in found]

    def examine(path: str) -> None:
        try:
            header = _header(path)
            header = with_side_files(path, header, sides[path]) if path in sides else header
            found[path] = File(
                path, stamps[path][0].size, files.digest(path) if hashed else "", header
            )
        except InputError as error:
            problems.append(str(error))

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(examine, new))
    # A VRT's header rests on other files too.
    sound = (path for path in new if hashed and path in found and not virtual.is_virtual(path))
    settled = [path for path in sound if all(_is_settled(each, now) for each in stamps[path])]
    _write_cache([(stamps[path], found[path]) for path in settled])
    return found, sorted(problems)


def ensure_unchanged(described: Iterable[File]) -> None:
    """Refuse files that were edited after they entered a fingerprint."""
    before = {leaf.path: leaf for file in described for leaf in file.leaves if not leaf.array}
    after, _ = _describe(before)
    for path, file in before.items():
        now = after.get(path)
        if not now or (now.digest, now.header.side_digest) != (
            file.digest,
            file.header.side_digest,
        ):
            raise InputError(f"{path} changed while it was being read. Run the command again.")


def _header(path: str) -> Header:
    name = path.lower()
    is_part = name.endswith(vector_files.BESIDE_A_SHAPEFILE)
    if is_part or name.endswith(vector_files.SUFFIXES) or posixpath.dirname(name).endswith(".gdb"):
        return Header("footprints")
    if name.endswith("_polygons.json"):
        return idd.read_header(path)
    if name.endswith(".json"):
        return annotations.read_header(path)
    if name.endswith(".txt"):
        return Header(annotations.YOLO)
    try:
        return read_header(path)
    except InputError:
        if vector_files.holds_shapes(path):
            return Header("footprints")
        raise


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


def _read_cache(stamps: dict[str, list[files.Stamp]]) -> dict[str, File]:
    found = {}
    query = "SELECT facts FROM files WHERE path = ? AND stamp = ?"
    with suppress(OSError, sqlite3.Error, ValueError), _cache() as database:
        for path, stamp in stamps.items():
            for (facts,) in database.execute(query, (os.fsencode(path), str(stamp))):
                digest, fields = json.loads(facts)
                header = Header._make(tuple(f) if isinstance(f, list) else f for f in fields)
                found[path] = File(path, stamp[0].size, digest, header)
    return found


def _write_cache(described: list[tuple[list[files.Stamp], File]]) -> None:
    rows = [
        (os.fsencode(file.path), str(stamp), json.dumps([file.digest, file.header]))
        for stamp, file in described
    ]
    with suppress(OSError, sqlite3.Error), _cache() as database:
        database.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)
