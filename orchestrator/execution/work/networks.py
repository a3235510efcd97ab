"""A stage's network on this worker's device, and the most memory that it has needed."""

import resource
import sys
from contextlib import suppress
from pathlib import Path

import torch

from domains.code import Code
from learning.batches.data import Seeds, Use
from learning.experts.expert_set import weights_of
from learning.gpu import memory
from learning.gpu.stepping import Compiling
from learning.models.devices import open_device
from learning.models.growth import Growth
from learning.models.network import Network
from learning.parallel.group import join
from learning.settings import ModelSpec
from learning.training.checkpoints import load_tensors
from learning.training.step import Learner
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Stage, Training
from orchestrator.store.reader import WEIGHTS

# Scoring stages come in runs on the same weights, and are short beside building a model.
_kept: tuple[ModelSpec, tuple[str, int | None], Network] | None = None


def trained_network(
    context: StageContext, blueprint: ModelSpec, weights: Stage, expert: int | None = None
) -> Network:
    """The network with a stage's weights, for a caller that does not change them.

    Of several experts, it is by default the one that was trained last.
    """
    global _kept
    device = _device(context)
    last, _kept = _kept, None
    _keep_importable(context, blueprint.code)
    network = last[2] if last and last[0] == blueprint else Network(blueprint, device)
    if not (last and last[:2] == (blueprint, (weights.key, expert))):
        network.load(weights_of(load_tensors(context.folder(weights) / WEIGHTS), expert))
    _kept = blueprint, (weights.key, expert), network
    network.passes.clear()
    return _for_stage(context, network)


def new_learner(context: StageContext, stage: Training) -> Learner:
    """Build a training stage's learner on this worker's device, with the weights it starts from."""
    global _kept
    _kept = None
    device = _device(context)
    _reset_peak_memory(device)
    seed_torch(Seeds(stage.seed, stage.position))
    for code in (stage.blueprint.code, *(stage.train.code or {}).values()):
        _keep_importable(context, code)
    network = Network(stage.blueprint, device)
    if place := context.worker.place:
        join(place, device)
        network.divide_passes()
        context.conditions["workers"] = place.size
    if stage.pretrained:
        network.encoder.load_state_dict(load_tensors(context.folder(stage.pretrained) / WEIGHTS))
    if stage.start:
        start = weights_of(load_tensors(context.folder(stage.start) / WEIGHTS))
        network.load(Growth(network, stage.grows_from)(start) if stage.grows_from else start)
    regularizer = context.build(stage.regularizer) if stage.regularizer else None
    compiling = Compiling(context.resources.compile, context.ahead)
    return Learner(
        _for_stage(context, network), stage.train, regularizer, stage.strength, compiling
    )


def _keep_importable(context: StageContext, code: Code | str | None) -> None:
    """A user's code may import more of theirs in a pass, and a compiler looks its modules up."""
    if isinstance(code, Code):
        context.stack.enter_context(code.importable())


def seed_torch(seeds: Seeds) -> None:
    """Seed torch's global generator from the run's seed and the stage's position."""
    torch.manual_seed(int(seeds.generator(Use.TORCH).integers(2**63)))


def peak_memory(device: torch.device) -> int:
    """The most bytes in use since `new_learner`: by tensors on a GPU, or the process on a CPU."""
    if device.type == "cuda":
        return memory.peak()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        memory.reset_peak()
    with suppress(OSError):  # Linux alone can; elsewhere the peak is that of the actor's life
        Path("/proc/self/clear_refs").write_text("5")


def _device(context: StageContext) -> torch.device:
    torch.set_num_threads(context.worker.threads)
    torch.backends.cudnn.benchmark = True
    place = context.worker.place
    device = open_device(context.worker.gpu, place.card if place else 0)
    if device.type == "cuda":  # not after an error, which a second one would hide
        context.stack.push(lambda kind, error, trace: None if error else memory.release())
    return device


def _for_stage(context: StageContext, network: Network) -> Network:
    network.graphs = context.resources.graphs
    on_gpu = network.device.type == "cuda"
    device = torch.cuda.get_device_name(network.device) if on_gpu else "cpu"
    context.conditions |= {"device": device, "precision": network.precision}
    return network
