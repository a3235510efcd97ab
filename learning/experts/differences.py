"""A model as its difference from another, in 6 bits a weight: under a fifth of float32's bytes.

Each run of 64 weights has a step size of its own. Small tensors, batch norm's among them, are kept
as they are.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from learning.models.network import Tensors, prefixed

_RUN, _LEVELS = 64, 64
_MIDDLE = _LEVELS // 2
_FEWEST = 1024


def subtract(weights: Mapping[str, Tensor], base: Mapping[str, Tensor]) -> Tensors:
    """The difference of `weights` from `base`. A tensor that did not change takes no room."""
    codes, steps, whole = {}, {}, {}
    for name, given in weights.items():
        value = given.cpu()
        if value.equal(base[name]):
            continue
        if value.dim() < 2 or value.numel() < _FEWEST or value.dtype != torch.float32:
            whole[name] = value.clone()
            continue
        change = (value - base[name]).flatten()
        runs = functional.pad(change, (0, -len(change) % _RUN)).view(-1, _RUN)
        steps[name] = (runs.abs().amax(1, keepdim=True) / (_MIDDLE - 1)).bfloat16()
        levels = (runs / steps[name].float().clamp_min(1e-30)).round() + _MIDDLE
        # Three bytes hold three levels in their low six bits, and a fourth in their top two.
        *low, high = levels.clamp(0, _LEVELS - 1).byte().view(4, -1)
        codes[name] = torch.stack([low[n] + high // 4**n % 4 * _LEVELS for n in range(3)])
    return prefixed(codes=codes, steps=steps, whole=whole)


def add(base: Mapping[str, Tensor], difference: Mapping[str, Tensor]) -> Tensors:
    """The weights that `subtract` was given, to within half a step."""
    weights = {name: difference.get(f"whole/{name}", value) for name, value in base.items()}
    for name, value in base.items():
        if (codes := difference.get(f"codes/{name}")) is not None:
            high = (codes >> 6 << torch.tensor([[0], [2], [4]], dtype=torch.uint8)).unbind()
            levels = torch.cat([*(codes & _LEVELS - 1), high[0] | high[1] | high[2]])
            change = (levels.view(-1, _RUN).float() - _MIDDLE) * difference[f"steps/{name}"].float()
            weights[name] = value + change.flatten()[: value.numel()].view(value.shape)
    return weights
