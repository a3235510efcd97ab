"""Runs the stages that are missing on a cluster's actors, longest chain first."""

import heapq
import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import ray

from actors import nodes
from actors.group import WorkerLostError
from actors.pool import ActorPool, Groups, Member, Trainers
from orchestrator.execution.work import Cause, Failure, StageJob
from orchestrator.experiment.config import Resources
from orchestrator.stages import Carried, Select, Stage, Training, ancestry
from orchestrator.store import Store

MOST_FAILURES = {"death": 5, "error": 3, "any": 100}
"""How many failures of each kind make the scheduler give a stage up.

A lost node or a damaged input is not the stage's fault, and counts only as `any`.
"""
_POLL_SECONDS = 0.5
_EAGER = {"graphs": False, "compile": False}
_GUESSED_PATCHES = 1000
# A pool of this many is worth a trainer's GPU. Smaller ones go to the selector, on the CPU.
_GPU_POOL = 200_000


@dataclass(eq=False)
class Task:
    """A stage that is waiting or running, with its dependencies and its failures so far."""

    stage: Stage
    cost: float
    waiting_for: set[str]
    children: list["Task"] = field(default_factory=list)
    chain: float = 0.0
    """The cost of the longest path from here to a goal."""
    failures: int = 0
    errors: int = 0
    deaths: list[frozenset[str]] = field(default_factory=list)
    """For each attempt in which a worker died, the nodes that it ran on."""
    eager: bool = False
    """Whether its GPU must use neither graphs nor compiled code, which have failed it."""
    fraction: float = 0.0
    started: float = 0.0
    member: Member | None = None


class Watcher(Protocol):
    """Is told what a scheduler does, in order to show or record it."""

    def started(self, task: Task) -> None:
        """Called when a task has been sent to a worker."""

    def finished(self, task: Task) -> None:
        """Called when a task's stage has been committed to the store."""

    def failed(self, task: Task, failure: Failure, retrying: bool) -> None:
        """Called when an attempt has failed. `retrying` says whether there will be another."""

    def tick(self, scheduler: "Scheduler") -> None:
        """Called at most twice a second, once the running tasks' progress has been updated."""


class Scheduler:
    """Gives each stage to an idle actor once its parents have finished, and retries failures."""

    def __init__(
        self,
        store: Store,
        resources: Resources,
        trainers: Trainers,
        selector: ActorPool | None,
        watcher: Watcher,
        gpus: bool = False,
        groups: Groups | None = None,
    ) -> None:
        self.store = store
        self.trainers = trainers
        self.tasks: dict[str, Task] = {}
        """Each stage that is waiting or running."""
        self.running: dict[ray.ObjectRef, Task] = {}
        self.failures: dict[str, tuple[Stage, Failure]] = {}
        """For each stage that cannot be made: what failed (it, or an ancestor), and why."""
        self._resources = resources
        self._selector, self._groups = selector, groups
        self._watcher = watcher
        self._gpus = gpus
        self._ready: dict[ActorPool, list[tuple[float, int, Task]]] = {
            pool: [] for pool in (groups, trainers, selector) if pool
        }
        self._servers = False
        """Whether any stage drives a live simulator."""
        self._order = itertools.count()
        self._held: dict[str, set[str]] = {}
        self._polls: dict[ray.ObjectRef, Task] = {}
        self._polled = 0.0

    def add(self, goals: Iterable[Stage]) -> None:
        """Queue these stages and their unfinished ancestors, except any that are already known."""
        marked = self.store.keys()

        def known(stage: Stage) -> bool:
            key = stage.key
            if key in self.tasks or key in self.failures:
                return True
            return key in marked and self.store.marker(key) is not None

        added = []
        for stage in ancestry(list(goals), skip=known):
            keys = {parent.key for parent in stage.parents}
            if failed := keys & self.failures.keys():
                self.failures[stage.key] = self.failures[min(failed)]
                continue
            task = Task(stage, stage.cost(self._count), keys & self.tasks.keys())
            self.tasks[stage.key] = task
            for key in task.waiting_for:
                self.tasks[key].children.append(task)
            added.append(task)
            self._servers |= _server(stage) is not None
        for task in reversed(added):
            task.chain = task.cost + max((child.chain for child in task.children), default=0.0)
        for task in added:
            if not task.waiting_for:
                self._enqueue(task)

    def step(self, timeout: float = _POLL_SECONDS) -> list[tuple[Stage, Failure]]:
        """Start what can start, and wait for something to end. Returns what has failed for good."""
        self._dispatch()
        self._poll()
        starting = {m.starting: (pool, m) for pool in self._ready for m in pool.starting}
        awaited = [*self.running, *starting]
        ended: list[ray.ObjectRef] = []
        if awaited and ray.wait(awaited, timeout=timeout)[0]:
            ended = ray.wait(awaited, num_returns=len(awaited), timeout=0)[0]
        elif not awaited:
            time.sleep(min(timeout, 0.01))
        failed = []
        for call in ended:
            if call in starting:
                pool, member = starting[call]
                pool.admit(member)
            elif failure := self._collect(call):
                failed.append(failure)
        self._dispatch()
        return failed

    def _count(self, stage: Stage) -> int:
        marker = self.store.marker(stage.key) if stage.key not in self.tasks else None
        return marker["facts"]["patches"] if marker else _GUESSED_PATCHES

    def _pool_for(self, stage: Stage) -> ActorPool:
        if self._groups and isinstance(stage, Training):
            return self._groups
        if not (self._selector and isinstance(stage, Select)):
            return self.trainers
        large = self._gpus and stage.scans and stage.pool.size(self._count) >= _GPU_POOL
        return self.trainers if large else self._selector

    def _enqueue(self, task: Task) -> None:
        heapq.heappush(
            self._ready[self._pool_for(task.stage)], (-task.chain, next(self._order), task)
        )

    def _dispatch(self) -> None:
        for pool, ready in self._ready.items():
            busy = len(pool.members) - len(pool.starting) - len(pool.idle)
            pool.resize(busy + self._startable(ready))
            idle, deferred = pool.idle, []
            while ready and idle:
                entry = heapq.heappop(ready)
                task = entry[2]
                server = _server(task.stage)
                if server and any(
                    _server(other.stage) == server for other in self.running.values()
                ):
                    deferred.append(entry)
                    continue
                member = max(idle, key=lambda member: self._preference(task, member))
                idle.remove(member)
                self._start(task, member)
            for entry in deferred:
                heapq.heappush(ready, entry)

    def _startable(self, ready: list[tuple[float, int, Task]]) -> int:
        """How many of these could run now. A live simulator serves one at a time."""
        if not self._servers:
            return len(ready)
        servers = [_server(task.stage) for _, _, task in ready]
        in_use = {_server(task.stage) for task in self.running.values()}
        return servers.count(None) + len(set(servers) - in_use - {None})

    def _preference(self, task: Task, member: Member) -> tuple[int, float]:
        """Rate an idle actor by the stage's inputs that its node has read, then its last use."""
        assert member.address
        held = self._held.get(member.address.node, set())
        return sum(parent.key in held for parent in task.stage.parents), member.idle_since or 0.0

    def _ahead(self, task: Task) -> float:
        """The work that its trainer is likely to do from here on, as a multiple of this task."""
        if self._groups or not (self._gpus and isinstance(task.stage, Training)):
            return 1.0
        share = sum(each.cost for each in self.tasks.values()) / len(self.trainers.members)
        return max(task.chain, share) / max(task.cost, 1.0)

    def _start(self, task: Task, member: Member) -> None:
        assert member.address
        stage = task.stage
        resources = self._resources.model_copy(update=_EAGER if task.eager else {})
        job = StageJob(stage.detached(), self.store.volume.location, resources, self._ahead(task))
        self.running[member.actor.run.remote(job)] = task
        member.idle_since = None
        task.member, task.started, task.fraction = member, time.monotonic(), 0.0
        self._held.setdefault(member.address.node, set()).update(p.key for p in stage.parents)
        self._watcher.started(task)

    def _collect(self, call: ray.ObjectRef) -> tuple[Stage, Failure] | None:
        """Take the outcome of a call that has ended. Return its stage if that failed for good."""
        task = self.running.pop(call)
        assert task.member
        assert task.member.address
        pool = next(pool for pool in self._ready if task.member in pool.members)
        try:
            failure: Failure | None = ray.get(call)
        except ray.exceptions.RayError as error:
            pool.lose(task.member)
            cause = getattr(error, "cause", None)
            lost = cause if isinstance(cause, WorkerLostError) else None
            task.deaths.append(lost.nodes if lost else frozenset([task.member.address.node]))
            return self._retry_or_give_up(task, _death_failure(lost or error))
        task.member.idle_since = time.monotonic()
        if failure:
            return self._handle_error(task, pool, task.member, failure)
        self._finish(task)
        return None

    def _handle_error(
        self, task: Task, pool: ActorPool, member: Member, failure: Failure
    ) -> tuple[Stage, Failure] | None:
        """Mend what can be mended of an error that a live worker reported, and count the rest."""
        out_of_memory = failure.cause is Cause.MEMORY
        of_the_gpu = out_of_memory or failure.cause is Cause.CAPTURE
        enlarged = out_of_memory and pool is self.trainers and self.trainers.enlarge(member)
        if of_the_gpu or (self._gpus and failure.cause is Cause.LASTING):
            pool.release(member)  # a CUDA error can break every later call in its process
        if enlarged:
            message = "its GPU ran out of memory. Fewer trainers share it now."
            return self._retry_or_give_up(task, Failure(Cause.PASSING, message))
        if of_the_gpu and self._gpus and pool is self.trainers and not task.eager:
            task.eager = True
            cause = "its GPU ran out of memory." if out_of_memory else failure.message
            return self._retry_or_give_up(task, Failure(Cause.PASSING, f"{cause} It runs eagerly."))
        remade = self._remake(task, failure.damaged)
        task.errors += not remade
        return self._retry_or_give_up(task, failure, remade)

    def _retry_or_give_up(
        self, task: Task, failure: Failure, after: Task | None = None
    ) -> tuple[Stage, Failure] | None:
        """Queue a failed task again, once `after` has finished, if it has any attempts left."""
        task.failures += 1
        retrying = failure.cause is Cause.PASSING and _may_try_again(task)
        self._watcher.failed(task, failure, retrying)
        if not retrying:
            return self._give_up(task, failure)
        if after:
            after.children.append(task)
            task.waiting_for.add(after.stage.key)
        else:
            self._enqueue(task)
        return None

    def _give_up(self, task: Task, failure: Failure) -> tuple[Stage, Failure]:
        """Record the failure for this task, and for every task that depends on it."""
        waiting = [task]
        while waiting:
            lost = waiting.pop()
            if self.tasks.pop(lost.stage.key, None):
                self.failures[lost.stage.key] = task.stage, failure
                waiting += lost.children
        return task.stage, failure

    def _remake(self, task: Task, damaged: str | None) -> Task | None:
        """The task that makes a damaged input of this one again, unless that has been done."""
        if damaged is None:
            return None
        self.store.forget()
        self.add(parent for parent in task.stage.parents if parent.key == damaged)
        return self.tasks.get(damaged)

    def _finish(self, task: Task) -> None:
        del self.tasks[task.stage.key]
        for child in task.children:
            child.waiting_for.discard(task.stage.key)
            if not child.waiting_for and child.stage.key in self.tasks:
                self._enqueue(child)
        self._watcher.finished(task)

    def _poll(self) -> None:
        """Ask how far each long stage has come, without ever waiting for an answer."""
        now = time.monotonic()
        if now - self._polled < _POLL_SECONDS:
            return
        self._polled = now
        asked = list(self._polls)
        for call in ray.wait(asked, num_returns=len(asked), timeout=0)[0] if asked else []:
            task = self._polls.pop(call)
            try:
                task.fraction = max(task.fraction, ray.get(call))
            except ray.exceptions.RayError:
                continue  # its job's own call reports the death
        for task in set(self.running.values()) - set(self._polls.values()):
            if task.member and now - task.started > _POLL_SECONDS:
                self._polls[task.member.actor.fraction.remote()] = task
        self._watcher.tick(self)


def reads_files(stage: Stage) -> bool:
    """Whether a stage reads the user's own files: a domain's scenes, or a bundle."""
    return isinstance(stage, Carried) or getattr(stage, "split", None) is not None


def _server(stage: Stage) -> tuple[str, int] | None:
    """The live simulator that a stage drives, which no other may drive meanwhile."""
    simulation = getattr(stage, "simulation", None)
    server = simulation and simulation.server
    return (server["host"], server["port"]) if server else None


def _may_try_again(task: Task) -> bool:
    live = nodes.alive()
    counts = {
        "error": task.errors,
        "death": sum(used <= live.keys() for used in task.deaths),
        "any": task.failures,
    }
    return all(counts[kind] < most for kind, most in MOST_FAILURES.items())


def _death_failure(error: Exception) -> Failure:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        message = "its node ran out of memory. Lower train.batch_size, or raise resources.cpus."
    elif isinstance(error, ray.exceptions.RayTaskError):
        message = f"its worker could not take it up: {error.cause!r}"
    else:
        message = "its worker died. If no node was lost, look for a crash or a lack of memory."
    return Failure(Cause.PASSING, message, str(error))
