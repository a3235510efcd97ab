"""The offline loop: epochs over one stage's training set, keeping the best weights."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import repeat

import numpy as np
from torch import Tensor

from domains.errors import InputError
from learning.batches.augment import DeviceBatch
from learning.batches.crops import Crops
from learning.batches.data import Examples, Rows, Use
from learning.evaluation.inference import confusion
from learning.evaluation.metrics import is_scorable, score
from learning.settings import Train
from learning.training.checkpoints import resume, save_checkpoint
from learning.training.loop import Loop


@dataclass(frozen=True, kw_only=True)
class OfflineLoop(Loop):
    """A stage of epochs."""

    epoch: Callable[[np.random.Generator], Sequence[Sequence[Rows]]]
    """Lays out an epoch: for each step, the rows of each of its batches."""
    validation: Sequence[Examples] = ()
    """The splits that early stopping reads. With none, the last weights are kept."""
    validation_unlabelled: Sequence[Sequence[int]] | None = None
    """For each of those, the classes that its domain did not label."""
    first_domain: int = 0
    """The place, in the run's sequence, of the first domain of `examples`."""


@dataclass
class History:
    """How far an offline stage has come. The lists have one entry for each finished epoch."""

    steps: int = 0
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    step_in_epoch: int = 0
    seconds_in_epoch: float = 0.0

    def epochs_left(self, train: Train) -> int:
        """0 when the stage is over, and else a guess: few stop before twice their patience."""
        since_best = len(self.scores) - 1 - int(np.argmax(self.scores)) if self.scores else 0
        if train.patience and since_best >= train.patience:
            return 0
        return min(train.epochs - len(self.losses), 2 * (train.patience or train.epochs))


def train_offline(loop: OfflineLoop) -> History:
    """Train the learner's network in place. Raises `InputError` if no validation has a score."""
    learner, train, network = loop.learner, loop.learner.train, loop.learner.network
    validation = _scorable(loop, network.classes)
    place, best = resume(loop.checkpoints, learner)
    history, crops = History(**place), learner.crops(loop.examples, loop.size)

    while epochs_left := history.epochs_left(train):
        steps = loop.epoch(loop.seeds.generator(Use.ORDER, len(history.losses)))
        total = train.epochs * len(steps)
        learner.expect(epochs_left * len(steps))
        started = time.perf_counter() - history.seconds_in_epoch
        for rows in steps[history.step_in_epoch :]:
            if loop.checkpoints.due():
                history.seconds_in_epoch = time.perf_counter() - started
                save_checkpoint(loop.checkpoints, learner, asdict(history), best)
            learner.optimizer.set_rate(
                rate(train, history.steps / total) * train.warmth(history.steps)
            )
            learner.step(_batches(loop, crops, rows, history.steps))
            history.steps += 1
            history.step_in_epoch += 1
            loop.progress(history.steps, total)

        learner.optimizer.flush()
        history.losses.append(learner.mean_loss())
        history.seconds.append(time.perf_counter() - started)
        history.step_in_epoch, history.seconds_in_epoch = 0, 0.0
        loop.observe(history.steps, {"loss": history.losses[-1]})
        if validation:
            scores = [score(confusion(network, split), lacks) for split, lacks in validation]
            history.scores.append(float(np.mean(scores)))
            loop.observe(history.steps, {"validation": history.scores[-1]})
            if history.scores[-1] == max(history.scores):  # of equals, the one trained longest
                best = network.weights()

    if best:
        network.load(best)
    loop.memory.finish(learner, _another_epoch(loop, crops))
    return history


def rate(train: Train, done: float) -> float:
    """The learning rate when this share of the stage's steps is done."""
    if train.schedule == "poly":
        return train.lr * (1 - done) ** 0.9
    if train.schedule == "cosine":
        return train.lr * (1 + math.cos(math.pi * done)) / 2
    return train.lr


def _batches(loop: OfflineLoop, crops: Crops, rows: Sequence[Rows], step: int) -> list[DeviceBatch]:
    learner, rng = loop.learner, loop.seeds.generator(Use.AUGMENT, step)
    batches, newest = [], len(loop.examples.domains) - 1
    for own, cropped in [(own, crops(np.asarray(own), rng)) for own in rows]:
        domains = loop.examples.domains_of(own)
        patches = learner.standardise(cropped)._replace(domains=loop.first_domain + domains)
        patches = loop.memory.transform(learner, patches, np.flatnonzero(domains < newest), rng)
        batches.append(loop.with_coverage(learner.augment(patches, rng), own))
    if loop.simulated:
        batches.append(learner.prepare(loop.simulated(step), rng))
    return batches


def _another_epoch(loop: OfflineLoop, crops: Crops) -> Iterator[Tensor]:
    rng = loop.seeds.generator(Use.FINISHING)
    for rows in loop.epoch(rng):
        yield loop.learner.prepare(crops(np.concatenate(rows), rng), rng).images


def _scorable(loop: OfflineLoop, classes: int) -> list[tuple[Examples, Sequence[int]]]:
    splits = zip(loop.validation, loop.validation_unlabelled or repeat(()), strict=False)
    kept = [
        (split, lacks)
        for split, lacks in splits
        if is_scorable((split[row][1] for row in range(len(split))), classes)
    ]
    if loop.validation and not kept:
        raise InputError(
            "No validation mask holds any class but the first, so early stopping has no score to "
            "read. Add validation scenes that hold one, or set train.patience=null."
        )
    return kept
