"""The output folder as named files, on a local disk or on any other `pyarrow.fs` filesystem."""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyarrow import fs

from domains.errors import InputError, redact
from domains.storage.outages import open_filesystem, retrying


def open_volume(location: str | os.PathLike[str]) -> "Volume":
    """Open a path or a URI: as a `Disk` if it is local, and otherwise as an object store."""
    location = os.fspath(location)
    if "://" not in location:
        return Disk(Path(location).expanduser().absolute())
    try:
        filesystem, root = open_filesystem(location)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{location}: {error}") from None
    if isinstance(filesystem, fs.LocalFileSystem):
        return Disk(Path(root))
    return Volume(location, filesystem, root.rstrip("/"))


class Volume:
    """Files by their names under one root, on an object store. `Disk` is the local kind.

    There a file appears whole or not at all, and there is no rename or lock.
    """

    def __init__(self, location: str, filesystem: fs.FileSystem, root: str) -> None:
        self.location = location
        self.filesystem = filesystem
        self.root = root

    def __str__(self) -> str:
        return redact(self.location)

    def address_of(self, name: str) -> str:
        """A file's path or URI, for the user."""
        base, mark, options = str(self).partition("?")
        return f"{base.rstrip('/')}/{name}{mark}{options}"

    def _request[T](self, call: Callable[..., T], *arguments: Any) -> T:
        return retrying(str(self), lambda: call(*arguments))

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        return self._request(self._read, f"{self.root}/{name}")

    def _read(self, path: str) -> bytes | None:
        """Arrow asks an object's size and then reads that much, so one replaced between is cut."""
        while True:
            try:
                with self.filesystem.open_input_stream(path, None) as stream:
                    content = stream.read()
            except (FileNotFoundError, NotADirectoryError):
                return None
            except OSError:
                if self.filesystem.get_file_info(path).type != fs.FileType.NotFound:
                    raise
                return None
            if self.filesystem.get_file_info(path).size == len(content):
                return content

    def write(self, name: str, content: bytes) -> None:
        """Store a file, in place of any that has this name."""
        self._request(self._write, f"{self.root}/{name}", content)

    def _write(self, path: str, content: bytes) -> None:
        with self.filesystem.open_output_stream(path, None) as stream:
            stream.write(content)

    def append(self, name: str, content: bytes) -> None:
        """Add to the end of a file, by reading it and writing it whole. A missing one is made."""
        self.write(name, (self.read(name) or b"") + content)

    def read_json(self, name: str) -> Any:
        """Parse a JSON file, or return None if there is none. A damaged one raises InputError."""
        content = self.read(name)
        try:
            return None if content is None else json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self}/{name} is damaged ({error}). Delete it, and run again."
            ) from None

    def write_json(self, name: str, value: Any) -> None:
        """Store a value as an indented JSON file."""
        self.write(name, json.dumps(value, indent=1).encode())

    def files(self, folder: str) -> dict[str, int]:
        """The size of each file under a folder, by its name from there."""
        base = f"{self.root}/{folder}".rstrip("/")
        found = self._list(base, recursive=True)
        return {info.path[len(base) + 1 :]: info.size for info in found if info.is_file}

    def entries(self, folder: str = "") -> dict[str, bool]:
        """Whether each thing directly in a folder is a file, by its name."""
        found = self._list(f"{self.root}/{folder}".rstrip("/"), recursive=False)
        return {info.base_name: info.is_file for info in found}

    def _list(self, path: str, *, recursive: bool) -> list[fs.FileInfo]:
        """What a folder holds, or nothing if it is missing.

        Arrow lists a folder and, if that fails, asks whether it exists. So it raises for one that
        was made in between, which a second listing finds.
        """
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        with suppress(FileNotFoundError):
            return self._request(self.filesystem.get_file_info, selector)
        return self._request(self.filesystem.get_file_info, selector)

    def json_names(self, folder: str) -> list[str]:
        """The JSON files directly in a folder, without their ending."""
        names = (n for n, is_file in self.entries(folder).items() if is_file and n[0] != ".")
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def remove(self, name: str) -> None:
        """Delete a file, if it exists."""
        with suppress(FileNotFoundError):
            self._request(self.filesystem.delete_file, f"{self.root}/{name}")

    def remove_folder(self, folder: str) -> None:
        """Delete a folder and all that it holds, if it exists."""
        with suppress(FileNotFoundError):
            self._request(self.filesystem.delete_dir, f"{self.root}/{folder}")

    def upload(self, source: Path, name: str) -> None:
        """Copy a local file into the volume, under this name."""
        self._request(_copy, fs.LocalFileSystem(), source, self.filesystem, f"{self.root}/{name}")

    def download(self, name: str, target: Path) -> None:
        """Copy the file with this name to a local path."""
        self._request(_copy, self.filesystem, f"{self.root}/{name}", fs.LocalFileSystem(), target)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Keep other processes out, where the filesystem can. This only saves repeated work."""
        yield


class Disk(Volume):
    """A local or mounted folder, whose files can be read in place."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), fs.LocalFileSystem(), str(path))
        self.path = path

    def address_of(self, name: str) -> str:
        """A file's full path."""
        return str(self.path / name)

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        """Write a temporary file, flush it and rename it, so that no reader sees half a file."""
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            draft.write_bytes(content)
            flush(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def append(self, name: str, content: bytes) -> None:
        """Add to the end of a file in place. A missing one is made."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("ab") as file:
            file.write(content)

    def remove_folder(self, folder: str) -> None:
        """Delete as much of a folder as can be deleted, and ignore errors."""
        shutil.rmtree(self.path / folder, ignore_errors=True)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Wait for an exclusive lock on this file and hold it, if the filesystem has locks."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("a") as file:
            with suppress(OSError):  # some network filesystems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _copy(origin: Any, source: str | Path, destination: Any, target: str | Path) -> None:
    """Copy a file from one filesystem to another, and close both ends.

    `fs.copy_files` leaves closing to a destructor, which ignores a failure to store the file.
    """
    with (
        origin.open_input_stream(str(source), None) as reading,
        destination.open_output_stream(str(target), None) as writing,
    ):
        shutil.copyfileobj(reading, writing, 2**23)


def flush(path: Path) -> None:
    """Wait until the file would survive a power cut."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
