"""The model factory: a `ModelSpec` as a torch module."""

from collections.abc import Callable
from typing import Any

import segmentation_models_pytorch as smp
import torch
from segmentation_models_pytorch.base.initialization import initialize_decoder
from segmentation_models_pytorch.decoders.dpt.decoder import ReassembleBlock
from torch import nn

from learning.models.dates import share_encoder
from learning.models.own import AsLogits, allow_views, build_own
from learning.models.unet import PlainUNet
from learning.settings import PLAIN_UNET, ModelSpec

Adapt = Callable[[nn.Module], nn.Module]
"""Changes a model's layers, after it is built and before a stage's weights are loaded into it."""


def build_module(spec: ModelSpec, pretrained: bool = False, adapt: Adapt | None = None) -> Any:
    """A module from images to logits. Its weights are random, but for a `pretrained` encoder's."""
    model = spec.model
    if model.is_own:
        module = build_own(spec, arguments_of(spec))
    elif model.arch == PLAIN_UNET:
        module = PlainUNet(**arguments_of(spec))
    else:
        weights: Any = model.weights if pretrained else None
        weights = True if weights and model.encoder.startswith("tu-") else weights
        module = smp.create_model(model.arch, model.encoder, weights, **arguments_of(spec))
        if isinstance(module, smp.DPT) and set(module.encoder.output_strides) == {14}:
            _fit_to_14_px_tokens(module)
    module = share_encoder(module) if model.dates == "shared" else module
    module = adapt(module) if adapt else module
    channels_last(module)
    if model.is_own:
        allow_views(module, spec)
    if model.is_own or spec.logits == 2:
        module.register_forward_hook(AsLogits(spec.classes))
    return module


def _fit_to_14_px_tokens(module: Any) -> None:
    """Decode DINOv2's tokens as if they were of 16 px, and shrink the logits to the image.

    smp rounds each level's factor by itself, so that at 14 px the levels cannot be added up.
    """
    blocks = module.decoder.reassemble_blocks
    for level, block in enumerate(blocks):
        first, last = block.project_to_out_channel, block.project_to_feature_dim
        channels = first.in_channels, first.out_channels, last.out_channels
        blocks[level] = ReassembleBlock(*channels, 4 / 2**level)
    initialize_decoder(blocks)
    module.segmentation_head.upsampling_factor *= 14 / 16


def channels_last(module: nn.Module) -> nn.Module:
    """Reorder its 2-D kernels in memory. `Module.to` would fail on a 3-D one."""
    for weight in (weight for weight in module.parameters() if weight.dim() == 4):
        weight.data = weight.data.to(memory_format=torch.channels_last)
    return module


def arguments_of(spec: ModelSpec) -> dict[str, Any]:
    """The keyword arguments that the model is built with."""
    bands = spec.bands // 2 if spec.model.dates == "shared" else spec.bands
    return {"in_channels": bands, "classes": spec.logits, **spec.model.options}


def declared_side(module: Any, spec: ModelSpec) -> int | None:
    """The side that a timm encoder or a user's model was built for. smp's own encoders take any."""
    if spec.model.is_own:
        return spec.side
    published = getattr(getattr(module.encoder, "model", None), "pretrained_cfg", {})
    size: Any = spec.model.options.get("img_size") or published.get("input_size")
    return size[-1] if isinstance(size, list | tuple) else size
