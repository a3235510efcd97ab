"""Have a regulariser take in what a stage has learned."""

from typing import Any

from learning.checkpoints import load_tensors, save_tensors
from learning.data import Dice, Use
from learning.losses import make_loss
from orchestrator.shelf import STATE
from orchestrator.stages import Consolidate
from orchestrator.work.desk import Desk
from orchestrator.work.networks import seed_torch, trained_network


def run(stage: Consolidate, desk: Desk) -> dict[str, Any]:
    network = trained_network(desk, stage.blueprint, stage.weights)
    # On a copy, since a user's regulariser may change the network that it is given.
    network = network.frozen(network.module.state_dict())
    network.module.requires_grad_(True)
    before = load_tensors(desk.folder(stage.held) / STATE) if stage.held else {}
    dice = Dice(stage.seed, stage.position)
    seed_torch(dice)
    state = desk.build(stage.regularizer).consolidate(
        network,
        make_loss(stage.train, network.classes, network.device),
        desk.examples(stage.domain),
        {name: value.to(network.device) for name, value in before.items()},
        dice.roll(Use.REGULARIZER),
    )
    save_tensors(state, desk.out / STATE)
    return {"passes": network.passes}
