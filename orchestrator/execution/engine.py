"""Starting a scheduler and its actors on a cluster, and stepping it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from actors import capacity, pool
from actors.cluster import connect, would_start
from actors.nodes import ask_nodes, spans_machines
from actors.sharing import Load
from domains.errors import InputError, OutageError
from orchestrator.console import say
from orchestrator.errors import disk_full
from orchestrator.execution.pretrained import fetch_pretrained
from orchestrator.execution.progress import Display
from orchestrator.execution.scheduler import Scheduler, reads_files
from orchestrator.execution.scorable import check_early_stopping, check_learnable, say_shifts
from orchestrator.execution.waiting import NodeNotice
from orchestrator.execution.work import Cause, warm_up
from orchestrator.experiment.config import Resources
from orchestrator.stages import Carried, Stage, ancestry
from orchestrator.store.commands import Command
from orchestrator.store.volume import Disk


@contextmanager
def started_early(
    resources: Resources, runs: int, load: Callable[[], Load | None], address: str | None
) -> Iterator[pool.Trainers | None]:
    """Start a private Ray, whose trainers load torch while the model is still being checked.

    On any other cluster this starts nothing, and yields None: there a mistake would cost nodes.
    """
    if not would_start(address):
        yield None
        return
    with connect(address):
        may_share = runs > 1 and any(node.gpus for node in capacity.running())
        trainers = _trainers(resources, runs, load() if may_share else None, NodeNotice())
        trainers.resize(runs)
        for member in trainers.starting:
            member.actor.run.remote(warm_up)
        for member in trainers.starting:
            trainers.admit(member)
        yield trainers


@contextmanager
def engine(
    command: Command,
    goals: list[Stage],
    resources: Resources,
    runs: int,
    load: Load | None,
    address: str | None,
    trainers: pool.Trainers | None = None,
) -> Iterator[Scheduler]:
    """Yield a scheduler that has decoded the goals' data. The caller then adds the goals to it.

    Trainers are sized for all `runs`, finished or not, so that resuming changes no rounding.
    """
    fetch_pretrained(command.store, goals)  # before any node is paid for
    with connect(address), ExitStack() as stack:
        waiting = NodeNotice()
        trainers = trainers or _trainers(resources, runs, load, waiting)
        shape = trainers.shape
        if isinstance(volume := command.store.volume, Disk):
            _check_visible([volume.path / "commands" / f"{command.name}.json"], volume.path)
        selector = pool.selector(shape.cpus)
        groups = _groups(trainers, resources, waiting) if resources.workers > 1 else None
        together = f", and {resources.workers} train each stage together" if groups else ""
        say(f"Each trainer has {shape}{together}.")
        for each in filter(None, (groups, trainers, selector)):
            stack.callback(each.close)
        display = stack.enter_context(Display(command, shape, resources.wait_seconds))
        scheduler = Scheduler(
            command.store, resources, trainers, selector, display, shape.gpus > 0, groups
        )
        read_data(scheduler, goals)
        yield scheduler


def _trainers(
    resources: Resources, runs: int, load: Load | None, waiting: Callable[[capacity.Shape], None]
) -> pool.Trainers:
    gpus, sharing = resources.gpus and min(resources.gpus, 1), load.trainers_a_gpu if load else 1
    shape = capacity.size_trainers(
        resources.cpus, gpus, runs, waiting, resources.wait_seconds, sharing
    )
    return pool.Trainers(shape, runs)


def _groups(
    trainers: pool.Trainers, resources: Resources, waiting: Callable[[capacity.Shape], None]
) -> pool.Groups:
    wanted, patience = resources.workers, resources.wait_seconds
    if (room := capacity.ask_for_room(trainers.shape, wanted, patience, waiting)) < wanted:
        raise InputError(
            f"resources.gpus: a stage needs {wanted} trainers of {trainers.shape}. There is room "
            f"for {room}, and no node is being started. Add nodes, or lower resources.gpus or "
            "resources.cpus."
        )
    return pool.Groups(trainers, wanted, patience)


def read_data(scheduler: Scheduler, goals: list[Stage]) -> None:
    """Decode all the data that the goals need, so that a bad file is found before any training."""
    reading = list(filter(reads_files, scheduler.store.still_needed(goals)))
    _check_visible(list(dict.fromkeys(path for stage in reading for path in _paths(stage))))
    scheduler.add(reading)
    while any(stage.key in scheduler.tasks for stage in reading):
        advance(scheduler)
    say_shifts(scheduler.store, reading, goals)
    check_learnable(scheduler.store, goals)
    check_early_stopping(scheduler.store, ancestry(goals))


def _paths(stage: Stage) -> list[Path]:
    if isinstance(stage, Carried):
        return [stage.bundle]
    split = getattr(stage, "split", None)
    path = split and split.domain.path
    return [Path(path)] if path and "://" not in str(path) else []


def _check_visible(paths: list[Path], shown: Path | None = None) -> None:
    """Raise InputError unless every node of the cluster can see these local paths."""
    if paths and spans_machines():
        for node, missing in ask_nodes(partial(_missing, paths)):
            for path in missing:
                raise InputError(
                    f"The node {node['NodeManagerAddress']} cannot see {shown or path}. Use a disk "
                    "that all the nodes share, or an object store's URI."
                )


def _missing(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not path.exists()]


def advance(scheduler: Scheduler, timeout: float = 0.5) -> None:
    """Take one step of the scheduler. Raise for a full disk, an outage, or data that is bad."""
    for stage, failure in scheduler.step(timeout):
        if failure.cause is Cause.DISK:
            raise disk_full(scheduler.store.volume)
        if failure.cause is Cause.OUTAGE:
            raise OutageError(failure.message)
        if failure.cause is Cause.INPUT and reads_files(stage):
            raise InputError(f"{stage.label}: {failure.message}")
