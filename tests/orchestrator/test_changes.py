"""Change detection, from pairs of files to masks of new pairs."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from safetensors.torch import load_file

from domains.errors import InputError
from domains.readers.changes import draw_change
from learning.batches.augment import augment
from learning.models.dates import share_encoder
from orchestrator import Predictor, evaluate, export, predict, run
from tests import tiny
from tests.domains.making import save
from tests.learning import rig
from tests.orchestrator.bundling import carry_on, export_quickly

CLASSES = ["same", "changed"]
PAIR = draw_change("suburb", "new", 48, CLASSES)[0]


def write_pairs(folder):
    for number, split in enumerate(["train"] * 4 + ["val", "test"]):
        image, mask = draw_change(folder.name, str(number), 64, CLASSES)
        for name, pixels in {"A": image[..., :3], "B": image[..., 3:], "label": 255 * mask}.items():
            save(folder / split / name / f"{number}.png", pixels)
    return {"name": folder.name, "path": str(folder)}


@pytest.mark.parametrize("arch", ["unet", "deeplabv3plus", "plain-unet"])
def test_a_shared_encoder_sees_each_date_alone(arch):
    settings = {"options": {"width": 4}} if arch == "plain-unet" else {"encoder": "tu-test_resnet"}
    shared = rig.network(bands=6, arch=arch, dates="shared", **settings)
    single, images = rig.network(arch=arch, **settings).module.eval(), torch.randn(3, 6, 32, 32)
    single.encoder.load_state_dict(shared.encoder.state_dict())
    shared.module.eval()
    expected = (single.encoder(images[:, :3])[-1] - single.encoder(images[:, 3:])[-1]).abs()
    logits, features = shared.with_features(images)
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-4)
    assert logits.shape == (3, 1, 32, 32)


def test_geometry_is_augmented_alike_and_colour_apart():
    network, labels = rig.network(bands=6, dates="stacked", **tiny.MODEL), torch.rand(64, 8, 8)
    images, rng = labels[:, None].repeat(1, 6, 1, 1), np.random.default_rng(0)
    moved, marks = augment(network, images, labels, ["flips", "turns"], rng)
    assert torch.equal(moved, marks[:, None].expand_as(moved))
    shifts = augment(network, 0 * images, labels, ["color"], rng)[0][..., 0, 0]
    likeness = np.corrcoef(shifts.T)
    assert likeness[0, 1] > 0.8 > 0.3 > abs(likeness[0, 3])


@pytest.fixture(scope="module")
def learned(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("changes")
    domains = [write_pairs(root / "suburb"), {**tiny.generated()[1], "format": "changes"}]
    settings = {"classes": CLASSES, "domains": domains, "train__loss": "ce+dice"}
    (result,) = run(tiny.experiment(method="keep", **settings), root / "out")
    return root, result


@pytest.mark.long
def test_pairs_are_predicted_however_they_are_named(learned, tmp_path):
    out = learned[0] / "out"
    first, last = (
        save(tmp_path / f"in/{d}/x/p.png", PAIR[..., n : n + 3]) for d, n in (("A", 0), ("B", 3))
    )
    expected = Predictor(out)(PAIR)
    assert 0 < expected.mean() < 1
    ways = [
        ([tmp_path / "in"], [], "x/p.png"),
        ([first, last], [], "p.png"),
        ([tmp_path / "in/A", tmp_path / "in/B"], [], "x/p.png"),
        ([tmp_path / "in/A"], [tmp_path / "in/B"], "x/p.png"),
    ]
    for number, (images, others, name) in enumerate(ways):
        masks = predict(out, images, tmp_path / str(number), others=others)
        assert masks == [tmp_path / str(number) / name]
        np.testing.assert_array_equal(Image.open(masks[0]), expected)
    with pytest.raises(InputError, match="compares two dates"):
        predict(out, first, tmp_path / "none")
    shutil.copy(first, first.with_name("q.png"))
    with pytest.raises(InputError, match=r"q\.png has no one partner"):
        predict(out, tmp_path / "in", tmp_path / "none")


@pytest.mark.long
def test_pairs_are_scored_shown_and_carried_on_from(learned, tmp_path):
    root, result = learned
    assert evaluate(root / "out", root / "suburb").score == pytest.approx(result.matrix[-1][0])
    assert "later" in (root / "out/report.html").read_text()
    bundle = export_quickly(root / "out", tmp_path / "bundle", with_memory=True)
    more = carry_on(tmp_path / "bundle", [write_pairs(tmp_path / "harbour")], tmp_path / "more")
    assert (bundle.blueprint.model.dates, len(more.matrix[-1])) == ("shared", 3)


@pytest.mark.long
def test_a_bundle_of_pairs_runs_as_its_card_says(learned, tmp_path):
    export(learned[0] / "out", tmp_path)
    manifest = json.loads((tmp_path / "bundle.json").read_text())
    model = share_encoder(smp.create_model(**manifest["smp"])).eval()
    model.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    assert "share_encoder(model)" in (tmp_path / "README.md").read_text()
    images = torch.randn(3, 6, 40, 48)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"image": images.numpy()}
    )
    np.testing.assert_allclose(logits, model(images).detach(), atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("setting", ["offline", "online"])
def test_every_method_learns_pairs(cluster, tmp_path, setting):
    methods = ["finetune", "er", "keep", "ewc", "mas", "lwf", "experts", "joint"]
    methods += ["er-pass", "balanced"] * (setting == "offline")
    domains = [{**domain, "format": "changes"} for domain in tiny.generated(2)]
    base = tiny.online() if setting == "online" else {}
    settings = base | {"classes": CLASSES, "domains": domains, "grid": {"method": methods}}
    results = run(tiny.experiment(**settings), tmp_path)
    assert sorted(result.method for result in results) == sorted(methods)
    assert all(np.isfinite(result.final) for result in results)
