"""Compute a regulariser's state (importances, or a teacher) from a stage's weights."""

from typing import Any

from learning.batches.data import Seeds, Use
from learning.losses import make_loss
from learning.losses.unlabelled import unlabelled_table
from learning.models.growth import Growth
from learning.training.checkpoints import load_tensors, save_tensors
from learning.training.step import loss_of_domain
from orchestrator.execution.work.context import StageContext
from orchestrator.execution.work.networks import seed_torch, trained_network
from orchestrator.stages import Consolidate
from orchestrator.store.reader import STATE


def run(stage: Consolidate, context: StageContext) -> dict[str, Any]:
    """Write the regulariser's new state, and return the count of passes through the model."""
    network = trained_network(context, stage.blueprint, stage.weights)
    # On a copy, since a user's regulariser may change the network that it is given.
    network = network.frozen(network.module.state_dict())
    network.module.requires_grad_(True)
    before = load_tensors(context.folder(stage.held) / STATE) if stage.held else {}
    seeds = Seeds(stage.seed, stage.position)
    seed_torch(seeds)
    loss = make_loss(stage.train, network.classes, network.device)
    regularizer = context.build(stage.regularizer)
    if stage.grows_from:
        before = regularizer.grow(before, Growth(network, stage.grows_from))
    state = regularizer.consolidate(
        network,
        loss_of_domain(loss, network, unlabelled_table([stage.unlabelled or ()], network.classes)),
        context.examples(stage.domain) if stage.domain else [],
        {name: value.to(network.device) for name, value in before.items()},
        seeds.generator(Use.REGULARIZER),
    )
    save_tensors(state, context.out / STATE)
    return {"passes": network.passes}
