import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from domains.errors import InputError
from learning.experts.differences import add, subtract
from learning.experts.expert_set import ExpertSet, weights_of
from learning.experts.loading import load_router
from learning.experts.onnx import write_experts
from learning.experts.router import Chooser
from learning.training.checkpoints import encode
from tests.learning import rig
from tests.learning.experts.looks import choose, router_for, scenes
from tests.tiny import LOOKS

MODEL = {"encoder": "resnet18", "options": {"encoder_depth": 2, "decoder_channels": [16, 8]}}


def experts_of(weights, *looks):
    experts = ExpertSet(router_for(*looks))
    for number, each in enumerate(weights):
        experts[number] = each
    return experts


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1e-20, 1e-3, 1e3]))
@settings(max_examples=40)
def test_a_difference_is_restored_to_within_half_a_step(rows, columns, size):
    base, change = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(0)) * size
    change[0] = 0
    weights = {"w": base + change, "count": torch.tensor(7)}
    bases = {"w": base, "count": torch.tensor(1)}
    restored = add(bases, subtract(weights, bases))
    assert (restored["w"] - weights["w"]).abs().max() <= change.abs().max() / 61
    assert restored["w"][0].equal(base[0])
    assert restored["count"] == 7


def test_a_domain_adds_under_a_quarter_of_a_unet():
    first, second = (rig.network(seed=seed, encoder="resnet34").weights() for seed in (0, 1))
    second = {name: value + 1 for name, value in second.items()}
    one = len(encode(first))
    assert len(encode(experts_of([first, second], *LOOKS[:2]).tensors())) - one < 0.21 * one


def test_experts_are_read_back_and_a_plain_model_is_left_alone():
    weights = [rig.network(seed=seed, **MODEL).weights() for seed in range(3)]
    experts = experts_of(weights, *LOOKS[:3])
    stored = safetensors.torch.load(encode(experts.tensors()))
    torch.testing.assert_close(weights_of(stored, 0), weights[0], rtol=0, atol=0)
    torch.testing.assert_close(weights_of(stored), experts[2], rtol=0, atol=0)
    assert weights_of(weights[1]) is weights[1]


@pytest.mark.parametrize(
    "damage",
    [
        {"router/side": torch.tensor(10**6)},
        {"router/means": torch.zeros(2, 3)},
        {"router/latest": None},
    ],
)
def test_a_damaged_router_is_refused(damage, tmp_path):
    tensors = experts_of([rig.network().weights()] * 2, *LOOKS[:2]).tensors() | damage
    content = encode({name: value for name, value in tensors.items() if value is not None})
    (tmp_path / "weights").write_bytes(content)
    with pytest.raises(InputError, match="cannot be loaded"):
        load_router(rig.blueprint(), tmp_path / "weights", 2)


@pytest.mark.long
def test_onnx_routes_each_image_of_a_batch_as_torch_does(tmp_path):
    network = rig.network(**MODEL)
    experts = experts_of([rig.network(seed=n, **MODEL).weights() for n in range(3)], *LOOKS[:3])
    assert write_experts(experts, network, 32, tmp_path / "r.onnx", tmp_path / "m.onnx").dynamic
    onnx.checker.check_model(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < len(encode(experts.tensors())) + 200_000
    session, chooser = onnxruntime.InferenceSession(tmp_path / "m.onnx"), Chooser(experts.router)
    router = onnxruntime.InferenceSession(tmp_path / "r.onnx")
    network.module.eval()
    images = [scenes(look, 1, first=100, size=160).images[0].copy() for look in LOOKS[2::-1]]
    images[1][:, :50] = 0
    images.append(np.random.default_rng(0).integers(256, size=(160, 160, 3), dtype=np.uint8))
    for window in (np.s_[:, :, :], np.s_[:, 40:136, 64:], np.s_[:, -24:, -80:]):
        batch = np.stack(images)[window]
        given = network.standardise(batch).contiguous()
        (logits,) = session.run(None, {"image": given.numpy()})
        choices = [choose(chooser, image) for image in batch]
        assert len({choice.expert for choice in choices}) > 1
        for one, found, choice in zip(given, logits, choices, strict=True):
            assert router.run(["domain"], {"image": one[None].numpy()}) == [choice.domain]
            expected = network.load(experts[choice.expert])(one[None])[0].detach()
            assert np.allclose(found, expected, atol=1e-3)
