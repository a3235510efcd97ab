"""A network rebuilt for inference alone."""

import copy
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from learning.models.building import channels_last
from learning.models.network import Network

_PROBE = 128  # the side of a trial image, where the model takes one so small


@torch.no_grad()
def streamline(network: Network, side: int, bands: int) -> Network:
    """Fold batch norm into the convolutions and cast their weights to the precision, in place."""
    module = network.module.eval().requires_grad_(False)
    side = _PROBE if side > _PROBE and network.accepts(_PROBE, _PROBE) else side
    probe = torch.randn(1, bands, side, side, generator=torch.Generator().manual_seed(0))
    module = _folded(module, probe.to(network.device))
    network.module = channels_last(module)
    return network.narrow()


def _folded(module: nn.Module, probe: Tensor) -> nn.Module:
    """A copy with batch norm folded in, or the module itself if that changes its output.

    Pairs are found by watching a pass, since smp's encoders name and nest them in many ways.
    """
    folded = copy.deepcopy(module)
    names = {layer: name for name, layer in module.named_modules()}
    last: tuple[nn.Conv2d, Tensor] | None = None
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        nonlocal last
        # A subclass of batch norm may do more, as timm's do, which hold the activation.
        plain = type(layer) is nn.BatchNorm2d and layer.track_running_stats
        if isinstance(layer, nn.Conv2d):
            last = layer, output
        elif plain and last and last[1] is inputs[0]:
            pairs.append((last[0], cast(nn.BatchNorm2d, layer)))

    hooks = [layer.register_forward_hook(watch) for layer in names]
    expected = module(probe)
    for hook in hooks:
        hook.remove()
    for convolution, norm in pairs:
        folded.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        folded.set_submodule(names[norm], nn.Identity())
    # A convolution whose output also goes elsewhere cannot be folded, and only a trial shows that.
    error = (folded(probe) - expected).abs().max()
    return folded if error <= 1e-2 * expected.abs().max() else module
