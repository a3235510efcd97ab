"""The online loop: each batch arrives once, gets a fixed number of steps, and is gone."""

import json
import time
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from learning.batches.augment import DeviceBatch
from learning.batches.crops import Crops
from learning.batches.data import Arrays, Batch, Rows, Use
from learning.experts.expert_set import ExpertSet
from learning.memories import Arrivals, Reservoir, refuse_other_rows
from learning.models.network import Tensors, prefixed, section
from learning.training.checkpoints import resume, save_checkpoint
from learning.training.following import Follower
from learning.training.loop import Loop

_BATCHES_A_POINT = 20


@dataclass
class Position:
    """How far the stream has come. `batches` runs on across domains, so it shows no boundary."""

    reservoir: Reservoir
    batches: int = 0

    @classmethod
    def read(cls, saved: dict[str, Any]) -> Self:
        """From what `dataclasses.asdict` made of one."""
        return cls(Reservoir(**saved["reservoir"]), saved["batches"])


@dataclass(frozen=True, kw_only=True)
class OnlineLoop(Loop):
    """A stage of a stream, in which the last domain's frames arrive."""

    start: Position
    refresh_every: int | None = None
    """The batches between two consolidations by the regulariser."""
    served: Tensors = field(default_factory=dict)
    """Weights that the memory's `serve` updates in place. Empty if it has no such method."""
    follower: Follower | None = None
    recrops: bool = False
    """Whether each step on a batch has crops of its own."""


@dataclass
class StreamHistory:
    """How far an online stage has come."""

    batches: int = 0
    steps: int = 0
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0


def train_online(loop: OnlineLoop) -> tuple[StreamHistory, Position]:
    """Train the learner's network in place, and return the stream's position afterwards."""
    learner, train = loop.learner, loop.learner.train
    done, position = _resume(loop)
    stream, crops = _stream(loop), learner.crops(loop.examples, loop.size)
    learner.expect((len(stream) - done.batches) * train.steps_per_batch)

    started = time.perf_counter() - done.seconds
    for rows in stream[done.batches :]:
        if loop.checkpoints.due():
            place = {"done": asdict(done), "position": asdict(position)}
            save_checkpoint(loop.checkpoints, learner, place, _served(loop))
        rng, memory_rng = (loop.seeds.generator(s, done.batches) for s in (Use.AUGMENT, Use.MEMORY))
        # A short last batch is filled up with further crops of its own frames.
        filled = np.resize(rows, train.batch_size)
        real = crops(filled, rng, again=False)
        batches = [loop.with_coverage(learner.prepare(real, rng), filled)]
        if loop.simulated:
            batches.append(learner.prepare(loop.simulated(done.batches), rng))

        for step in range(train.steps_per_batch):
            if step and loop.recrops:
                recropped = learner.prepare(crops(filled, rng, again=False), rng)
                batches[0] = loop.with_coverage(recropped, filled)
            steps = position.batches * train.steps_per_batch + step
            learner.optimizer.set_rate(train.lr * train.warmth(steps))
            learner.step(batches + _replayed(loop, crops, position.reservoir, memory_rng))
            done.steps += 1

        _remember(loop, position, rows, memory_rng)
        returned = loop.follower and loop.follower.follow([loop.examples[row] for row in rows])
        if loop.refresh_every and (returned or position.batches % loop.refresh_every == 0):
            own_rng = loop.seeds.generator(Use.REGULARIZER, done.batches)
            learner.consolidate(_on_host(loop, real), own_rng, loop.unlabelled)
        done.batches += 1
        if done.batches % _BATCHES_A_POINT == 0 or done.batches == len(stream):
            _check_notes(position.reservoir.notes)
            done.losses.append(learner.mean_loss())
            loop.observe(done.steps, {"loss": done.losses[-1]})
        done.seconds = time.perf_counter() - started
        loop.progress(done.batches, len(stream))
    return done, position


def _served(loop: OnlineLoop) -> Tensors:
    if loop.follower:
        return prefixed(experts=loop.follower.served().tensors(), following=loop.follower.state())
    return loop.served


def _resume(loop: OnlineLoop) -> tuple[StreamHistory, Position]:
    place, served = resume(loop.checkpoints, loop.learner)
    if not place:
        return StreamHistory(), loop.start
    if loop.follower:
        experts = ExpertSet.read(section(served, "experts"))
        loop.follower.restore(section(served, "following"), experts)
    for name, value in loop.served.items():
        value.copy_(served[name])
    return StreamHistory(**place["done"]), Position.read(place["position"])


def _stream(loop: OnlineLoop) -> list[Rows]:
    train, rows = loop.learner.train, np.arange(*loop.examples.starts[-2:])
    if train.shuffle:
        rows = loop.seeds.generator(Use.ORDER).permutation(rows)
    return np.split(rows, range(train.batch_size, len(rows), train.batch_size))


def _replayed(
    loop: OnlineLoop, crops: Crops, reservoir: Reservoir, rng: np.random.Generator
) -> list[DeviceBatch]:
    learner, count = loop.learner, loop.learner.train.batch_size
    rows = np.asarray(loop.memory.draw(reservoir, count, rng) if reservoir.rows else [])
    if not len(rows):
        return []
    refuse_other_rows("draw", rows, reservoir.rows)
    patches = learner.standardise(crops(rows, rng))
    patches = loop.memory.transform(learner, patches, np.arange(len(rows)), rng)
    return [loop.with_coverage(learner.augment(patches, rng), rows)]


def _remember(loop: OnlineLoop, position: Position, rows: Rows, rng: np.random.Generator) -> None:
    memory: Any = loop.memory
    network, reservoir = loop.learner.network, position.reservoir
    if reservoir.size:
        allowed = [*reservoir.rows, *rows]
        memory.offer(reservoir, Arrivals(rows, loop.examples, network.classes), rng)
        reservoir.rows = list(map(int, reservoir.rows))
        refuse_other_rows("offer", reservoir.rows, allowed)
        if len(reservoir.rows) > reservoir.size:
            raise ValueError(f"the memory's `offer` kept more than its {reservoir.size} frames")
    reservoir.seen += len(rows)
    position.batches += 1
    if loop.served:
        memory.serve(loop.served, network, position.batches)


def _check_notes(notes: dict[str, Any]) -> None:
    if json.loads(json.dumps(notes)) != notes:
        raise ValueError("the memory's notes would change when saved: use text keys, and no tuples")


def _on_host(loop: OnlineLoop, batch: Batch) -> Arrays:
    return Arrays(*(loop.learner.network.send(part).cpu().numpy() for part in batch[:2]))
