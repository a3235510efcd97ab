"""Data under a URI, on any `pyarrow.fs` filesystem."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from domains.cache import cached
from domains.errors import InputError

_CACHE_BYTES = 20 * 2**30

# A file's path is its URI without credentials or options. Those are looked up here by its prefix.
_mounted: dict[str, "Remote"] = {}


def mount(uri: str) -> str:
    """Make the files under a URI readable in this process, and return their paths' prefix."""
    store = Remote(uri)
    _mounted[store.prefix] = store
    return store.prefix


def holding(path: str) -> "Remote | None":
    prefixes = [p for p in _mounted if f"{path}/".startswith(f"{p}/")] if "://" in path else []
    return _mounted[max(prefixes, key=len)] if prefixes else None


class Remote:
    def __init__(self, uri: str) -> None:
        from pyarrow import fs

        with _explaining(uri):
            self._filesystem, root = fs.FileSystem.from_uri(uri)
        self._scheme = f"{uri.partition('://')[0]}://"
        self._root = root.rstrip("/")
        self.prefix = self._scheme + self._root

    @cached_property
    def sizes_and_times(self) -> dict[str, tuple[int, int]]:
        """By each file's name under the prefix, from one listing."""
        from pyarrow import fs

        with _explaining(self.prefix):
            found = self._filesystem.get_file_info(fs.FileSelector(self._root, recursive=True))
        start = len(self._root) + 1
        return {
            info.path[start:]: (info.size, info.mtime_ns or 0) for info in found if info.is_file
        }

    def size_and_time(self, path: str) -> tuple[int, int]:
        name = path[len(self.prefix) + 1 :]
        if name not in self.sizes_and_times:
            raise InputError(f"{path} has gone. Run the command again.")
        return self.sizes_and_times[name]

    def open(self, path: str) -> io.BufferedReader:
        with _explaining(path):
            file = self._filesystem.open_input_file(path.removeprefix(self._scheme))
        return io.BufferedReader(file, 2**20)

    @contextmanager
    def fetched(self, path: str) -> Iterator[str]:
        """A local copy, for GDAL, which opens a file again for each window that it reads."""
        from pyarrow import fs

        size, modified = self.size_and_time(path)
        name = hashlib.sha256(f"{path} {size} {modified}".encode()).hexdigest()

        def fetch(folder: Path) -> None:
            source = path.removeprefix(self._scheme)
            fs.copy_files(source, str(folder / "file"), self._filesystem, fs.LocalFileSystem())

        with cached(f"scenes/{name}", size, _CACHE_BYTES, fetch) as folder:
            yield str(folder / "file")


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Check the URI and credentials."
        ) from None
