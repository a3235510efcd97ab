"""A group of like actors that grows with the work at hand, and shrinks when it is idle."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from actors import capacity
from actors.capacity import Shape
from actors.selector import Selector
from actors.trainer import Trainer
from actors.worker import Address

# A step frees and takes the same large blocks again. glibc would hand them back to the kernel each
# time, and fault every page in anew.
ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # asks for transparent huge pages
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TOP_PAD_": str(2**26),  # else a thread's own heaps are unmapped as they empty
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
IDLE_SECONDS = 60.0
_SURVEY_SECONDS = 2.0
_LETTING_GO_SECONDS = 10.0
_FAILED_STARTS = 8


@dataclass(eq=False)
class Member:
    actor: Any
    starting: ray.ObjectRef
    address: Address | None = None
    idle_since: float | None = None
    hired: float = field(default_factory=time.monotonic)


class Crew:
    def __init__(self, hire: Callable[[], Any], room: Callable[[], float]) -> None:
        self.members: list[Member] = []
        self._hire = hire
        self.room = room
        self._room, self._surveyed = 0.0, -float("inf")
        self._failed_starts = 0

    @property
    def idle(self) -> list[Member]:
        return [member for member in self.members if member.idle_since is not None]

    @property
    def starting(self) -> list[Member]:
        return [member for member in self.members if member.address is None]

    def staff(self, wanted: int) -> None:
        """Aim at this many members. One that finds no room waits, which calls on an autoscaler."""
        now = time.monotonic()
        if now - self._surveyed > _SURVEY_SECONDS:
            self._room, self._surveyed = max(1, self.room()), now
        while len(self.members) < min(wanted, self._room):
            actor = self._hire()
            self.members.append(Member(actor, actor.address.remote()))
        spare = [*self.starting, *self.idle]
        stale = [m for m in spare if now - (m.idle_since or m.hired) > IDLE_SECONDS]
        for member in stale[: max(0, len(self.members) - wanted)]:
            self.dismiss(member)

    def greet(self, member: Member) -> None:
        """Take in a member whose `starting` call has ended."""
        try:
            member.address, member.idle_since = ray.get(member.starting), time.monotonic()
            self._failed_starts = 0
        except ray.exceptions.RayError as error:
            self.dismiss(member)
            self._failed_starts += 1
            if self._failed_starts > _FAILED_STARTS + len(self.members):
                raise RuntimeError(f"Ray cannot start a worker: {error}") from error

    def dismiss(self, member: Member) -> None:
        self.members.remove(member)
        ray.kill(member.actor)

    def close(self) -> None:
        if busy := [
            m.actor.let_go.remote() for m in self.members if m.address and not m.idle_since
        ]:
            ray.wait(busy, num_returns=len(busy), timeout=_LETTING_GO_SECONDS)
        for member in list(self.members):
            self.dismiss(member)


def trainers(shape: Shape, runs: int) -> Crew:
    """As many as the running nodes hold. New nodes are asked for only up to one a run."""
    sized = Trainer.options(  # type: ignore[attr-defined]
        num_cpus=shape.cpus,
        num_gpus=shape.gpus,
        runtime_env=None if shape.gpus else {"env_vars": ALLOCATOR},
    )

    def room() -> float:
        return max(shape.room_on(capacity.running()), min(runs, shape.room_on(capacity.on_order())))

    return Crew(lambda: sized.remote(shape.cpus, shape.gpus > 0), room)


def selector(threads: int) -> Crew:
    """One, on the CPU: every GPU may belong to a trainer."""
    variables = {
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",  # its products are small, and trainers fill the cores
    }
    sized = Selector.options(runtime_env={"env_vars": variables})  # type: ignore[attr-defined]
    return Crew(lambda: sized.remote(threads), lambda: 1)
