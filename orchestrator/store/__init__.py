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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from domains.cache import cache_folder, cached
from domains.errors import InputError
from orchestrator.store.volume import Disk, flush, open_volume

FORMAT = 1
_JOB_COPY = "/runtime_resources/working_dir_files/"

Marker = dict[str, Any]


class DamagedError(RuntimeError):
    pass


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.volume = open_volume(location)
        self._markers: dict[str, Marker] = {}
        self._verified: set[str] = set()
        try:
            header = self.volume.read_json("store.json")
        except OSError as error:
            raise InputError(f"{self.volume}: cannot be read ({error}).") from None
        self.exists = header is not None
        if self.exists and header.get("format") != FORMAT:
            raise InputError(
                f"{self.volume} has format {header.get('format')}, and this keepseg reads format "
                f"{FORMAT}. Upgrade keepseg."
            )

    @classmethod
    def existing(cls, location: str | os.PathLike[str]) -> "Store":
        store = cls(location)
        if not store.exists:
            raise InputError(f"{store.volume} holds no runs. Give the folder that --out named.")
        return store

    def create(self) -> None:
        if _JOB_COPY in self.volume.location:
            raise InputError(
                f"--out {self.volume} lies in a Ray job's temporary copy of its folder, and would "
                "be lost with it. Give an object store's URI, or an absolute path on a shared disk."
            )
        try:
            if not self.exists:
                self.volume.write_json("store.json", {"format": FORMAT})
        except OSError as error:
            cause = error.strerror or error
            raise InputError(
                f"--out {self.volume}: {cause}. Give a folder you can write to."
            ) from None
        self.exists = True

    def keys(self) -> set[str]:
        """The stages that have a marker, from one listing."""
        return set(self.volume.json_names("markers"))

    def marker(self, key: str) -> Marker | None:
        """The stage's marker, or None if it is unfinished or its files have been deleted."""
        if key not in self._markers:
            marker = self.volume.read_json(f"markers/{key}.json")
            if marker is None or not self._whole(marker):
                return None
            self._markers[key] = marker
        return self._markers[key]

    def finished(self, key: str) -> Marker:
        marker = self.marker(key)
        if marker is None:
            raise DamagedError(f"{key} has gone from {self.volume}. Run the command again.")
        return marker

    def facts(self, key: str) -> dict[str, Any]:
        return self.finished(key)["facts"]

    def drop(self, key: str) -> None:
        self._markers.pop(key, None)
        self.volume.remove(f"markers/{key}.json")
        self.volume.remove(f"failures/{key}.json")
        self.volume.remove_folder(f"stages/{key}")

    @contextmanager
    def attempt(self, key: str) -> Iterator[Path]:
        """An empty local folder for a stage's files. It is lost unless `commit` is given it."""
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
            self._verified.add(name)
        self.volume.remove(f"stages/{key}/checkpoint")
        self.volume.remove(f"failures/{key}.json")

    @contextmanager
    def open(self, key: str, cache_limit: float = float("inf")) -> Iterator[Path]:
        """A local folder that holds the stage's files, checked against their hashes."""
        marker = self.finished(key)
        name, files = marker["folder"], marker["files"]
        if isinstance(self.volume, Disk):
            if name not in self._verified:
                self._verify(marker, self.volume.path / name)
                self._verified.add(name)
            yield self.volume.path / name
            return

        def fetch(folder: Path) -> None:
            for file in files:
                self.volume.download(f"{name}/{file}", folder / file)
            self._verify(marker, folder)

        size = sum(file["size"] for file in files.values())
        with cached(f"stages/{key}-{Path(name).name}", size, cache_limit, fetch) as folder:
            yield folder

    def _whole(self, marker: Marker) -> bool:
        folder, files = marker["folder"], marker["files"]
        # A marker may come from anyone's store, and must not lead outside it.
        names = [*folder.split("/"), *files]
        if any(name in ("", "..") or "/" in name for name in names):
            return False
        sizes = self.volume.files(folder) if files else {}
        return all(sizes.get(name) == file["size"] for name, file in files.items())

    def _verify(self, marker: Marker, folder: Path) -> None:
        for name, file in marker["files"].items():
            if sha256(folder / name) != file["sha256"]:
                self.drop(marker["key"])
                raise DamagedError(
                    f"{marker['folder']}/{name} had changed since it was written, so that stage "
                    "has been dropped. Run the command again to remake it."
                )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
