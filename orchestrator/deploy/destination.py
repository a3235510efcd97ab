"""The folder that `predict` writes to, on a disk or in an object store."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from domains.storage.overwriting import is_unedited, make_folders, refuse_losses, would_be_lost
from orchestrator.store.volume import Disk, open_volume


class Destination:
    """Files by their names under a folder or a URI. `path` is None for an object store."""

    def __init__(self, location: str) -> None:
        self._volume = open_volume(location)
        self.path = self._volume.path if isinstance(self._volume, Disk) else None

    def address(self, name: Path) -> Path | str:
        """A file's path, or its URI without credentials."""
        return self.path / name if self.path else self._volume.address_of(name.as_posix())

    @cached_property
    def _present(self) -> set[str]:
        return set(self._volume.files(""))

    def has(self, name: Path) -> bool:
        """Whether the file is there."""
        return (self.path / name).exists() if self.path else name.as_posix() in self._present

    def finished(self, origins: dict[Path, str], force: bool) -> set[Path]:
        """Those of these files that are there, unedited, and were made from their origin.

        Raises:
            InputError: If to write the others would lose a user's file.
        """
        if folder := self.path:
            files = (name for name in origins if not (folder / name).is_symlink())
            done = {name for name in files if is_unedited(folder / name, origins[name])}
            refuse_losses((folder / name for name in origins if name not in done), force)
            return done
        done = set()
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "copy")
            for name in (name for name in origins if name.as_posix() in self._present):
                self._volume.download(name.as_posix(), copy)
                if is_unedited(copy, origins[name]):
                    done.add(name)
                elif not (force or is_unedited(copy)):
                    raise would_be_lost(self.address(name))
        return done

    def prepare(self, names: Sequence[Path]) -> None:
        """Make the folders that these files go in, if it has folders."""
        make_folders([self.path / name for name in names] if self.path else [])

    @contextmanager
    def writing(self, names: Sequence[Path]) -> Iterator[Path]:
        """Yield the local folder to write these files under. They are uploaded if it is remote."""
        if self.path:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as scratch:
            make_folders([scratch / name for name in names])
            yield Path(scratch)
            for name in names:
                self._volume.upload(scratch / name, name.as_posix())
