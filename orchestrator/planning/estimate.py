"""How long some stages would take on this machine, from a few timed steps of their models."""

import os
import platform
from collections.abc import Sequence
from functools import cache, partial

from domains.patches.grid import count_patches
from domains.readers.scenes import GoneSplit
from orchestrator.planning.remembered import begin
from orchestrator.stages import Prepare, PrepareFrames, Stage, Training

_START_SECONDS = 10.0
_DECODED_BYTES_A_SECOND = 2e7


def estimate(stages: Sequence[Stage], gpu: bool) -> float:
    """Roughly the seconds that these stages take, if no early stopping cuts them short."""
    machine = platform.node(), os.cpu_count(), gpu and os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def name(stage: Training) -> str:
        return repr(
            (stage.blueprint.model_dump_json(), stage.size, stage.train.batch_size, machine)
        )

    trainings = [stage for stage in stages if isinstance(stage, Training)]
    timed = begin({name(stage): partial(_seconds_a_patch, stage, gpu) for stage in trainings})()
    # A cost is in forward passes, of which a step makes three for each patch.
    usual, count = min(timed.values(), default=0), cache(_count)
    seconds = _START_SECONDS * bool(stages)
    for stage in stages:
        if isinstance(stage, Prepare | PrepareFrames):
            seconds += stage.split.size_in_bytes / _DECODED_BYTES_A_SECOND
        else:
            each = timed[name(stage)] if isinstance(stage, Training) else usual
            seconds += stage.cost(count) * each / 3
    return seconds


def _count(stage: Stage) -> int:
    """The most patches or frames that a data stage may hold."""
    if isinstance(split := getattr(stage, "split", None), GoneSplit):
        return split.facts["patches"]
    if isinstance(stage, PrepareFrames):
        return len(stage.split.scenes[: stage.limit])
    if not isinstance(stage, Prepare):
        return getattr(stage, "patches", getattr(stage, "frames", 0))
    cut, scale = stage.cut, stage.split.domain.scale
    shapes = (scene.zoom(scale).shape for scene in stage.split.scenes)
    total = count_patches(shapes, cut.size, cut.stride)
    return min(total, cut.limit or total)


def _seconds_a_patch(stage: Training, gpu: bool) -> float:
    from learning.training.timing import seconds_a_patch

    return seconds_a_patch(stage.blueprint, stage.train, stage.size, gpu)
