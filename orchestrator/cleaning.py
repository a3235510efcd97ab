"""`clean`: freeing an output folder's space."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from domains.errors import InputError, suggest
from domains.patches.compression import COMPRESSED
from orchestrator.console import say
from orchestrator.report import write_report
from orchestrator.results.provenance import began_from_hub
from orchestrator.results.record_format import Record
from orchestrator.results.records import read_records, stages_of
from orchestrator.results.result import write_tables
from orchestrator.stages import Pretrained
from orchestrator.store import DamagedError, Store
from orchestrator.store.commands import announce, live_commands
from orchestrator.store.markers import Marker
from orchestrator.store.memory import PICKS, POSITION
from orchestrator.store.reader import POOL, ROUTER, STATE, WEIGHTS

_KEY = re.compile(r"[a-z]+-[0-9a-f]{32}")
_ATTEMPT_FILES = (
    *(WEIGHTS, STATE, POSITION, PICKS, POOL, ROUTER, COMPRESSED),
    *("images.bin", "masks.bin", "index.json", "places.npy", "preview.png"),
)
_STAGE_FILE = re.compile(
    r"lock|checkpoint|\.[0-9a-f]{32}\.draft"
    rf"|[0-9a-f]{{12}}/({'|'.join(map(re.escape, _ATTEMPT_FILES))})"
)
_COMMAND = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Cleaned:
    """How many unused stages `clean` deleted and how many bytes it freed, or in a dry run would."""

    stages: int
    bytes: int


def clean(
    out: str | os.PathLike[str], forget: Sequence[str] = (), dry_run: bool = False
) -> Cleaned:
    """Delete the stages that no recorded run or trial uses, and what failed attempts left.

    A file that keepseg did not write is never deleted, nor is the stage that it lies in. A stage
    that is kept loses another attempt's files only once its own are known to be sound.
    """
    store = Store.existing(out)
    volume = store.volume
    with announce(store, "clean") as command:
        if command.others():
            raise InputError(
                f"{volume} is in use by another command. Clean it when that has ended."
            )
        runs = {record["run"]: record for record in read_records(store)}
        for name in set(forget) - runs.keys():
            raise InputError(f"--forget: {volume} has no run '{name}'. {suggest(name, runs)}")
        kept = [record for name, record in runs.items() if name not in forget]
        kept += read_records(store, "trials")
        used = stages_of(kept)

        files = volume.files("stages")
        files = {name: n for name, n in files.items() if _KEY.fullmatch(_key_of(name))}
        stored = {_key_of(name) for name in files} | store.keys()
        spare = {name for name in files if _is_spare(store, name)}
        untidy = {_key_of(name) for name in spare}
        doubtful = {key for key in untidy if not _is_sound(store, key)}
        used |= _hub_weights_of(store, kept, stored, blind=bool(used & doubtful))
        for name in [name for name in files if not _is_ours(store, name)]:
            say(f"Left {volume}/stages/{name} and its stage: keepseg did not write that file.")
            used.add(_key_of(name))
            del files[name]
        for key in sorted(used & doubtful):
            say(f"Left {volume}/stages/{key}: it is unfinished or damaged, and may be needed.")
        unused = set(filter(_KEY.fullmatch, stored - used))
        leftovers = {name for name in spare & files.keys() if _key_of(name) not in doubtful}
        freed = sum(n for name, n in files.items() if name in leftovers or _key_of(name) in unused)
        if not dry_run:
            for name in forget:
                volume.remove(f"runs/{name}.json")
            for key in unused:
                store.drop(key)
            for name in leftovers:
                volume.remove(f"stages/{name}")
            for name in set(volume.json_names("commands")) - live_commands(store).keys():
                if _COMMAND.fullmatch(name):
                    volume.remove(f"commands/{name}.json")
            if forget:  # nothing else changes the results
                write_tables(store)
            write_report(store)
    return Cleaned(len(unused), freed)


def _key_of(name: str) -> str:
    """The key of the stage that a file under `stages/` lies in."""
    return name.partition("/")[0]


def _hub_weights_of(store: Store, records: list[Record], stored: set[str], blind: bool) -> set[str]:
    """The keys of the stored hub weights that these runs began from, or may have.

    They are kept, since the hub may give a later seed other weights under the same name. `blind`
    says that some of the runs' markers, which would tell, may have been lost.
    """

    def needed(marker: Marker | None) -> bool:
        return blind or not marker or began_from_hub(store, records, marker["settings"])

    fetched = (key for key in stored if key.startswith(f"{Pretrained.kind}-"))
    return {key for key in fetched if records and needed(store.written(key))}


def _is_ours(store: Store, name: str) -> bool:
    """Whether a file under `stages/` has a name that stages write, and is known to its marker."""
    key, _, rest = name.partition("/")
    folder, _, file = f"stages/{name}".rpartition("/")
    marker = store.written(key)
    if marker and marker["folder"] == folder:
        return file in marker["files"]
    return bool(_STAGE_FILE.fullmatch(rest))


def _is_spare(store: Store, name: str) -> bool:
    """Whether a file is neither a finished stage's own, nor an unfinished one's checkpoint."""
    key, _, rest = name.partition("/")
    marker = store.marker(key)
    if marker is None:
        return rest not in ("checkpoint", "lock")
    return rest != "lock" and not f"stages/{name}".startswith(f"{marker['folder']}/")


def _is_sound(store: Store, key: str) -> bool:
    """Whether a stage is finished, and its files still have their hashes."""
    with suppress(DamagedError), store.open(key):
        return True
    return False
