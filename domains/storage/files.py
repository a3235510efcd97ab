"""Listing and opening a domain's files, whether on a disk or in an object store."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from domains.errors import InputError
from domains.storage import remote


class Stamp(NamedTuple):
    """What changes when a file does. Tools can restore `modified`, but not `changed`."""

    size: int
    modified: int
    changed: int
    inode: int


def locate(path: Path | str) -> str:
    """Make a folder or a URI readable by the functions here, and return its paths' prefix."""
    return remote.mount(path) if isinstance(path, str) else str(path.absolute())


def list_files(root: Path | str) -> list[str]:
    """The relative paths of all files under a folder, less hidden ones. Links are followed."""
    if store := remote.holding(str(root)):
        return sorted(
            name for name in store.sizes_and_times if not any(map(_hidden, name.split("/")))
        )
    root = Path(root)
    if not root.is_dir():
        cause = "is a file, not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {cause}. Set `path` to the folder that holds the data.")
    return sorted(_walk(root, "", frozenset()))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise _unreadable(str(folder), error) from error
    for entry in entries:
        if _hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def ending_with(suffixes: tuple[str, ...], folders: Collection[str]) -> list[str]:
    """The paths of these folders' own files that have one of these suffixes, in any case."""
    found, stores = list[str](), set()
    for folder in folders:
        if store := remote.holding(folder):
            stores.add(store)
            continue
        with suppress(OSError):  # which opening its files then reports
            names = os.listdir(folder)  # noqa: PTH208  (a Path for each takes ten times as long)
            found += (f"{folder}/{name}" for name in names if name.lower().endswith(suffixes))
    for store in stores:
        paths = (f"{store.prefix}/{name}" for name in store.sizes_and_times)
        found += (
            p for p in paths if p.lower().endswith(suffixes) and p.rpartition("/")[0] in folders
        )
    return found


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")


def stamp(path: str) -> Stamp:
    """A file's size, times and inode. Raises `InputError` if it is missing or no ordinary file."""
    if store := remote.holding(path):
        size, modified = store.size_and_time(path)
        return Stamp(size, modified, modified, 0)
    try:
        facts = os.stat(path)  # noqa: PTH116  (building a Path takes longer than the call)
    except OSError as error:
        raise _unreadable(path, error) from error
    if not stat.S_ISREG(facts.st_mode):
        raise InputError(f"{path} is not an ordinary file. Remove it.")
    return Stamp(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino)


def open_file(path: str) -> BufferedReader:
    """Open a local or remote file to read its bytes. Raises `InputError` if that fails."""
    if store := remote.holding(path):
        return store.open(path)
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise _unreadable(path, error) from error


def digest(path: str) -> str:
    """The SHA-256 of a local or remote file."""
    with open_file(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def gdal_name(path: str) -> str:
    """The name under which GDAL opens a file itself, to read it by windows."""
    return str(Path(path).absolute())


@contextmanager
def on_disk(path: str) -> Iterator[str]:
    """Yield the name under which GDAL can open a file, after fetching it if it is remote."""
    store = remote.holding(path)
    with store.fetched(path) if store else nullcontext(path) as local:
        yield gdal_name(local)


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"{path} cannot be opened: {error.strerror}. Check its permissions or link.")
