"""Train for epochs on a pool."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from domains.code import Code
from learning.architectures import Architecture
from learning.batches.data import Rows, Use, shuffled_batches
from learning.experts.descriptors import describe_domain
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Chooser
from learning.memories import Memory, Merged, Past, refuse_other_rows, with_defaults
from learning.memories.refreshing import Refreshing
from learning.models.growth import Growth
from learning.models.network import Tensors
from learning.training.checkpoints import load_tensors, save_tensors
from learning.training.loop import Loop
from learning.training.offline import OfflineLoop, train_offline
from orchestrator.execution.work.context import StageContext
from orchestrator.execution.work.experts import experts_before, save_experts
from orchestrator.execution.work.loops import loop_facts, open_loop
from orchestrator.stages import TrainOffline
from orchestrator.store.reader import STATE, WEIGHTS


def run(stage: TrainOffline, context: StageContext) -> dict[str, Any]:
    """Train, write the weights, and return the steps, losses, validation scores and times."""
    domains = stage.pool.domains
    with open_loop(context, stage, context.pool(stage.pool)) as common:
        architecture: Any = stage.architecture and context.build(stage.architecture)
        experts, is_other_expert = None, False
        if stage.architecture:
            experts, is_other_expert = _make_room(context, stage, architecture, common)
        if stage.held:
            _hold(stage, common, load_tensors(context.folder(stage.held) / STATE), is_other_expert)
        kept, new = context.rows(stage.pool)
        memory = _memory(context, stage.memory) if stage.memory and len(kept) else Merged()
        lay_out = partial(memory.epoch, new, kept, stage.train.batch_size)
        if "past" in inspect.signature(memory.epoch).parameters:
            past = Past(context.starts(domains)[:-1], context.sizes(domains))
            lay_out = partial(lay_out, past=past)

        if experts is not None and not len(kept):
            sizes = experts.router.examples.sum(0).tolist()
            count = architecture.epoch_size(sizes)
            lay_out = partial(_repeating, new, count, stage.train.batch_size)

        def epoch(rng: np.random.Generator) -> list[list[Rows]]:
            steps = [list(step) for step in lay_out(rng)]
            refuse_other_rows("epoch", np.concatenate([*chain(*steps)]), np.r_[kept, new])
            return steps

        loop = OfflineLoop(
            **vars(replace(common, memory=memory)),
            epoch=epoch,
            validation=[context.examples(split) for split in stage.validation],
            validation_unlabelled=stage.validation_unlabelled,
            first_domain=stage.position - len(domains),
        )
        history = train_offline(loop)
    weights, facts = loop.learner.network.module.state_dict(), loop_facts(loop)
    if experts is None:
        save_tensors(weights, context.out / WEIGHTS)
    else:
        experts[experts.router.latest_expert] = weights
        facts |= save_experts(experts, context.out)
    return facts | {
        "patches": len(kept) + len(new),
        "steps": history.steps,
        "losses": history.losses,
        "validation": history.scores,
        "epoch_seconds": history.seconds,
    }


def _make_room(
    context: StageContext, stage: TrainOffline, architecture: Architecture, loop: Loop
) -> tuple[ExpertSet, bool]:
    """Add the new domain to the router. True if an older expert was loaded to learn it."""
    experts = experts_before(context, stage, loop.learner.network)
    router = experts.router
    cells = describe_domain(loop.examples.domains[-1], int(router.side))
    expert = architecture.extends(router, cells) if len(router) else None
    if stage.adds_to is not None:
        expert = Chooser(router).told(stage.adds_to).expert
    if expert not in (None, *range(len(experts))):
        raise ValueError(f"the architecture's `extends` chose {expert!r}, which is no expert")
    if is_other := expert is not None and expert != router.latest_expert:
        loop.learner.network.load(experts[expert or 0])
    router.add_domain(
        cells, len(experts) if expert is None else expert, len(loop.examples.domains[-1])
    )
    return experts, is_other


def _hold(stage: TrainOffline, loop: Loop, state: Tensors, is_other_expert: bool) -> None:
    """Give the learner the regulariser's state, as it is for this model and this domain."""
    learner, examples = loop.learner, loop.examples.domains[-1]
    regularizer: Any = learner.regularizer
    rng = loop.seeds.generator(Use.REGULARIZER, 1)
    growth = Growth(learner.network, stage.grows_from) if stage.grows_from else None
    if is_other_expert:  # of which the state's anchor or teacher knows nothing
        learner.hold(regularizer.grow(state, growth) if growth else state)
        learner.consolidate(examples, rng, loop.unlabelled)
        state = learner.held
    if hasattr(regularizer, "begin"):
        state = regularizer.grow(state, growth) if growth else state
        state = regularizer.begin(learner.network, examples, state, rng)
    if growth or state is not learner.held:
        learner.hold(state, growth)


def _repeating(
    rows: Rows, count: int, batch_size: int, rng: np.random.Generator
) -> Sequence[Sequence[Rows]]:
    """An epoch of `count` patches, in which each row comes as nearly as often as any other."""
    drawn = rows if count == len(rows) else np.resize(rng.permutation(rows), count)
    return [[batch] for batch in shuffled_batches(drawn, batch_size, rng)]


def _memory(context: StageContext, code: Code) -> Any:
    kind = context.load(code)
    defaults = Refreshing if getattr(kind, "refreshes", False) else Memory
    return with_defaults(kind, defaults)(**code.options)
