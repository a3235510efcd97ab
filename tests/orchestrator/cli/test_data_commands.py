import json
import os
import re
import runpy
import shutil

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from domains.discovery.splits import find_splits
from domains.errors import InputError
from domains.patches.cutting import write_patches
from orchestrator.bundles.exporting import bundle_folder
from orchestrator.cli import data
from orchestrator.experiment import Experiment
from orchestrator.store import Store
from tests.domains.making import fill, fill_splits, noise, save
from tests.shared import shared

BUILDING_PIXELS = {
    "banepa": [3_711_811, 940_768, 1_046_406],
    "dubai": [9_886_632, 306_455, 2_984_459],
    "massachusetts": [1_615_830, 364_787, 335_599],
    "nairobi": [267_517, 60_354, 139_570],
    "zanzibar": [153_848, 57_189, 80_639],
}
TWO = ["background", "building"]


def keepseg(*arguments):
    app = typer.Typer()
    app.command()(data.init)
    app.command()(data.inspect)
    return CliRunner().invoke(app, list(map(str, arguments)))


def output(*arguments):
    result = keepseg(*arguments)
    assert result.exception is None, result.exception
    return result.stdout


def refusal(*arguments):
    error = keepseg(*arguments).exception
    assert isinstance(error, InputError), error
    return str(error)


def experiment(folder, *domains, **settings):
    entries = [{"name": f"d{number}", **domain} for number, domain in enumerate(domains)]
    document = {"classes": TWO, "domains": entries, "patch": {"size": 32}} | settings
    (folder / "e.yaml").write_text(json.dumps(document, default=str))
    return folder / "e.yaml"


def test_init_and_renaming_find_the_known_buildings(tmp_path):
    file = tmp_path / "e.yaml"
    output("init", shared("data/aerial"), "--out", file)
    assert len(Experiment.load(file).config.domains) == 5
    text = re.sub(r"(?m)^classes: .*", "classes: [background, building]", file.read_text())
    text = re.sub("class_3c1098|foreground", "building", text)
    file.write_text(re.sub(r"class_\w+", "background", text))
    found = {
        domain["name"]: [split["pixels"]["building"] for split in domain["splits"].values()]
        for domain in json.loads(output("inspect", file, "--json"))["domains"]
    }
    assert found == BUILDING_PIXELS


def test_every_odd_folder_is_counted_exactly_or_refused_by_name(tmp_path):
    runpy.run_path(shared("formats/make_odd_inputs.py"))["main"](tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    classes = [entry["name"] for entry in expected["classes"]]
    colours = {"#" + bytes(entry["colour"]).hex(): entry["name"] for entry in expected["classes"]}
    for name, variant in expected["variants"].items():
        labels = colours if name in ("rgb_masks", "rgba_masks") else {}
        file = experiment(tmp_path, {"path": name, "labels": labels}, classes=classes)
        if variant["outcome"] == "refuse":
            assert variant["must_mention"] in refusal("inspect", file)
            continue
        splits = json.loads(output("inspect", file, "--json"))["domains"][0]["splits"].values()
        assert {c: sum(s["pixels"][c] for s in splits) for c in classes} == variant["pixels"], name
        for key in ("scenes", "ignored"):
            assert sum(split[key] for split in splits) == variant[key], name


@pytest.mark.parametrize("scale", [1, 1.5])
def test_inspect_counts_stored_pixels_and_the_patches_that_a_run_gets(tmp_path, scale):
    mask = np.full((24, 32), 255, np.uint8)
    mask[:4, :4] = 1
    save(fill_splits(tmp_path / "a") / "val/masks/10.png", mask)
    labels = {0: "background", 1: "building", 255: "ignore"}
    file = experiment(tmp_path, {"path": "a", "scale": scale, "labels": labels})
    overrides = ["patch.size=16", "patch.stride=8", "patch.limit.test=5"]
    counts = json.loads(output("inspect", file, "--json", *overrides))["domains"][0]["splits"]
    config = Experiment.load(file, overrides).config
    for name, split in find_splits(config.domains[0], TWO, data_seed=0).items():
        facts = write_patches(split, config.patch.cut(split.domain, name, 0), tmp_path, threads=1)
        assert counts[name]["patches"] == facts["patches"]
        assert sum(counts[name]["pixels"].values()) + counts[name]["ignored"] == 3 * 24 * 32
    assert counts["val"]["ignored"] == 24 * 32 - 16


def test_inspect_reports_every_problem_in_one_pass(tmp_path):
    root = fill_splits(tmp_path / "a")
    (root / "train/masks/0.png").unlink()
    save(root / "train/masks/1.png", noise(0, (24, 32), 3))
    save(root / "val/masks/10.png", noise(0, (24, 31), 2))
    save(root / "val/masks/11.png", noise(0, (24, 32), 2) * 255)
    (root / "test/images/20.png").write_bytes((root / "test/images/20.png").read_bytes()[:999])
    shutil.copy(root / "train/images/2.png", root / "test/images/21.png")
    grey = {"path": fill(tmp_path / "b", 4), "bands": [1]}
    message = refusal("inspect", experiment(tmp_path, {"path": "a"}, {"path": "absent"}, grey))
    for words in (
        "8 problems",
        "0.png has no mask",
        "1.png holds mask values",
        "10.png is 31 × 24",
        "11.png holds 255",
        "20.png cannot be decoded",
        "21.png (test) are the same scene",
        "absent does not exist",
        "'d0' has 3, 'd2' has 1",
    ):
        assert words in message


def test_inspect_shows_shares_and_draws_a_sheet(tmp_path):
    file = experiment(tmp_path, {"path": fill(tmp_path / "a", 6)}, {"format": "synthetic"})
    text = output("inspect", file, "--sheet", tmp_path / "out/sheet.png")
    assert len(re.findall(r"building( +[\d,]+ +\d+\.\d%){3}", text)) == 2
    assert np.asarray(Image.open(tmp_path / "out/sheet.png")).std() > 30


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg"])
def test_a_sheet_replaces_only_an_unedited_sheet(tmp_path, name):
    file, sheet = experiment(tmp_path, {"path": fill(tmp_path / "a", 4)}), tmp_path / name
    for _ in range(2):
        output("inspect", file, "--sheet", sheet)
    with Image.open(sheet) as picture:
        picture.verify()
    with Image.open(sheet) as picture:
        picture.rotate(90).save(sheet)
    for mine in (sheet, tmp_path / "a/masks/0.png"):
        before, result = mine.read_bytes(), keepseg("inspect", file, "--sheet", mine)
        assert "would be lost" in str(result.exception)
        assert (mine.read_bytes(), result.stdout) == (before, "")
    before = sheet.read_bytes()
    output("inspect", file, "--sheet", sheet, "--force")
    assert sheet.read_bytes() != before


def test_init_refuses_its_file_before_it_reads_any_data(tmp_path):
    root = fill(tmp_path / "data", 4)
    (tmp_path / "link.yaml").symlink_to(tmp_path / "unmounted/e.yaml")
    for arguments, message in [
        ([tmp_path / "link.yaml"], "would be lost"),
        ([root, "--force"], "is a folder"),
        ([root / "masks/0.png/e.yaml"], "cannot be written"),
    ]:
        result = keepseg("init", root, "--out", *arguments)
        assert message in str(result.exception)
        assert result.stdout == ""


@pytest.mark.parametrize(
    ("values", "palette", "labels"),
    [
        ([0, 255], None, {"0": "background", "255": "foreground"}),
        ([0, 1, 255], None, {"0": "background", "1": "foreground", "255": "ignore"}),
        ([0, 2, 7], None, {"0": "background", "2": "class_2", "7": "class_7"}),
        ([0, 1], [(9, 0, 0), (0, 9, 0)], {"0": "background", "1": "foreground"}),
        ([0, 1], [(255,) * 3, (0,) * 3], {"#000000": "background", "#FFFFFF": "foreground"}),
        ([(0, 0, 0), (9, 0, 0)], None, {"#000000": "background", "#090000": "class_090000"}),
    ],
)
def test_init_lists_the_values_that_it_finds(tmp_path, values, palette, labels):
    root = fill(tmp_path / "no: #1 Köln", 4)
    for mask in root.glob("masks/*"):
        save(mask, np.array(values, np.uint8)[noise(0, (24, 32), len(values))], palette)
    output("init", root, "--out", tmp_path / "e.yaml")
    [domain] = Experiment.load(tmp_path / "e.yaml").config.domains
    assert (domain.name, domain.path, domain.labels) == (root.name, root, labels)
    output("inspect", tmp_path / "e.yaml")


@pytest.mark.parametrize("name", ["a\x85b, #ff0000: c", "~", "~root"])
def test_init_writes_any_name_so_that_it_reads_back(tmp_path, name):
    root = fill(tmp_path / name, 4)
    output("init", root, "--out", tmp_path / "e.yaml")
    assert Experiment.load(tmp_path / "e.yaml").config.domains[0].path == root


def test_a_folder_whose_name_is_not_utf8_is_named(tmp_path):
    fill(tmp_path / "data/ok", 4)
    output("init", tmp_path / "data", "--out", tmp_path / "data/e.yaml")
    moved = (tmp_path / "data").rename(tmp_path / os.fsdecode(b"r\xe9gion"))
    message = r"r\\udce9gion.*: a name in this path is not UTF-8"
    assert re.search(message, refusal("inspect", moved / "e.yaml"))
    assert re.search(message, refusal("init", moved, "--out", tmp_path / "e.yaml"))
    (moved / "ok").rename(tmp_path / "data")
    (tmp_path / "all").mkdir()
    (tmp_path / "data").rename(tmp_path / "all" / moved.name)
    assert re.search(message, refusal("init", tmp_path / "all", "--out", tmp_path / "e.yaml"))
    for write in (bundle_folder, lambda out: Store(out).create()):
        with pytest.raises(InputError, match=message):
            write(moved / "out")
    assert not (moved / "out").exists()


@pytest.mark.parametrize("part", ["ok", "ok/images"])
def test_init_refuses_a_linked_or_inner_folder_whose_name_is_not_utf8(tmp_path, part):
    fill(tmp_path / "data/ok", 4)
    folder, name = tmp_path / "data" / part, os.fsdecode(b"r\xe9g")
    if part == "ok":
        folder.symlink_to(folder.rename(tmp_path / name))
    else:
        folder.rename(folder.with_name(name))
    assert "is not UTF-8" in refusal("init", tmp_path / "data", "--out", tmp_path / "e.yaml")
    assert not (tmp_path / "e.yaml").exists()


def test_init_says_what_it_leaves_out_and_overwrites_nothing(tmp_path):
    root, file = tmp_path / "data", tmp_path / "e.yaml"
    save(root / "unlabelled/a.png", noise(0))
    assert "has no images with masks" in refusal("init", root, "--out", file)
    fill(root / "north/train", 4)
    assert "unlabelled: left out" in output("init", root, "--out", file)
    assert "--force" in refusal("init", root, "--out", file)
    output("init", root, "--out", file, "--force")
    assert Experiment.load(file).config.score_on == "val"
