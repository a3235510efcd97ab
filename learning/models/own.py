"""A user's own model, made to answer as smp's do: with logits of its input's size.

That is done by hooks, so that its weights keep their names.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from domains.code import Code
from domains.errors import InputError
from learning.settings import ModelSpec

_LOGITS = ("out", "logits")  # as torchvision and transformers call them
_TRIAL_SIDE = 64


def build_own(spec: ModelSpec, arguments: dict[str, Any]) -> nn.Module:
    """Call the user's factory."""
    assert isinstance(spec.code, Code)
    with spec.code.loaded() as make:
        module = make(**arguments)
    if not isinstance(module, nn.Module):
        raise TypeError(f"it returns {type(module).__name__}, and not an nn.Module")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise TypeError("it has no weight to train")
    return module


@dataclass(frozen=True)
class AsLogits:
    """A forward hook. For two classes it gives one logit: the second less the first."""

    classes: int

    def __call__(self, module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> Tensor:
        """The logits in a model's output, at the size of its input."""
        logits, size = logits_in(output), inputs[0].shape[2:]
        if logits.shape[1] != self.classes and (logits.shape[1], self.classes) != (1, 2):
            raise InputError(f"it gives {logits.shape[1]} logits for {self.classes} classes")
        if logits.shape[1] == 2:
            logits = logits[:, 1:].float() - logits[:, :1].float()
        if logits.shape[2:] == size:
            return logits
        return functional.interpolate(logits, size, mode="bilinear", align_corners=False)


def logits_in(output: Any) -> Tensor:
    """The N×logits×h×w tensor in what a model returns. Auxiliary outputs are passed over."""
    if isinstance(output, Mapping):
        named = [output[name] for name in _LOGITS if name in output] or list(output.values())
        output = named[0] if len(named) == 1 else output
    elif isinstance(output, list | tuple) and not hasattr(output, "logits"):
        output = output[0]
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor) or output.dim() not in (3, 4):
        raise InputError(
            f"it returns {type(output).__name__}, where keepseg needs N×classes×H×W logits: a "
            "tensor, the first of a tuple, or `out` or `logits` of a dict or an object"
        )
    return output if output.dim() == 4 else output[:, None]


@torch.no_grad()
def allow_views(module: nn.Module, spec: ModelSpec) -> None:
    """Keep a model's maps contiguous, if it calls `view` as channels-last ones do not allow."""
    training, side = module.training, spec.side or _TRIAL_SIDE
    for trial in sorted({min(side, _TRIAL_SIDE), side}):
        images = torch.zeros(2, spec.bands, trial, trial).to(memory_format=torch.channels_last)
        with suppress(Exception):  # `check_model` explains any other error
            try:
                module.eval()(images)
            except RuntimeError as error:
                if "view size is not compatible" not in str(error):
                    raise
                module.register_forward_pre_hook(_contiguous_input)
                for layer in module.modules():
                    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                        layer.register_forward_hook(_contiguous_output)
            break
    module.train(training)


def _contiguous_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].contiguous()


def _contiguous_output(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.contiguous()
