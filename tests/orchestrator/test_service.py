"""A model in service: noticing, labelling, learning, gating and rolling back."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from domains.errors import InputError
from domains.patches.frames import Frames
from orchestrator import assess, compare, evaluate, plan, run
from orchestrator.bundles.runs import choose_run
from orchestrator.results import paper_tables
from orchestrator.store import Store, sha256
from tests import tiny
from tests.domains import ground
from tests.orchestrator.bundling import carry_on, export_quickly, last_weights

pytestmark = pytest.mark.long

SPLITS = (("train", 8), ("val", 4), ("test", 4))
NAMES = ("north", "coast", "hills")


def settings(root, count, **changes):
    domains = [{"name": name, "path": str(root / name)} for name in NAMES[:count]]
    return tiny.experiment(**{"domains": domains, "method": "er-pass+ewc"} | changes)


@pytest.fixture(scope="module")
def root(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("service")
    for seed, name in enumerate(NAMES):
        tiny.write_domain(root / name, seed, SPLITS)
    run(settings(root, 2), root / "out")
    export_quickly(root / "out", root / "new", with_memory=True)
    export_quickly(root / "out", root / "old", with_memory=True, after="north")
    return root


def test_only_the_scenes_of_an_unlearned_domain_are_new(root):
    for source in ("out", "new"):
        for name in NAMES:
            scenes = assess(root / source, root / name / "test/images").scenes
            assert sum(each.novel for each in scenes) in ((4,) if name == "hills" else (0, 1))
            assert name == "hills" or {each.nearest for each in scenes} == {name}
    assert all(each.novel for each in assess(root / "old", root / "coast/test/images").scenes)


@pytest.mark.parametrize("address", [None, "local"])
def test_picked_tiles_keep_their_pixels_and_place_and_their_guesses_can_be_read(
    root, tmp_path, address
):
    image = np.array(Image.open(root / "hills/train/images/train0.png"))[:, :48].repeat(2, 0)
    image[:32] = 0
    ground.raster(tmp_path / "in/a.tif", image, ground.grid(0))
    picks = assess(root / "new", tmp_path / "in", pick=9, out=tmp_path / "o", address=address).picks
    assert sorted((each.top, each.left) for each in picks) == [(32, 0), (64, 0), (96, 0)]
    splits = ground.splits_of(tmp_path / "o", labels={"building": "roof"}, adds_to="any")
    assert {scene.image.header.transform[5] for scene in splits["train"].scenes} == {
        5807000 - p.top for p in picks
    }
    images, masks, _ = ground.read(tmp_path / "o", labels={"building": "roof"}, adds_to="any")
    np.testing.assert_array_equal(np.vstack(images), image[32:, :32])
    guesses = [np.array(Image.open(path)) for path in sorted((tmp_path / "o/guesses").iterdir())]
    assert (masks == guesses).mean() > 0.97

    assess(root / "new", tmp_path / "in", pick=1, out=tmp_path / "o")
    (left,) = (tmp_path / "o/guesses").iterdir()
    left.write_bytes(b"corrected")
    with pytest.raises(InputError, match="would be lost"):
        assess(root / "new", tmp_path / "in", pick=1, out=tmp_path / "o")


def test_picking_loses_no_scene_or_labelled_tile_and_takes_no_held_out_scene(root, tmp_path):
    mine = shutil.copytree(root / "hills/val/images", tmp_path / "mine/images")
    assess(root / "new", mine, pick=2, out=tmp_path / "labelled")
    (tmp_path / "labelled/masks").mkdir()
    for out in ("mine", "labelled"):
        with pytest.raises(InputError, match="more than earlier tiles"):
            assess(root / "new", mine, pick=2, out=tmp_path / out, force=True)
    scenes = [root / "north/test/images", mine / "val0.png"]
    picks = assess(root / "new", scenes, pick=9, out=tmp_path / "o").picks
    assert {each.scene for each in picks} == {str(mine / "val0.png")}


def test_an_empty_or_damaged_scene_is_not_judged_and_stops_no_other(root, tmp_path):
    folder = shutil.copytree(root / "hills/val/images", tmp_path / "in")
    Image.new("RGB", (64, 64)).save(folder / "val0.png")
    (folder / "val1.png").write_bytes((folder / "val1.png").read_bytes()[:2000])
    assert [each.novel for each in assess(root / "new", folder).scenes] == [None, None, True, True]


def test_the_run_that_was_asked_for_last_is_the_one_in_use(root, tmp_path):
    shutil.copytree(root / "out", tmp_path / "out")
    for count in (1, 2, 1):
        run(settings(root, count), tmp_path / "out")
        assert len(choose_run(Store(tmp_path / "out"), None)["domains"]) == count


def test_labels_that_were_spoiled_since_do_not_get_a_release_through(root, tmp_path):
    shutil.copytree(root / "north", tmp_path / "north")
    for path in (tmp_path / "north").glob("*/masks/*"):
        Image.fromarray(1 - np.array(Image.open(path))).save(path)
    run(settings(tmp_path, 1), tmp_path / "out")
    for overrides in ([], ["score_on=val"]):
        found = compare(root / "old", tmp_path / "out", None, overrides, max_drop=5)
        assert [each.domain for each in found.domains] == ["north", "north (changed files)"]
        assert found.dropped == ["north"]


@pytest.mark.parametrize("method", ["keep", "experts"])
def test_a_domain_is_appended_after_the_old_folders_have_gone(root, tmp_path, method):
    for name in NAMES:
        shutil.copytree(root / name, tmp_path / name)
    run(settings(tmp_path, 2, method=method), tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "with")
    (expected,) = run(settings(tmp_path, 3, method=method), tmp_path / "with")
    shutil.rmtree(tmp_path / "north")
    shutil.rmtree(tmp_path / "coast")
    counts = plan(settings(tmp_path, 3, method=method), tmp_path / "out")
    assert (counts.train_stages, counts.train_stages_done) == (3, 2)
    (found,) = run(settings(tmp_path, 3, method=method), tmp_path / "out")
    assert (found.run, found.matrix) == (expected.run, expected.matrix)
    with pytest.raises(InputError, match="no patches of it that were cut"):
        plan(settings(tmp_path, 3, patch={"size": 16}), tmp_path / "out")
    shutil.copy(root / "north/test/images/test0.png", tmp_path / "hills/train/images/train0.png")
    with pytest.raises(InputError, match="the same scene"):
        plan(settings(tmp_path, 3), tmp_path / "out")


@pytest.mark.parametrize("method", ["er-pass+ewc", "experts"])
def test_more_labels_are_a_later_stage_that_is_scored_in_their_domains_column(
    root, tmp_path, method
):
    tiny.write_domain(tmp_path / "more", 9, [("", 3)])
    added = {"name": "more", "path": str(tmp_path / "more"), "adds_to": "north"}
    domains = [
        {"name": "north", "path": str(root / "north"), "scale": 0.5},
        *settings(root, 2).document["domains"][1:],
        added,
    ]
    (result,) = run(
        tiny.experiment(domains=domains, method=method, train__patience=1), tmp_path / "out"
    )
    table = paper_tables.by_domain([result])
    assert (table.columns[1:], table.rows[-1][1]) == (["after", "north", "coast", "mean"], "more")
    assert (result.config["domains"][2]["scale"], result.experts[-1]) == (0.5, result.experts[-2])
    assert result.final == np.mean(result.matrix[-1][:2])
    assert result.matrix[-1][0] != result.matrix[-2][0]
    with pytest.raises(InputError, match="must name an earlier domain"):
        tiny.experiment(domains=[added, domains[0]])


def test_a_rolled_back_bundle_is_that_of_a_run_that_ended_there(root, tmp_path):
    shutil.copytree(root / "out", tmp_path / "out")
    (short,) = run(settings(root, 1), tmp_path / "out")
    export_quickly(tmp_path / "out", tmp_path / "short", short.run, with_memory=True)
    ours, theirs = (
        json.loads((f / "bundle.json").read_text()) for f in (root / "old", tmp_path / "short")
    )
    assert ours | {"memory_id": 0, "keepseg": 0} == theirs | {"memory_id": 0, "keepseg": 0}
    again = carry_on(
        root / "old", [{"name": "coast", "path": str(root / "coast")}], tmp_path / "again"
    )
    assert last_weights(tmp_path / "again", again) == sha256(root / "new/weights.safetensors")

    export_quickly(tmp_path / "again", tmp_path / "child")
    lineage, whole = (
        json.loads((f / "bundle.json").read_text())["lineage"]
        for f in (tmp_path / "child", root / "new")
    )
    assert lineage == whole | {"parent": ours["sha256"]}
    assert all(lineage["domains"].values())
    assert not any(
        each.novel for each in assess(tmp_path / "child", root / "north/val/images").scenes
    )


@pytest.mark.parametrize("source", ["out", "new"])
def test_a_bundle_without_a_domain_has_none_of_its_pixels_and_carries_on(root, tmp_path, source):
    export_quickly(root / source, tmp_path / "b", with_memory=True, without="north")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "b").rglob("*") if path.is_file())
    for j, piece in ((j, f"{split}-{j}") for j in (0, 1) for split in ("train", "val", "test")):
        assert (Frames(root / "new/carry" / piece)[0][0].tobytes() in stored) == bool(j)
    assert "may hold traces" in (tmp_path / "b/README.md").read_text()
    result = carry_on(
        tmp_path / "b", [{"name": "hills", "path": str(root / "hills")}], tmp_path / "o"
    )
    assert [cell is None for cell in result.matrix[-1]] == [True, False, False]


def test_compare_gives_evaluates_scores_and_stops_a_fall(root, tmp_path):
    file = tiny.write_experiment(tmp_path / "e.yaml", domains=settings(root, 2).document["domains"])
    found = compare(root / "new", root / "old", file, max_drop=1, page=tmp_path / "page.html")
    for each in found.domains:
        expected = [evaluate(root / name, file, domain=each.domain) for name in ("new", "old")]
        assert [each.old, each.new] == pytest.approx([one.score for one in expected])
        assert each.classes["background"].new == pytest.approx(expected[1].class_iou["background"])
        assert each.interval[0] <= each.change <= each.interval[1]
    assert found.dropped == [each.domain for each in found.domains if each.change < -1] != []
    assert "data:image/png" in (tmp_path / "page.html").read_text()
    assert asdict(compare(root / "out", root / "old", max_drop=1)) == asdict(found)
    assert compare(root / "new", root / "new", max_drop=0).passed
    export_quickly(root / "out", tmp_path / "bare")
    with pytest.raises(InputError, match="neither model holds"):
        compare(tmp_path / "bare", tmp_path / "bare")
    assert compare(root / "old", tmp_path / "bare").not_compared == ["coast"]


def test_a_threshold_from_validation_is_stored_and_used(root, tmp_path):
    def scores(bundle):
        return np.mean([evaluate(bundle, root / name, split="val").score for name in NAMES[:2]])

    chosen = export_quickly(root / "out", tmp_path / "val", threshold="val")
    other = export_quickly(root / "out", tmp_path / "other", threshold=0.05)
    assert chosen.threshold != 0.05
    assert scores(chosen.folder) >= scores(root / "new") - 0.01
    assert scores(chosen.folder) > scores(other.folder)


def test_a_stream_is_rolled_back_to_the_end_of_a_domain(tmp_path):
    changes = tiny.online() | {"method": "keep+lwf", "method__memory__size": 4}
    whole = tiny.experiment(**changes)
    first = whole.document["domains"][0]
    run(whole, tmp_path / "out")
    export_quickly(tmp_path / "out", tmp_path / "back", with_memory=True, after=first["name"])
    (short,) = run(tiny.experiment(**changes | {"domains": [first]}), tmp_path / "out")
    export_quickly(tmp_path / "out", tmp_path / "short", short.run, with_memory=True)
    ours, theirs = (
        json.loads((tmp_path / name / "bundle.json").read_text()) for name in ("back", "short")
    )
    assert ours | {"memory_id": 0, "keepseg": 0} == theirs | {"memory_id": 0, "keepseg": 0}
