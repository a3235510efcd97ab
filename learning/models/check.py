"""Find out, before any training, whether a model can be built and can take the patches."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import segmentation_models_pytorch as smp
import timm
import torch

from domains.errors import InputError, suggest
from learning.models.building import arguments_of
from learning.models.network import Network
from learning.models.own import logits_in
from learning.models.unet import PlainUNet
from learning.settings import IMAGENET, PLAIN_UNET, Model, ModelSpec

_TRIES = 8
_RESHAPING = re.compile(r"(Uns|S)queeze|(Unsafe)?View|Upsample|Permute|Select|Slice|Clone|ToCopy")


def check_model(spec: ModelSpec, size: int, batch_size: int) -> tuple[int, int]:
    """Build the model and try it on patches of this side. Raises `InputError` if that fails.

    Returns the count of activations for one patch, and the count of weights.
    """
    model = spec.model
    name, network = model.title, trial_network(spec)

    def failure(side: int, batch: int) -> str | None:
        try:
            with torch.no_grad():
                logits = network(torch.zeros(batch, spec.bands, side, side))
        except Exception as error:
            return str(error)
        return None if logits.shape[2:] == (side, side) else "its output has another size"

    outputs = _count_outputs(network.module)
    cause = failure(size, min(batch_size, 2))
    if cause is None:
        activations = sum(outputs) // min(batch_size, 2)
        if model.is_own or model.features:
            _check_outputs(network, size)
        return activations, sum(weight.numel() for weight in network.module.parameters())
    if batch_size == 1 and failure(size, 2) is None:
        raise InputError(f"train.batch_size: {name} cannot train on one patch. Use 2 or more.")
    if not model.is_own and (fixed := network.fixed_side) and not failure(fixed, 2):
        raise InputError(
            f"patch.size: {name} cannot take {size} px patches. Use {fixed}, the side that it is "
            "built for, which many encoders let model.options.img_size set."
        )
    stride = network.stride
    below = range((size - 1) // stride * stride, 0, -stride)[:_TRIES]
    above = range((size // stride + 1) * stride, size + _TRIES * stride, stride)
    nearest = [next((s for s in sides if not failure(s, 2)), None) for sides in (below, above)]
    if sizes := " or ".join(str(side) for side in nearest if side):
        raise InputError(f"patch.size: {name} cannot take {size} px patches. Use {sizes}.")
    raise InputError(f"model: {name} fails on {size} px patches and on every size near it: {cause}")


def trial_network(spec: ModelSpec) -> Network:
    """The model in float32 on the CPU. Raises `InputError` if it cannot be built."""
    if not spec.model.is_own:
        _check_names(spec.model)
    try:
        return Network(spec.model_copy(update={"precision": "fp32"}), torch.device("cpu"))
    except InputError:
        raise
    except Exception as error:
        cause = f"cannot be built with these options: {error}"
        if spec.model.is_own:
            arguments = ", ".join(f"{key}={value!r}" for key, value in arguments_of(spec).items())
            cause = f"fails when it is called with {arguments}: {type(error).__name__}: {error}"
        raise InputError(f"model: {spec.model.title} {cause}") from error


def published_statistics(encoder: str, weights: str) -> Sequence[Sequence[float]]:
    """The mean and deviation, of pixels in [0, 1], that an encoder's weights were trained with."""
    _check_encoder(encoder, weights)
    if encoder.startswith("tu-"):
        published = timm.models.get_pretrained_cfg(encoder.removeprefix("tu-"))
        return (published.mean, published.std) if published else IMAGENET
    try:
        found = smp.encoders.get_preprocessing_params(encoder, weights)
    except Exception as error:  # the hub's client raises several kinds
        raise InputError(
            f"model.weights: the statistics of {encoder} cannot be fetched ({error!s:.200}). This "
            "machine needs to reach huggingface.co. Or give model.mean and model.std."
        ) from error
    return [[value / found["input_range"][1] for value in found[name]] for name in ("mean", "std")]


def _check_outputs(network: Network, size: int) -> None:
    """Refuse a model that has no such layers as its settings name, or that gives no logits."""
    network.feature_layer  # noqa: B018  (finding it is the check)
    steps: list[Any] = []
    with network.module.register_forward_hook(
        lambda module, given, output: steps.append(logits_in(output).grad_fn), prepend=True
    ):
        small = (size, size) if network.fixed_side else network.padded_size(64, 64)
        network.module.eval()(torch.zeros(1, network.bands, *small))
    last = steps[-1]
    while _RESHAPING.match(type(last).__name__):
        last = last.next_functions[0][0]
    if type(last).__name__.startswith(("Sigmoid", "Softmax")):
        raise InputError(
            f"model: {network.spec.model.title} ends in a sigmoid or a softmax, and keepseg needs "
            "logits. Leave that last step out: the weights stay the same."
        )


def _count_outputs(module: torch.nn.Module) -> list[int]:
    """A list that gains the size of each output of a layer that has weights."""
    sizes: list[int] = []

    def count(layer: torch.nn.Module, inputs: Any, output: Any) -> None:
        sizes.append(output.numel() if isinstance(output, torch.Tensor) else 0)

    for layer in module.modules():
        if list(layer.parameters(recurse=False)):
            layer.register_forward_hook(count)
    return sizes


def _check_names(model: Model) -> None:
    architectures = {**smp.MODEL_ARCHITECTURES_MAPPING, PLAIN_UNET: PlainUNet}
    if model.arch not in architectures:
        hint = suggest(model.arch, architectures)
        raise InputError(f"model.arch: unknown architecture '{model.arch}'. {hint}")
    if model.arch == PLAIN_UNET:
        _check_options(model, PlainUNet)
        return
    _check_encoder(model.encoder, model.weights)
    # smp hands unknown options to timm, but for its own encoders it drops them in silence.
    if not model.encoder.startswith("tu-"):
        _check_options(model, architectures[model.arch])


def _check_encoder(encoder: str, weights: str | None) -> None:
    if encoder.startswith("tu-"):
        name = encoder.removeprefix("tu-")
        if not timm.is_model(name):
            hint = suggest(encoder, (f"tu-{each}" for each in timm.list_models()))
            raise InputError(f"model.encoder: unknown encoder '{encoder}'. {hint}")
        if "." in name and name not in (tagged := timm.list_pretrained(name.split(".")[0] + ".*")):
            hint = suggest(encoder, (f"tu-{each}" for each in tagged))
            raise InputError(f"model.encoder: timm has no weights called '{name}'. {hint}")
        if weights not in (None, "imagenet"):
            raise InputError(
                "model.weights: use imagenet or null. A tu- encoder names other weights itself, "
                "as in tu-resnet50.a1_in1k."
            )
        return
    encoders = smp.encoders.encoders
    if encoder not in encoders:
        raise InputError(
            f"model.encoder: unknown encoder '{encoder}'. {suggest(encoder, encoders)}"
        )
    published = encoders[encoder]["pretrained_settings"]
    if weights and weights not in published:
        hint = suggest(weights, published)
        raise InputError(f"model.weights: {encoder} has no '{weights}' weights. {hint}")


def _check_options(model: Model, architecture: Any) -> None:
    known = set(inspect.signature(architecture.__init__).parameters) - {"self", "kwargs"}
    for key in model.options.keys() - known:
        raise InputError(
            f"model.options: {model.arch} has no option '{key}'. {suggest(key, known)}"
        )
