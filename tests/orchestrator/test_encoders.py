"""Pretrained encoders as people use them today, from training to ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from safetensors.torch import save_file

from learning.models.network import Network
from orchestrator import InputError, Predictor, export, import_model, run
from orchestrator.planning.planner import Planner
from tests import tiny
from tests.learning import rig
from tests.orchestrator.bundling import carry_on, export_quickly

SWIN = {"img_size": 64, "window_size": 2, "embed_dim": 12, "depths": [1, 1, 1, 1]}
FAMILIES = {
    "dinov2": {
        "arch": "dpt",
        "encoder": "tu-vit_small_patch14_dinov2",
        "options": {
            "img_size": 56,
            "embed_dim": 48,
            "decoder_intermediate_channels": [8, 8, 8, 8],
            "decoder_fusion_channels": 8,
        },
    },
    "segformer": {"arch": "segformer", "encoder": "mit_b0"},
    "convnext": {"arch": "unet", "encoder": "tu-test_convnext"},
    "swin": {"arch": "upernet", "encoder": "tu-swin_tiny_patch4_window7_224", "options": SWIN},
}


def blueprint(**changes):
    experiment = tiny.experiment(**changes)
    return Planner(experiment).plan(experiment.config).trainings[0].blueprint


def test_a_pretrained_encoder_has_its_own_statistics_unless_others_are_given():
    model = {"encoder": "tu-test_resnet", "weights": "imagenet"}
    published = timm.models.get_pretrained_cfg("test_resnet")
    assert published.mean == (0.5, 0.5, 0.5)
    own = blueprint(model=model)
    assert (own.mean, own.std) == (published.mean, published.std)
    assert blueprint(model=model | {"mean": 0.1}).mean == (0.1, 0.1, 0.1)
    # With ImageNet's, its stages have the keys that they had before it had its own.
    before = model | {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    assert blueprint(model=before).model.model_dump() == {"arch": "unet", "options": {}, **model}


@pytest.mark.long
def test_a_stored_model_keeps_the_statistics_that_it_was_trained_with(tmp_path, cluster):
    run(tiny.experiment(order=["suburb"], method="finetune"), tmp_path / "out")
    bundle = export_quickly(tmp_path / "out", tmp_path / "bundle").folder
    manifest = json.loads((bundle / "bundle.json").read_text())
    manifest["blueprint"]["model"]["weights"] = "imagenet"  # as an earlier release wrote it
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    settings = {"method": "finetune", "train": {"epochs": 1}}
    carry_on(bundle, tiny.generated()[1:2], tmp_path / "next", **settings)
    assert export_quickly(tmp_path / "next", tmp_path / "after").blueprint.mean == (
        0.485,
        0.456,
        0.406,
    )


@pytest.mark.parametrize("bands", [1, 5])
@pytest.mark.parametrize("family", ["dinov2", "convnext", "swin"])
def test_pretrained_weights_are_fitted_to_the_bands(family, bands, tmp_path):
    model = FAMILIES[family]
    sizes = {k: v for k, v in model.get("options", {}).items() if not k.startswith("decoder")}
    published = timm.create_model(model["encoder"].removeprefix("tu-"), **sizes).state_dict()
    save_file(published, tmp_path / "w.safetensors")
    options = model.get("options", {}) | {
        "pretrained_cfg_overlay": {"file": str(tmp_path / "w.safetensors")}
    }
    spec = rig.blueprint(bands=bands, **model | {"weights": "imagenet", "options": options})
    first = next(
        w for w in Network(spec, rig.CPU, pretrained=True).encoder.parameters() if w.dim() == 4
    )
    rgb = next(weight for weight in published.values() if weight.dim() == 4)
    expected = rgb.sum(1, keepdim=True) if bands == 1 else rgb[:, [0, 1, 2, 0, 1]] * 3 / 5
    torch.testing.assert_close(first.detach(), expected)


def assert_onnx_agrees(bundle, image, **options):
    manifest = json.loads((bundle / "bundle.json").read_text())
    pixels = ((image / 255 - manifest["mean"]) / manifest["std"]).astype(np.float32)
    session = onnxruntime.InferenceSession(bundle / "model.onnx")
    (logits,) = session.run(None, {"image": pixels.transpose(2, 0, 1)[None]})
    masks = Predictor(bundle, precision="fp32", **options)(image)
    assert (logits[0].argmax(0) == masks).mean() > 0.995


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns_offline_and_online_and_is_exported(family, tmp_path, cluster):
    model = FAMILIES[family] | {"weights": None}
    side = model.get("options", {}).get("img_size", 64)
    common = {"model": model, "patch": {"size": side}, "classes": ["road", "building", "car"]}
    common["domains"] = [each | {"scene_size": 80} for each in tiny.generated(2)]
    tuning = {"train__warmup": 2, "train__clip_norm": 1, "train__lr": 0.001}
    online = tiny.online(**common, method="er+lwf", method__regularizer__every=1)
    for name, settings in {"offline": common | {"method": "er-pass"}, "online": online}.items():
        (result,) = run(tiny.experiment(**settings, **tuning), tmp_path / name)
        assert 0 < result.final < 100
        bundle = export(tmp_path / name, tmp_path / f"{name}-bundle").folder
        image = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
        assert_onnx_agrees(bundle, image)


@pytest.mark.long
def test_a_folder_of_transformers_is_imported_and_learns_on(tmp_path, cluster):
    (tmp_path / "hf.py").write_text(
        "from transformers import SegformerConfig, SegformerForSemanticSegmentation as Model\n"
        "def build(in_channels, classes):\n"
        "    sizes = dict(hidden_sizes=[8, 8, 10, 16], depths=[1] * 4, decoder_hidden_size=8)\n"
        "    return Model(SegformerConfig(num_channels=in_channels, num_labels=classes, **sizes))\n"
    )
    exec((tmp_path / "hf.py").read_text(), theirs := {})
    model = theirs["build"](3, 3).eval()
    model.save_pretrained(tmp_path / "saved", max_shard_size="20KB")
    steps = {"image_mean": [0.5] * 3, "image_std": [0.1] * 3}
    (tmp_path / "saved/preprocessor_config.json").write_text(json.dumps(steps))
    file = {"classes": ["road", "building", "car"], "model": {"arch": "hf:build"}}
    file |= {"modules": str(tmp_path), "patch": {"size": 64}}
    bundle = import_model(file, tmp_path / "saved", tmp_path / "bundle").folder

    torch.save({"other": torch.ones(1)}, tmp_path / "saved/other.pt")
    with pytest.raises(InputError, match="None of its tensors"):
        import_model(file, tmp_path / "saved/other.pt", tmp_path / "other")

    image = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    logits = model(torch.tensor((image / 255 - 0.5) / 0.1).float().permute(2, 0, 1)[None]).logits
    expected = torch.nn.functional.interpolate(logits, (64, 64), mode="bilinear")[0].argmax(0)
    assert (Predictor(bundle, modules=tmp_path)(image) == expected.numpy()).mean() > 0.999
    assert_onnx_agrees(bundle, image, modules=tmp_path)
    train = {"epochs": 1, "freeze": "encoder"}
    assert carry_on(bundle, tiny.generated(1), tmp_path / "out", train=train).experts == [2]
