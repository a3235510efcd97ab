"""Compiling a network's training pass, where the work ahead repays it."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from learning.gpu.cache import compiled_folder
from learning.gpu.trials import relative_error, report, undone
from learning.models.network import Network

# Seconds of uncompiled steps from which compiling is worth it: the first time, and from the cache.
# On an H200 it saved 22% of a step, and took 70 s. From the cache, 10 s is a guess.
_REPAID_FIRST, _REPAID_CACHED = 320.0, 50.0
_MOST_ERROR = 0.05
_OPTIONS: dict[str, Any] = {"fallback_random": True}  # dropout draws what it would eagerly

_loaded: set[str] = set()
_failed: set[str] = set()


def is_loaded(network: Network, shape: torch.Size) -> bool:
    """Whether this process has the code for such batches, so that using it costs nothing."""
    return _name(network, shape) in _loaded


def repays(network: Network, shape: torch.Size, seconds: float) -> bool:
    """Whether to compile, if uncompiled passes over such batches would take this long in all."""
    cached = _mark(_name(network, shape)).exists()
    return seconds >= (_REPAID_CACHED if cached else _REPAID_FIRST)


def compile_training(network: Network, images: Tensor) -> bool:
    """Have the network train on batches like this one with compiled code, and say if it does."""
    name = _name(network, images.shape)
    if name in _failed:
        return False
    module = torch.compile(network.module, fullgraph=True, dynamic=False, options=_OPTIONS)
    try:
        _try_out(network, module, images)
    except Exception as error:  # such as a missing C compiler, or a model that cannot be traced
        network.compiled.pop(images.shape, None)
        if _loaded:  # torch compiles one function for at most 8 models or shapes
            torch.compiler.reset()
            _loaded.clear()
            network.compiled.clear()
            return compile_training(network, images)
        _failed.add(name)
        report("The model runs uncompiled", error)
        return False
    _loaded.add(name)
    with suppress(OSError):
        _mark(name).touch()
    return True


def _try_out(network: Network, module: Callable[[Tensor], Tensor], images: Tensor) -> None:
    """Both directions are compiled on first use, so an error in either shows here."""
    with undone(network), torch.no_grad():
        expected = _summary(network(images))
    network.compiled[images.shape] = module
    with undone(network):
        logits = network(images)
        network.module.zero_grad()
        logits.mean().backward()
    if not (error := relative_error(_summary(logits.detach()), expected)) <= _MOST_ERROR:
        raise ArithmeticError(f"its compiled logits differed from the eager ones by {error:.0%}")


def _summary(logits: Tensor) -> list[Tensor]:
    """Each class's mean and deviation. An untrained model magnifies rounding in single pixels."""
    return list(torch.std_mean(logits, dim=(0, 2, 3)))


def _name(network: Network, shape: torch.Size) -> str:
    card = torch.cuda.get_device_name() if network.device.type == "cuda" else "cpu"
    facts = network.spec.model_dump_json(), tuple(shape), card, torch.__version__
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _mark(name: str) -> Path:
    return compiled_folder() / f"keepseg-{name}"
