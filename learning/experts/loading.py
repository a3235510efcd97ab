"""A bundle's weights as a network, and their router."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch

from domains.errors import InputError
from learning.experts.expert_set import weights_of
from learning.experts.router import Router
from learning.models.network import Network, section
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


def load_router(spec: ModelSpec, weights: Path, domains: int) -> Router:
    """Load only the router of a model that has learned so many domains."""
    with _explained(spec), safetensors.safe_open(weights, "pt") as file:
        names = (name for name in file.keys() if name.startswith("router/"))  # noqa: SIM118
        if not (
            stored := section({name: file.get_tensor(name).clone() for name in names}, "router")
        ):
            raise ValueError("they have no router")
        router = Router.read(stored)
        router.check(spec.bands, domains)
    return router


@contextmanager
def _explained(spec: ModelSpec) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        fix = "Export the bundle again, or upgrade segmentation-models-pytorch."
        raise InputError(
            f"the weights cannot be loaded as {spec.model.title} ({error!s:.200}). "
            + ("Use the code that they were trained with." if spec.model.is_own else fix)
        ) from error
