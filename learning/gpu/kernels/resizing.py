"""Resizing in 16 bits. Autocast would widen the maps to float32, and all that joins them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def resize(maps: Tensor, mode: str, options: dict[str, Any]) -> Tensor:
    """`interpolate` for channels-last maps, in the mode `nearest` or `bilinear`."""
    with torch.autocast(maps.device.type, enabled=False):
        if mode == "bilinear":
            return _Bilinear.apply(maps, options)
        return functional.interpolate(maps, mode=mode, **options)


class _Bilinear(torch.autograd.Function):
    """Its gradient is two matrix products. Torch's would round after each of its additions."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, options: dict[str, Any]) -> Tensor:
        ctx.shape, ctx.options = maps.shape, options
        return functional.interpolate(maps, mode="bilinear", **options)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None]:
        (count, channels, height, width), pixels = ctx.shape, outer[0].permute(0, 2, 3, 1)
        down, across = (_shares(pixels, ctx.shape, axis, ctx.options) for axis in (2, 3))
        rows = (down @ pixels.flatten(2)).view(count * height, -1, channels)
        return (across @ rows).view(count, height, width, channels).permute(0, 3, 1, 2), None


def _shares(like: Tensor, shape: torch.Size, axis: int, options: dict[str, Any]) -> Tensor:
    """Each input's share in each output along one axis, found by resizing single lines."""
    own = {key: x[axis - 2] if isinstance(x, tuple | list) else x for key, x in options.items()}
    lines = torch.eye(shape[axis], device=like.device)[None]
    return functional.interpolate(lines, mode="linear", **own)[0].to(like.dtype)
