"""The commands at work on an output folder. Each keeps a note there, which the others read."""

import json
import platform
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from domains.errors import InputError, OutageError
from orchestrator.console import say
from orchestrator.errors import explaining_a_read_only_folder
from orchestrator.store import Store

# A command on another machine that has been silent for this long is taken for dead.
_SILENCE_SECONDS = 300.0
_RENEWAL_SECONDS = 60.0
_NOTE_SECONDS = 2.0
# This process's commands that have ended. An outage may have kept one from removing its note.
_ended: set[str] = set()


class Command:
    """This process's work on a folder. `verb` is `run`, `search`, `report` or `clean`."""

    def __init__(self, store: Store, verb: str) -> None:
        self.store = store
        self.name = uuid.uuid4().hex
        process = psutil.Process()
        self._noted_at = 0.0
        self._state: dict[str, Any] = {}
        self._identity = {
            "verb": verb,
            "host": platform.node(),
            "pid": process.pid,
            "born": process.create_time(),
        }

    def write_note(self) -> None:
        """Write the note that says who this command is, that it is alive, and its latest state."""
        note = {**self._identity, "updated": time.time(), **self._state}
        self.store.volume.write_json(f"commands/{self.name}.json", note)

    def refresh_note(self, **state: Any) -> None:
        """Note this state, at most every two seconds. A full disk is left for a stage to report."""
        self._state = state
        if time.monotonic() - self._noted_at > _NOTE_SECONDS:
            with suppress(OSError):
                self.write_note()
            self._noted_at = time.monotonic()

    def renew_note_until(self, ended: threading.Event) -> None:
        """Keep the note fresh for other machines. Errors are left for the work to report."""
        while not ended.wait(_RENEWAL_SECONDS):
            with suppress(OSError, OutageError, InputError):
                self.write_note()
                if ended.is_set():  # meanwhile, since an outage can hold a write for minutes
                    self.remove_note()

    def remove_note(self) -> None:
        """Delete the note, if the folder can be reached."""
        with suppress(OSError, OutageError):
            self.store.volume.remove(f"commands/{self.name}.json")

    def wait_for_clean(self) -> None:
        """Return once no other command is cleaning the folder."""
        said = False
        while any(note["verb"] == "clean" for note in self.others()):
            if not said:
                say(f"Waiting for `keepseg clean` to end in {self.store.volume}.")
                said = True
            time.sleep(0.2)

    def others(self) -> list[dict[str, Any]]:
        """The notes of the other commands that are at work on the folder."""
        return [note for name, note in live_commands(self.store).items() if name != self.name]


@contextmanager
def announce(store: Store, verb: str) -> Iterator[Command]:
    """Keep a command's note in the folder during the block, first waiting for any `clean` to end.

    The note is written before others are looked for, so of any two commands, one sees the other.
    A `clean` may have deleted stages until then, so ask only within the block what is finished.
    """
    command, ended = Command(store, verb), threading.Event()
    with explaining_a_read_only_folder(store.volume.address_of("commands")):
        command.write_note()
    try:
        threading.Thread(target=command.renew_note_until, args=[ended], daemon=True).start()
        if verb != "clean":
            command.wait_for_clean()
        store.forget_dropped()
        yield command
    finally:
        _ended.add(command.name)
        ended.set()
        command.remove_note()


def live_commands(store: Store) -> dict[str, dict[str, Any]]:
    """The note of each command that is at work, by its name."""
    live = {}
    for name in set(store.volume.json_names("commands")) - _ended:
        content = store.volume.read(f"commands/{name}.json") or b""
        with suppress(ValueError, LookupError, TypeError):  # a damaged note is no live command's
            if _alive(note := json.loads(content)):
                live[name] = note
    return live


def _alive(note: dict[str, Any]) -> bool:
    if note["host"] != platform.node():
        return time.time() - note["updated"] < _SILENCE_SECONDS
    try:
        process = psutil.Process(note["pid"])
        return abs(process.create_time() - note["born"]) < 2 and process.status() != "zombie"
    except psutil.Error:
        return False
