"""keepseg's GPU kernels against torch's in float64. With no card, Triton interprets them."""

import copy
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from learning.gpu import shortcuts
from learning.gpu.trials import relative_error
from tests.learning import rig

triton = pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Triton's interpreter has no bfloat16. Each type comes with twice its rounding error.
KINDS = {torch.float16: 1e-3} | ({torch.bfloat16: 8e-3} if DEVICE == "cuda" else {})
SHAPES = st.tuples(
    st.integers(2, 3), st.sampled_from([16, 32, 48, 80]), st.integers(2, 6), st.integers(2, 6)
)
LARGE = [(8, 16, 256, 256), (8, 2048, 32, 32), (3, 48, 125, 131)]
few = settings(max_examples=6)


@pytest.fixture(autouse=True, scope="module")
def any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortcuts, "_SIZES", range(2**30))
        patch.setattr(shortcuts, "_TRIED", (2, 5, 6, 32) if DEVICE == "cpu" else shortcuts._TRIED)
        yield


def assert_as_torch(layers, shape, route, mean=0.0):
    """The output, every gradient and every buffer. `route` names the output's backward step."""
    for kind, most in KINDS.items():
        torch.manual_seed(0)
        ours = copy.deepcopy(layers).to(DEVICE)
        for weight in ours.parameters():
            nn.init.normal_(weight)
        theirs = copy.deepcopy(ours).double()
        maps = (mean + torch.randn(shape, device=DEVICE)).to(kind)
        maps = maps.contiguous(memory_format=torch.channels_last).requires_grad_()
        exact = maps.detach().double().requires_grad_()
        with shortcuts.Shortcuts():
            found = ours(maps)
        expected, outer = theirs(exact), torch.randn(found.shape, device=DEVICE).to(kind)
        found.backward(outer)
        expected.backward(outer.double())
        assert route in found.grad_fn.name()
        pairs = [(found.detach(), expected.detach()), (maps.grad, exact.grad)]
        pairs += zip(*([w.grad for w in m.parameters()] for m in (ours, theirs)), strict=True)
        pairs += zip(ours.buffers(), theirs.buffers(), strict=True)
        assert max(relative_error([a], [b]) for a, b in pairs) < most


def normalised(channels, *after):
    return nn.Sequential(nn.BatchNorm2d(channels, eps=1e-3, momentum=0.3), *after)


def depthwise(channels, dilation):
    return nn.Conv2d(channels, channels, 3, 1, dilation, dilation, channels, bias=False)


@few
@given(shape=SHAPES, mean=st.sampled_from([0, 300]), rectified=st.booleans())
def test_batch_norm(shape, mean, rectified):
    after = [nn.ReLU(inplace=True)] * (rectified and not mean)
    assert_as_torch(normalised(shape[1], *after), shape, "Normalised", mean)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.relu = nn.BatchNorm2d(16), nn.ReLU(inplace=True)

    def forward(self, maps):
        other = 2 * maps
        out = self.norm(maps)
        self.relu(other)
        out += other
        return out


def test_a_relu_of_other_maps_or_into_a_copy_leaves_the_normalised_maps_alone():
    assert_as_torch(Residual(), (2, 16, 4, 4), "Add")
    assert_as_torch(normalised(16, nn.ReLU()), (2, 16, 4, 4), "Relu")


@few
@given(shape=SHAPES, dilation=st.sampled_from([2, 3, 12]))
def test_a_dilated_depthwise_convolution(shape, dilation):
    assert_as_torch(depthwise(shape[1], dilation), shape, "Depthwise")


@few
@given(
    shape=SHAPES,
    to=st.sampled_from([{"scale_factor": 4}, {"scale_factor": 1.5}, {"size": (9, 20)}]),
    corners=st.booleans(),
)
def test_bilinear_resizing(shape, to, corners):
    assert_as_torch(nn.Upsample(**to, mode="bilinear", align_corners=corners), shape, "Bilinear")


def test_a_program_takes_several_tiles_and_sums_are_read_in_several_parts(monkeypatch):
    from learning.gpu.kernels import batch_norm, tiles

    monkeypatch.setattr(tiles, "_PROGRAMS", 2)
    if DEVICE == "cpu":  # compiled code would keep the value
        monkeypatch.setattr(batch_norm, "_PARTS", triton.language.constexpr(2))
    assert_as_torch(normalised(16, nn.ReLU(inplace=True)), (3, 16, 14, 14), "Normalised")
    assert_as_torch(depthwise(48, 2), (2, 48, 7, 11), "Depthwise")


@pytest.mark.gpu
@pytest.mark.parametrize("shape", LARGE, ids=str)
def test_maps_that_need_many_programs(shape):
    assert_as_torch(normalised(shape[1], nn.ReLU(inplace=True)), shape, "Normalised")
    assert_as_torch(depthwise(shape[1], 12), shape, "Depthwise")


def test_a_value_that_is_no_number_is_not_hidden_by_the_relu():
    maps = torch.randn(2, 4, 4, 16, device=DEVICE).half().permute(0, 3, 1, 2)
    maps[0, 3, 1, 1] = torch.nan
    with shortcuts.Shortcuts():
        out = normalised(16, nn.ReLU(inplace=True)).to(DEVICE)(maps.requires_grad_())
    assert out.isnan().all((0, 2, 3)).tolist() == [channel == 3 for channel in range(16)]


def test_code_that_torch_does_not_announce_reads_the_normalised_maps():
    """As TorchScript and C++ extensions do."""

    class Unannounced(nn.Module):
        def forward(self, maps):
            with torch._C.DisableTorchFunction():
                return maps.tanh()

    assert_as_torch(normalised(16, Unannounced()), (2, 16, 4, 4), "Tanh")


def test_frozen_batch_norm_is_left_to_torch():
    assert_as_torch(normalised(16).eval(), (2, 16, 4, 4), "BatchNorm")


def half_network(**model):
    network = rig.network(3, device=torch.device(DEVICE), precision="fp16", **model)
    network.train()
    return network, network.standardise(rig.patches(4, 3, 32).images)


@pytest.mark.long
@pytest.mark.parametrize(
    "model", [{}, {"arch": "deeplabv3plus", "encoder": "tu-test_resnet"}], ids=["unet", "deeplab"]
)
def test_a_whole_model_learns_what_it_would_without_them(model, monkeypatch):
    monkeypatch.setattr(shortcuts, "_SIZES", range(4096, 2**30))
    found = []
    for route in (shortcuts.Shortcuts(), nullcontext()):
        network, images = half_network(**model)
        with route:
            logits = network(images)
            logits.square().sum().div(16).backward()
        weights = network.module.parameters()
        found.append([[logits.detach()], [w.grad for w in weights], [*network.module.buffers()]])
    errors = list(map(relative_error, *found))
    assert 0 < errors[0] < 0.01
    assert errors[1] < 0.1
    assert errors[2] < 0.001


def test_a_pass_is_tried_and_leaves_no_trace(capsys):
    network, images = half_network()
    before = network.weights()
    assert shortcuts.shortcuts_serve(lambda: network(images[:1, :, :8, :8] * 1), network)
    assert relative_error([*network.weights().values()], [*before.values()]) == 0
    assert not capsys.readouterr().err


def test_a_kernel_that_is_wrong_on_this_device_is_not_used(monkeypatch, capsys):
    monkeypatch.setattr(shortcuts, "resize", lambda maps, *_: maps.repeat(1, 1, 2, 2))
    monkeypatch.setattr(shortcuts, "_check_kernels", shortcuts._check_kernels.__wrapped__)
    network, images = half_network()
    assert not shortcuts.shortcuts_serve(lambda: network(images[:1, :, :8, :8] * 1), network)
    assert "differ from torch's" in capsys.readouterr().err


def test_a_model_with_activation_checkpointing_does_without_them(capsys):
    network, images = half_network()

    def a_pass():
        checkpoint(network, images[:1, :, :8, :8] * 1, use_reentrant=False).sum().backward()

    assert not shortcuts.shortcuts_serve(a_pass, network)
    assert "without keepseg's GPU kernels" in capsys.readouterr().err
