"""Whole runs, on a real Ray."""

import json
import math
import shutil
import struct

import numpy as np
import pyarrow.parquet as pq
import pytest

from domains.errors import InputError
from domains.simulators import CITYSCAPES
from orchestrator import Experiment, RunError, cleaning, export, load_results, plan, run
from orchestrator.report.samples import memories_of
from orchestrator.results.records import read_records
from orchestrator.status import read_status
from orchestrator.store import Store
from tests import tiny
from tests.shared import ROOT, shared

pytestmark = pytest.mark.usefixtures("cluster")

METHODS = ["finetune", "ewc", "lwf", "er", "er-pass"]
FOUR = tiny.generated(4)


@pytest.fixture(scope="module")
def grid(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("grid")
    experiment = tiny.experiment(domains=FOUR, grid={"method": METHODS, "seed": [0, 1, 2]})
    return experiment, out, run(experiment, out)


def test_a_grid_trains_each_shared_stage_once(grid):
    experiment, out, results = grid
    assert [(r.method, r.seed) for r in results] == [(m, s) for m in METHODS for s in range(3)]
    assert len(tiny.trained(out)) == plan(experiment, out).train_stages_done == 48
    assert len({str(result.matrix) for result in results}) == 15
    assert load_results(out) == results


def test_a_run_records_what_it_did(grid):
    _, out, results = grid
    result = results[-1]
    assert (result.steps, result.memory) == ([8, 12, 14, 16], [8, 12, 14, 15])
    assert results[0].steps == results[9].steps == [8] * 4
    assert result.config["train"]["optimizer"] == "nadam"
    assert result.environment["selection_backend"].startswith("faiss")
    assert result.environment["versions"]["torch"]
    assert min(result.seconds_per_epoch) > 0
    assert min(result.peak_memory) > 0
    rows = pq.read_table(out / "scores.parquet", filters=[("run", "=", result.run)]).to_pylist()
    assert [row["score"] for row in rows] == [cell for row in result.matrix for cell in row]
    assert len(pq.read_table(out / "class_iou.parquet")) == 15 * 16 * 2
    assert pq.read_table(out / "runs.parquet")["bwt"].to_pylist() == [r.bwt for r in results]


def test_curves_are_tensorboard_records(grid):
    from tensorboardX.proto.event_pb2 import Event

    _, out, _ = grid
    key = read_records(Store(out))[0]["trainings"][0]
    (file,) = out.glob(f"tensorboard/*{key[-8:]}/events.out.tfevents.*")
    content, points = file.read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event = Event.FromString(content[12 : 12 + length])
        points += [event.step, event.summary.value[0].simple_value]
        content = content[16 + length :]
    first, second = Store(out).facts(key)["losses"]
    assert points == pytest.approx([4, first, 8, second])


def test_a_finished_experiment_needs_no_cluster(grid, monkeypatch):
    experiment, out, results = grid
    monkeypatch.setattr("orchestrator.execution.engine.engine", None)
    assert run(experiment, out) == results


@pytest.mark.parametrize(("method", "seed"), [("finetune", 2), ("ewc", 1), ("lwf", 2), ("er", 0)])
@pytest.mark.long
def test_a_cell_equals_the_same_run_made_alone(grid, method, seed, tmp_path):
    (alone,) = run(tiny.experiment(domains=FOUR, method=method, seed=seed), tmp_path)
    assert alone.matrix == grid[2][METHODS.index(method) * 3 + seed].matrix


@pytest.mark.long
def test_a_scan_in_parts_gives_the_same_pool(grid, tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.planning.builder._BYTES_A_SCAN", 3000)
    run(tiny.experiment(domains=FOUR[:1]), tmp_path)
    assert len(list(tmp_path.glob("markers/scan-*"))) > 16  # so some parts are empty
    (picks,) = (pq.read_table(file) for file in tmp_path.glob("stages/select-*/*/picks.parquet"))
    whole = Store(grid[1])
    second = read_records(whole)[12]["trainings"][1]
    with whole.open(whole.finished(second)["settings"]["pool"]["ranking"]) as folder:
        assert picks["id"] == pq.read_table(folder / "picks.parquet")["id"]


@pytest.mark.long
def test_a_run_makes_again_what_clean_deleted_while_it_was_starting(grid, tmp_path, monkeypatch):
    experiment, out, results = grid
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("orchestrator.cleaning.write_report", lambda store: None)
    monkeypatch.setattr("orchestrator.api.write_report", lambda store: None)
    monkeypatch.setattr(Store, "create", lambda _: cleaning.clean(tmp_path, [results[0].run]))
    run(experiment, tmp_path)
    found, expected = (
        {r.run: r.matrix for r in each} for each in (load_results(tmp_path), results)
    )
    assert found == expected


@pytest.mark.long
def test_adding_a_domain_trains_one_stage_and_clean_frees_only_what_is_unused(grid, tmp_path):
    (short,) = run(tiny.experiment(domains=FOUR[:3]), tmp_path)
    before = tiny.trained(tmp_path)
    (longer,) = run(tiny.experiment(domains=FOUR), tmp_path)
    assert longer.matrix == grid[2][12].matrix
    assert len(tiny.trained(tmp_path).items() - before.items()) == 1

    assert cleaning.clean(tmp_path).stages == 0
    cleaned = cleaning.clean(tmp_path, forget=[longer.run])
    assert cleaned.bytes > 0
    assert (tiny.trained(tmp_path), load_results(tmp_path)) == (before, [short])


@pytest.mark.long
def test_methods_meet_where_they_should(tmp_path):
    methods = [
        "finetune",
        *({"name": name, "regularizer": {"lambda": 0}} for name in ("ewc", "mas", "lwf")),
        {"name": "er-pass", "memory": {"ratio": 0}},
        "joint",
        {"name": "er-pass", "memory": {"ratio": 1}},
        *("single", "mas", "random", "gain", "score", "er-pass+lwf"),
    ]
    results = run(tiny.experiment(grid={"method": methods}), tmp_path)
    finetune, *alike = (result.matrix for result in results[:5])
    assert alike == [finetune] * 4
    joint, everything, *others = results[5:]
    assert (joint.matrix, joint.memory) == (everything.matrix, [16, 32, 48])
    assert (
        len({str(matrix) for matrix in [finetune, joint.matrix, *(r.matrix for r in others)]}) == 8
    )


@pytest.mark.long
def test_keep_shares_its_memory_evenly_within_er_passes_steps(grid, tmp_path):
    axes = {"method": ["keep", "balanced", "keep+sim"], "method.memory.size": [8]}
    results = run(tiny.experiment(domains=FOUR, grid=axes), tmp_path)
    keep, balanced, _ = results
    assert keep.steps == balanced.steps == grid[2][12].steps
    assert (keep.memory, keep.backward_passes) == ([8] * 4, 4 * sum(keep.steps))
    assert len({str(result.matrix) for result in results}) == 3
    assert not list(tmp_path.glob("markers/scan-*"))
    store = Store(tmp_path)
    held = memories_of(store, read_records(store)[0])
    shares = [np.bincount(memory.domains).tolist() for memory in held]
    assert shares == [[8], [4, 4], [3, 3, 2], [2, 2, 2, 2]]


@pytest.mark.long
def test_later_domains_bring_new_classes_to_deeplab(tmp_path):
    domains = [tiny.write_domain(tmp_path / name, seed) for seed, name in enumerate("ab")]
    domains[1]["labels"] = {0: "ground", 1: "water"}
    experiment = tiny.experiment(
        classes=["ground", "roof", "water"],
        domains=domains,
        model={
            "arch": "deeplabv3plus",
            "encoder": "tu-test_resnet",
            "options": {"decoder_channels": 16},
        },
        train={
            "epochs": 12,
            "patience": 12,
            "lr": 0.01,
            "batch_size": 5,
            "loss": "cross-entropy+dice",
        },
        method="er-pass+lwf",
        method__regularizer__lambda=0.1,
    )
    (result,) = run(experiment, tmp_path / "out")
    (_, first), (kept, second) = result.class_iou
    assert first[2] == 0 < second[2]
    assert result.matrix[1][0] == pytest.approx((kept[0] + kept[1]) / 2)


@pytest.mark.long
def test_land_cover_on_real_scenes(tmp_path):
    """KITTI brings classes that CamVid never has, and Dubai has five in colour."""
    shared("data")
    small = [
        "patch={size: 64, limit: 12}",
        f"model={json.dumps(tiny.MODEL)}",
        "train={epochs: 1, patience: 1}",
    ]
    names = json.dumps(CITYSCAPES)
    driving = [*small, "setting=offline", "grid=null", "method=er-pass+lwf", f"classes={names}"]
    driving += ["order=[camvid_day, kitti]", "domains.kitti.labels.22=terrain"]
    file = ROOT / "examples/driving-small.yaml"
    (result,) = run(Experiment.load(file, driving), tmp_path)
    terrain = CITYSCAPES.index("terrain")
    truth = Store(tmp_path).facts
    camvid, kitti = (
        truth(key)["confusion"] for key in read_records(Store(tmp_path))[0]["scores"][-1]
    )
    assert sum(camvid[terrain]) == 0 < sum(kitti[terrain])
    assert result.memory == [6, 9]

    colours = ["#3C1098", "#8429F6", "#6EC1E4", "#FEDD3A", "#E2A929"]
    classes = ["building", "land", "road", "vegetation", "water"]
    labels = dict(zip(colours, classes, strict=True)) | {"#9B9B9B": "ignore", "#000000": "ignore"}
    dubai = {"name": "dubai", "path": shared("data/aerial/dubai"), "labels": labels}
    (result,) = run(tiny.experiment(classes=classes, domains=[dubai], patch__limit=64), tmp_path)
    assert None not in result.class_iou[0][0]


PLUGIN = """
import numpy as np
from learning.memories import Merged
from my_rules.order import arrange

class Mine(Merged):
    scans = True

    def rank(self, pool, rng):
        return arrange(np.argsort(pool.scores, kind="stable"))
"""


@pytest.mark.long
def test_a_users_part_runs_on_workers_and_is_keyed_by_its_code(tmp_path):
    (tmp_path / "my_memory.py").write_text(PLUGIN)
    (tmp_path / "my_rules").mkdir()
    rule = tmp_path / "my_rules" / "order.py"

    def outcome(body):
        rule.write_text(f"def arrange(rows):\n    return {body}\n")
        return run(
            tiny.experiment(tmp_path, method="my_memory:Mine", order=["suburb", "desert"]),
            tmp_path / "out",
        )

    (worst,), (best,) = outcome("rows"), outcome("rows[::-1]")
    assert worst.matrix[1] != best.matrix[1]
    assert len(tiny.trained(tmp_path / "out")) == 3
    assert load_results(tmp_path / "out") == [best]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("absent:Part", "cannot find the module 'absent'"),
        ("part:Other", "cannot import part:Other"),
        ("part:Part", "has no `consolidate`"),
        (
            {"name": "ewc", "regularizer": {"options": {"sample": 3}}},
            "unexpected keyword argument 'sample'",
        ),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_training(tmp_path, method, message):
    (tmp_path / "part.py").write_text("class Part:\n    penalty = None\n")
    with pytest.raises(InputError, match=message):
        run(tiny.experiment(tmp_path, method=method), tmp_path / "out")
    assert not (tmp_path / "out").exists()


FAULTY = """
import os, torch
from learning.regularizers.lwf import LwF

class Faulty(LwF):
    def __init__(self, fault, tally):
        super().__init__()
        self.fault, self.tally = fault, tally

    def penalty(self, *arguments):
        with open(f"{self.tally}/{self.fault}", "a") as file:
            file.write("x")
        if self.fault == "memory":
            raise torch.OutOfMemoryError("CUDA out of memory")
        if self.fault == "network":
            raise ConnectionError("the store did not answer")
        if self.fault == "always" or os.path.getsize(f"{self.tally}/{self.fault}") == 1:
            os._exit(1)
        return super().penalty(*arguments)
"""


@pytest.mark.long
def test_failed_cells_are_retried_within_bounds_and_stop_no_others(tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    faults = ["memory", "network", "always", "once"]
    parts = [
        {"name": "faulty:Faulty", "lambda": 2, "options": {"fault": f, "tally": str(tmp_path)}}
        for f in faults
    ]
    methods = [{"regularizer": part} for part in [*parts, {"name": "lwf", "lambda": 2}]]
    experiment = tiny.experiment(tmp_path, order=["suburb", "desert"], grid={"method": methods})
    with pytest.raises(RunError, match="3 of 5 runs failed") as raised:
        run(experiment, tmp_path / "out")
    assert "Lower train.batch_size" in str(raised.value)
    assert "its worker died" in str(raised.value)
    assert [(tmp_path / fault).stat().st_size for fault in faults] == [1, 3, 5, 2]
    retried, undisturbed = raised.value.results
    assert retried.matrix == undisturbed.matrix
    status = read_status(tmp_path / "out")
    assert (status.runs_done, len(status.failed), status.active) == (2, 3, False)


def test_a_request_that_no_node_can_meet_says_so(tmp_path):
    with pytest.raises(InputError, match=r"needs 999 CPU, and no node has that.*resources\.cpus"):
        run(tiny.experiment(resources__cpus=999), tmp_path)


@pytest.mark.long
def test_online_methods_and_simulators(tmp_path):
    recorded = tiny.write_domain(tmp_path / "recorded", 0) | {"labels": {0: "road", 1: "car"}}
    del recorded["name"]
    methods = [
        *("finetune", "ewc", "mas+sim", "lwf", "er+sim", "joint"),
        {"simulator": {"name": "frames", "ratio": 2, "options": recorded}},
    ]
    grid = {"method": methods, "method.regularizer.every": [2], "method.memory.size": [10]}
    results = run(tiny.experiment(**tiny.online(grid=grid)), tmp_path / "out")
    finetune, _, _, _, er, joint, frames = results
    assert len({str(result.matrix) for result in results}) == 7
    assert finetune.steps == er.steps == [12, 12, 12]
    assert (finetune.memory, er.memory) == ([0, 0, 0], [7, 10, 10])
    assert (finetune.backward_passes, frames.backward_passes) == (36 * 2, 36 * 6)
    assert finetune.forward_transfer[0] == finetune.matrix[1][1] - finetune.matrix[0][1]
    assert (len(joint.matrix), joint.steps, joint.bwt) == (1, [2 * math.ceil(21 / 2)], None)

    export(tmp_path / "out", tmp_path / "bundle", finetune.run, with_memory=True)
    assert [file.stat().st_size for file in tmp_path.glob("bundle/carry/train-*/images.bin")] == [
        0
    ] * 3

    # The same frames for the same seed, however many actors render them.
    again = tiny.online(method="er+sim", method__memory__size=10, resources__simulators=2)
    assert run(tiny.experiment(**again), tmp_path / "again")[0].matrix == er.matrix


@pytest.mark.long
def test_pretraining_is_one_stage_for_all_methods(tmp_path):
    changes = tiny.online(
        pretrain={"frames": 6, "epochs": 1}, order=["suburb"], grid={"method": ["finetune", "er"]}
    )
    run(tiny.experiment(**changes), tmp_path)
    assert sorted(key.partition("-")[0] for key in tiny.trained(tmp_path)) == [
        "stream",
        "stream",
        "train",
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "er-pass+ewc"},
        tiny.online(method="er+lwf", method__memory__size=5, method__regularizer__every=3),
        {"method": "keep+lwf", "method__memory__size": 7},
        tiny.online(method="keep+ewc", method__memory__size=5, method__regularizer__every=3),
    ],
    ids=["offline", "online", "offline keep", "online keep"],
)
@pytest.mark.long
def test_carrying_on_from_a_bundle_equals_never_stopping(tmp_path, changes):
    domains = [
        tiny.write_domain(tmp_path / "data" / name, seed) for seed, name in enumerate("abcd")
    ]
    for domain in domains:
        domain["labels"] = {0: changes.get("classes", ["background"])[0], 1: "building"}
    changes = {**changes, "domains": domains, "seed": 3}
    whole, first = run(
        tiny.experiment(**changes, grid={"order": [list("abcd"), list("abc")]}), tmp_path / "out"
    )
    export(tmp_path / "out", tmp_path / "bundle", first.run, with_memory=True)
    export(tmp_path / "out", tmp_path / "plain", first.run)
    for gone in ("out", "data/a", "data/b", "data/c"):
        shutil.rmtree(tmp_path / gone)

    new = {"domains": domains[3:], "resources": {"cpus": 1, "gpus": 0}}
    experiment = Experiment({**new, "start_from": "bundle"}, tmp_path)
    (carried,) = run(experiment, tmp_path / "next")
    assert carried.domains == list("abcd")
    assert carried.matrix == whole.matrix[3:]
    assert carried.steps == whole.steps[3:]
    assert (carried.before, carried.memory) == (whole.matrix[2], whole.memory[3:])
    assert carried.bwt == pytest.approx(sum(whole.matrix[3][:3]) / 3 - sum(whole.matrix[2][:3]) / 3)

    export(tmp_path / "next", tmp_path / "again", with_memory=True)
    assert [
        d["name"] for d in json.loads((tmp_path / "again/bundle.json").read_text())["domains"]
    ] == list("abcd")
    assert not (tmp_path / "plain/carry").exists()
    with pytest.raises(InputError, match="--with-memory"):
        Experiment({**new, "start_from": "plain", "method": "er"}, tmp_path)
    manifest = tmp_path / "again/carry/carry.json"
    manifest.write_text(manifest.read_text().replace('"name": "', '"name": "os:'))
    with pytest.raises(InputError, match="reaches outside the bundle"):
        Experiment({**new, "start_from": "again"}, tmp_path)
    with pytest.raises(InputError, match="the bundle has model"):
        Experiment({**new, "start_from": "bundle", "model": {"encoder": "resnet18"}}, tmp_path)
    plain = Experiment(
        {**new, "start_from": "plain", "method": "finetune", "train": {"epochs": 1}}, tmp_path
    )
    (blind,) = run(plain, tmp_path / "next")
    assert (blind.matrix[0][:3], blind.bwt) == ([None] * 3, None)
