"""Domains that label some of the classes, and models that gain classes."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.readers.reader import Reader
from domains.settings import Domain
from orchestrator import Experiment, compare, evaluate, export, plan, run, search
from orchestrator.cli import app
from orchestrator.experiment.document import to_yaml
from orchestrator.results import paper_tables, tables
from orchestrator.results.result import class_means
from tests import tiny
from tests.shared import ROOT

THREE = ["background", "building", "water"]
COLOURS = np.array([(60, 90, 50), (190, 170, 160), (30, 60, 170), (150, 40, 40)])


def write(folder, seed, values, counts=(8, 2, 2), kinds=3):
    """Ground, roofs and water, whose masks hold these values for the three."""
    rng = np.random.default_rng(seed)
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        for number in range(count):
            truth = np.kron(rng.integers(kinds, size=(8, 8)), np.ones((8, 8), int))
            image = COLOURS[truth] + rng.integers(0, 40, (64, 64, 3))
            for kind, pixels in (("images", image), ("masks", np.array(values)[truth])):
                (folder / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels.astype(np.uint8)).save(
                    folder / split / kind / f"{number}.png"
                )
    return {"name": folder.name, "path": str(folder)}


def two_surveys(folder):
    north = write(folder / "north", 0, [0, 255, 0]) | {"classes": ["building"]}
    return [north, write(folder / "lakes", 1, [0, 0, 255]) | {"classes": ["water"]}]


def values(domain, classes, split="train"):
    found = find_splits(Domain(**domain), classes, data_seed=0)[split]
    reader = Reader(found)
    return [np.unique(reader.read(reader.whole(scene)).mask).tolist() for scene in found.scenes]


def test_training_masks_hold_only_what_the_domain_covers(tmp_path):
    north, lakes = two_surveys(tmp_path)
    assert (values(north, THREE)[0], values(lakes, THREE)[0]) == ([0, 1], [0, 2])
    whole = write(tmp_path / "whole", 2, [0, 1, 2])
    assert values(whole | {"classes": ["water"]}, THREE)[0] == [0, 2]
    assert values(whole | {"classes": ["water"]}, THREE, "test")[0] == [0, 1, 2]
    assert values(whole | {"classes": ["background", "building"]}, THREE)[0] == [0, 1]


@pytest.mark.parametrize(("protocol", "kept"), [("overlapped", [0, 1]), ("disjoint", [0])])
def test_a_step_has_the_scenes_that_its_protocol_gives_it(tmp_path, protocol, kept):
    domain = write(tmp_path / "a", 0, [0, 1, 2], (3, 1, 1))
    for number, held in enumerate([(0, 1), (1, 2), (0, 2)]):
        mask = np.resize(np.array(held, np.uint8), (64, 64))
        Image.fromarray(mask).save(tmp_path / f"a/train/masks/{number}.png")
    found = values(domain | {"classes": ["building"], "protocol": protocol}, THREE)
    assert found == [[0, 1] if number in kept else [255] for number in range(3)]


@pytest.mark.parametrize(
    ("protocol", "sizes"),
    [
        ("15-5", [15, 5]),
        ("15-1 disjoint", [15] + [1] * 5),
        ("16-5", [15, 5]),
        ("10-4-6", [10, 4, 6]),
    ],
)
def test_a_protocol_is_cut_into_steps(protocol, sizes):
    classes = [f"c{n}" for n in range(21)]
    changes = {"classes": classes, "domains__0__protocol": protocol, "order": ["suburb"]}
    steps = tiny.experiment(**changes).config.sequence
    assert [len(step.classes) for step in steps] == sizes
    assert [name for step in steps for name in step.classes] == classes[1:]
    assert {step.adds_to for step in steps[1:]} == {step.look for step in steps} == {"suburb"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domains__0__protocol": "15-5"}, "does not divide the 2 classes"),
        ({"domains__0__protocol": "half"}, "as in 15-5"),
        ({"domains__0__protocol": "disjoint"}, "needs steps"),
        ({"domains__0__classes": ["watr"]}, "'watr' is not a class"),
        ({"domains__0__classes": ["background"]}, "name one besides 'background'"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        tiny.experiment(classes=THREE, **changes).config  # noqa: B018


def test_inspect_asks_what_a_missing_class_means(tmp_path):
    domains = [write(tmp_path / "a", 0, [0, 1, 0]), write(tmp_path / "b", 1, [0, 1, 2])]
    for said, asked in (
        ({}, True),
        ({"classes": ["building"]}, False),
        ({"classes": THREE}, False),
    ):
        file = tiny.write_experiment(
            tmp_path / "e.yaml", classes=THREE, domains=[domains[0] | said, domains[1]]
        )
        notes = json.loads(CliRunner().invoke(app, ["inspect", str(file), "--json"]).stdout)
        assert any("`classes: [building]`" in n for n in notes["domains"][0]["notes"]) == asked


@pytest.mark.long
def test_a_class_is_appended_and_nothing_is_trained_again(cluster, tmp_path):
    (north, lakes), out = two_surveys(tmp_path), tmp_path / "out"
    unsaid, common = {"name": "north", "path": north["path"]}, {"method": "mib", "train__epochs": 4}
    (first,) = run(tiny.experiment(domains=[unsaid], **common), out)
    old, trained = export(out, tmp_path / "old", with_memory=True).folder, tiny.trained(out)
    with pytest.raises(InputError, match=r"Give it `classes: \[building\]`"):
        plan(tiny.experiment(classes=THREE, domains=[unsaid, lakes], **common), out)

    shutil.move(north["path"], tmp_path / "aside")
    both = tiny.document(classes=THREE, domains=[north, lakes], **common)
    (result,) = run(Experiment(both), out)
    shutil.move(tmp_path / "aside", north["path"])
    assert len(tiny.trained(out).items() - trained.items()) == 1
    assert result.matrix[0] == [first.final, None]
    assert result.class_course[0] == [*first.class_iou[0][0], None]
    assert result.matrix[1] == result.class_course[1][1:]
    assert min(result.matrix[1]) > 70
    assert (result.old_classes, result.miou_new) == (2, result.matrix[1][1])
    assert "all classes" in tables.summary([result]).columns
    assert len(paper_tables.by_stage([result]).rows) == 2
    assert "Old and new classes" in (out / "report.html").read_text()

    new = export(out, tmp_path / "new", with_memory=True)
    assert (list(new.classes), [d.classes for d in new.domains]) == (
        THREE,
        [("building",), ("water",)],
    )
    assert export(out, tmp_path / "back", after="north").classes == ("background", "building")
    for domain, expected in zip((north, lakes), result.matrix[1], strict=True):
        assert evaluate(new.folder, domain["path"]).score == pytest.approx(expected)
    (tmp_path / "e.yaml").write_text(to_yaml(both))
    for file in (None, tmp_path / "e.yaml"):
        found = compare(old, new.folder, file, page=tmp_path / "page.html").domains
        assert [each.old for each in found] == pytest.approx([first.final, 0])
        assert [each.new for each in found] == pytest.approx(result.matrix[1])

    carried = tiny.document(classes=THREE, domains=[lakes], start_from=str(old), **common)
    (same,) = run(Experiment(carried), tmp_path / "other")
    assert same.matrix[-1] == pytest.approx(result.matrix[-1])


@pytest.mark.parametrize(
    ("held", "covers", "message"),
    [
        ([0, 0, 1], ["water"], "0: background, 1: water"),
        ([0, 1, 2], ["water", "car"], "0: background, 1: water, 2: car"),
        ([0, 1, 255], ["water"], "255 could be"),
        ([0, 0, 2], None, r"give the domain `classes: \[water, car\]`"),
    ],
)
def test_masks_that_may_mean_something_else_are_refused(cluster, tmp_path, held, covers, message):
    domains = [two_surveys(tmp_path)[0], write(tmp_path / "new", 2, held) | {"classes": covers}]
    with pytest.raises(InputError, match=message):
        run(tiny.experiment(classes=[*THREE, "car"], domains=domains), tmp_path / "out")


def test_a_file_of_names_may_list_a_later_class(tmp_path):
    domain = write(tmp_path / "a", 0, [0, 2, 1]) | {"classes": ["building"]}
    (tmp_path / "a/classes.txt").write_text("background\nwater\nbuilding\n")
    assert values(domain, THREE, "test")[0] == [0, 1]


def test_a_new_class_cannot_be_scored_on_old_masks(tmp_path):
    north, lakes = two_surveys(tmp_path)
    with pytest.raises(InputError, match="Remove `adds_to`"):
        plan(
            tiny.experiment(classes=THREE, domains=[north, lakes | {"adds_to": "north"}]),
            tmp_path / "out",
        )


def test_the_background_alone_does_not_stand_for_the_old_classes():
    assert class_means([99, None, 50], 2) == [None, 50, None]
    assert class_means([90, 60, 30], 2) == [75, 30, 60]


@pytest.mark.long
def test_a_new_class_does_not_hide_a_lost_one_and_a_protocol_is_searched(cluster, tmp_path):
    domain, out = write(tmp_path / "a", 0, [0, 1, 2]) | {"protocol": "1-1"}, tmp_path / "out"
    common = {"classes": THREE, "domains": [domain], "train__epochs": 4}
    naive = {
        "method": "finetune",
        "train__unlabelled": "background",
        "train__class_weights": [1, 2, 3],
    }
    (result,) = run(tiny.experiment(**common, **naive), out)
    old = export(out, tmp_path / "old", after="a", with_memory=True).folder
    found = compare(old, out, max_drop=30)
    assert (found.dropped, found.domains[0].old) == (["a"], pytest.approx(result.matrix[0][0]))
    later = Experiment(
        {"start_from": str(old), "classes": THREE, "domains": two_surveys(tmp_path)[1:]}
    )
    assert later.config.train.class_weights == (1, 2, 1)
    searched = search(tiny.experiment(**common, method="relabel", search={"trials": 1}), out)
    assert searched.trials[0].value > 60


@pytest.mark.long
def test_replayed_patches_do_not_unteach_the_new_class(cluster, tmp_path):
    grid = {"train.unlabelled": ["unknown", "background"]}
    changes = {"domains": two_surveys(tmp_path), "method": "joint", "train__epochs": 6}
    safe, naive = run(tiny.experiment(classes=THREE, grid=grid, **changes), tmp_path / "out")
    assert min(safe.matrix[-1]) > 85
    assert naive.final < 70


@pytest.mark.long
@pytest.mark.parametrize("setting", ["offline", "online"])
def test_every_kind_of_part_follows_a_protocol(cluster, tmp_path, setting):
    domain = write(tmp_path / "a", 0, [0, 1, 2, 3], kinds=4) | {"protocol": "1-1"}
    methods = ["relabel+keep", "ewc", "lwf+er", "plop+keep", "mib+experts+sim", "joint"]
    changes = {"domains": [domain], "classes": [*THREE, "car"], "grid": {"method": methods}}
    if setting == "online":
        changes["grid"]["method.regularizer.every"] = [2]
        changes = tiny.online(**changes)
    else:
        changes |= {"train__patience": 1, "grid": {"method": [*methods, "er-pass"]}}
    for result in run(tiny.experiment(**changes), tmp_path / "out"):
        assert [iou is None for iou in result.class_course[-1]] == [False] * 4
        assert result.miou_all == pytest.approx(result.final)
        assert result.old_classes == (
            None if (result.method, setting) == ("joint", "online") else 2
        )


@pytest.mark.long
def test_water_is_added_to_a_buildings_bundle_as_the_page_says(tmp_path):
    write(tmp_path / "data/north", 0, [0, 255, 0])
    write(tmp_path / "data/lakes", 1, [0, 0, 255])
    shutil.copytree(tmp_path / "data/lakes/test/images", tmp_path / "scenes")
    small = tiny.document(train__epochs=6)
    page = (ROOT / "docs/new-classes.md").read_text().partition("\n## How")[0]
    for kind, block in re.findall(r"```(sh|yaml)\n(.*?)```", page, re.DOTALL):
        if kind == "yaml":
            keys = (
                ("resources",)
                if "start_from" in block
                else ("patch", "model", "train", "resources")
            )
            (tmp_path / block.split()[1]).write_text(block + to_yaml({k: small[k] for k in keys}))
        for line in block.splitlines() if kind == "sh" else ():
            done = tiny.keepseg(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
    image = np.array(Image.open(tmp_path / "scenes/0.png")).astype(int)
    truth = abs(image[..., None, :] - 20 - COLOURS[:3]).sum(-1).argmin(-1)
    mask = np.array(Image.open(tmp_path / "masks/0.png"))
    for number in (1, 2):
        assert ((mask == number) & (truth == number)).sum() > 0.8 * (
            (mask == number) | (truth == number)
        ).sum()
