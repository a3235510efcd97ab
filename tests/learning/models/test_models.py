"""The plain U-Net, and encoders that take one size."""

import contextlib

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from domains.errors import InputError
from learning.evaluation.inference import confusion, predict, scan
from learning.experts.loading import load_network
from learning.method import BASELINES, MEMORIES, REGULARIZERS
from learning.models.check import check_model
from orchestrator import evaluate, export, load_results
from orchestrator import predict as predict_scenes
from tests import tiny
from tests.learning import rig
from tests.orchestrator.deploy.conftest import run_here

PLAIN = {"arch": "plain-unet", "options": {"width": 2}}
SWIN = {
    "arch": "segformer",
    "encoder": "tu-swin_tiny_patch4_window7_224",
    "weights": None,
    "options": {
        **{"img_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]},
        **{"encoder_depth": 3, "decoder_segmentation_channels": 8},
    },
}
VIT = {
    "arch": "dpt",
    "encoder": "tu-test_vit",
    "options": {
        "img_size": 32,
        "decoder_intermediate_channels": [8] * 4,
        "decoder_fusion_channels": 8,
    },
}


def test_the_plain_unet_has_five_levels_and_features_512_wide():
    network = rig.network(arch="Plain-UNet")
    maps = network.module.encoder(torch.zeros(1, 3, 32, 32))
    shapes = [(64, 32), (128, 16), (256, 8), (512, 4), (512, 2)]
    assert [tuple(each.shape[1:3]) for each in maps] == shapes
    features, _ = scan(network, rig.patches(2), np.arange(2))
    assert features.shape == (2, 512)


@pytest.mark.parametrize(
    ("model", "size", "message"),
    [
        (PLAIN, 40, "Use 32 or 48"),
        ({**PLAIN, "options": {"widht": 2}}, 32, "Did you mean 'width'"),
        ({**PLAIN, "options": {"width": 0}}, 32, "whole number above 0"),
        (SWIN, 512, "Use 32.*img_size"),
    ],
)
def test_a_model_that_cannot_take_its_patches_says_what_it_can(model, size, message):
    with pytest.raises(InputError, match=message):
        check_model(rig.blueprint(**model), size, 2)


def test_the_plain_unet_trains_with_every_method(tmp_path):
    two = {"model": PLAIN, "domains": tiny.generated(2), "train__epochs": 1, "patch__limit": 4}
    offline = tiny.write_experiment(tmp_path / "offline.yaml", **two)
    online = tiny.write_experiment(tmp_path / "online.yaml", **tiny.online(**two))
    methods = [(offline, name) for name in (*BASELINES, *MEMORIES, *REGULARIZERS)]
    methods += [(online, name) for name in ("er+ewc", "keep+lwf", "mas")]
    for file, name in methods:
        every = ["method.regularizer.every=1"] * (file == online)
        run_here(file, tmp_path / "out", f"method={name}", *every)
    results = load_results(tmp_path / "out")
    assert [result.method for result in results] == [name for _, name in methods]
    assert all(0 <= result.final <= 100 for result in results)


def test_the_plain_unet_is_exported_and_predicts(tmp_path):
    domain = tiny.write_domain(tmp_path / "town", 0, side=32)
    settings = {"method": "finetune", "train__epochs": 60, "train__precision": "fp32"}
    file = tiny.write_experiment(tmp_path / "e.yaml", model=PLAIN, domains=[domain], **settings)
    run_here(file, tmp_path / "out")
    bundle = export(tmp_path / "out", tmp_path / "bundle")
    network = load_network(bundle.blueprint, bundle.weights.read_bytes(), gpu=False)

    images = torch.randn(2, 3, 48, 80)
    session = onnxruntime.InferenceSession(bundle.folder / "model.onnx")
    (logits,) = session.run(None, {"image": images.numpy()})
    assert logits == pytest.approx(network(images).detach().numpy(), abs=1e-3)

    code, names = (bundle.folder / "README.md").read_text().split("```python")[1], {}
    with contextlib.chdir(bundle.folder):
        exec(code.partition("```")[0], names)
    assert logits == pytest.approx(names["model"](images).detach().numpy(), abs=1e-3)

    scene = tmp_path / "town/test/images/test0.png"
    predict_scenes(bundle.folder, [scene], tmp_path / "masks")
    (mask,) = (np.array(Image.open(file)) for file in (tmp_path / "masks").glob("test0.*"))
    assert np.mean(mask == predict(network, (np.array(Image.open(scene)), mask))) > 0.99
    assert len(np.unique(mask)) == 2


@pytest.mark.parametrize(
    ("model", "side"),
    [
        (SWIN, 32),
        (VIT, 32),
        (tiny.MODEL, None),
        (PLAIN, None),
    ],
)
def test_a_network_knows_whether_it_takes_other_sizes(model, side):
    network = rig.network(**model)
    assert network.fixed_side == side
    assert (network.takes(32, 32), network.takes(48, 80)) == (True, side is None)
    assert network.window_for(48, 80) == ((side, side) if side else (48, 80))
    assert network.module.training
    assert not network.passes


def test_a_network_that_takes_some_other_sizes_takes_those_whole():
    network = rig.network(**VIT | {"options": VIT["options"] | {"dynamic_img_size": True}})
    assert (network.takes(60, 96), network.takes(48, 80)) == (True, False)


@pytest.mark.parametrize("model", [SWIN, VIT])
@torch.no_grad()
def test_a_frame_that_cannot_go_through_whole_is_scored_by_windows(model):
    network, rng = rig.network(3, **model), np.random.default_rng(0)
    image = rng.integers(256, size=(20, 70, 3), dtype=np.uint8)
    mask = rng.choice([0, 1, 2, 255], (20, 70)).astype(np.uint8)

    network.module.eval()
    tent, total = torch.tensor([min(x, 31 - x) + 0.5 for x in range(32)]), torch.zeros(3, 20, 70)
    for left in (0, 24, 38):
        window = np.pad(image[:, left : left + 32], ((0, 12), (0, 0), (0, 0)), "symmetric")
        total[..., left : left + 32] += network(network.standardise(window[None]))[0, :, :20] * tent
    labels = predict(network, (image, mask))
    assert np.mean(labels == total.argmax(0).numpy()) > 0.999

    expected = np.zeros((3, 3), int)
    np.add.at(expected, (mask[mask != 255], labels[mask != 255]), 1)
    whole = rig.patches(1, 3, side=32)[0]
    both = confusion(network, [whole, (image, mask)])
    assert np.array_equal(both - confusion(network, [whole]), expected)


def test_a_stream_with_a_swin_encoder_is_scored(tmp_path):
    changes = tiny.online(model=SWIN, method="er+lwf", method__regularizer__every=1)
    file = tiny.write_experiment(tmp_path / "e.yaml", **changes, order=["suburb"], patch__limit=4)
    run_here(file, tmp_path / "out")
    (result,) = load_results(tmp_path / "out")
    scored = evaluate(tmp_path / "out", file, domain="suburb")
    assert (scored.score, np.sum(scored.confusion)) == (result.final, 40 * 40)

    frame = np.random.default_rng(0).integers(256, size=(40, 70, 3), dtype=np.uint8)
    Image.fromarray(frame).save(tmp_path / "frame.png")
    predict_scenes(tmp_path / "out", [tmp_path / "frame.png"], tmp_path / "masks")
    (mask,) = (np.array(Image.open(file)) for file in (tmp_path / "masks").glob("frame.*"))
    assert mask.shape == (40, 70)


def test_a_unet_takes_an_encoder_with_no_map_at_half_size():
    network = rig.network(arch="unet", encoder="mit_b0")
    assert network(torch.zeros(2, 3, 64, 64)).shape == (2, 1, 64, 64)
