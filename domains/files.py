"""Every touch of the filesystem that holds a domain's files."""

import os
import stat
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from domains.errors import InputError


class Stamp(NamedTuple):
    """What changes when a file does. Tools can restore `modified`, but not `changed`."""

    size: int
    modified: int
    changed: int
    inode: int


def list_files(root: Path) -> list[str]:
    """The relative paths of all files under a folder, less hidden ones. Links are followed."""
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
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "lost+found"):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def stamp(path: str) -> Stamp:
    try:
        facts = os.stat(path)  # noqa: PTH116  (building a Path takes longer than the call)
    except OSError as error:
        raise _unreadable(path, error) from error
    if not stat.S_ISREG(facts.st_mode):
        raise InputError(f"{path} is not an ordinary file. Remove it.")
    return Stamp(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino)


def open_file(path: str) -> BufferedReader:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise _unreadable(path, error) from error


def gdal_name(path: str) -> str:
    """The name under which GDAL opens a file itself, to read it by windows."""
    return str(Path(path).absolute())


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"{path} cannot be opened: {error.strerror}. Check its permissions or link.")
