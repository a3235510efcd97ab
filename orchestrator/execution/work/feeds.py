"""A stage's simulated batches, from this trainer's simulator actors."""

from typing import Any

from actors.simulator import Feed
from learning.batches.data import Seeds
from learning.batches.simulated import SimulatedBatches
from learning.built_in import with_target
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Simulation, Training


def training_feed(context: StageContext, stage: Training) -> Feed | None:
    """Open a feed of one simulated batch for each real one, or return None with no simulator.

    The batch's weight in the loss is the simulated ratio, since SimCS sums its loss over frames.
    """
    if stage.simulation is None:
        return None
    feed = open_feed(
        context,
        stage.simulation,
        seeds=Seeds(stage.seed, stage.position),
        count=max(1, round(stage.simulated_ratio * stage.train.batch_size)),
        weight=stage.simulated_ratio,
        size=stage.size,
        augment=stage.train.augment,
    )
    if not stage.simulation.server:  # whose frames would be wasted, and slow, if the stage resumes
        feed.order_from(0)  # to be rendered while the model is built
    return feed


def open_feed(context: StageContext, simulation: Simulation, **batching: Any) -> Feed:
    """Start the simulator for as long as the stage runs. `batching` goes to `SimulatedBatches`."""
    code = simulation.code
    arguments = {**code.options, **simulation.server}
    if (part := with_target(code.target)) and part.options:
        arguments = {"options": part.options(**arguments)}
    if simulation.recordings:
        arguments["folders"] = [context.folder(stage) for stage in simulation.recordings]
    supply = SimulatedBatches(code, arguments, simulation.lookup, simulation.frame, **batching)
    # A live server takes its ticks from one client.
    actors = 1 if simulation.server else context.resources.simulators or _spare_cores(context)
    return context.stack.enter_context(context.worker.simulators.feed(supply, actors))


def _spare_cores(context: StageContext) -> int:
    """The number of simulator actors that a trainer has by default.

    A trainer on a GPU needs only one of its cores. One on CPUs needs them all, and is slow enough
    for a single simulator.
    """
    return max(1, context.worker.threads - 1) if context.worker.gpu else 1
