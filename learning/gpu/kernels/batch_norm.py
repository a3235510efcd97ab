"""Batch norm in training, whose backward pass also does that of a ReLU which follows it.

With d = x − mean, s = weight / deviation, and g the gradient that the ReLU lets through:
y = s·d + bias, and ∂x = s·(g − mean(g) − d·mean(g·d) / deviation²).
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from learning.gpu.kernels.tiles import COLUMNS, ROWS, grid, own_columns, tile

_PARTS = tl.constexpr(1024)  # partial sums that are read at once


def batch_norm(
    maps: Tensor,
    means: Tensor,
    variances: Tensor,
    weight: Tensor,
    bias: Tensor,
    momentum: float,
    eps: float,
) -> Tensor:
    """Normalise channels-last maps, and update the running means and variances."""
    channels = len(weight)
    statistics = weight.new_empty(2, channels)  # the mean, and 1 / deviation
    sums = _sums(maps, None, statistics, weight, bias, False)
    pixels, parts = maps.numel() // channels, sums.shape[2]
    _finish[channels,](
        maps, sums, statistics, means, variances, parts, pixels, float(momentum), eps
    )
    return _Normalised.apply(maps, statistics, weight, bias)


def rectify(normalised: Any) -> Tensor:
    """An in-place ReLU of what `batch_norm` returned, and nothing else has yet read."""
    normalised.grad_fn.rectified = True
    normalised.detach().relu_()
    return normalised


class _Normalised(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, *per_channel: Tensor) -> Tensor:
        ctx.save_for_backward(maps, *per_channel)
        ctx.rectified, out = False, torch.empty_like(maps)
        _launch(_apply, maps, None, *per_channel, False, out, None)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        maps, *per_channel = ctx.saved_tensors
        given = maps, outer.contiguous(memory_format=torch.channels_last), *per_channel
        totals, inner = _sums(*given, ctx.rectified).sum(2), torch.empty_like(maps)
        _launch(_apply, *given, ctx.rectified, inner, totals)
        return inner, None, totals[1], totals[0]


def _matrix(maps: Tensor) -> tuple[int, int]:
    """Its rows and width. Pixels of few channels are laid side by side, to fill a tile."""
    channels, size = maps.shape[1], maps.numel()
    fills = COLUMNS.value % channels == size % COLUMNS.value == 0
    width = COLUMNS.value if fills else channels
    return size // width, width


def _sums(maps: Tensor, *given: Any) -> Tensor:
    """2×channels×parts: sums of d and d², or with a gradient, of g and g·d / deviation."""
    (rows, width), channels = _matrix(maps), maps.shape[1]
    parts = grid(rows, width)[1] * width // channels
    sums = maps.new_empty(2, channels, parts, dtype=torch.float32)
    _launch(_add_up, maps, *given, sums)
    return sums


def _launch(kernel: Any, maps: Tensor, *given: Any) -> None:
    shape = _matrix(maps)
    kernel[grid(*shape)](maps, *given, *shape, maps.shape[1])


@triton.jit
def _per_channel(
    statistics: tl.tensor, weight: tl.tensor, bias: tl.tensor, channels: tl.tensor
) -> tuple[tl.tensor, ...]:
    """For this program's columns: the mean, 1 / deviation, s and the bias."""
    channel = own_columns()[None, :] % channels
    inverse = tl.load(statistics + channels + channel)
    scale = inverse * tl.load(weight + channel)
    return tl.load(statistics + channel), inverse, scale, tl.load(bias + channel)


@triton.jit(do_not_specialize=["rows", "channels"])
def _add_up(
    maps: tl.tensor,
    outer: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    rectified: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
) -> None:
    column = own_columns()
    if outer is None:  # measured from the first pixel, so that a large mean cancels no digits
        centre = tl.load(maps + column[None, :] % channels).to(tl.float32)
    else:
        centre, inverse, scale, shift = _per_channel(statistics, weight, bias, channels)
    first, second = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    for row in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        at, inside = tile(row, rows, width)
        d = tl.where(inside, tl.load(maps + at, inside).to(tl.float32) - centre, 0.0)
        if outer is None:
            first += d
            second += d * d
        else:
            g = tl.load(outer + at, inside, 0.0).to(tl.float32)
            g = tl.where(rectified & (scale * d + shift <= 0), 0.0, g)
            first += g
            second += g * d * inverse
    parts = tl.num_programs(1) * width // channels
    place = column % channels * parts + column // channels * tl.num_programs(1) + tl.program_id(1)
    tl.store(sums + place, tl.sum(first, 0), column < width)
    tl.store(sums + channels * parts + place, tl.sum(second, 0), column < width)


@triton.jit(do_not_specialize=["parts", "pixels"])
def _finish(
    maps: tl.tensor,
    sums: tl.tensor,
    statistics: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    parts: tl.tensor,
    pixels: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
) -> None:
    channel, channels = tl.program_id(0), tl.num_programs(0)
    first, second = tl.zeros([_PARTS], tl.float32), tl.zeros([_PARTS], tl.float32)
    for start in range(0, parts, _PARTS):
        part = start + tl.arange(0, _PARTS)
        first += tl.load(sums + channel * parts + part, part < parts, 0.0)
        second += tl.load(sums + (channels + channel) * parts + part, part < parts, 0.0)
    offset = tl.sum(first) / pixels
    mean = tl.load(maps + channel).to(tl.float32) + offset
    variance = tl.abs(tl.sum(second) / pixels - offset * offset)
    tl.store(statistics + channel, mean)
    tl.store(statistics + channels + channel, tl.rsqrt(variance + eps))
    old_mean, old_variance = tl.load(means + channel), tl.load(variances + channel)
    tl.debug_barrier()  # every thread reads the old values before one replaces them
    unbiased = variance * pixels / (pixels - 1)
    tl.store(means + channel, old_mean + momentum * (mean - old_mean))
    tl.store(variances + channel, old_variance + momentum * (unbiased - old_variance))


@triton.jit(do_not_specialize=["rows", "channels"])
def _apply(
    maps: tl.tensor,
    outer: tl.tensor,
    statistics: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    rectified: tl.tensor,
    out: tl.tensor,
    totals: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
) -> None:
    mean, inverse, scale, shift = _per_channel(statistics, weight, bias, channels)
    if outer is not None:
        channel, pixels = own_columns()[None, :] % channels, rows * width // channels
        mean_g = tl.load(totals + channel) / pixels
        slope = tl.load(totals + channels + channel) * inverse / pixels
    for row in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        at, inside = tile(row, rows, width)
        d = tl.load(maps + at, inside).to(tl.float32) - mean
        result = scale * d + shift
        if outer is not None:
            g = tl.where(rectified & (result <= 0), 0.0, tl.load(outer + at, inside).to(tl.float32))
            result = scale * (g - mean_g - d * slope)
        tl.store(out + at, result, inside)
