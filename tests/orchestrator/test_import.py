"""From a team's checkpoint to a bundle, and on to the next region."""

import json
import shutil

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from safetensors.torch import load_file

from learning.experts.expert_set import weights_of
from orchestrator import InputError, Predictor, import_model, predict
from tests import own_code, tiny
from tests.orchestrator.bundling import carry_on, export_quickly, without_onnx
from tests.shared import ROOT

MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.2, 0.1]
FILE = {
    "classes": ["background", "building"],
    "model": {"arch": "team:Net", "mean": MEAN, "std": STD},
    "train": {"epochs": 3, "patience": None, "lr": 0.02, "batch_size": 4},
    "resources": {"cpus": 1, "gpus": 0},
}


def pictures(folder):
    return np.stack([np.array(Image.open(file)) for file in sorted(folder.iterdir())])


def quickly(*arguments, **options):
    with without_onnx():
        return import_model(*arguments, **options)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A folder with a team's code and data, and their model, trained with plain PyTorch."""
    folder = tmp_path_factory.mktemp("team")
    shutil.copy(ROOT / "tests/own_code.py", folder / "team.py")
    for seed, name in enumerate(("north", "coast")):
        tiny.write_domain(folder / name, seed)
    images, masks = (pictures(folder / "north/train" / kind) for kind in ("images", "masks"))
    torch.manual_seed(0)
    model = own_code.Net(3, 2)
    adam = torch.optim.Adam(model.parameters(), 0.02)
    pixels = torch.tensor((images / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    for _ in range(40):
        adam.zero_grad()
        truth = torch.tensor(masks[:, ::2, ::2]).long()
        torch.nn.functional.cross_entropy(model(pixels)["out"], truth).backward()
        adam.step()
    torch.save(
        {"state_dict": {f"model.{n}": v for n, v in model.state_dict().items()}}, folder / "w"
    )
    return folder, model


def file_of(folder, *domains, **changes):
    listed = [{"name": name, "path": str(folder / name)} for name in domains]
    return FILE | {"modules": str(folder), "domains": listed} | changes


@pytest.fixture(scope="module")
def bundle(team):
    return quickly(file_of(team[0]), team[0] / "w", team[0] / "bundle").folder


def test_it_predicts_as_the_original_did_from_files_and_arrays(team, bundle, tmp_path):
    folder, model = team
    images = pictures(folder / "north/train/images")[:, :50, :61]
    expected = own_code.masks_of(model, images, MEAN, STD)
    assert 0.1 < expected.mean() < 0.9
    Image.fromarray(images[0]).save(tmp_path / "scene.png")
    (mask,) = predict(bundle, tmp_path / "scene.png", tmp_path / "masks", modules=folder)
    np.testing.assert_array_equal(Image.open(mask), expected[0])

    predictor = Predictor(bundle, model=own_code.Net)
    np.testing.assert_array_equal(predictor(images), expected)
    for image in (Image.fromarray(images[1]), torch.tensor(images[1]).permute(2, 0, 1) / 255):
        np.testing.assert_array_equal(predictor(image), expected[1])
    with pytest.raises(InputError, match="gives 2 bands, but the model takes 3"):
        predictor(images[0, ..., :2])


def test_an_smp_folder_needs_only_its_classes(tmp_path):
    model = smp.Unet(
        tiny.MODEL["encoder"], encoder_weights=None, classes=3, **tiny.MODEL["options"]
    )
    model.save_pretrained(tmp_path / "saved")
    quickly({"classes": ["a", "b", "c"]}, tmp_path / "saved", tmp_path / "bundle")
    images = np.random.default_rng(0).integers(256, size=(2, 32, 48, 3), dtype=np.uint8)
    found = Predictor(tmp_path / "bundle")(images)
    assert (found == own_code.masks_of(model, images)).mean() > 0.999


def test_a_bundle_runs_no_code_of_its_own(team, bundle, tmp_path, monkeypatch):
    planted = shutil.copytree(bundle, tmp_path / "bundle")
    (planted / "team.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.chdir(planted)
    new = [{"name": "coast", "path": str(team[0] / "coast")}]
    for attempt in (
        lambda: Predictor("."),
        lambda: Predictor(".", modules="."),
        lambda: carry_on(planted, new, planted / "out"),
    ):
        with pytest.raises(InputError, match="no code of its own"):
            attempt()
    manifest = json.loads((planted / "bundle.json").read_text())
    (planted / "__init__.py").write_text((planted / "team.py").read_text())
    (planted / "link.py").symlink_to(team[0] / "team.py")
    (tmp_path / "script.py").write_text((planted / "team.py").read_text() + "\ndef main(): ...")
    for arch in ("subprocess:run", "script:torch.hub.load", "script:main", "bundle.link:Net"):
        manifest["blueprint"]["model"]["arch"] = arch
        (planted / "bundle.json").write_text(json.dumps(manifest))
        with pytest.raises(InputError, match="no code of its own"):
            Predictor(planted, modules=tmp_path)
    (planted / "numpy.py").write_text((planted / "team.py").read_text())
    with pytest.raises(InputError, match="no code of its own"):
        Predictor(planted, modules=team[0], model="team:Net")
    assert not (tmp_path / "ran").exists()


@pytest.mark.long
@pytest.mark.parametrize("method", ["experts", "lwf", "finetune"])
def test_it_carries_on_with_no_old_data(method, team, bundle, tmp_path, cluster):
    folder, model = team
    new = [{"name": "coast", "path": str(folder / "coast")}]
    settings = {"method": method, "modules": str(folder), "patch": {"size": 32}}
    result = carry_on(bundle, new, tmp_path / "out", **settings)
    assert result.domains == ["imported", "coast"]
    assert result.matrix[-1][1] > 70
    if method == "experts":
        after = export_quickly(tmp_path / "out", tmp_path / "after")
        first = weights_of(load_file(after.weights), 0)
        torch.testing.assert_close(first, dict(model.state_dict()), atol=0, rtol=0)
        assert (result.experts, result.routing[1]) == ([2], [0, 1, 0])
        old = pictures(folder / "north/test/images")
        found = Predictor(after.folder, modules=folder, precision="fp32")(old)
        np.testing.assert_array_equal(found, own_code.masks_of(model, old, MEAN, STD))


@pytest.mark.long
@pytest.mark.parametrize(
    "changes",
    [{"method": "keep"}, {"method": "er-pass+ewc"}, {"method": "er+mas", "setting": "online"}],
    ids=str,
)
def test_old_data_is_scored_and_gives_the_methods_state(changes, team, tmp_path, cluster):
    folder, model = team
    file = file_of(folder, "north", **changes)
    imported = quickly(file, folder / "w", tmp_path / "bundle", with_memory=True)
    images, truth = (pictures(folder / "north/test" / kind) for kind in ("images", "masks"))
    masks = own_code.masks_of(model, images, MEAN, STD)
    assert imported.domains[0].best == pytest.approx(
        100 * (masks & truth).sum() / (masks | truth).sum()
    )
    torch.testing.assert_close(
        load_file(imported.weights), dict(model.state_dict()), atol=0, rtol=0
    )
    carry = json.loads((imported.folder / "carry/carry.json").read_text())
    assert carry["patches"]["train-0"] >= 2
    if "+" in changes["method"]:
        state = load_file(imported.folder / "carry/state.safetensors")
        assert any(value.any() for name, value in state.items() if "importance/" in name)

    new = [{"name": "coast", "path": str(folder / "coast")}]
    result = carry_on(imported.folder, new, tmp_path / "out", modules=str(folder))
    assert (result.method, result.config["train"]["precision"]) == (changes["method"], "auto")
    assert result.before[0] == pytest.approx(imported.domains[0].best, abs=1)


@pytest.mark.long
def test_a_score_near_chance_points_to_the_pixels_and_writes_nothing(team, tmp_path, cluster):
    file = file_of(team[0], "north", model={"arch": "team:Net", "mean": 1.5, "std": 0.1})
    with pytest.raises(
        InputError, match=r"near chance.*model\.mean and model\.std, the band order"
    ):
        quickly(file, team[0] / "w", tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"with_memory": True}, "needs the old data"),
        ({"model": {}}, {}, "say what the weights are of"),
        ({"model": {"arch": "team:Net", "mean": [124, 116, 104]}}, {}, "Divide 8-bit values"),
        ({"classes": ["a", "b", "c"]}, {}, "gives 2 logits"),
        ({"grid": {"seed": [0, 1]}}, {}, "an import is of one model"),
    ],
)
def test_a_mistake_is_named(changes, options, message, team, tmp_path):
    with pytest.raises(InputError, match=message):
        import_model(file_of(team[0], **changes), team[0] / "w", tmp_path / "bundle", **options)


def test_a_users_file_is_not_replaced(team, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        import_model(file_of(team[0]), team[0] / "w", tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
