"""A user's model, as the rest of keepseg sees it."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

from domains.errors import InputError
from learning.evaluation.inference import predict
from learning.models.check import check_model
from learning.models.network import Network
from learning.models.onnx import write_onnx
from tests import own_code
from tests.learning import rig


def spec(name="Net", classes=2, **settings):
    return rig.blueprint(classes, arch=f"tests.own_code:{name}", **settings)


def network(*arguments, **settings):
    made = Network(spec(*arguments, **settings), rig.CPU)
    made.module.eval()
    return made


@pytest.mark.parametrize("returns", ["dict", "object", "tuple", "tensor", "view"])
@pytest.mark.parametrize(("classes", "logits"), [(2, 1), (2, 2), (3, 1)])
def test_any_usual_output_becomes_logits_of_the_images_size(returns, classes, logits):
    ours = network(classes=classes, logits=logits, options={"returns": returns})
    theirs = own_code.Net(3, logits if classes == 2 else 3, "view" if returns == "view" else "")
    theirs.load_state_dict(ours.module.state_dict())
    theirs.to(memory_format=torch.contiguous_format).eval()
    images = ours.standardise(rig.patches(2).images)
    expected = functional.interpolate(theirs(images.contiguous()), (16, 16), mode="bilinear")
    if expected.shape[1] == 2:
        expected = expected[:, 1:] - expected[:, :1]
    torch.testing.assert_close(ours(images), expected)


@pytest.mark.parametrize(
    ("name", "settings", "shape"),
    [
        ("Net", {}, (8, 16, 16)),
        ("Net", {"features": "backbone.0"}, (6, 32, 32)),
        ("Net", {"encoder": "head.0"}, (4, 16, 16)),
        ("UNet", {}, (8, 8, 8)),
        ("Temporal", {}, (1, 32, 32)),
    ],
)
def test_features_are_the_encoders_or_else_the_coarsest(name, settings, shape):
    _, features = network(name, **settings).with_features(torch.zeros(2, 3, 32, 32))
    assert features.shape == (2, *shape)


def test_a_frame_is_padded_to_what_the_model_takes():
    unet = network("UNet")
    assert (unet.side_multiple, unet.fixed_side, network().side_multiple) == (4, None, 1)
    assert predict(unet, (np.zeros((21, 30, 3), np.uint8), np.zeros((21, 30), np.uint8))).shape == (
        21,
        30,
    )


@pytest.mark.parametrize(
    ("name", "size", "settings", "message"),
    [
        ("Net", 32, {"options": {"returns": "sigmoid"}}, "ends in a sigmoid"),
        ("Net", 32, {"options": {"returns": "nothing"}}, "it returns dict, where keepseg needs"),
        ("Net", 32, {"options": {"depth": 1}}, "classes=1, depth=1: TypeError"),
        ("Net", 32, {"features": "backbon"}, "no layer 'backbon'. Did you mean 'backbone'"),
        ("Squares", 32, {}, "fails when it is called with in_channels=3"),
        ("Nett", 32, {}, "model.arch: cannot import tests.own_code:Nett"),
        ("UNet", 30, {}, "cannot take 30 px patches. Use 32"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_with_the_cause(name, size, settings, message):
    with pytest.raises(InputError, match=message):
        check_model(spec(name, **settings), size, 2)


def test_its_onnx_file_gives_the_same_logits_at_another_size(tmp_path):
    ours = network(logits=2)
    assert write_onnx(ours, 32, tmp_path / "model.onnx").dynamic
    images = torch.randn(3, 3, 37, 50)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {"image": images.numpy()})
    np.testing.assert_allclose(found, ours(images).detach(), atol=1e-4)
