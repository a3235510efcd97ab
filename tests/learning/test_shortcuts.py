"""The faster layers and optimiser, against smp's and torch's own."""

import copy

import pytest
import segmentation_models_pytorch as smp
import torch
from hypothesis import given
from hypothesis import strategies as st

from learning.nadam import NAdam
from learning.shortcuts import drop_shortcuts, take_shortcuts


def agree(plain, images):
    quick = copy.deepcopy(plain.double())
    take_shortcuts(quick)
    results = []
    for module in (plain, quick):
        torch.manual_seed(0)
        given_images = images.double().requires_grad_()
        out = module(given_images)
        out.sin().sum().backward()
        slopes = [weight.grad for weight in module.parameters() if weight.grad is not None]
        results.append([out, given_images.grad, *slopes])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-7)
    assert quick.state_dict().keys() == plain.state_dict().keys()
    return quick


def kinds(module):
    return [type(layer) for layer in module.modules()]


@pytest.mark.parametrize(
    ("arch", "options", "shape", "changed"),
    [
        ("unet", {}, (64, 32), True),
        ("unet", {}, (50, 36), True),
        ("unet", {"decoder_use_norm": False}, (32, 32), True),
        ("unet", {"decoder_attention_type": "scse"}, (32, 32), False),
        ("unet", {"decoder_interpolation": "bilinear"}, (32, 32), False),
        ("deeplabv3plus", {"decoder_atrous_rates": (2, 3, 12)}, (64, 96), True),
    ],
)
def test_a_model_gives_the_same_output_and_gradients(arch, options, shape, changed):
    torch.manual_seed(0)
    plain = smp.create_model(arch, "tu-test_resnet", None, classes=3, **options)
    quick = agree(plain, torch.randn(3, 3, *shape))
    assert (kinds(quick) != kinds(plain)) == changed
    drop_shortcuts(quick)
    assert kinds(quick) == kinds(plain)


@given(*[st.integers(1, 9)] * 4, st.booleans())
def test_a_dilated_depthwise_kernel_of_any_reach(height, width, down, across, bias):
    torch.manual_seed(0)
    reach = (down, across)
    plain = torch.nn.Conv2d(3, 3, 3, padding=reach, dilation=reach, groups=3, bias=bias)
    agree(plain, torch.randn(2, 3, height, width))


@pytest.mark.parametrize("momentum", [0.0, 0.9])
@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_nadam_follows_torchs(momentum, decay):
    torch.manual_seed(0)
    start = [torch.randn(4, 3, 2, 2).to(memory_format=torch.channels_last), torch.randn(5)]
    ours, theirs = ([value.clone().requires_grad_() for value in start] for _ in range(2))
    optimizers = [
        NAdam(ours, 0.01, (momentum, 0.999), decay),
        torch.optim.NAdam(theirs, 0.01, (momentum, 0.999), weight_decay=decay),
    ]
    for step in range(300):
        aims = [torch.randn_like(value) for value in start]
        for weights, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            # The second weight sits out every third step, as a dropped layer does.
            used = list(zip(weights, aims, strict=True))[: 2 if step % 3 else 1]
            sum(((weight - aim) ** 2).sum() for weight, aim in used).backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    states = (optimizer.state_dict()["state"] for optimizer in optimizers)
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-3)
