"""A network as an ONNX model, for batches and scenes of any size."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch.export import Dim

from learning.network import Network
from learning.sliding import side_multiple

_INPUT, _OUTPUT, _OPSET = "image", "logits", 18
_AXES = {0: "batch", 2: "height", 3: "width"}


class Signature(NamedTuple):
    input: str
    output: str
    dynamic: bool
    """False for a model that takes only the side that it was trained on."""
    multiple: int
    """Of which a dynamic height and width must be."""


def write_onnx(network: Network, bands: int, side: int, path: Path) -> Signature:
    """The file takes standardised float32 images, as the smp model does."""
    module = network.module.eval().to(memory_format=torch.contiguous_format)
    example = torch.zeros(2, bands, side, side)
    try:
        program = _export(module, example, dict.fromkeys(_AXES, Dim.AUTO))
    except torch.onnx.OnnxExporterError:  # as for pooling to a fixed grid, which ONNX lacks
        program = _export(module, example, {0: Dim.AUTO})
    shape = program.model.graph.inputs[0].shape
    program.rename_axes({str(shape[i]): name for i, name in _AXES.items() if shape.is_dynamic(i)})
    # Each node otherwise holds a stack trace, with paths on the machine that exported it.
    ClearMetadataAndDocStringPass()(program.model)
    program.save(path, external_data=False)
    return Signature(_INPUT, _OUTPUT, shape.is_dynamic(2), side_multiple(network))


def _export(module: torch.nn.Module, example: torch.Tensor, free: dict[int, Any]) -> Any:
    with _quietly():
        return torch.onnx.export(
            module,
            (example,),
            input_names=[_INPUT],
            output_names=[_OUTPUT],
            opset_version=_OPSET,
            dynamic_shapes=(free,),
            verbose=False,
        )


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
