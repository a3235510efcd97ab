"""Simulator actors, which render batches ahead of the trainer that owns them."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

from actors.nodes import on_this_node
from learning.batches.data import Batch
from learning.batches.simulated import Supply

_AHEAD = 4


# It reserves no CPU: it works while its trainer waits for the GPU, and can never be crowded out.
@ray.remote(num_cpus=0)
class SimulatorActor:
    """Runs one simulator in a process of its own, and renders batches on request."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def open(self, supply: Supply) -> None:
        """Start the simulator that `supply` describes."""
        self._batches = self._stack.enter_context(supply.open())

    def batch(self, number: int) -> Batch:
        """Render the batch with this number."""
        return self._batches(number)

    def close(self) -> None:
        """Stop the simulator. The actor can then open another."""
        self._stack.close()


class Feed:
    """Gives simulated batches by number, asking the actors for each some steps before its use.

    `waited` is the total of the seconds that the caller has spent waiting for batches.
    """

    def __init__(self, actors: list[Any], supply: Supply) -> None:
        self.waited = 0.0
        self._actors = actors
        self._opening = [actor.open.remote(supply) for actor in actors]
        self._ordered: dict[int, ray.ObjectRef] = {}

    def cancel(self) -> None:
        """Cancel the requests for batches that no actor has begun."""
        while self._ordered:
            ray.cancel(self._ordered.popitem()[1])

    def order_from(self, number: int) -> None:
        """Ask for the batch with this number, and for some that follow it."""
        for ahead in range(number, number + _AHEAD * len(self._actors)):
            if ahead not in self._ordered:
                self._ordered[ahead] = self._actors[ahead % len(self._actors)].batch.remote(ahead)

    def __call__(self, number: int) -> Batch:
        """Return the batch with this number, and ask for the ones that follow it."""
        started = time.perf_counter()
        for passed in [each for each in self._ordered if each < number]:  # as when a stage resumes
            ray.cancel(self._ordered.pop(passed))
        self.order_from(number)
        try:
            ray.get(self._opening)
            batch = ray.get(self._ordered.pop(number))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        self.waited += time.perf_counter() - started
        return batch


class Simulators:
    """A trainer's simulator actors, which stay on its node and outlive a stage."""

    def __init__(self) -> None:
        self._actors: list[Any] = []
        self._in_use: list[Any] = []

    @contextmanager
    def feed(self, supply: Supply, count: int) -> Iterator[Feed]:
        """Yield a feed from `count` actors, starting any that are lacking. It closes on exit."""
        here = on_this_node()
        while len(self._actors) < count:
            self._actors.append(SimulatorActor.options(scheduling_strategy=here).remote())  # type: ignore[attr-defined]
        self._in_use, self._actors = self._actors[:count], self._actors[count:]
        feed = Feed(self._in_use, supply)
        try:
            yield feed
        finally:
            feed.cancel()
            self.close()

    def close(self) -> None:
        """Have the simulators in use release what they hold, such as a live server."""
        actors, self._in_use = self._in_use, []
        if actors:
            # Failing to close takes nothing from the stage, and must not hide why it failed.
            try:
                ray.get([actor.close.remote() for actor in actors])
                self._actors += actors
            except ray.exceptions.RayError as error:
                print(
                    f"A simulator did not close: {getattr(error, 'cause', error)}", file=sys.stderr
                )
