"""CUDA graphs: a pass's thousand kernels, recorded once and then launched by one call."""

import gc
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor

from learning.gpu import CaptureError, memory
from learning.gpu.shortcuts import Shortcuts, shortcuts_serve
from learning.gpu.trials import relative_error, report, undone
from learning.models.network import Network

Outputs = Sequence[Tensor | None]
Pass = Callable[..., Outputs]
"""A function of tensors on the network's device, and of constants."""

_EAGER_FIRST = 2  # calls, in which libraries choose their kernels and a teacher is built
_CHECKED = 2
# Kernels that add atomically do so in any order, and 16-bit gradients magnify the difference.
_MOST_ERROR = 0.05
# A graph's memory is its own, so its checks and validation need as much again, and a margin.
_ROOM = 1.5


class Graphed:
    """A pass through a network, replayed as a CUDA graph once its inputs' shapes repeat.

    The pass may read its inputs and any tensor that stays where it is, and may change only the
    network's buffers. Its outputs are valid until the next call. The first replays are checked
    against eager passes. A pass that fails this, or is not fit for a graph, stays eager.
    """

    def __init__(self, function: Pass, network: Network, name: str) -> None:
        self._function, self._network, self._name = function, network, name
        self._possible = network.device.type == "cuda" and network.graphs and not network.divided
        self._shapes: tuple = ()
        self._repeats, self._eager_first = 0, _EAGER_FIRST
        self._graph: _Graph | None = None
        self._checks_left = _CHECKED
        self._shortcuts = False

    @property
    def replaying(self) -> bool:
        """Whether a graph has passed its checks, and is in use."""
        return self._graph is not None and not self._checks_left

    def __call__(self, *inputs: Hashable) -> Outputs:
        """The pass's outputs for these inputs. Raises `CaptureError` if a capture fails."""
        if not self._possible:
            return self._function(*inputs)
        shapes = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in inputs)
        if shapes != self._shapes:  # the graph's memory is needed for the eager pass
            self._shapes, self._repeats, self._graph = shapes, 0, None
        self._repeats += 1
        if self._graph:
            return self._check(self._graph, inputs) if self._checks_left else self._graph(inputs)
        if self._repeats > self._eager_first:
            self._eager_first *= 2  # so that shapes which keep changing are soon left eager
            return self._capture(inputs)
        return self._function(*inputs)

    def _as_recorded(self, *inputs: Hashable) -> Outputs:
        with Shortcuts() if self._shortcuts else nullcontext():
            return self._function(*inputs)

    def _capture(self, inputs: Sequence[Hashable]) -> Outputs:
        self._checks_left = _CHECKED
        self._shortcuts = shortcuts_serve(partial(self._function, *inputs), self._network)
        memory.release()
        reserved = torch.cuda.memory_reserved()
        with _waits() as waits:
            outputs = self._as_recorded(*inputs)
        if waits:
            self._give_up("it reads a value back from the GPU")
        elif torch.cuda.mem_get_info()[0] < _ROOM * (torch.cuda.memory_reserved() - reserved):
            self._give_up("the GPU has no room for it twice over")
        else:
            self._graph = _Graph(self._as_recorded, self._network, inputs)
        return outputs

    def _check(self, graph: "_Graph", inputs: Sequence[Hashable]) -> Outputs:
        with undone(self._network):
            replayed = graph(inputs)
        eager = self._as_recorded(*inputs)
        if relative_error(eager, eager) == 0:  # else float16 overflowed, which proves nothing
            self._checks_left -= 1
            if not (error := relative_error(replayed, eager)) <= _MOST_ERROR:
                self._give_up(f"a replay differed from the eager pass by {error:.0%}")
        return eager

    def _give_up(self, cause: str) -> None:
        self._graph, self._possible = None, False
        report(f"{self._name} runs eagerly, and not as a CUDA graph", cause)


class _Graph:
    def __init__(self, function: Pass, network: Network, inputs: Sequence[Hashable]) -> None:
        self._network = network
        self._inputs = [each.clone() if isinstance(each, Tensor) else each for each in inputs]
        self._graph, before = torch.cuda.CUDAGraph(), network.passes.copy()
        gc.disable()  # to collect an old graph or kernel now would end the capture
        try:
            with torch.cuda.graph(self._graph, stream=_stream(), capture_error_mode="thread_local"):
                self._outputs = function(*self._inputs)
        except RuntimeError as error:
            raise CaptureError(str(error).strip().partition("\n")[0]) from error
        finally:
            gc.enable()
        # A capture runs no kernel, so only the counts have changed.
        self._passes = network.passes - before
        network.passes.subtract(self._passes)

    def __call__(self, inputs: Sequence[Hashable]) -> Outputs:
        for own, given in zip(self._inputs, inputs, strict=True):
            if isinstance(own, Tensor):
                own.copy_(cast(Tensor, given))
        self._graph.replay()
        self._network.passes.update(self._passes)
        return self._outputs


@cache
def _stream() -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream that it meets."""
    return torch.cuda.Stream()


@contextmanager
def _waits() -> Iterator[list[warnings.WarningMessage]]:
    """Afterwards, the list holds each time that the host waited for the GPU within the block."""
    waits: list[warnings.WarningMessage] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    waits += [each for each in caught if "synchronizing CUDA operation" in str(each.message)]
