import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from domains.errors import InputError, redact
from domains.storage.cache import cached
from orchestrator.store import DamagedError, Store
from orchestrator.store.volume import open_volume
from tests import tiny
from tests.s3 import s3_bucket

KEY = "train-" + "0" * 32


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "out")
    store.create()
    return store


def write(store, text):
    with store.attempt(KEY) as folder:
        (folder / "a").write_text(text)
        (folder / "b").write_text(text)
        store.commit(KEY, folder, tiny.manifest(text=text))


def test_an_attempt_that_fails_leaves_nothing(store):
    def fail():
        with store.attempt(KEY) as folder:
            (folder / "a").write_text("half")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        fail()
    assert (store.marker(KEY), store.volume.files("stages")) == (None, {})


def test_writers_at_once_never_mix(store):
    writers = [
        threading.Thread(target=write, args=(Store(store.volume.path), str(n))) for n in range(8)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    with store.open(KEY) as folder:
        assert (folder / "a").read_text() == (folder / "b").read_text() == store.facts(KEY)["text"]


def test_a_stage_whose_files_were_deleted_is_unfinished(store):
    write(store, "x")
    (store.volume.path / store.finished(KEY)["folder"] / "a").unlink()
    assert Store(store.volume.path).marker(KEY) is None


def test_a_file_that_another_command_has_deleted_is_named(store):
    write(store, "x")
    store.finished(KEY)
    Store(store.volume.location).drop(KEY)
    with pytest.raises(DamagedError, match="/a has gone"):
        store.open_file(KEY, "a")


def test_a_changed_file_is_never_used(store):
    write(store, "x")
    (store.volume.path / store.finished(KEY)["folder"] / "a").write_text("y")
    fresh = Store(store.volume.path)
    with pytest.raises(DamagedError, match="makes that stage again"), fresh.open(KEY):
        pass
    with fresh.open(KEY, only="b") as folder:
        assert [(folder / name).read_text() for name in "ab"] == ["y", "x"]


def test_a_stage_that_meets_a_changed_input_discards_that_file_alone(store):
    write(store, "x")
    attempt = store.finished(KEY)["folder"].removeprefix("stages/")
    others = [f"{attempt}/notes.txt", f"{KEY}/another-attempt/a", f"{KEY}/checkpoint"]
    for name in [f"{attempt}/a", *others]:
        store.volume.write(f"stages/{name}", b"y")
    worker = Store(store.volume.path)
    with pytest.raises(DamagedError) as raised, worker.attempt("child"), worker.open(KEY):
        pass
    assert (raised.value.key, worker.marker(KEY)) == (KEY, None)
    assert store.volume.files("stages") == dict.fromkeys([*others, f"{attempt}/b"], 1)


def test_one_file_is_fetched_from_an_object_store_whatever_became_of_the_others(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("KEEPSEG_CACHE", str(tmp_path))
    with s3_bucket() as (_, uri):
        store = Store(uri("out"))
        write(store, "x")
        store.volume.remove(f"{store.finished(KEY)['folder']}/a")
        with store.open(KEY, only="b") as folder:
            assert (folder / "b").read_text() == "x"
        with pytest.raises(DamagedError, match="has gone"), store.open(KEY):
            pass


@pytest.mark.parametrize("name", ["key", "folder", "files", *tiny.manifest()])
def test_a_marker_that_lacks_a_part_commits_nothing(store, name):
    write(store, "x")
    lacking = {key: value for key, value in store.finished(KEY).items() if key != name}
    for marker in (lacking, *(lacking | {name: other} for other in (None, "1", [], float("nan")))):
        store.volume.write_json(f"markers/{KEY}.json", marker)
        assert Store(store.volume.path).marker(KEY) is None


def test_a_marker_cannot_lead_outside_the_store(store, tmp_path):
    (tmp_path / "private").write_text("x")
    marker = {"key": KEY, "folder": "..", "files": {"private": {"size": 1, "sha256": ""}}}
    store.volume.write_json(f"markers/{KEY}.json", marker | tiny.manifest())
    assert store.marker(KEY) is None


def test_an_object_replaced_while_it_is_read_comes_back_whole():
    with s3_bucket() as (_, uri):
        volume = Store(uri("out")).volume
        volume.write("note", b"old")
        real, replacements = volume.filesystem, [b"a longer one"]

        def open_then_replace(*arguments):
            stream = real.open_input_stream(*arguments)
            if replacements:
                Store(uri("out")).volume.write("note", replacements.pop())
            return stream

        volume.filesystem = SimpleNamespace(
            open_input_stream=open_then_replace, get_file_info=real.get_file_info
        )
        assert volume.read("note") == b"a longer one"


@pytest.mark.parametrize(("listing", "whole"), [("entries", {"a": True}), ("files", {"a": 0})])
def test_a_folder_can_be_listed_while_it_is_being_made(tmp_path, listing, whole):
    volume = open_volume(tmp_path)
    read = getattr(volume, listing)
    with ThreadPoolExecutor(1) as pool:
        for name in map(str, range(300)):
            made = pool.submit(volume.append, f"{name}/a", b"")
            while not made.done():
                assert read(name) in ({}, whole)
            assert read(name) == whole


def test_a_newer_format_is_refused(store):
    (store.volume.path / "store.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade keepseg"):
        Store(store.volume.path)


def test_an_output_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--out"):
        Store(tmp_path / "file").create()


def test_an_output_in_a_jobs_temporary_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="would be lost"):
        Store(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/runs").create()


def test_credentials_are_redacted():
    text = "cannot read s3://KEY:se/cr%2Bet@bucket/a?region=x, nor abfs://c/d?sv=1&sig=abc at all"
    assert redact(text) == "cannot read s3://bucket/a?region=x, nor abfs://c/d?sv=1& at all"
    assert (
        redact("s3://bucket/a@b?endpoint_override=127.0.0.1:9000")
        == "s3://bucket/a@b?endpoint_override=127.0.0.1:9000"
    )


def test_a_files_address_keeps_the_stores_options_last():
    volume = open_volume("s3://name:hush@bucket/out/?region=us-east-1")
    assert volume.address_of("report.html") == "s3://bucket/out/report.html?region=us-east-1"


def test_the_cache_fetches_once_and_drops_only_what_is_not_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPSEG_CACHE", str(tmp_path))
    fetched = []

    def entry(name):
        def fetch(folder):
            fetched.append(name)
            (folder / "file").write_bytes(bytes(100))

        return cached(f"shelf/{name}", 100, 250, fetch)

    with entry("held") as held:
        for name in ("a", "a", "b", "c"):
            with entry(name):
                pass
        assert sorted(path.name for path in held.parent.iterdir() if path.is_dir()) == ["c", "held"]
    assert fetched == ["held", "a", "b", "c"]
