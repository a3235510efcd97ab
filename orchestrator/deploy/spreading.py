"""Scenes shared out among a cluster's trainers."""

import platform
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache

import ray
import torch

from actors import capacity, pool
from actors.cluster import connect
from actors.worker import WorkerState
from domains.errors import InputError, RunError
from orchestrator.console import say
from orchestrator.deploy.recipe import Recipe
from orchestrator.deploy.scenes import SceneTask
from orchestrator.deploy.segmenter import Segmenter
from orchestrator.execution.waiting import NodeNotice, NodeWatch
from orchestrator.experiment.config import WAIT_SECONDS

_ATTEMPTS = 3


@dataclass(frozen=True)
class SceneJob:
    """The prediction of one scene, as a job that is sent to a trainer."""

    model: ray.ObjectRef
    """The recipe and the weights, which reach each node once."""
    task: SceneTask

    def __call__(self, worker: WorkerState) -> Exception | None:
        """Predict the scene on this worker, and return the error if that failed."""
        if not self.task.mask.parent.is_dir():
            return InputError(
                f"{self.task.mask.parent} cannot be seen from the node {platform.node()}. Keep "
                "the scenes and --out on a shared disk."
            )
        torch.set_num_threads(worker.threads)
        return _segmenter(self.model, worker.gpu).attempt(self.task, lambda pixels: None)


@lru_cache(maxsize=1)
def _segmenter(model: ray.ObjectRef, gpu: bool) -> Segmenter:
    recipe, weights = ray.get(model)
    return Segmenter(recipe, weights, gpu)


def spread(
    recipe: Recipe,
    weights: bytes,
    tasks: Sequence[SceneTask],
    address: str,
    advance: Callable[[int], None],
) -> list[Exception]:
    """Do the tasks, and return what went wrong. A lost worker costs one retry of one scene."""
    with connect(address):
        shape = capacity.size_trainers(None, None, len(tasks), NodeNotice(), WAIT_SECONDS)
        say(f"Each worker has {shape}.")
        model = ray.put((recipe, weights))
        # Taken from the end, so that no large scene is left to run alone at the last.
        waiting = [SceneJob(model, task) for task in sorted(tasks, key=lambda task: task.pixels)]
        with closing(pool.Trainers(shape, len(tasks))) as workers:
            return _work_through(workers, waiting, advance, NodeWatch(shape, WAIT_SECONDS))


def _work_through(
    workers: pool.ActorPool,
    waiting: list[SceneJob],
    advance: Callable[[int], None],
    watch: NodeWatch,
) -> list[Exception]:
    running: dict[ray.ObjectRef, tuple[pool.Member, SceneJob]] = {}
    losses: Counter[SceneTask] = Counter()
    failures: list[Exception | None] = []
    while waiting or running:
        workers.resize(len(waiting) + len(running))
        for member in workers.idle[: len(waiting)]:
            member.idle_since, job = None, waiting.pop()
            running[member.actor.run.remote(job)] = member, job
        watch.check(stalled=not running)
        starting = {member.starting: member for member in workers.starting}
        for call in ray.wait([*running, *starting], timeout=1)[0]:
            if call in starting:
                workers.admit(starting[call])
                continue
            member, job = running.pop(call)
            try:
                failures.append(ray.get(call))
            except InputError as error:  # the model itself, which would fail every scene
                raise InputError(str(getattr(error, "cause", error))) from None
            except ray.exceptions.RayError as error:
                workers.lose(member)
                losses[job.task] += 1
                if losses[job.task] < _ATTEMPTS:
                    waiting.append(job)
                else:
                    failures.append(RunError(f"{job.task.scene.path}: {error}"))
            else:
                member.idle_since = time.monotonic()
                advance(job.task.pixels)
    return [failure for failure in failures if failure]
