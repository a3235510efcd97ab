"""A pass through a model, with the batch divided between the workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from segmentation_models_pytorch.encoders.efficientnet import EfficientNetEncoder
from timm.layers import DropPath
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Outputs = Sequence[Tensor]

_RANDOM = (nn.Dropout, nn.Dropout2d, DropPath)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)  # on a GPU, torch's SyncBatchNorm has taken their place


def divided(function: Callable[[Tensor], Outputs], module: nn.Module, images: Tensor) -> Outputs:
    """The function's outputs for the whole batch, of which this worker computes its part.

    `function` takes N images through the module, and returns tensors of length N.
    """
    part = _Part(len(images))
    # Gradients taken outside training, as importances are, would not be averaged.
    if part.count < part.workers if module.training else torch.is_grad_enabled():
        with unsynchronised(module):
            return function(images)
    with ExitStack() as hooks:
        for layer in module.modules() if module.training else ():
            if isinstance(layer, _RANDOM):  # so that each patch gets the draws that it would alone
                _on_whole_batch(layer, part, part.padded, hooks)
            elif isinstance(layer, _NORMS):
                _on_whole_batch(layer, part, lambda x: _Gather.apply(x, part, False), hooks)
            elif isinstance(layer, EfficientNetEncoder):  # whose blocks call torch.rand
                hooks.enter_context(_WholeDraws(part))
        outputs = function(images[part.start : max(part.stop, part.start + 1)])
    return [_Gather.apply(each[: part.stop - part.start], part, True) for each in outputs]


@contextmanager
def unsynchronised(module: nn.Module) -> Iterator[None]:
    """For passes in which every worker has the whole batch.

    SyncBatchNorm would count each image once for each worker, which biases its running variance.
    """
    layers = [layer for layer in module.modules() if isinstance(layer, nn.SyncBatchNorm)]
    for layer in layers:
        layer.process_group = _own_group(distributed.group.WORLD)
    try:
        yield
    finally:
        for layer in layers:
            layer.process_group = None


@cache
def _own_group(world: Any) -> Any:
    """This worker alone. All the workers ask for theirs at the same step."""
    return distributed.new_subgroups(1)[0]


class _Part:
    """This worker's stretch of a batch of `count`."""

    def __init__(self, count: int) -> None:
        rank, self.workers, self.count = distributed.get_rank(), distributed.get_world_size(), count
        bounds = [count * each // self.workers for each in range(self.workers + 1)]
        self.sizes = [stop - start for start, stop in pairwise(bounds)]
        self.start, self.stop = bounds[rank : rank + 2]

    def rows(self, own: int) -> int:
        """An image's rows, in a tensor of this worker's with so many. It may have several."""
        return max(1, own // max(1, self.stop - self.start))

    def padded(self, own: Tensor) -> Tensor:
        """A whole batch, with zeros for the other parts."""
        rows = self.rows(len(own))
        return _with_zeros(own, rows * self.start, rows * (self.count - self.stop))

    def cut(self, whole: Tensor) -> Tensor:
        rows = len(whole) // self.count
        return whole[rows * self.start : rows * self.stop]


def _on_whole_batch(
    layer: nn.Module, part: _Part, widen: Callable[[Tensor], Tensor], hooks: ExitStack
) -> None:
    hooks.enter_context(layer.register_forward_pre_hook(lambda layer, given: widen(*given)))
    hooks.enter_context(layer.register_forward_hook(lambda layer, given, out: part.cut(out)))


class _WholeDraws(TorchFunctionMode):
    """`torch.rand([N, ...])` draws for the whole batch, and gives this worker's part."""

    def __init__(self, part: _Part) -> None:
        self._part = part

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.rand:
            rows = self._part.rows(args[0][0]) * self._part.count
            return self._part.cut(func([rows, *args[0][1:]], **kwargs or {}))
        return func(*args, **kwargs or {})


class _Gather(torch.autograd.Function):
    """Each worker's part, joined in order. With `alike`, all go on to compute the same from it."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, part: _Part, alike: bool) -> Tensor:
        ctx.part, ctx.alike = part, alike
        sizes = [part.rows(len(own)) * size for size in part.sizes]
        sent = _with_zeros(own, 0, max(sizes) - len(own)).contiguous()
        parts = [torch.empty_like(sent) for _ in sizes]
        distributed.all_gather(parts, sent)
        whole = torch.cat([each[:size] for each, size in zip(parts, sizes, strict=True)])
        return whole.contiguous(memory_format=torch.channels_last) if own.dim() == 4 else whole

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None, None]:
        """The sum of all the workers' gradients in this part. DDP then divides by their number."""
        if ctx.alike:
            return ctx.part.cut(outer[0]) * ctx.part.workers, None, None
        total = outer[0].clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return ctx.part.cut(total), None, None


def _with_zeros(values: Tensor, before: int, after: int) -> Tensor:
    return functional.pad(values, (0, 0) * (values.dim() - 1) + (before, after))
