"""The experts that a training stage begins with, and its facts about those that it leaves."""

from pathlib import Path
from typing import Any

from domains.readers.cells import cell_side
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Router
from learning.models.growth import Growth
from learning.models.network import Network
from learning.training.checkpoints import load_tensors, save_tensors
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Training
from orchestrator.store.reader import ROUTER, WEIGHTS


def experts_before(context: StageContext, stage: Training, network: Network) -> ExpertSet:
    """The start's experts. A bundle's plain model is one expert, for all that it has learned."""
    start = context.folder(stage.start) if stage.start else None
    experts = experts_in(start, stage.blueprint.bands, stage.size, stage.position - 1)
    return experts.grown(Growth(network, stage.grows_from)) if stage.grows_from else experts


def experts_in(folder: Path | None, bands: int, size: int, domains: int) -> ExpertSet:
    """The experts in a stage's folder, whose model has learned so many domains."""
    router = Router.empty(bands, cell_side(size))
    if not (folder and domains):
        return ExpertSet(router)
    tensors = load_tensors(folder / WEIGHTS)
    if (folder / ROUTER).exists():
        router = Router.read(load_tensors(folder / ROUTER))
    return ExpertSet.read(tensors) or ExpertSet(router.add_unseen(domains), tensors, [{}])


def save_experts(experts: ExpertSet, out: Path) -> dict[str, Any]:
    """Write the stage's weights, and return the count of experts and the bytes that they add."""
    tensors = experts.tensors()
    save_tensors(tensors, out / WEIGHTS)
    added = sum(value.nbytes for name, value in tensors.items() if name not in experts.base)
    return {"experts": len(experts), "expert_bytes": added}
