"""Commands that are at work on one output folder at the same time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from domains.errors import InputError
from orchestrator import cleaning
from orchestrator.cli import app
from orchestrator.store import Store, commands
from orchestrator.store.commands import announce, live_commands
from tests import tiny


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.create()
    return store


def verbs(store):
    return sorted(note["verb"] for note in live_commands(store).values())


def test_clean_removes_dead_notes_and_leaves_that_of_a_waiting_run(store, tmp_path, monkeypatch):
    store.volume.write(f"commands/{'0' * 32}.json", b"{")
    cleaned, read_records = threading.Event(), cleaning.read_records

    def run():
        with announce(store, "run"):
            cleaned.wait(60)

    def start_a_run(*arguments):
        if verbs(store) == ["clean"]:
            pool.submit(run)
            tiny.wait_for(lambda: "run" in verbs(store), seconds=60)
        return read_records(*arguments)

    monkeypatch.setattr(cleaning, "read_records", start_a_run)
    with ThreadPoolExecutor(1) as pool:
        cleaning.clean(tmp_path)
        left = verbs(store), len(store.volume.json_names("commands"))
        cleaned.set()
    assert left == (["run"], 1)


@pytest.mark.parametrize("step", ["draw_report", "files.save_figures"])
def test_clean_refuses_while_a_report_is_drawn(store, tmp_path, monkeypatch, step):
    monkeypatch.setattr(
        f"orchestrator.report.{step}", lambda *_: cleaning.clean(tmp_path, dry_run=True)
    )
    arguments = ["report", str(tmp_path), "--figures", str(tmp_path / "figures")]
    error = CliRunner().invoke(app, arguments[: 2 if step == "draw_report" else 4]).exception
    assert isinstance(error, InputError)
    assert "in use by another command" in str(error)


def test_a_report_that_cannot_be_written_is_named(store, tmp_path):
    notes = tmp_path / "commands"
    notes.mkdir()
    mounts = f"mount --bind -o ro {tmp_path} {tmp_path} && mount -t tmpfs none {notes}"
    done = tiny.keepseg("report", tmp_path, under=tiny.isolated("--mount", setup=mounts))
    assert done.returncode == 2
    assert f"{tmp_path} cannot be written (Read-only" in done.stderr


def test_a_silent_commands_note_is_renewed_with_its_state_until_it_ends(store, monkeypatch):
    monkeypatch.setattr(commands, "_RENEWAL_SECONDS", 0.01)
    with announce(store, "clean") as command:
        command.refresh_note(seconds_left=5)
        first = live_commands(store)[command.name]

        def renewed():
            note = live_commands(store)[command.name]
            return note["updated"] > first["updated"] and note.get("seconds_left")

        assert tiny.wait_for(renewed, seconds=60) == 5
    tiny.wait_for(lambda: not store.volume.json_names("commands"), seconds=60)


def test_a_renewal_that_lands_after_its_command_has_ended_leaves_no_note(store, monkeypatch):
    command, ended = commands.Command(store, "run"), threading.Event()
    write = command.write_note
    monkeypatch.setattr(commands, "_RENEWAL_SECONDS", 0)
    monkeypatch.setattr(command, "write_note", lambda: (ended.set(), write()))
    command.renew_note_until(ended)
    assert "commands" in store.volume.entries()
    assert store.volume.json_names("commands") == []
