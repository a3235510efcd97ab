"""Learn online from one domain's stretch of the stream."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from learning.memories import Memory, Reservoir, with_defaults
from learning.models.growth import Growth
from learning.models.network import prefixed, section
from learning.training.checkpoints import load_tensors, save_tensors
from learning.training.following import Follower
from learning.training.online import OnlineLoop, Position, train_online
from learning.training.step import Learner
from orchestrator.execution.work.context import StageContext
from orchestrator.execution.work.experts import experts_before, save_experts
from orchestrator.execution.work.loops import loop_facts, open_loop
from orchestrator.stages import TrainOnline
from orchestrator.store.memory import POSITION
from orchestrator.store.reader import STATE, WEIGHTS


def run(stage: TrainOnline, context: StageContext) -> dict[str, Any]:
    """Train, write the weights and what the next stage continues from, and return the facts."""
    with open_loop(context, stage, context.chain(stage.domains)) as common:
        learner, code = common.learner, stage.memory
        memory = with_defaults(context.load(code))(**code.options) if code else Memory()
        follower = architecture = None
        if stage.architecture:
            architecture, experts = (
                context.build(stage.architecture),
                experts_before(context, stage, learner.network),
            )
            follower = Follower(architecture, experts, learner.network, stage.position - 1)
        served = learner.network.weights() if hasattr(memory, "serve") and not follower else {}
        previous = stage.previous and context.folder(stage.previous)
        position = _carry_on(learner, follower, previous, stage.grows_from) if previous else None
        position = position or Position(Reservoir(stage.reservoir))
        position.reservoir.size = stage.reservoir
        del position.reservoir.rows[stage.reservoir :]
        loop = OnlineLoop(
            **vars(replace(common, memory=memory)),
            start=position,
            refresh_every=stage.refresh_every,
            served=served,
            follower=follower,
            recrops=getattr(architecture, "recrops", False),
        )
        done, position = train_online(loop)
    live, state, facts = learner.network.module.state_dict(), learner.state(), loop_facts(loop)
    if follower:
        facts |= save_experts(follower.served(), context.out)
        state |= prefixed(following=follower.state())
    else:
        save_tensors(served or live, context.out / WEIGHTS)
    save_tensors(state | prefixed(live=live if served or follower else {}), context.out / STATE)
    (context.out / POSITION).write_text(json.dumps(asdict(position)))
    kept = (loop.examples[row] for row in position.reservoir.rows)
    return facts | {
        "patches": len(loop.examples.domains[-1]),
        "kept": len(position.reservoir.rows),
        "kept_bytes": sum(image.nbytes + mask.nbytes for image, mask in kept),
        "steps": done.steps,
        "losses": done.losses,
        "epoch_seconds": [done.seconds],
    }


def _carry_on(
    learner: Learner, follower: Follower | None, previous: Path, grows_from: int | None
) -> Position:
    """Restore the learner as the previous stage left it, and return its place in the stream.

    If that stage was scored on other weights than those it trained, the trained ones are loaded.
    When the model grows, its optimiser starts afresh.
    """
    state = load_tensors(previous / STATE)
    growth = Growth(learner.network, grows_from) if grows_from else None
    grown = growth or dict
    if live := section(state, "live"):
        learner.network.load(grown(live))
    if growth:
        learner.hold(section(state, "held"), growth)
    else:
        learner.restore(state)
    if follower and (following := section(state, "following")):
        following |= prefixed(mean=grown(section(following, "mean")))
        follower.restore(following)
    return Position.read(json.loads((previous / POSITION).read_bytes()))
