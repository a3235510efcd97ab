"""A network as an ONNX model, for batches and scenes of any size."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from segmentation_models_pytorch.decoders.pspnet.decoder import PSPBlock
from torch import Tensor, nn
from torch.export import Dim

from learning.cpu.shortcuts import drop_shortcuts
from learning.models.network import Network

INPUT, OUTPUT, OPSET = "image", "logits", 18
_AXES = {0: "batch", 2: "height", 3: "width"}


class Signature(NamedTuple):
    """The names of an ONNX model's input and output, and the sizes that it takes."""

    input: str
    output: str
    dynamic: bool
    """False for a model that takes only the side that it was trained on."""
    multiple: int
    """A dynamic height and width must be multiples of this."""


def write_onnx(network: Network, side: int, path: Path) -> Signature:
    """Export the network to `path`. The model takes standardised float32 N×bands×H×W images."""
    program, signature = export_network(network, side)
    program.save(path, external_data=False)
    return signature


def export_network(network: Network, side: int, optimize: bool = True) -> tuple[Any, Signature]:
    """The network as torch's ONNX program, with as free a height and width as it allows."""
    bands, export = network.bands, partial(export_module, optimize=optimize)
    module = copy.deepcopy(network.module).eval().to(memory_format=torch.contiguous_format)
    drop_shortcuts(module)
    for name, layer in list(module.named_modules()):
        if type(layer) is PSPBlock:
            module.set_submodule(name, _PyramidLevel(layer.pool))
        elif type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            module.set_submodule(name, _GridPool(layer.output_size))
    multiple, example = network.side_multiple, torch.zeros(2, bands, side, side)
    dynamic = _export_dynamic(export, module, bands, side, multiple, network.stride)
    program = dynamic or export(module, example, axes=[0])
    shape = program.model.graph.inputs[0].shape
    program.rename_axes({str(shape[i]): name for i, name in _AXES.items() if shape.is_dynamic(i)})
    return program, Signature(INPUT, OUTPUT, shape.is_dynamic(2), multiple)


class _GridPool(nn.Module):
    """Adaptive average pooling as two products. The exporter would fix its kernel's size."""

    def __init__(self, cells: Any) -> None:
        super().__init__()
        self.cells = (cells, cells) if isinstance(cells, int) else cells

    def forward(self, maps: Tensor) -> Tensor:
        down, across = map(self._averages, self.cells, maps.shape[2:])
        return down @ maps @ across.T

    @staticmethod
    def _averages(cells: int, length: int) -> Tensor:
        cell, pixel = torch.arange(cells)[:, None], torch.arange(length)
        inside = ((pixel + 1) * cells > cell * length) & (pixel * cells < (cell + 1) * length)
        return inside.float() / inside.float().sum(1, keepdim=True)


class _PyramidLevel(nn.Module):
    """Replaces PSPNet's block, which would bypass its pooling layer during an export."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, maps: Tensor) -> Tensor:
        pooled, size = self.pool(maps), maps.shape[2:]
        return nn.functional.interpolate(pooled, size, mode="bilinear", align_corners=True)


@torch.no_grad()
def _export_dynamic(
    export: Callable[..., Any], module: Any, bands: int, side: int, multiple: int, stride: int
) -> Any:
    """Export with a dynamic height and width, or return None if that cannot be done.

    The model, or its trace, may be tied to one size, which only a trial at other sizes shows.
    """
    random = torch.Generator().manual_seed(0)
    # Large and oblong, since a map's side that equals 1, or any other number, is traced as that.
    example = torch.zeros(2, bands, side + 7 * stride, side + 9 * stride)
    sizes = (side, side), (side + multiple, side + 3 * multiple)
    trials = [torch.randn(1, bands, *size, generator=random) for size in sizes]
    try:
        answers = [module(trial) for trial in trials]
        program = export(module, example, _AXES)
        traced = program.exported_program.module(check_guards=False)
        errors = [
            (traced(trial) - answer).abs().max() / answer.abs().max()
            for trial, answer in zip(trials, answers, strict=True)
        ]
    except (AssertionError, IndexError, RuntimeError, ValueError):
        return None
    return program if all(error < 1e-3 for error in errors) else None


def export_module(
    module: nn.Module,
    example: Tensor,
    axes: Iterable[int],
    outputs: Sequence[str] = (OUTPUT,),
    optimize: bool = True,
) -> Any:
    """Export a module of one input, whose size along these axes may vary."""
    with _quietly():
        program: Any = torch.onnx.export(
            module,
            (example,),
            input_names=[INPUT],
            output_names=list(outputs),
            opset_version=OPSET,
            dynamic_shapes=(dict.fromkeys(axes, Dim.AUTO),),
            optimize=optimize,
            verbose=False,
        )
    # Each node otherwise holds a stack trace, with paths on the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    return program


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of much that the user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
