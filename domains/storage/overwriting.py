"""The rule for the files that commands write: replace only keepseg's own, and only if unedited.

A writer puts `BLANK_SEAL` in its file's metadata, and the hash of all the other bytes then takes
the place of the zeros. So the proof moves with the file, and any edit breaks it.
"""

import hashlib
import mmap
import re
import tempfile
import uuid
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from domains.errors import InputError

SEAL_KEY = "keepseg"
"""The metadata key that holds the seal, in formats whose metadata has keys."""
BLANK_SEAL = "keepseg-sha256:" + "0" * 64

_SEAL = re.compile(rb"keepseg-sha256:[0-9a-f]{64}")
_PNG_CHUNK = f"tEXt{SEAL_KEY}\0".encode()


def sealed(content: bytes) -> bytes:
    """The content, with its blank seal filled in."""
    place, seal = _work_out_seal(content)
    return content[: place.start] + seal + content[place.stop :]


def is_sealed(content: bytes | mmap.mmap) -> bool:
    """Whether the content has a seal that matches its other bytes, as keepseg wrote it."""
    if not _SEAL.search(content):
        return False
    place, seal = _work_out_seal(content)
    return content[place] == seal


def is_unedited(path: Path, holding: str = "") -> bool:
    """Whether keepseg wrote this file, nothing has changed it since, and it holds this text."""
    try:
        with _mapped(path) as content:
            return content.find(holding.encode()) >= 0 and is_sealed(content)
    except (OSError, ValueError):  # an empty file cannot be mapped
        return False


def refuse_losses(
    paths: Iterable[Path], force: bool, is_ours: Callable[[Path], bool] = is_unedited
) -> None:
    """Raise `InputError` if writing these paths would destroy something of the user's.

    A file may be replaced if `is_ours` accepts it, or with `force`. A link needs `force`. A folder
    or a device is never replaced.
    """
    lost = []
    for path in paths:
        try:
            link, taken = path.is_symlink(), path.exists()
            if taken and not path.is_file():
                kind = "a folder" if path.is_dir() else "no ordinary file"
                raise InputError(f"{path} is {kind}. Move it, or write elsewhere.")
            if not force and (link or (taken and not is_ours(path))):
                lost.append(path)
        except OSError as error:
            raise _unwritable(path, error) from None
    if lost:
        raise would_be_lost(f"{lost[0]} and {len(lost) - 1:,} more" if lost[1:] else lost[0])


def would_be_lost(what: object) -> InputError:
    """The error that refuses to replace `what`."""
    return InputError(
        f"{what} would be lost: keepseg replaces only its own output, and only while unedited. "
        "Move it, write elsewhere, or add --force."
    )


def claim(paths: Collection[Path], force: bool) -> None:
    """Before any work, check that these files may be written, and make their folders."""
    refuse_losses(paths, force)
    make_folders(paths)


def make_folders(paths: Iterable[Path]) -> None:
    """Make the folders that these files go in. Raises InputError for one that is not writable."""
    for folder in dict.fromkeys(path.parent for path in paths):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise _unwritable(folder, error) from None


@contextmanager
def replacing(path: Path, force: bool) -> Iterator[Path]:
    """Yield a hidden file to write, which is then sealed and renamed to `path`.

    `refuse_losses` is checked again then, since the path may have been saved to meanwhile. A file
    written with no `BLANK_SEAL` counts as the user's from the start.
    """
    # GDAL opens a GeoPackage only by that suffix.
    draft = path.with_name(f".{uuid.uuid4().hex}.draft" + ".gpkg" * (path.suffix == ".gpkg"))
    try:
        yield draft
        with _mapped(draft) as content:
            found = _work_out_seal(content) if _SEAL.search(content) else None
        if found:
            place, seal = found
            with draft.open("r+b") as file:
                file.seek(place.start)
                file.write(seal)
        refuse_losses([path], force)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(path: Path, content: bytes, force: bool) -> None:
    """Write bytes to a file through `replacing`. Raises `InputError` if that fails."""
    try:
        with replacing(path, force) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise _unwritable(path, error) from None


def _work_out_seal(content: bytes | mmap.mmap) -> tuple[slice, bytes]:
    """Where the seal lies, and the bytes that belong there."""
    found = _SEAL.search(content)
    assert found
    start, stop = found.span()
    # A PNG chunk ends with a checksum, which has to change with the seal.
    in_png = content[start - len(_PNG_CHUNK) : start] == _PNG_CHUNK
    stop += 4 * in_png
    with memoryview(content) as view:
        digest = hashlib.sha256(view[:start])
        digest.update(view[stop:])
    seal = (BLANK_SEAL.rstrip("0") + digest.hexdigest()).encode()
    checksum = zlib.crc32(_PNG_CHUNK + seal).to_bytes(4) if in_png else b""
    return slice(start, stop), seal + checksum


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror}. Write elsewhere.")
