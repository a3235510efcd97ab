"""A key that leaves out a setting returns a wrong result in silence. So every field is walked."""

import shutil
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel

from orchestrator import plan
from orchestrator.experiment import Experiment
from orchestrator.experiment.config import Config
from orchestrator.planning.planner import Planner
from orchestrator.results.records import make_record
from orchestrator.stages import ancestry
from tests import tiny
from tests.shared import ROOT

EVERY_PART = {"method": "er+lwf+sim", "pretrain": {"frames": 8}, "train__patience": 2}
THREE = {"classes": ["background", "building", "road"]}
ONLINE = tiny.online(method="er+lwf")

# Each field, a value other than the base's, and any change to the base that it needs to matter.
CHANGES = {
    "classes": (["background", "building", "road"], {}),
    "setting": ("online", {"model__weights": None, "method": "finetune"}),
    "seed": (1, {}),
    "data_seed": (1, {"patch__limit": 3}),
    "order": (["desert", "suburb", "harbour"], {}),
    "score_on": ("val", {}),
    "domains.0.classes": (["road"], THREE),
    "domains.0.protocol": ("disjoint", THREE | {"domains__0__classes": ["building"]}),
    "train.unlabelled": ("background", THREE | {"domains__1__classes": ["road"]}),
    "domains.0.look": ("farmland", {}),
    "domains.0.scenes": (12, {}),
    "domains.0.scene_size": (96, {}),
    "domains.0.scale": (0.5, {}),
    "domains.0.stride": (16, {}),
    "patch.size": (64, {}),
    "patch.stride": (16, {}),
    "patch.limit.train": (3, {}),
    "patch.limit.val": (3, {}),
    "patch.limit.test": (3, {}),
    "model.arch": ("fpn", {}),
    "model.encoder": ("resnet18", {}),
    "model.weights": ("imagenet", {}),
    "model.options": ({"encoder_depth": 3}, {}),
    "model.mean": (0.5, {}),
    "model.std": ([0.1, 0.2, 0.3], {}),
    "model.logits": (2, {}),
    "model.features": ("decoder", {}),
    "model.dates": (
        "stacked",
        {"domains": [{"name": "a", "format": "changes"}], "method": "er", "pretrain": None},
    ),
    "train.freeze": ("encoder", {}),
    "train.encoder_lr": (0.001, {}),
    "train.warmup": (5, {}),
    "train.clip_norm": (1, {}),
    "train.accumulate": (2, {}),
    "train.epochs": (3, {}),
    "train.patience": (1, {}),
    "train.validate_on": ("seen", {}),
    "train.steps_per_batch": (1, ONLINE),
    "train.shuffle": (False, ONLINE),
    "train.batch_size": (3, {}),
    "train.optimizer": ("adam", {}),
    "train.lr": (0.5, {}),
    "train.momentum": (0.5, {}),
    "train.weight_decay": (0.5, {}),
    "train.schedule": ("poly", {}),
    "train.augment": (["color"], {}),
    "train.precision": ("fp32", {}),
    "train.loss": ("dice", {}),
    "train.class_weights": ([1, 2], {}),
    "method.name": ("er+lwf", {}),
    "method.baseline": ("joint", {"method": {}}),
    "method.architecture.name": ("experts", {}),
    "method.architecture.options": ({"most": 2}, {"method": "experts"}),
    "method.memory.bytes": (5000, {"method__memory__bytes": 4000}),
    "method.memory.name": ("random", {}),
    "method.memory.options": ({"any": 1}, {}),
    "method.memory.ratio": (0.2, {}),
    "method.memory.size": (5, {"method__memory__size": 4}),
    "method.regularizer.name": ("ewc", {"method__regularizer__lambda": 1}),
    "method.regularizer.options": ({"temperature": 3}, {}),
    "method.regularizer.lambda": (0.2, {}),
    "method.regularizer.every": (3, ONLINE),
    "method.simulator.ratio": (2, {}),
    "pretrain.frames": (16, {}),
    "pretrain.epochs": (2, {}),
    **{
        f"{section}.simulator.{field}": (value, {})
        for section in ("method", "pretrain")
        for field, value in {
            "name": "carla",
            "options": {"lights": "dusk"},
            "classes": {"road": "background"},
            "frame": [40, 40],
        }.items()
    },
}
# These describe files, and reach the key through the split's fingerprint.
OF_FILES = {
    "format": "loveda",
    "variant": "other",
    "images": "*",
    "masks": "*",
    "labels": {"0": "building"},
    "attribute": "kind",
    "layer": "roofs",
    "width": 2.0,
    "area": "area.gpkg",
    "dates": ("A", "B"),
    "resolution": 0.5,
    "bands": (1,),
    "range": ((0.0, 9.0),),
    "nodata": 0.0,
}
BY_CONTENT = {"domains.0.path", "start_from", "domains.0.code", "train.code"}
BY_CONTENT |= {"domains.0.splits", "domains.0.may_overlap", "domains.0.unpaired"}
CANNOT_CHANGE_A_RESULT = {
    "name",
    "domains.0.name",
    *(f"resources.{name}" for name in ("cpus", "gpus", "simulators", "compile", "graphs")),
    *(f"resources.{name}" for name in ("checkpoint_seconds", "cache_gib", "wait_seconds")),
}


def fields(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        key = prefix + (field.alias or name) + (".0" if name == "domains" else "")
        yield from fields(inner[0], f"{key}.") if inner else [key]


def planned(**changes):
    experiment = tiny.experiment(**changes)
    return Planner(experiment).plan(experiment.config)


def cells(**changes):
    return [[cell.key for cell in row] for row in planned(**changes).scores]


def test_every_field_is_accounted_for():
    listed = {
        *CHANGES,
        *(f"domains.0.{name}" for name in OF_FILES),
        *BY_CONTENT,
        "domains.0.adds_to",  # which has a test of its own
        *CANNOT_CHANGE_A_RESULT,
    }
    assert set(fields(Config)) == listed


@pytest.mark.parametrize("key", CHANGES)
def test_a_setting_changes_the_key(key):
    value, needs = CHANGES[key]
    base = {**EVERY_PART, **needs}
    assert cells(**base)[-1] != cells(**{**base, key.replace(".", "__"): value})[-1]


@pytest.mark.parametrize("name", OF_FILES)
def test_how_files_are_read_changes_the_key(name, tmp_path):
    stage = planned(domains=[tiny.write_domain(tmp_path / "a", 0)]).columns[0].splits["train"]
    domain = stage.split.domain.model_copy(update={name: OF_FILES[name]})
    assert replace(stage, split=replace(stage.split, domain=domain)).key != stage.key


@pytest.mark.parametrize("changes", [{"method": "experts"}, {"train__patience": 1}], ids=str)
def test_the_domain_that_labels_add_to_changes_the_key_where_training_reads_it(changes):
    first, second, third = tiny.experiment().document["domains"]
    keys = {
        planned(domains=[first, second, third | {"adds_to": name}], **changes).trainings[-1].key
        for name in (None, first["name"], second["name"])
    }
    assert len(keys) == 3


def test_the_share_of_a_batch_that_keep_replays_changes_the_key():
    lowered = cells(method="keep", method__memory__options={"most_replayed": 0.25})
    assert lowered[-1] != cells(method="keep")[-1]


def test_a_scan_knows_what_each_domain_of_its_pool_did_not_label():
    first, second, _ = tiny.experiment().document["domains"]
    domains = [first | {"classes": ["building"]}, second | {"classes": ["road"]}]
    run = planned(classes=["background", "building", "road"], domains=domains, method="er-pass")
    assert [scan.unlabelled for scan in run.end.ranking.scans] == [((2,), (1,))]


def test_the_rest_leaves_the_key_alone():
    resources = {"cpus": 2, "gpus": 0.5, "simulators": 3, "checkpoint_seconds": 1, "cache_gib": 1}
    renamed = {"domains__0__look": "suburb", "domains__0__name": "other", "name": "other"}
    assert cells(**EVERY_PART) == cells(**EVERY_PART, resources=resources, **renamed)


def test_stages_stored_by_0_1_0_are_still_found():
    """A run's name hashes its scores' keys, and they all the stages before them."""
    then = {"method__regularizer__lambda": 2}
    settings = (EVERY_PART | then, {"method": "er-pass+ewc"}, ONLINE | then)
    runs = (planned(**changes) for changes in settings)
    assert [make_record(each)["run"] for each in runs] == [
        "er+lwf+sim-s0-41fdd39a",
        "er-pass+ewc-s0-e206fe03",
        "er+lwf-s0-31af517b",
    ]


@pytest.mark.parametrize("changes", [{}, tiny.online()])
def test_keep_has_keys_of_its_own(changes):
    er, keep = ({**changes, "method": name, "method__memory__size": 4} for name in ("er", "keep"))
    assert cells(**er)[-1] != cells(**keep)[-1]


@pytest.mark.parametrize(
    ("method", "loss", "replaying"),
    [
        ("keep", {"ce": 2}, {"cross-entropy": 2, "dice": 2}),
        ("keep", "focal", {"focal": 1}),
        ("balanced", "ce", {"cross-entropy": 1}),
    ],
)
def test_keep_adds_dice_only_to_cross_entropy_and_only_with_replay(method, loss, replaying):
    first, second, _ = planned(method=method, train__loss=loss).trainings
    assert "dice" not in first.train.loss
    assert second.train.loss == replaying


def test_a_grid_shares_its_first_stages(tmp_path):
    grid = {"method": ["finetune", "ewc", "lwf", "er", "er-pass"], "seed": [0, 1, 2]}
    counted = plan(tiny.experiment(domains=tiny.generated(4), grid=grid), tmp_path)
    assert (counted.runs, counted.train_stages, counted.train_stages_unshared) == (15, 48, 60)
    assert list(tmp_path.iterdir()) == []


def test_every_offline_method_shares_the_first_stage():
    methods = ["finetune", "single", "joint", "mas", "score", "er-pass+lwf", "keep"]
    assert len({planned(method=name, train__patience=2).trainings[0].key for name in methods}) == 1


def test_a_ratio_sweep_over_one_pool_selects_once():
    runs = [planned(method__memory__ratio=ratio) for ratio in (0.1, 0.5, 0.9)]
    assert len({run.trainings[1].pool.ranking.key for run in runs}) == 1
    assert len({run.trainings[1].key for run in runs}) == 3


@pytest.mark.parametrize("changes", [EVERY_PART, {"method": "joint"}, ONLINE])
def test_no_stage_depends_on_a_later_domain(changes):
    short = planned(**{**changes, "order": ["suburb", "desert"]})
    assert {goal.key for goal in short.goals} < {
        stage.key for stage in ancestry(planned(**changes).goals)
    }


def test_keys_follow_content_and_not_paths(tmp_path):
    def keys(root):
        domains = [{"name": name, "path": root / name} for name in "abc"]
        return {
            stage.key: stage
            for stage in ancestry(planned(domains=domains, method="finetune").goals)
        }

    def changed_by(mask):
        before = keys(tmp_path / "moved")
        pixels = np.array(Image.open(tmp_path / "moved" / mask))
        pixels[0, 0] ^= 1
        Image.fromarray(pixels).save(tmp_path / "moved" / mask)
        new = (stage for key, stage in keys(tmp_path / "moved").items() if key not in before)
        return sorted(f"{stage.kind} {stage.label.split(' (')[0]}" for stage in new)

    for seed, name in enumerate("abc"):
        tiny.write_domain(tmp_path / "data" / name, seed)
    original = set(keys(tmp_path / "data"))
    shutil.move(tmp_path / "data", tmp_path / "moved")
    assert set(keys(tmp_path / "moved")) == original

    scores = [f"evaluate b test after {name}" for name in "abc"]
    assert changed_by("b/test/masks/test0.png") == [*scores, "prepare b test"]
    scores = [f"evaluate {name} test after c" for name in "abc"]
    assert changed_by("c/train/masks/train1.png") == [*scores, "prepare c train", "train c"]


def test_the_examples_are_sound():
    files = sorted((ROOT / "examples").glob("*.yaml"))
    assert len(files) >= 6
    for file in files:
        assert Experiment.load(file).runs


@pytest.mark.parametrize(
    ("name", "runs", "stages"),
    [("buildings", 108, 330), ("land-cover", 108, 330), ("driving", 180, 720)],
)
@pytest.mark.long
def test_the_papers_studies_can_be_planned(name, runs, stages, tmp_path):
    """On generated domains, in place of the downloads."""
    file = ROOT / f"examples/paper-{name}.yaml"
    domains = [
        {"name": d.name, "format": "synthetic"} for d in Experiment.load(file).config.domains
    ]
    overrides = [f"domains={domains}"]
    if name == "driving":
        overrides += ["grid.method.simulator=[null, carla, streets]"]
    counted = plan(Experiment.load(file, overrides), tmp_path)
    assert (counted.runs, counted.train_stages) == (runs, stages)
