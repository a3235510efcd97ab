"""What offline and online training stages share: their loop's arguments, and its facts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from actors.simulator import Feed
from learning.batches.data import Batch, Chain, Seeds
from learning.losses.unlabelled import unlabelled_table
from learning.parallel.group import from_first
from learning.training.loop import Loop
from orchestrator.execution.work.context import StageContext, StoredCheckpoints
from orchestrator.execution.work.curves import open_curves
from orchestrator.execution.work.feeds import training_feed
from orchestrator.execution.work.networks import new_learner, peak_memory
from orchestrator.stages import Training


@contextmanager
def open_loop(context: StageContext, stage: Training, examples: Chain) -> Iterator[Loop]:
    """Yield what either loop is given, with the default memory. Train inside the block."""
    feed = training_feed(context, stage) if context.worker.leads else None
    shared = context.worker.place and stage.simulation
    learner = new_learner(context, stage)
    with StoredCheckpoints(context) as checkpoints:
        yield Loop(
            learner=learner,
            examples=examples,
            size=stage.size,
            seeds=Seeds(stage.seed, stage.position),
            checkpoints=checkpoints,
            simulated=_FromFirst(feed) if shared else feed,
            observe=open_curves(context, stage),
            progress=context.worker.progress,
            unlabelled=unlabelled_table(stage.unlabelled, stage.blueprint.classes),
        )
    context.conditions["step"] = learner.route


@dataclass
class _FromFirst:
    """In a group, the first worker's simulators serve all: a live one takes only one client."""

    feed: Feed | None

    def __call__(self, number: int) -> Batch:
        return from_first(self.feed(number) if self.feed else None)

    @property
    def waited(self) -> float:
        return self.feed.waited if self.feed else 0.0


def loop_facts(loop: Loop) -> dict[str, Any]:
    """A finished loop's passes through the model, seconds waited for simulators, and peak bytes."""
    return {
        "passes": loop.learner.network.passes,
        "waited_seconds": getattr(loop.simulated, "waited", 0.0),
        "peak_memory": peak_memory(loop.learner.network.device),
    }
