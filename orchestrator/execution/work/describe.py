"""Describe the scenes of a split at one scale, for a router."""

from typing import Any

from learning.experts.scoring import view_of_examples, view_of_split
from learning.training.checkpoints import save_tensors
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Describe
from orchestrator.store.reader import STATE


def run(stage: Describe, context: StageContext) -> dict[str, Any]:
    """Write the descriptors of each scene's cells, and return the count of scenes."""
    examples: Any = context.examples(stage.domain)
    if stage.split:
        drawn = context.store.finished(stage.domain.key)["settings"]
        sample = drawn.get("limit"), drawn.get("seed")
        threads = context.worker.threads
        view = view_of_split(stage.split, examples, sample, stage.scale, stage.side, threads)
    else:
        view = view_of_examples(examples, stage.side)
    save_tensors(view._asdict(), context.out / STATE)
    return {"scenes": len(view.cells)}
