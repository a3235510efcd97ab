"""An object store that is down for a while, down for good, or refusing."""

import itertools
import logging
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from domains.discovery.splits import find_splits
from domains.errors import InputError, OutageError, RunError
from domains.patches.cutting import Patches, write_patches
from domains.settings import Cut, Domain
from domains.storage import outages
from orchestrator import load_results, run, search
from orchestrator.store import Store
from tests import s3, tiny
from tests.actors.nodes import free_port


@pytest.fixture(autouse=True)
def no_outage_so_far(monkeypatch):
    monkeypatch.setattr(outages, "_outages", {})


class Flaky:
    """Fails each chosen request until keepseg, and not Arrow alone, has had to try again."""

    def __init__(self, answer=s3.UNAVAILABLE):
        self.answer, self.chosen, self.failures = answer, lambda request: False, Counter()

    def __call__(self, request):
        if not self.chosen(request):
            return None
        if outages._outages:
            self.chosen = lambda request: False
            return None
        self.failures[request["REQUEST_METHOD"]] += 1
        return self.answer


def at_once(*scenarios):
    """Arrow takes 6 s to give up on a request, so the scenarios wait side by side."""
    with ThreadPoolExecutor(len(scenarios)) as pool:
        return [future.result() for future in [pool.submit(each) for each in scenarios]]


@pytest.mark.long
def test_every_kind_of_request_waits_for_the_store(tmp_path, caplog):
    down, refused = threading.Event(), Counter()

    def fault(request):
        name = request["PATH_INFO"] + request["QUERY_STRING"]
        return down.is_set() and (s3.SLOW_DOWN if "slow" in name else s3.UNAVAILABLE)

    class Recover(logging.Handler):
        """The store comes back once every volume has seen Arrow give up."""

        def emit(self, record):
            refused[record.getMessage().partition("?")[0]] += 1
            if len(refused) == len(requests):
                down.clear()

    (tmp_path / "local").write_bytes(b"up")
    requests = {
        "read": lambda volume: volume.read("a/old"),
        "slow": lambda volume: volume.read("a/old"),
        "absent": lambda volume: volume.read("a/none"),
        "files": lambda volume: volume.files("a"),
        "write": lambda volume: volume.write("a/old", b"new"),
        "append": lambda volume: volume.append("a/old", b"er"),
        "upload": lambda volume: volume.upload(tmp_path / "local", "a/old"),
        "download": lambda volume: volume.download("a/old", tmp_path / "fetched"),
        "remove": lambda volume: volume.remove("a/old"),
        "folder": lambda volume: volume.remove_folder("a"),
    }
    with s3.s3_bucket(fault) as (_, uri), pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger(outages.__name__), "handlers", [Recover()])
        volumes = {name: Store(uri(name)).volume for name in requests}
        for volume in volumes.values():
            volume.write("a/old", b"old")
        down.set()
        answers = at_once(*(lambda n=name: requests[n](volumes[n]) for name in requests))
        left = {name: volume.read("a/old") for name, volume in volumes.items()}
    assert answers[:4] == [b"old", b"old", None, {"old": 3}]
    changed = {name: content for name, content in left.items() if content != b"old"}
    assert changed == {
        "write": b"new",
        "append": b"older",
        "upload": b"up",
        "remove": None,
        "folder": None,
    }
    assert (tmp_path / "fetched").read_bytes() == b"old"
    assert set(refused.values()) == {1}
    assert "hush" not in caplog.text


@pytest.mark.parametrize("moment", ["listing", "header", "pixels"])
@pytest.mark.long
def test_a_sound_scene_is_not_called_damaged(tmp_path, moment):
    def patches(path, folder, before_decoding=lambda: None):
        split = find_splits(Domain(name="a", path=path), ("no", "yes"), data_seed=0)["train"]
        before_decoding()
        write_patches(split, Cut(size=32, stride=32), folder, threads=1)
        return Patches(folder).images.tobytes()

    def fail_reads():
        flaky.chosen = lambda request: "HTTP_RANGE" in request

    tiny.write_domain(tmp_path / moment, 0)
    with s3.s3_bucket(flaky := Flaky()) as (client, uri):
        s3.upload(client, tmp_path / moment, tmp_path)
        if moment == "listing":
            flaky.chosen = lambda request: True
        if moment == "header":
            fail_reads()
        hook = [fail_reads] if moment == "pixels" else []
        remote = patches(uri(moment), tmp_path / "remote", *hook)
    assert flaky.failures["GET"]
    assert remote == patches(tmp_path / moment, tmp_path / "local")


@pytest.mark.parametrize("method", ["PUT", "POST"])
@pytest.mark.long
def test_an_outage_that_begins_within_an_upload_loses_nothing(tmp_path, method):
    """At its one part, or at the request that completes it."""
    (tmp_path / "weights").write_bytes(b"hours of training")
    with s3.s3_bucket(flaky := Flaky()) as (_, uri):
        volume = Store(uri("out")).volume
        flaky.chosen = lambda r: r["REQUEST_METHOD"] == method and "uploadId" in r["QUERY_STRING"]
        volume.upload(tmp_path / "weights", "weights")
        assert volume.read("weights") == b"hours of training"
    assert flaky.failures[method]


def test_slow_failures_are_one_outage(monkeypatch):
    clock = itertools.count(0, 200)
    time = SimpleNamespace(monotonic=clock.__next__, sleep=lambda seconds: None)
    monkeypatch.setattr(outages, "time", time)
    tries = iter(range(9))

    def request():
        raise OSError(f"google::cloud::Status(UNAVAILABLE: try {next(tries)})")

    with pytest.raises(OutageError, match="try 2"):
        outages.retrying("gs://bucket", request)


@pytest.mark.long
def test_a_server_with_no_tls_is_a_mistake_and_no_outage(monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    with s3.s3_bucket() as (_, uri), pytest.raises(InputError, match="Check the URI"):
        Store(uri("out").replace("scheme=http&", ""))


@pytest.mark.long
def test_a_server_that_is_not_there_is_waited_for_and_then_named(monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    location = f"s3://name:hush@bucket/out{s3.options(free_port())}"
    with pytest.raises(OutageError, match=r"^s3://bucket/out.* has not answered") as raised:
        Store(location)
    assert "hush" not in str(raised.value)


def test_a_refusal_is_not_tried_again(tmp_path):
    asked = []
    with s3.s3_bucket(lambda request: asked.append(1) or s3.DENIED) as (_, uri):
        with pytest.raises(InputError, match=r"s3://bucket/out.* refused a request"):
            Store(uri("out"))
        with pytest.raises(InputError, match="s3://bucket/data refused a request"):
            find_splits(Domain(name="a", path=uri("data")), ("no", "yes"), data_seed=0)
    assert len(asked) <= 3
    assert not outages._outages


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("command", "after"), [(run, ("GET", "markers/train-")), (search, ("POST", "trials/0"))]
)
@pytest.mark.long
def test_a_long_outage_ends_the_command_which_then_resumes(tmp_path, monkeypatch, command, after):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    experiment = tiny.experiment(order=["suburb", "desert"], search={"trials": 1})
    down, happened = threading.Event(), threading.Event()

    def fault(request):
        if (request["REQUEST_METHOD"], after[1] in request["PATH_INFO"]) == (after[0], True):
            if not happened.is_set():
                down.set()
            happened.set()
        return down.is_set() and s3.UNAVAILABLE

    with s3.s3_bucket(fault) as (_, uri):
        with pytest.raises(RunError, match=r"^s3://bucket/out.* run the same command"):
            command(experiment, uri("out"))
        down.clear()
        before = tiny.trained(uri("out"))
        outcome = command(experiment, uri("out"))
        assert before.items() <= tiny.trained(uri("out")).items()
        if command is run:
            assert len(before) == 1
            assert outcome[0].matrix == run(experiment, tmp_path)[0].matrix
            assert len(load_results(uri("out"))) == 1
        else:
            assert [trial.state for trial in outcome.trials] == ["complete"]
