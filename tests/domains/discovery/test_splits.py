import os
import pickle
import shutil
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from domains.discovery import holdout
from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.readers.windows import Window
from domains.settings import Domain
from domains.storage import files
from tests.domains.making import THREE, TWO, fill, fill_splits, frames_of, noise, save, splits_of


def fingerprints(root, **options):
    return {name: split.fingerprint for name, split in splits_of(root, **options).items()}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def test_a_fingerprint_survives_moving_renaming_and_pickling(tmp_path):
    before = fingerprints(fill_splits(tmp_path / "a"))
    (tmp_path / "a").rename(tmp_path / "b")
    domain = Domain(name="other", path=tmp_path / "b", stride=3)
    splits = pickle.loads(pickle.dumps(find_splits(domain, TWO, data_seed=5)))
    assert {name: split.fingerprint for name, split in splits.items()} == before


@pytest.mark.parametrize("file", ["train/masks/0.png", "val/images/11.png", "test/masks/22.png"])
def test_an_edit_changes_only_its_own_split(tmp_path, file):
    before = fingerprints(fill_splits(tmp_path))
    save(tmp_path / file, noise(99) if "images" in file else noise(99, (24, 32), 2))
    assert changed(before, fingerprints(tmp_path)) == {file.split("/")[0]}


THROUGH_SCENES = {"name", "path", "stride", "code", "splits", "may_overlap", "unpaired", "adds_to"}
OTHER_VALUES = {
    "format": "carla",
    "classes": ("other",),
    "protocol": "disjoint",
    "variant": "x",
    "images": "**",
    "masks": "**",
    "labels": {"0": "building"},
    "attribute": "x",
    "layer": "x",
    "width": 2.0,
    "area": "x",
    "dates": ("A", "B"),
    "resolution": 0.5,
    "scale": 0.5,
    "bands": (3, 2, 1),
    "range": ((0.0, 9.0),),
    "nodata": 0.0,
    "look": "x",
    "scenes": 7,
    "scene_size": 64,
}


@pytest.mark.parametrize("field", sorted(Domain.model_fields.keys() - THROUGH_SCENES))
def test_every_setting_enters_the_fingerprint(tmp_path, field):
    split = splits_of(fill_splits(tmp_path), [*TWO, "other"])["val"]
    other = split.domain.model_copy(update={field: OTHER_VALUES[field]})
    twin = type(split)(split.name, other, split.classes, split.bands, split.scenes)
    assert twin.fingerprint != split.fingerprint


def test_classes_and_the_data_seed_enter_the_fingerprint(tmp_path):
    before = fingerprints(fill(tmp_path, 24))
    assert len(changed(before, fingerprints(tmp_path, classes=THREE))) == 3
    assert len(changed(before, fingerprints(tmp_path, data_seed=1))) == 3


def test_held_out_splits_depend_on_training_images_only_for_their_range(tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        save(tmp_path / split / "images/a.tif", noise(number, high=4000, dtype=np.uint16))
        save(tmp_path / split / "masks/a.png", noise(number, (24, 32), 2))
    drawn, given = fingerprints(tmp_path), fingerprints(tmp_path, range=[0, 4000])
    assert fingerprints(tmp_path, wanted=["test"]) == {"test": drawn["test"]}
    save(tmp_path / "train/masks/a.png", noise(9, (24, 32), 2))
    assert changed(drawn, fingerprints(tmp_path)) == {"train"}
    save(tmp_path / "train/images/a.tif", noise(9, high=4000, dtype=np.uint16))
    assert changed(drawn, fingerprints(tmp_path)) == {"train", "val", "test"}
    assert changed(given, fingerprints(tmp_path, range=[0, 4000])) == {"train"}


@pytest.mark.parametrize("layout", [("train", "val"), ("train",), ("",)])
def test_unwanted_files_are_never_opened_and_may_be_gone(tmp_path, monkeypatch, layout):
    for first, split in enumerate((*layout, "test") if layout[0] else layout):
        fill(tmp_path / split, 12, first=20 * first)
    everything = splits_of(tmp_path)
    touched, stamp = set(), files.stamp
    monkeypatch.setattr(files, "stamp", lambda path: touched.add(path) or stamp(path))
    wanted = splits_of(tmp_path, wanted=["train", "val"])
    assert touched == {file.path for name in wanted for file in everything[name].files}
    assert wanted == {name: everything[name] for name in ("train", "val")}
    if layout[0]:
        (tmp_path / "test/masks" / os.listdir(tmp_path / "test/masks")[0]).unlink()  # noqa: PTH208
        assert splits_of(tmp_path, wanted=["train", "val"]) == wanted
        shutil.rmtree(tmp_path / "test")
        assert splits_of(tmp_path) == wanted


def test_the_cache_sees_an_edit_of_the_same_size_and_time(tmp_path):
    path = fill(tmp_path, 6, mask="masks/{}.bmp") / "masks/0.bmp"
    time.sleep(0.1)  # Younger files are not cached.
    before, facts = fingerprints(tmp_path), path.stat()
    save(path, noise(99, (24, 32), 2))
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert path.stat().st_size == facts.st_size
    assert len(changed(before, fingerprints(tmp_path))) == 1


def test_a_warm_cache_opens_no_file_and_imports_nothing_heavy(tmp_path, monkeypatch):
    fill(tmp_path, 6, "images/{}.tif")
    time.sleep(0.1)
    cold = splits_of(tmp_path)
    monkeypatch.setattr(files, "open_file", None)
    assert splits_of(tmp_path) == cold
    script = """
import sys
from domains.settings import Domain
assert "numpy" not in sys.modules
from domains.discovery.splits import find_splits
find_splits(Domain(name="d", path=sys.argv[1]), ["a", "b"], data_seed=0)
assert not {"rasterio", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("spoilt", ["cache", "cache/files-1.sqlite"])
def test_a_useless_cache_stops_nothing(tmp_path, monkeypatch, spoilt):
    before = fingerprints(fill(tmp_path / "d", 6))
    (tmp_path / spoilt).parent.mkdir(exist_ok=True)
    (tmp_path / spoilt).write_text("neither a folder nor a database")
    monkeypatch.setenv("KEEPSEG_CACHE", str(tmp_path / "cache"))
    assert fingerprints(tmp_path / "d") == before


def test_the_same_scene_in_two_splits_is_refused(tmp_path):
    shutil.copy(fill_splits(tmp_path) / "train/images/1.png", tmp_path / "test/images/20.png")
    with pytest.raises(InputError, match=r"1\.png \(train\) and .*20\.png \(test\) are the same"):
        splits_of(tmp_path)


def test_drawn_splits_have_their_shares_and_stay_as_files_are_added():
    keys = [f"/scene_{number}" for number in range(6000)]
    drawn = holdout.split_scenes(keys, holdout.THREE_WAY, 0)
    assert Counter(drawn) == pytest.approx({"train": 4000, "val": 1000, "test": 1000}, abs=100)
    assert holdout.split_scenes(keys[:40], holdout.THREE_WAY, 0) == drawn[:40]
    two_way = Counter(holdout.split_scenes(keys, holdout.TWO_WAY, 0))
    assert two_way == pytest.approx({"train": 4800, "val": 1200}, abs=100)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.integers(3, 9), st.integers(0, 999), st.sampled_from([holdout.THREE_WAY, holdout.TWO_WAY])
)
def test_no_drawn_split_is_empty(count, seed, shares):
    assert set(holdout.split_scenes(list(map(str, range(count))), shares, seed)) == set(shares)


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_scenes_are_split_by_blocks(tmp_path, count):
    splits = splits_of(fill(tmp_path, count, "images/{}.tif", "masks/{}.tif"))
    assert [len(split.scenes) for split in splits.values()] == [4 * count, count, count]
    covered = np.zeros((count, 24, 32), int)
    for split in splits.values():
        for scene, (image, _) in zip(split.scenes, frames_of(split)[0], strict=True):
            number = int(scene.name[-5])
            covered[number][scene.region.slices] += 1
            assert np.array_equal(image, noise(number)[scene.region.slices])
    assert (covered == 1).all()


def test_a_huge_scene_gets_a_finer_grid():
    blocks = holdout.split_blocks("a", Window(0, 0, 20_000, 20_000), holdout.THREE_WAY, 0)
    assert Counter(name for name, _ in blocks) == {"train": 24, "val": 6, "test": 6}


def test_settings_survive_json():
    labels = {"#3c1098": "building", 0: "background", -1: "ignore"}
    for domain in (
        Domain(name="d", path="a", labels=labels, bands=[2, 1], range=[0, 9], format="GID_15"),
        Domain(name="d", format="synthetic"),
    ):
        assert Domain.model_validate(domain.model_dump(mode="json")) == domain


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"path": None}, "`path` is missing"),
        ({"format": "potsdm"}, "Did you mean 'potsdam'"),
        ({"format": "carla"}, "Set `variant`"),
        ({"format": "acdc", "variant": "hail"}, "fog, night"),
        ({"look": "desert"}, "`look` means nothing"),
        ({"bands": [0, 1]}, "numbered from 1"),
        ({"range": [5, 5]}, "low < high"),
        ({"images": "../*.png"}, "under `path`"),
        ({"labels": {"#ff0000": "building", "#FF0000": "ignore"}}, "given twice"),
        ({"labels": {1: "bilding"}}, "Did you mean 'building'"),
        ({"labels": {"FF0000": "building"}}, "#RRGGBB"),
    ],
)
def test_bad_settings_get_their_fix(options, words):
    with pytest.raises((ValidationError, InputError), match=words):
        Domain(**{"name": "d", "path": "a"} | options).check(TWO, named=False)
