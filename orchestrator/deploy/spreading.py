"""Scenes shared out among a cluster's trainers."""

import platform
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
import torch

from actors import capacity, pool
from actors.cluster import connect
from actors.worker import WorkerState
from domains.errors import InputError, RunError
from orchestrator.console import say
from orchestrator.deploy.recipe import Recipe
from orchestrator.deploy.scenes import mount
from orchestrator.deploy.segmenter import Segmenter, Writing
from orchestrator.deploy.tasks import SceneTask
from orchestrator.execution.waiting import NodeNotice, NodeWatch
from orchestrator.experiment.config import WAIT_SECONDS

_ATTEMPTS = 3


Work = Callable[[Segmenter, SceneTask], Any]


@dataclass(frozen=True)
class Prediction:
    """The work of `predict`, which gives a task's errors. `folder` is the output's, if local."""

    writing: Writing
    folder: Path | None

    def __call__(self, segmenter: Segmenter, task: SceneTask) -> list[Exception]:
        """Write the task's files."""
        if self.folder and not self.folder.is_dir():
            place = f"{self.folder} cannot be seen from the node {platform.node()}."
            return [
                InputError(f"{place} Keep the scenes and --out on a shared disk or in a store.")
            ]
        return segmenter.attempt(task, self.writing, lambda pixels: None)


@dataclass(frozen=True)
class SceneJob:
    """Some work on a task, as a job that is sent to a trainer."""

    model: ray.ObjectRef
    """The recipe, the weights and the URIs of the scenes, which reach each node once."""
    work: Work
    task: SceneTask

    def __call__(self, worker: WorkerState) -> Any:
        """Do the work on this worker."""
        torch.set_num_threads(worker.threads)
        return self.work(_segmenter(self.model, worker.gpu), self.task)


@lru_cache(maxsize=1)
def _segmenter(model: ray.ObjectRef, gpu: bool) -> Segmenter:
    recipe, weights, uris = ray.get(model)
    for uri in uris:
        mount(uri)
    return Segmenter(recipe, weights, gpu)


def spread(
    recipe: Recipe,
    weights: bytes,
    sources: Sequence[str],
    work: Work,
    tasks: Sequence[SceneTask],
    address: str,
    advance: Callable[[int], None],
) -> list[Any]:
    """What the work gives for each task, in order. A lost worker costs one retry of one task.

    A task that keeps losing its worker gives a list with the error.
    """
    with connect(address):
        shape = capacity.size_trainers(None, None, len(tasks), NodeNotice(), WAIT_SECONDS)
        say(f"Each worker has {shape}.")
        model = ray.put((recipe, weights, [source for source in sources if "://" in source]))
        jobs = [SceneJob(model, work, task) for task in tasks]
        with closing(pool.Trainers(shape, len(tasks))) as workers:
            return _work_through(workers, jobs, advance, NodeWatch(shape, WAIT_SECONDS))


def _work_through(
    workers: pool.ActorPool,
    jobs: list[SceneJob],
    advance: Callable[[int], None],
    watch: NodeWatch,
) -> list[Any]:
    # Taken from the end, so that no large scene is left to run alone at the last.
    waiting = sorted(range(len(jobs)), key=lambda number: jobs[number].task.pixels)
    running: dict[ray.ObjectRef, tuple[pool.Member, int]] = {}
    losses: Counter[int] = Counter()
    outcomes: list[Any] = [None] * len(jobs)
    while waiting or running:
        workers.resize(len(waiting) + len(running))
        for member in workers.idle[: len(waiting)]:
            member.idle_since, number = None, waiting.pop()
            running[member.actor.run.remote(jobs[number])] = member, number
        watch.check(stalled=not running)
        starting = {member.starting: member for member in workers.starting}
        for call in ray.wait([*running, *starting], timeout=1)[0]:
            if call in starting:
                workers.admit(starting[call])
                continue
            member, number = running.pop(call)
            try:
                outcomes[number] = ray.get(call)
            except InputError as error:  # the model itself, which would fail every scene
                raise InputError(str(getattr(error, "cause", error))) from None
            except ray.exceptions.RayError as error:
                workers.lose(member)
                losses[number] += 1
                if losses[number] < _ATTEMPTS:
                    waiting.append(number)
                else:
                    outcomes[number] = [RunError(f"{jobs[number].task.scene.path}: {error}")]
            else:
                member.idle_since = time.monotonic()
                advance(jobs[number].task.pixels)
    return outcomes
