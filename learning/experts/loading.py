"""A bundle's weights as a network, or as experts."""

from collections.abc import Iterator
from contextlib import contextmanager

import safetensors.torch
import torch

from domains.errors import InputError
from learning.experts.expert_set import ExpertSet, weights_of
from learning.models.network import Network
from learning.settings import ModelSpec


def load_network(
    spec: ModelSpec, weights: bytes, gpu: bool = True, expert: int | None = None
) -> Network:
    """Load safetensors weights in evaluation mode, on a GPU if one is present and allowed.

    Of several experts, it is by default the one that was trained last.
    """
    device = torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")
    with _explained(spec):
        network = Network(spec, device).load(weights_of(safetensors.torch.load(weights), expert))
    network.module.eval()
    return network


def load_experts(spec: ModelSpec, weights: bytes, domains: int) -> ExpertSet:
    """Load the experts of a model that has learned so many domains."""
    with _explained(spec):
        experts = ExpertSet.read(safetensors.torch.load(weights))
        if experts is None:
            raise ValueError("they have no router")
        experts.router.check(spec.bands, domains)
    return experts


@contextmanager
def _explained(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        model = spec.model
        raise InputError(
            f"the weights cannot be loaded as {model.arch}/{model.encoder} ({error!s:.200}). "
            "Export the bundle again, or upgrade segmentation-models-pytorch."
        ) from error
