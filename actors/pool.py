"""Pools of identical actors, which grow with the waiting work and shrink when they are idle."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import ray

from actors import autoscaler, capacity, cluster, group, nodes
from actors.capacity import Shape
from actors.selector import Selector
from actors.sharing import share_of
from actors.trainer import Trainer
from actors.worker import Address
from domains.errors import RunError

# A step frees and takes the same large blocks again. glibc would hand them back to the kernel each
# time, and fault every page in anew.
ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # asks for transparent huge pages
    "MALLOC_ARENA_MAX": "1",  # else what one thread has freed is of no use to another
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
IDLE_SECONDS = 60.0
# How long an actor that is still starting is kept with no work for it. Kept longer, it would make
# an autoscaler add a node. This lets one that has found room finish starting, and spans the gap
# between one stage's end and the next one's start.
_SURPLUS_SECONDS = 3.0
_MOST_PENDING = 256
_SURVEY_SECONDS = 2.0
_LETTING_GO_SECONDS = 10.0
_FAILED_STARTS = 8


@dataclass(eq=False)
class Member:
    """One actor of a pool. It has an `address` once started, and `idle_since` while idle."""

    actor: Any
    starting: ray.ObjectRef
    address: Address | None = None
    idle_since: float | None = None


class ActorPool:
    """Actors of one kind. `spawn` makes one, and `room` gives the most that the pool may hold."""

    def __init__(self, spawn: Callable[[], Any], room: Callable[[], int]) -> None:
        self.members: list[Member] = []
        self._spawn = spawn
        self.room = room
        self._room, self._surveyed = 0, -float("inf")
        self._failed_starts = 0
        self._last_needed = time.monotonic()

    @property
    def idle(self) -> list[Member]:
        """The members that have started, and have no job."""
        return [member for member in self.members if member.idle_since is not None]

    @property
    def starting(self) -> list[Member]:
        """The members that are waiting for a node, or are still starting on one."""
        return [member for member in self.members if member.address is None]

    def resize(self, wanted: int) -> None:
        """Add actors up to `wanted`, within the pool's room, or release surplus ones after a delay.

        An actor that fits on no node stays pending, which makes an autoscaler start a node.
        """
        now = time.monotonic()
        if now - self._surveyed > _SURVEY_SECONDS:
            self._room, self._surveyed = max(1, self.room()), now
        while len(self.members) < min(wanted, self._room):
            actor = self._spawn()
            self.members.append(Member(actor, actor.start.remote()))
        if len(self.members) <= wanted:
            self._last_needed = now
            return
        spare = self.starting[::-1] if now - self._last_needed > _SURPLUS_SECONDS else []
        spare += [m for m in self.idle if now - (m.idle_since or now) > IDLE_SECONDS]
        for member in spare[: len(self.members) - wanted]:
            self.release(member)

    def admit(self, member: Member) -> None:
        """Mark a member as idle once its `starting` call has ended, or release it if that failed.

        Raises RunError if the worker raised one, or if too many in a row have failed to start.
        """
        try:
            member.address, member.idle_since = ray.get(member.starting), time.monotonic()
            self._failed_starts = 0
        except ray.exceptions.RayError as error:
            self.release(member)
            if isinstance(error, RunError):
                raise RunError(str(getattr(error, "cause", error))) from None
            self._failed_starts += 1
            if self._failed_starts > _FAILED_STARTS + len(self.members):
                raise RunError(f"Ray cannot start a worker: {error}") from error

    def lose(self, member: Member) -> None:
        """Drop a member that died, and the idle ones on its node, which may have gone with it."""
        assert member.address
        node = member.address.node
        for each in [member, *(m for m in self.idle if m.address and m.address.node == node)]:
            self.release(each)

    def release(self, member: Member) -> None:
        """Remove a member from the pool, and kill its actor."""
        self.members.remove(member)
        ray.kill(member.actor)

    def close(self) -> None:
        """Give the busy members a few seconds to close their simulators, then kill every actor."""
        if busy := [
            m.actor.let_go.remote() for m in self.members if m.address and not m.idle_since
        ]:
            ray.wait(busy, num_returns=len(busy), timeout=_LETTING_GO_SECONDS)
        for member in list(self.members):
            self.release(member)


class Trainers(ActorPool):
    """The pool of trainer actors, each with the CPUs and GPUs of `shape`.

    It holds as many as fit on the running nodes. On a cluster that others may join, it holds up to
    one for each run, and those that do not fit wait for new nodes.
    """

    def __init__(self, shape: Shape, runs: int) -> None:
        super().__init__(self._new_trainer, self._room_for_trainers)
        self.shape, self._runs = shape, runs
        self.left_to_groups = 0
        """How many trainers' places are needed by groups of workers."""
        self._shapes: WeakKeyDictionary[Any, Shape] = WeakKeyDictionary()

    def resize(self, wanted: int) -> None:
        """Release waiting members that are outdated or in a group's way, then resize as usual."""
        most = sys.maxsize
        if self.left_to_groups:
            most = max(0, self.shape.room_on(capacity.running()) - self.left_to_groups)
        for member in self.starting + self.idle:
            if self._shapes[member.actor] != self.shape or len(self.members) > most:
                self.release(member)
        super().resize(min(wanted, most))

    def enlarge(self, member: Member) -> bool:
        """Let half as many trainers share a GPU from now on as shared one with this member.

        Returns False, and changes nothing, if the member had a whole GPU or none.
        """
        old = self._shapes[member.actor]
        if not old.gpus or old.per_gpu == 1:
            return False
        if old == self.shape:
            self.shape = Shape(old.cpus, share_of(old.per_gpu // 2))
            self._surveyed = -float("inf")
        return True

    def _new_trainer(self) -> Any:
        shape = self.shape
        # Ray leaves a node's GPUs in view of an actor that reserves none.
        variables = {} if shape.gpus else {**ALLOCATOR, "CUDA_VISIBLE_DEVICES": ""}
        actor = Trainer.options(  # type: ignore[attr-defined]
            num_cpus=shape.cpus,
            num_gpus=shape.gpus,
            runtime_env={"env_vars": variables} if variables else None,
        ).remote(shape.cpus, shape.gpus > 0)
        self._shapes[actor] = shape
        return actor

    def _room_for_trainers(self) -> int:
        now = self.shape.room_on(capacity.running())
        return now if cluster.is_private() else max(now, min(self._runs, now + _MOST_PENDING))


class Groups(ActorPool):
    """The pool of actors that each train a stage on `size` workers, in the places of trainers."""

    def __init__(self, trainers: Trainers, size: int, wait_seconds: float) -> None:
        super().__init__(self._new_group, self._room_for_groups)
        self._trainers, self._size, self._wait_seconds = trainers, size, wait_seconds
        self._grows = not cluster.is_private() and autoscaler.is_present()

    def resize(self, wanted: int) -> None:
        """Resize as any pool does, and have the trainers make way for the groups that have work."""
        super().resize(wanted)
        self._trainers.left_to_groups = self._size * min(wanted, len(self.members))

    def _new_group(self) -> Any:
        return group.Group.options(  # type: ignore[attr-defined]
            runtime_env={"env_vars": group.VARIABLES}, scheduling_strategy=nodes.on_this_node()
        ).remote(self._trainers.shape, self._size, self._wait_seconds, cluster.is_private())

    def _room_for_groups(self) -> int:
        """One more than fits makes an autoscaler add nodes."""
        return self._trainers.shape.room_on(capacity.running()) // self._size + self._grows


def selector(threads: int) -> ActorPool | None:
    """Make a pool of one selector on the driver's node, or return None if that has no CPU for Ray.

    It works on the CPU, since every GPU may belong to a trainer. On another node it would reserve
    nothing, and so would neither bring up a node nor let one go.
    """
    if not nodes.alive()[nodes.this_node()]["Resources"].get("CPU"):
        return None
    variables = {
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",  # its products are small, and trainers fill the cores
    }
    sized = Selector.options(  # type: ignore[attr-defined]
        runtime_env={"env_vars": variables}, scheduling_strategy=nodes.on_this_node()
    )
    return ActorPool(lambda: sized.remote(threads), lambda: 1)
