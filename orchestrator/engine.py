"""A scheduler on a cluster, for as long as a command needs one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from actors import capacity, crew
from actors.cluster import connect
from domains.errors import InputError
from orchestrator.commands import Command
from orchestrator.console import say
from orchestrator.errors import disk_full
from orchestrator.experiment.config import Resources
from orchestrator.progress import Display
from orchestrator.scheduler import Scheduler, reads_files
from orchestrator.stages import Stage, ancestry
from orchestrator.work import Cause


@contextmanager
def engine(
    command: Command, resources: Resources, runs: int, address: str | None
) -> Iterator[Scheduler]:
    """Trainers are sized for all `runs`, finished or not, so that resuming changes no rounding."""
    with connect(address), ExitStack() as stack:
        machines = capacity.on_order() or capacity.running()
        shape = capacity.choose_shape(resources.cpus, resources.gpus, runs, machines)
        say(f"Each trainer has {shape}.")
        trainers, selector = crew.trainers(shape, runs), crew.selector(shape.cpus)
        stack.callback(trainers.close)
        stack.callback(selector.close)
        display = stack.enter_context(Display(command, str(shape), shape.gpus > 0))
        yield Scheduler(command.store, resources, trainers, selector, display, shape.gpus > 0)


def read_data(scheduler: Scheduler, goals: list[Stage]) -> None:
    """Decode all the data that the goals need, so that a bad file is found before any training."""
    needed = ancestry(goals, skip=lambda stage: scheduler.store.marker(stage.key) is not None)
    scheduler.add(filter(reads_files, needed))
    while scheduler.tasks:
        advance(scheduler)


def advance(scheduler: Scheduler, timeout: float = 0.5) -> None:
    """One step of the scheduler, stopping for what would fail every other stage too."""
    for stage, failure in scheduler.step(timeout):
        if failure.cause is Cause.DISK:
            raise disk_full(scheduler.store.volume)
        if failure.cause is Cause.INPUT and reads_files(stage):
            raise InputError(f"{stage.label}: {failure.message}")
