"""keepseg's kernels in place of a few of torch's functions, for passes that become CUDA graphs.

They replace calls and not layers, so they serve any model and leave it as it is. An eager step
does without them, since it would lose more in Python than it gained.
"""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from learning.cpu.kernels import LEFT_OUT
from learning.gpu.kernels.resizing import resize
from learning.gpu.trials import relative_error, report, undone
from learning.models.network import Network

_SIZES = range(2**19, 2**30)  # of maps that repay loading Triton, and that 32 bits can index
# Count, height, width and channels. That is among those sizes, and has more tiles than programs.
_TRIED = 2, 190, 200, 32
_CHANNELS = 16  # Triton reads several values at once only from rows of a multiple of this
_MOST_ERROR = 0.02


class Shortcuts(TorchFunctionMode):
    """Within this block, large 16-bit maps take keepseg's kernels. `kinds` has their types."""

    def __init__(self) -> None:
        self.kinds: set[torch.dtype] = set()
        self._normalised: Tensor | None = None
        self._faster = dict(pair for name, pair in KERNELS.items() if name not in LEFT_OUT)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, last, self._normalised = kwargs or {}, self._normalised, None
        if func is functional.relu and args[0] is last and kwargs["inplace"]:
            from learning.gpu.kernels.batch_norm import rectify

            return rectify(last)
        faster = self._faster.get(func)
        found = faster(*args, **kwargs) if faster and args and _suits(args[0]) else None
        if found is None:
            return func(*args, **kwargs)
        self.kinds.add(found.dtype)
        self._normalised = found if faster is _batch_norm else None
        return found


def _suits(maps: Tensor) -> bool:
    narrow = maps.dtype in (torch.bfloat16, torch.float16) and maps.numel() in _SIZES
    return narrow and maps.is_contiguous(memory_format=torch.channels_last)


def _batch_norm(maps: Tensor, *running: Any, training: bool, **rest: Any) -> Tensor | None:
    tensors = *running, rest["weight"], rest["bias"]
    usual = all(each is not None and each.dtype == torch.float32 for each in tensors)
    learns = training and maps.requires_grad and torch.is_grad_enabled()
    if usual and learns and maps.shape[1] % _CHANNELS == 0:
        from learning.gpu.kernels.batch_norm import batch_norm

        return batch_norm(maps, *running, **rest)
    return None


def _conv2d(maps: Tensor, *given: Any, **named: Any) -> Tensor | None:
    match given:
        case kernel, None, (1, 1), padding, (down, across), groups if (
            padding == (down, down) == (across, across) != (1, 1)
            and kernel.shape == (groups, 1, 3, 3)
            and groups == maps.shape[1]
            and groups % _CHANNELS == 0
        ):
            from learning.gpu.kernels.depthwise import depthwise

            return depthwise(maps, kernel, down)
    return None


def _interpolate(maps: Tensor, *, mode: str, **options: Any) -> Tensor | None:
    plain = mode in ("nearest", "bilinear") and not options["antialias"]
    return resize(maps, mode, options) if plain else None


KERNELS: dict[str, tuple[Callable, Callable[..., Tensor | None]]] = {
    "batch-norm": (functional.batch_norm, _batch_norm),
    "depthwise": (functional.conv2d, _conv2d),
    "resizing": (functional.interpolate, _interpolate),
}
"""By name: torch's function, and ours, which returns None for arguments that it cannot take."""


def shortcuts_serve(a_pass: Callable[[], object], network: Network) -> bool:
    """Whether a pass has a use for the kernels, and they work. It is tried, and then undone."""
    if network.compiled or network.precision == "fp32":
        return False
    try:
        with undone(network), Shortcuts() as shortcuts:
            a_pass()
        for kind in shortcuts.kinds:
            _check_kernels(network.device, kind)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # such as a missing C compiler, or activation checkpointing
        report("The model runs without keepseg's GPU kernels", error)
        return False
    return bool(shortcuts.kinds)


@cache
def _check_kernels(device: torch.device, kind: torch.dtype) -> None:
    """Raise `ArithmeticError` unless every kernel gives torch's results on this device."""
    with torch.random.fork_rng([]):
        ours = nn.Sequential(
            nn.BatchNorm2d(32),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, padding=2, dilation=2, groups=32, bias=False),
            nn.UpsamplingBilinear2d(scale_factor=2),
        ).to(device)
        pixels = torch.randn(_TRIED)
    theirs, maps = copy.deepcopy(ours), pixels.to(device, kind).permute(0, 3, 1, 2)

    def results(layers: nn.Module, given: Tensor) -> list[Tensor]:
        out = layers(given.requires_grad_())
        slopes = torch.autograd.grad(out, [given, *layers.parameters()], out.detach())
        return [out.detach(), *slopes, *layers.buffers()]

    with torch.enable_grad():
        expected = results(theirs, maps.float())
        with Shortcuts(), torch.autocast(device.type, kind):
            found = results(ours, maps)
    for a, b in zip(found, expected, strict=True):
        if not (error := relative_error([a], [b])) <= _MOST_ERROR:
            raise ArithmeticError(f"they differ from torch's by {error:.0%}")
