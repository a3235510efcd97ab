"""Finding a model's encoder, and the layer whose output stands for a patch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from domains.errors import InputError, suggest
from learning.settings import AUTO, Model

_ENCODERS = ("encoder", "backbone")


def encoder_name(module: nn.Module, model: Model) -> str | None:
    """The name of the layer that is the encoder. A user's model may have none."""
    if model.is_own and model.encoder != AUTO:
        return _existing(module, model.encoder, "model.encoder")
    # transformers calls it the base model, and gives it the name of the architecture.
    bases = {getattr(layer, "base_model_prefix", None) for layer in module.modules()} - {"", None}
    names = (name for name, _ in module.named_modules())
    found = (name for name in names if name.rpartition(".")[2] in (*_ENCODERS, *bases))
    return min(found, key=lambda name: name.count("."), default=None)


@torch.no_grad()
def features_name(module: nn.Module, model: Model, image: Tensor) -> str:
    """`model.features`, or else the encoder, or else the widest of the coarsest maps.

    `image` is a batch of one, which a user's model is tried on.
    """
    if not (model.is_own or model.features):
        return "encoder"
    shapes: dict[str, torch.Size] = {}

    def note(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if (maps := last_map(output)) is not None and len(maps) == 1:
            shapes[name] = maps.shape

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        module(image)
    if model.features and _existing(module, model.features, "model.features") not in shapes:
        raise InputError(f"model.features: '{model.features}' gives no map. Name another layer.")
    if (name := model.features or encoder_name(module, model)) in shapes:
        return name
    # A map of one pixel is a pooled branch, such as DeepLab's, and not the model's deepest level.
    ranks = {
        name: (shape[2:].numel() > 1, -shape[2:].numel(), shape[1], place)
        for place, (name, shape) in enumerate(shapes.items())
    }
    return max(ranks, key=ranks.__getitem__)


def last_map(output: Any) -> Tensor | None:
    """The last feature map in a layer's output, as N×channels×h×w. Tokens are a map of width 1."""
    if isinstance(output, Mapping):
        output = next((output[n] for n in ("out", "last_hidden_state") if n in output), output)
    tensors = list(_tensors_in(output))
    if maps := [each for each in tensors if each.dim() == 4]:
        return maps[-1]
    tokens = [each for each in tensors if each.dim() == 3]
    return tokens[-1].mT[..., None] if tokens else None


def every_map(output: Any, given: Any) -> list[Any]:
    """Each feature map in a layer's output, less any that is empty or is what it was `given`."""
    maps = [each for each in _tensors_in(output) if each.dim() == 4 and each.shape[1]]
    inputs = list(_tensors_in(given))
    return [each for each in maps if all(each is not x for x in inputs)] or [last_map(output)]


def _tensors_in(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors_in(item)


def _existing(module: nn.Module, name: str, setting: str) -> str:
    names = [each for each, _ in module.named_modules() if each]
    if name not in names:
        raise InputError(f"{setting}: the model has no layer '{name}'. {suggest(name, names)}")
    return name
