"""A dilated 3×3 depthwise convolution that keeps the size, as in DeepLabV3+."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from learning.gpu.kernels.tiles import COLUMNS, ROWS, grid, own_columns, tile


def depthwise(maps: Tensor, kernel: Tensor, dilation: int) -> Tensor:
    """Convolve channels-last maps with a channels×1×3×3 kernel, padded by the dilation."""
    return _Depthwise.apply(maps, kernel.flatten(1).T.float().contiguous(), dilation)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, taps: Tensor, dilation: int) -> Tensor:
        ctx.save_for_backward(maps, taps)
        ctx.dilation = dilation
        return _convolved(maps, taps, dilation)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None]:
        maps, taps = ctx.saved_tensors
        outer, shape = outer.contiguous(memory_format=torch.channels_last), _shape(maps)
        across, down = grid(*shape[:2])
        sums = taps.new_empty(down, *taps.shape)
        _correlate[across, down, len(taps)](maps, outer, sums, *shape, ctx.dilation)
        return _convolved(outer, taps, -ctx.dilation), sums.sum(0), None  # the kernel, mirrored


def _shape(maps: Tensor) -> tuple[int, int, int, int]:
    """The pixels in all, the channels, and a map's height and width."""
    count, channels, height, width = maps.shape
    return count * height * width, channels, height, width


def _convolved(maps: Tensor, taps: Tensor, dilation: int) -> Tensor:
    out, shape = torch.empty_like(maps), _shape(maps)
    _convolve[grid(*shape[:2])](maps, taps, out, *shape, dilation)
    return out


@triton.jit
def _under_tap(
    maps: tl.tensor, row: tl.tensor, tap: tl.tensor, shape: tl.tuple, dilation: tl.tensor
) -> tl.tensor:
    """What one of the nine taps lies on, for each pixel of a tile. Past the edge it is 0."""
    rows, channels, height, width = shape
    at, inside = tile(row, rows, channels)
    pixel = (row + tl.arange(0, ROWS))[:, None]
    down, right = (tap // 3 - 1) * dilation, (tap % 3 - 1) * dilation
    y, x = pixel // width % height + down, pixel % width + right
    inside &= (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return tl.load(maps + at + (down * width + right) * channels, inside, 0.0).to(tl.float32)


@triton.jit(do_not_specialize=["rows", "height", "width", "dilation"])
def _convolve(
    maps: tl.tensor,
    taps: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    dilation: tl.tensor,
) -> None:
    column = own_columns()[None, :]
    for row in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        for tap in range(9):
            factor = tl.load(taps + tap * channels + column, column < channels)
            total += factor * _under_tap(maps, row, tap, (rows, channels, height, width), dilation)
        at, inside = tile(row, rows, channels)
        tl.store(out + at, total, inside)


@triton.jit(do_not_specialize=["rows", "height", "width", "dilation"])
def _correlate(
    maps: tl.tensor,
    outer: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    dilation: tl.tensor,
) -> None:
    column, tap, total = own_columns(), tl.program_id(2), tl.zeros([ROWS, COLUMNS], tl.float32)
    for row in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        at, inside = tile(row, rows, channels)
        under = _under_tap(maps, row, tap, (rows, channels, height, width), dilation)
        total += under * tl.load(outer + at, inside, 0.0).to(tl.float32)
    place = (tl.program_id(1) * 9 + tap) * channels + column
    tl.store(sums + place, tl.sum(total, 0), column < channels)
