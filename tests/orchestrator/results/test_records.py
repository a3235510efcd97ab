"""Which runs are pooled, which are superseded, and what a damaged record does."""

import csv
import io
import json
import shutil
from contextlib import ExitStack

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from benchmarks.report_speed import invent_runs
from domains.errors import InputError
from orchestrator import cleaning, export, load_results
from orchestrator.bundles import carry
from orchestrator.bundles.runs import choose_run
from orchestrator.cli import outputs
from orchestrator.results import tables
from orchestrator.results.records import read_records, write_records
from orchestrator.results.result import write_tables
from orchestrator.stages import TrainOffline
from orchestrator.status import read_status
from orchestrator.store import Store
from orchestrator.store.reader import StageReader
from tests import tiny
from tests.orchestrator.report.test_report import Page, comparisons


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "out")


@pytest.fixture
def invent(store, tmp_path):
    """Stores runs on the domain in `tmp_path/town`, with invented training."""
    town = tiny.write_domain(tmp_path / "town", 0, (("train", 2), ("val", 2), ("test", 1)))

    def invent(*seeds, **changes):
        base = {"domains": [town], "method": "finetune", "modules": str(tmp_path)}
        return invent_runs(store, tiny.document(**base | changes, grid={"seed": list(seeds)}))

    return invent


def flip(mask):
    pixels = np.array(Image.open(mask))
    pixels[0, 0] ^= 1
    Image.fromarray(pixels).save(mask)


def pools(store):
    groups = tables.by_setting(load_results(store.volume.path))
    return sorted((runs[0].superseded, sorted(run.seed for run in runs)) for runs in groups)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_seeds_of_edited_masks_are_not_pooled(store, invent, tmp_path, split):
    invent(0, 1, 2)
    assert pools(store) == [(False, [0, 1, 2])]
    flip(tmp_path / f"town/{split}/masks/{split}0.png")
    invent(0)
    assert pools(store) == [(False, [0]), (True, [1, 2])]
    invent(0, 1, 2)
    assert pools(store) == [(False, [0, 1, 2])]


def test_every_output_marks_a_superseded_run(store, invent, tmp_path, capsys):
    invent(0, 1, 2)
    flip(tmp_path / "town/train/masks/train0.png")
    invent(0)

    def printed(**options):
        outputs.results(str(store.volume), **options)
        return capsys.readouterr().out

    rows = csv.DictReader(io.StringIO(printed(form=outputs.Format.CSV)))
    assert [(row["seeds"], row["status"]) for row in rows] == [
        ("1", "current"),
        ("2", "superseded"),
    ]
    for form in outputs.Format:
        assert "superseded" in printed(form=form)
    marks = {run["seed"]: run["superseded"] for run in json.loads(printed(as_json=True))}
    assert marks == {0: False, 1: True, 2: True}
    write_tables(store)
    for name in ("runs", "scores", "class_iou"):
        rows = pq.read_table(tmp_path / f"out/{name}.parquet").to_pylist()
        assert {row["seed"]: row["superseded"] for row in rows} == marks
    assert [each.title for each in comparisons(store)] == ["town", "town, superseded"]
    assert "Superseded: finetune ends at" in Page.of(store).text
    assert "s2-predictions" not in (tmp_path / "out/report.html").read_text()


def test_an_edit_supersedes_other_settings_until_it_is_undone(store, invent, tmp_path):
    invent(0)
    flip(tmp_path / "town/train/masks/train0.png")
    invent(1, method="er", patch__size=16)
    assert pools(store) == [(False, [1]), (True, [0])]
    flip(tmp_path / "town/train/masks/train0.png")
    invent(0)
    assert pools(store) == [(False, [0]), (True, [1])]


def test_each_state_of_the_data_is_a_pool_of_its_own(store, invent, tmp_path):
    for seed in range(2):
        invent(seed)
        flip(tmp_path / f"town/train/masks/train{seed}.png")
    invent(2)
    assert pools(store) == [(False, [2]), (True, [0]), (True, [1])]
    assert len(comparisons(store)) == 3


@pytest.mark.parametrize(
    ("module", "base"),
    [("learning.memories.random", "Random"), ("learning.regularizers.ewc", "EWC")],
)
def test_edited_code_supersedes_the_runs_that_used_it(store, invent, tmp_path, module, base):
    source = f"from {module} import {base}\nclass Mine({base}):\n    edition = 1\n"
    (tmp_path / "mine.py").write_text(source)
    invent(0, 1, method="mine:Mine")
    invent(2, method="mine:Mine", train__lr=0.5)
    invent(3)
    (tmp_path / "mine.py").write_text(source.replace("= 1", "= 2"))
    invent(0, method="mine:Mine")
    assert pools(store) == [(False, [0]), (False, [3]), (True, [1]), (True, [2])]


def test_an_edited_online_memory_supersedes_every_run_that_used_it(store, invent, tmp_path):
    source = "from learning.memories.er import ER\nclass Mine(ER):\n    edition = 1\n"
    (tmp_path / "mine.py").write_text(source)
    invent(0, **tiny.online(method="mine:Mine", method__memory__size=3))
    (tmp_path / "mine.py").write_text(source.replace("= 1", "= 2"))
    invent(1, **tiny.online(method="mine:Mine"))
    assert pools(store) == [(False, [1]), (True, [0])]


def test_seeds_of_another_version_of_a_stage_are_not_pooled(store, invent, monkeypatch):
    invent(0)
    monkeypatch.setattr(TrainOffline, "version", TrainOffline.version + 1)
    invent(1)
    assert pools(store) == [(False, [1]), (True, [0])]


def test_other_settings_and_other_folders_supersede_nothing(store, invent, tmp_path):
    other = tiny.write_domain(tmp_path / "elsewhere/town", 1)
    changes = [
        {"domains": [other]},
        {"patch__size": 16},
        {"score_on": "val"},
        {"data_seed": 1},
        {"method": "er+lwf+sim"},
        tiny.online(method="keep+ewc"),
    ]
    for change in [{}, *changes]:
        invent(0, 1, **change)
    assert pools(store) == [(False, [0, 1])] * 7


def test_seeds_of_data_that_has_moved_are_pooled(store, invent, tmp_path):
    for seed in range(2):
        town = {"name": "town", "path": shutil.copytree(tmp_path / "town", tmp_path / str(seed))}
        frames = {"name": "frames", "options": {"path": town["path"]}}
        invent(seed, domains=[town])
        invent(seed, domains=[town], method={"name": "er", "simulator": frames})
    assert pools(store) == [(False, [0, 1])] * 2
    assert [len(each.settings) for each in comparisons(store)] == [2]
    flip(tmp_path / "1/train/masks/train0.png")
    invent(2, domains=[town])
    assert (False, [2]) in pools(store)


def test_an_edited_weights_file_supersedes_every_run_that_began_from_it(store, invent, tmp_path):
    def begin(content, method, file="w.pth"):
        (tmp_path / file).write_text(content)
        options = tiny.MODEL["options"] | {"checkpoint_path": str(tmp_path / file)}
        invent(int(content), method=method, model=tiny.MODEL | {"options": options})

    begin("0", "finetune")
    begin("1", "joint")
    begin("2", "er")
    begin("3", "er", file="other.pth")
    assert pools(store) == [(False, [2]), (False, [3]), (True, [0]), (True, [1])]
    assert [len(each.settings) for each in comparisons(store)] == [2, 1, 1]


@pytest.mark.parametrize("split", ["train", "val"])
def test_runs_of_masks_edited_and_moved_are_not_ranked_together(store, invent, tmp_path, split):
    invent(0)
    moved = {"name": "town", "path": shutil.move(tmp_path / "town", tmp_path / "moved")}
    invent(1, domains=[moved | {"stride": 16}], patch__size=16)
    flip(tmp_path / f"moved/{split}/masks/{split}0.png")
    moved["path"] = shutil.move(moved["path"], tmp_path / "moved again")
    invent(2, domains=[moved], method="er")
    assert [each.runs for each in comparisons(store)] == [2, 1]


@pytest.mark.parametrize(
    "change", [{"labels": {0: "background", 1: "building"}}, {"scale": 0.5}, {"name": "city"}]
)
def test_an_edit_is_noticed_though_a_setting_changes_with_it(store, invent, tmp_path, change):
    changed = {"name": "town", "path": str(tmp_path / "town"), **change}
    (old,) = invent(0)
    invent(1, domains=[changed])
    assert pools(store) == [(False, [0]), (False, [1])]
    flip(tmp_path / "town/train/masks/train0.png")
    invent(1, domains=[changed])
    assert pools(store) == [(False, [1]), (True, [0])]
    with pytest.raises(InputError, match="the train split of 'town' has changed"):
        export(tmp_path / "out", tmp_path / "bundle", old["run"], with_memory=True)
    shutil.rmtree(tmp_path / "town")
    assert len(comparisons(store)) == 2


def test_a_run_that_has_lost_its_patches_stays_superseded(store, invent, tmp_path):
    (old,) = invent(0)
    flip(tmp_path / "town/train/masks/train0.png")
    invent(1, method="er")
    store.volume.remove(f"{store.finished(old['data']['train'][0])['folder']}/images.bin")
    assert pools(store) == [(False, [1]), (True, [0])]


def test_a_file_that_a_part_knows_by_name_cannot_change_unseen(store, invent, tmp_path, capsys):
    (tmp_path / "mine.py").write_text("from learning.memories.random import Random as Mine\n")

    def with_options(*seeds, **options):
        return invent(*seeds, method={"memory": {"name": "mine:Mine", "options": options}})

    for value in (str(tmp_path / "a.csv"), {"nested": ["b.csv"]}):
        for name in ("a.csv", "b.csv"):
            (tmp_path / name).write_text("1")
        with_options(0, table=value, note="x" * 999)
        (record,) = with_options(0, table=value, note="x" * 999)
        assert "Assuming" not in capsys.readouterr().err
        for name in ("a.csv", "b.csv"):
            (tmp_path / name).write_text("2")
        for seed in (0, 1):
            with pytest.raises(InputError, match=r"\.csv has changed since"):
                with_options(seed, table=value, note="x" * 999)

    del record["named"]  # as keepseg 0.1 recorded it
    store.volume.write_json(f"runs/{record['run']}.json", record)
    assert with_options(0, table=value, note="x" * 999)[0]["stages"] == record["stages"]
    assert "b.csv is as it was when the stored stages read it" in capsys.readouterr().err

    with_options(0, path="s3://name:hush@bucket/a", logs=str(tmp_path))
    said = capsys.readouterr().err
    assert all(f"nothing read from {each} changes" in said for each in ("s3://bucket/a", tmp_path))


def test_a_file_may_be_mended_until_a_stage_has_read_it(store, invent, tmp_path):
    (tmp_path / "mine.py").write_text("from learning.memories.random import Random as Mine\n")
    method = {"memory": {"name": "mine:Mine", "options": {"table": "a.csv"}}}
    (tmp_path / "a.csv").write_text("broken")
    (record,) = invent(0, method=method)
    store.drop(record["ranking"])
    (tmp_path / "a.csv").write_text("mended")
    invent(1, method=method)
    assert pools(store) == [(False, [1])]


def test_one_seed_recorded_twice_counts_once(store, invent):
    invent(0)
    invent(0, order=["town"])
    assert (len(read_records(store)), pools(store)) == (2, [(False, [0])])


@pytest.mark.parametrize("written", [1, 2])
@pytest.mark.parametrize("later", [-9, 9])
def test_two_commands_at_once_leave_the_order_that_both_asked_for(
    store, invent, monkeypatch, written, later
):
    """The second writes all that it finds missing while the first is between two records."""
    first = invent(2, 0, 1)
    second = [record | {"recorded": record["recorded"] + later} for record in first]
    store.volume.remove_folder("runs")
    write, names = store.volume.write_json, []

    def write_and_give_way(name, record):
        write(name, record)
        names.append(name)
        if len(names) == written:
            write_records(Store(store.volume.path), second)
            assert [result.seed for result in load_results(store.volume.path)] == [2, 0, 1]

    monkeypatch.setattr(store.volume, "write_json", write_and_give_way)
    write_records(store, first)
    invent(3)
    assert [result.seed for result in load_results(store.volume.path)] == [2, 0, 1, 3]


def test_deleted_validation_scenes_are_never_exported(store, invent, tmp_path):
    _, other = invent(0, 1)
    for kind in ("images", "masks"):
        (tmp_path / f"town/val/{kind}/val1.png").unlink()
    (repeated,) = invent(0)

    record = choose_run(store, None, with_pixels=True)
    assert record["run"] == repeated["run"]
    with ExitStack() as stack:
        (tmp_path / "carry").mkdir()
        carry._write_pixels(StageReader(store, stack), record, tmp_path / "carry")
    shipped = np.fromfile(tmp_path / "carry/val-0/images.bin", np.uint8)
    left = np.array(Image.open(tmp_path / "town/val/images/val0.png"))
    assert np.array_equal(np.sort(shipped), np.sort(left, axis=None))

    assert choose_run(store, other["run"])["run"] == other["run"]
    with pytest.raises(InputError, match="the val split of 'town' has changed"):
        export(tmp_path / "out", tmp_path / "bundle", other["run"], with_memory=True)


def test_the_report_follows_a_record_that_keeps_its_size(store, invent, tmp_path):
    first, second = invent(0, 1)
    flip(tmp_path / "town/val/masks/val0.png")
    (edited,) = invent(0)
    pages = []
    for record in (first, edited):
        store.volume.write_json(f"runs/{second['run']}.json", second | {"recorded": 1})
        store.volume.write_json(f"runs/{first['run']}.json", record | {"recorded": 2 + len(pages)})
        pages.append("Superseded" in Page.of(store).text)
    assert pages == [False, True]


STRAYS = [b"", b"{", b"{}", b"[1]", b'"x"', b'{"recorded": 1}', b"\xff\xfe", b"[" * 100_000]


def test_stray_files_are_passed_over_and_kept(store, invent, tmp_path):
    (record,) = invent(0)
    names = [f"{folder}/{n}-notes.json" for folder in ("runs", "trials") for n in range(8)]
    for name, content in zip(names, STRAYS * 2, strict=True):
        store.volume.write(name, content)
    shutil.copytree(tmp_path / "out", tmp_path / "inner")
    shutil.move(tmp_path / "inner", tmp_path / "out/runs")
    invent(0)
    assert [result.run for result in load_results(tmp_path / "out")] == [record["run"]]
    assert read_status(tmp_path / "out").runs == 1
    assert cleaning.clean(tmp_path / "out").stages == 0
    assert all(store.volume.read(name) is not None for name in names)
    assert len(read_records(Store(tmp_path / "out/runs/inner"))) == 1


def damaged(value):
    """The value with one of its keys or items removed, or of another type, in each way."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        nested = damaged(item) if isinstance(item, dict | list) else []
        for other in [None, "?", [{}], *nested]:
            copy = value.copy()
            copy[key] = other
            yield copy
        del copy[key]
        yield copy


def test_a_damaged_record_is_read_or_named(store, invent, tmp_path):
    (record,) = invent(0, method="er")
    file, refused = f"runs/{record['run']}.json", []
    for content in [*STRAYS, *(json.dumps(each).encode() for each in damaged(record))]:
        store.volume.write(file, content)
        try:
            tables.summary(write_tables(store))
            comparisons(store)
        except InputError as error:
            refused.append(str(error))
    assert len(refused) > len(STRAYS)
    assert all(file in message for message in refused)


@pytest.mark.parametrize("folder", ["runs", "trials"])
def test_clean_frees_nothing_while_a_record_is_damaged(store, invent, tmp_path, folder):
    (record,) = invent(0)
    store.volume.write(f"{folder}/{record['run'] if folder == 'runs' else 7}.json", b"{}")
    stages = store.keys()
    with pytest.raises(InputError, match="damaged"):
        cleaning.clean(tmp_path / "out")
    assert store.keys() == stages


def test_running_again_mends_a_damaged_record(store, invent):
    (record,) = invent(0)
    store.volume.write(f"runs/{record['run']}.json", b'{"config": {')
    invent(0)
    assert pools(store) == [(False, [0])]
