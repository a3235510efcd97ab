"""A checkpoint as the weights of a model, with none left at random."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from domains.errors import InputError
from learning.importing.matching import Match, match
from learning.models.check import trial_network
from learning.models.network import Tensors
from learning.settings import ModelSpec

SpecFor = Callable[[int | None, int | None], ModelSpec]
"""The model for so many bands and logits. None leaves that as the user has set it."""


def fit(
    groups: Mapping[str, Tensors], spec_for: SpecFor, source: Path | str, prefix: str | None
) -> tuple[ModelSpec, Tensors]:
    """The model that the checkpoint is of, and its whole state dict in the model's own types.

    The checkpoint decides whether two classes have one logit or two, and the count of bands if
    `spec_for` lets it.

    Raises:
        InputError: For a tensor that is missing, extra, misshapen or NaN.
    """

    def attempt(spec: ModelSpec) -> tuple[ModelSpec, nn.Module, Match]:
        module = trial_network(spec).module
        found = match(groups, module, prefix)
        if (
            found.missing
            and prefix is None
            and (renamed := _as_transformers_names_them(module, source))
        ):
            found = min(found, match({"": renamed}, module), key=lambda each: len(each.missing))
        return spec, module, found

    spec, module, found = attempt(spec_for(None, None))
    shapes = found.misshapen.values()
    has_two = spec.classes == 2 and any(a[:1] == (2,) and b[:1] == (1,) for a, b in shapes)
    if (other := spec_for(found.bands, 2 if has_two else None)) != spec:
        spec, module, found = attempt(other)
    problems = found.problems
    broken = [name for name, tensor in found.weights.items() if tensor.isnan().any()]
    problems += [f"{name} holds NaN. Likely cause: its training diverged." for name in broken[:1]]
    if problems:
        raise InputError("\n  ".join([f"{source} does not fit {spec.model.title}:", *problems]))
    module.load_state_dict(module.state_dict() | found.weights)
    return spec, module.state_dict()


def _as_transformers_names_them(module: nn.Module, source: Path | str) -> Tensors | None:
    """transformers renames some tensors as it saves them, and only it knows how.

    The folder's own configuration is not read.
    """
    layers: list[Any] = [layer for layer in module.modules() if hasattr(layer, "base_model_prefix")]
    if not (layers and isinstance(source, Path)):
        return None
    folder = source.parent if source.name == "model.safetensors" else source
    if not (folder / "config.json").is_file():
        return None
    loaded, notes = type(layers[0]).from_pretrained(
        folder,
        config=layers[0].config,
        local_files_only=True,
        weights_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    tensors = {n: v for n, v in loaded.state_dict().items() if n not in notes["missing_keys"]}
    stand_in = next(iter(tensors.values())).new_zeros
    tensors |= {name: stand_in(shape) for name, shape, _ in notes["mismatched_keys"]}
    return tensors | {name: stand_in(()) for name in notes["unexpected_keys"]}
