"""The store of finished stages.

    store.json                      the format version
    markers/KEY.json                written last: names one attempt, and its files' hashes
    stages/KEY/ATTEMPT/...          what that attempt made
    stages/KEY/checkpoint           the latest state of an unfinished stage
    failures/KEY.json               why the last attempt failed

A stage exists once its marker does. Each attempt has a folder of its own, so two writers never mix.
"""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from domains.errors import InputError, RunError, require_utf8
from domains.storage.cache import cache_folder, cached
from orchestrator.errors import explaining_a_read_only_folder
from orchestrator.stages import Stage, ancestry
from orchestrator.store.markers import Marker, parse_marker
from orchestrator.store.volume import Disk, flush, open_volume

FORMAT = 1
_JOB_COPY = "/runtime_resources/working_dir_files/"
# All that commands write at the top of an output folder, besides store.json.
_FOLDERS = {
    *("stages", "markers", "failures", "commands"),
    *("runs", "trials", "tensorboard", "earlier-searches", "replaced"),
}
_FILES = {
    *("report.html", "runs.parquet", "scores.parquet", "class_iou.parquet"),
    *("study.log", "trials.parquet", "best.yaml", "search.json"),
}


class DamagedError(RunError):
    """A finished stage's files have changed or gone, so that the stage is unfinished again."""

    key = ""

    @classmethod
    def of(cls, key: str, cause: str) -> "DamagedError":
        """Make the error for the stage with this key. `cause` is a sentence with no full stop."""
        error = cls(f"{cause}. `keepseg run` makes that stage again.")
        error.key = key
        return error


class _ChangedError(DamagedError):
    """One file no longer has its hash. Only reading it shows that, so `run` needs it gone."""

    file = ""


class Store:
    """The stages in an output folder. `exists` says whether the location is one yet."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.volume = open_volume(location)
        self._markers: dict[str, Marker] = {}
        self._verified: set[str] = set()
        self._needs_all_files = True
        try:
            header = self.volume.read_json("store.json")
        except OSError as error:
            raise InputError(f"{self.volume}: cannot be read ({error}).") from None
        self.exists = header is not None
        if self.exists:
            require_utf8(self.volume)
        if self.exists and not (isinstance(header, dict) and "format" in header):
            raise InputError(
                f"{self.volume}/store.json is damaged, or is not keepseg's. If the folder holds "
                "keepseg's runs, delete that file, and repeat the `keepseg run` that made them."
            )
        if self.exists and header["format"] != FORMAT:
            raise InputError(
                f"{self.volume} has format {header['format']}, and this keepseg reads format "
                f"{FORMAT}. Upgrade keepseg."
            )

    @classmethod
    def existing(cls, location: str | os.PathLike[str]) -> "Store":
        """Open an output folder, and raise InputError if the location is not one."""
        store = cls(location)
        if not store.exists:
            raise InputError(f"{store.volume} holds no runs. Give the folder that --out named.")
        return store

    def create(self) -> None:
        """Make the folder an output folder, if it is not one yet."""
        self.check_usable()
        if not self.exists:
            with explaining_a_read_only_folder(f"--out {self.volume}"):
                self.volume.write_json("store.json", {"format": FORMAT})
        self.exists = True

    def check_usable(self) -> None:
        """Refuse a place where results would be lost, or would replace other files."""
        require_utf8(self.volume)
        if _JOB_COPY in self.volume.location:
            raise InputError(
                f"--out {self.volume} lies in a Ray job's temporary copy of its folder, and would "
                "be lost with it. Give an object store's URI, or an absolute path on a shared disk."
            )
        if not self.exists:
            with explaining_a_read_only_folder(f"--out {self.volume}"):
                self._check_is_free()

    def _check_is_free(self) -> None:
        """Refuse a new output folder where it would replace, or be mixed with, other files."""
        entries = self.volume.entries()
        if "bundle.json" in entries:
            raise InputError(f"--out {self.volume} is a bundle. Give a folder outside it.")
        taken = sorted(entries.keys() & (_FOLDERS | _FILES))
        # Another command may have just made it, or store.json alone may have been lost.
        if taken and "store.json" not in entries and not any(map(self.marker, self.keys())):
            raise InputError(
                f"--out {self.volume} holds {', '.join(taken)}, which keepseg did not write there "
                "and would replace or add to. Give another folder."
            )
        if isinstance(self.volume, Disk) and (outer := enclosing_store(self.volume.path)):
            raise InputError(
                f"--out {self.volume} lies in a part of the output folder {outer}, which "
                "`keepseg clean` may delete. Give a folder beside that one."
            )

    def keys(self) -> set[str]:
        """The stages that have a marker, from one listing."""
        return set(self.volume.json_names("markers"))

    def trust_markers(self) -> None:
        """From now on, count a stage as finished even if it has lost files.

        This is for a command that makes no stage: `open` still checks the files that it reads.
        """
        self._needs_all_files = False

    def marker(self, key: str) -> Marker | None:
        """The stage's marker, or None if it is unfinished or its files have been deleted."""
        if key not in self._markers:
            marker = self.written(key)
            if marker is None or (self._needs_all_files and self._lacking(marker, marker["files"])):
                return None
            self._markers[key] = marker
        return self._markers[key]

    def written(self, key: str) -> Marker | None:
        """The stage's marker if it can be read, whatever has become of the stage's files."""
        return self._markers.get(key) or self._read_marker(key)

    def _read_marker(self, key: str) -> Marker | None:
        marker = parse_marker(self.volume.read(f"markers/{key}.json") or b"")
        return marker if marker and marker["key"] == key else None

    def finished(self, key: str) -> Marker:
        """The stage's marker. Raises DamagedError if the stage is not finished."""
        marker = self.marker(key)
        if marker is None:
            raise DamagedError.of(key, f"{key} is damaged, or has gone from {self.volume}")
        return marker

    def facts(self, key: str) -> dict[str, Any]:
        """The facts that a finished stage's work returned, such as its number of `patches`."""
        return self.finished(key)["facts"]

    def still_needed(self, goals: Iterable[Stage]) -> list[Stage]:
        """The unfinished stages that must be made to finish these goals, parents first."""
        return ancestry(list(goals), skip=lambda stage: self.marker(stage.key) is not None)

    def open_file(self, key: str, name: str) -> pa.NativeFile:
        """Open one file of a finished stage where it lies, without copying or hashing it."""
        file = f"{self.finished(key)['folder']}/{name}"
        try:
            return self.volume.filesystem.open_input_file(f"{self.volume.root}/{file}")
        except FileNotFoundError:
            raise DamagedError.of(key, f"{self.volume.address_of(file)} has gone") from None

    def forget(self) -> None:
        """Read markers afresh from now on, since another process may have dropped a stage."""
        self._markers.clear()

    def forget_dropped(self) -> None:
        """As `forget`, but only for the stages whose markers have gone. It takes one listing."""
        for key in self._markers.keys() - self.keys():
            del self._markers[key]

    def drop(self, key: str) -> None:
        """Delete a stage: its marker first, then the note of its failure and all its files."""
        self._markers.pop(key, None)
        self.volume.remove(f"markers/{key}.json")
        self.volume.remove(f"failures/{key}.json")
        self.volume.remove_folder(f"stages/{key}")

    @contextmanager
    def attempt(self, key: str) -> Iterator[Path]:
        """An empty local folder for a stage's files. It is lost unless `commit` is given it.

        An input's file that proves meanwhile to have changed is deleted, so that its stage is made
        again. That stage's other files stay.
        """
        try:
            with self._new_folder(key) as folder:
                yield folder
        except _ChangedError as error:
            self._markers.pop(error.key, None)
            self.volume.remove(error.file)
            cause = f"{error.file} has changed since it was written"
            raise DamagedError.of(error.key, cause) from None

    @contextmanager
    def _new_folder(self, key: str) -> Iterator[Path]:
        if isinstance(self.volume, Disk):
            name = f"stages/{key}/{uuid.uuid4().hex[:12]}"
            (self.volume.path / name).mkdir(parents=True)
            try:
                yield self.volume.path / name
            finally:
                if (self.marker(key) or {}).get("folder") != name:
                    self.volume.remove_folder(name)
        else:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
                folder = Path(scratch, uuid.uuid4().hex[:12])
                folder.mkdir()
                yield folder

    def commit(self, key: str, folder: Path, manifest: dict[str, Any]) -> None:
        """Finish a stage: store the files in an attempt's folder, and then write its marker.

        The marker holds the files' hashes and `manifest`. If there is a marker already, that one
        stays.
        """
        name = f"stages/{key}/{folder.name}"
        files = {}
        for file in sorted(folder.iterdir()):
            files[file.name] = {"size": file.stat().st_size, "sha256": sha256(file)}
            if isinstance(self.volume, Disk):
                flush(file)
            else:
                self.volume.upload(file, f"{name}/{file.name}")
        if self.marker(key) is None:  # else another command has finished first
            marker = {"format": FORMAT, "key": key, "folder": name, "files": files, **manifest}
            self.volume.write_json(f"markers/{key}.json", marker)
            self._verified.update(f"{name}/{file}" for file in files)
        self.volume.remove(f"stages/{key}/checkpoint")
        self.volume.remove(f"failures/{key}.json")

    @contextmanager
    def open(
        self, key: str, cache_limit: float = float("inf"), only: str | None = None
    ) -> Iterator[Path]:
        """A local folder with the stage's files, or `only` one, checked against their hashes.

        After `trust_markers`, a stage that is deleted meanwhile raises InputError. Readers pass
        over a damaged stage, and must not over one that was sound when they began.
        """
        marker = self.finished(key)
        try:
            with self._local_folder(marker, cache_limit, only) as folder:
                yield folder
        except (DamagedError, OSError):
            if self._needs_all_files or self._read_marker(key) == marker:
                raise
            raise self.deleted_meanwhile(f"stage {key}") from None

    def deleted_meanwhile(self, what: str) -> InputError:
        """The error for a run or a stage that has gone since this command began to read it."""
        return InputError(
            f"another command deleted {what} from {self.volume} while this one was reading it."
        )

    @contextmanager
    def _local_folder(self, marker: Marker, cache_limit: float, only: str | None) -> Iterator[Path]:
        key, name = marker["key"], marker["folder"]
        files = [file for file in marker["files"] if only in (None, file)]
        if isinstance(self.volume, Disk):
            unchecked = [file for file in files if f"{name}/{file}" not in self._verified]
            self._check_sizes(marker, unchecked)
            self._check_hashes(marker, unchecked, self.volume.path / name)
            self._verified.update(f"{name}/{file}" for file in files)
            yield self.volume.path / name
            return

        def fetch(folder: Path) -> None:
            self._check_sizes(marker, files)
            for file in files:
                self.volume.download(f"{name}/{file}", folder / file)
            self._check_hashes(marker, files, folder)

        size = sum(marker["files"][file]["size"] for file in files)
        part = f"-{Path(only).stem}" if only and len(marker["files"]) > 1 else ""
        with cached(f"stages/{key}-{Path(name).name}{part}", size, cache_limit, fetch) as folder:
            yield folder

    def _lacking(self, marker: Marker, names: Collection[str]) -> list[str]:
        sizes = self.volume.files(marker["folder"]) if names else {}
        return [name for name in names if sizes.get(name) != marker["files"][name]["size"]]

    def _check_sizes(self, marker: Marker, names: Collection[str]) -> None:
        for name in self._lacking(marker, names):
            file = self.volume.address_of(f"{marker['folder']}/{name}")
            raise DamagedError.of(marker["key"], f"{file} is damaged, or has gone")

    def _check_hashes(self, marker: Marker, names: Collection[str], folder: Path) -> None:
        for name in names:
            if sha256(folder / name) != marker["files"][name]["sha256"]:
                file = f"{marker['folder']}/{name}"
                error = _ChangedError(
                    f"{self.volume.address_of(file)} has changed since it was written. Restore "
                    "it, or move it away so that `keepseg run` makes that stage again."
                )
                error.key, error.file = marker["key"], file
                raise error


def enclosing_store(path: Path) -> Path | None:
    """The output folder in one of whose own parts, such as `runs/`, this path lies."""
    parts = (each for each in (path.resolve(), *path.resolve().parents) if each.name in _FOLDERS)
    return next((each.parent for each in parts if (each.parent / "store.json").is_file()), None)


def sha256(path: Path) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
