"""Fetch an encoder's pretrained weights, as fitted to the number of bands."""

from pathlib import Path
from typing import Any

import torch

from domains.errors import InputError
from learning.models.network import Network
from learning.settings import ModelSpec
from learning.training.checkpoints import save_tensors
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Pretrained
from orchestrator.store import sha256
from orchestrator.store.reader import WEIGHTS


def run(stage: Pretrained, context: StageContext) -> dict[str, Any]:
    """Load the encoder's weights from the hub or from the user's file, and write them."""
    model = stage.file.model if stage.file else stage.model
    model = model.model_copy(update={"dates": stage.model.dates})
    file = model.split_off_file()[1]
    blueprint = ModelSpec(model=model, bands=stage.bands, classes=2, precision="fp32")
    try:
        with torch.random.fork_rng(devices=[]):  # for any layer that the weights do not cover
            torch.default_generator.manual_seed(0)
            network = Network(blueprint, torch.device("cpu"), pretrained=True)
    except Exception as error:  # the hub's client, smp and timm each raise their own
        cause = f"{type(error).__name__}: {error!s:.300}"
        if file:
            raise InputError(f"{file} holds no weights for {model.encoder} ({cause}).") from error
        raise InputError(
            f"model.weights: the '{model.weights}' weights of {model.encoder} cannot be loaded "
            f"({cause}). This machine needs to reach huggingface.co, or to have them in its "
            "cache. Or set model.weights=null, for random ones."
        ) from error
    if file and stage.file and sha256(Path(file)) != stage.file.sha256:
        raise InputError(f"{file} changed while it was being read. Run the command again.")
    save_tensors(network.encoder.state_dict(), context.out / WEIGHTS)
    return {}
