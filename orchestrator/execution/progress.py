"""What a command shows while it works: live bars on a terminal, and plain lines elsewhere."""

import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from actors.capacity import Shape
from orchestrator.console import duration, say, stderr
from orchestrator.execution.scheduler import Scheduler, Task, reads_files
from orchestrator.execution.waiting import NodeWatch
from orchestrator.execution.work import Failure
from orchestrator.stages import Prepare, PrepareFrames, Stage, Training
from orchestrator.store.commands import Command

_MOST_BARS = 12
_LINE_SECONDS = 30.0


class Display:
    """Watches a scheduler, for the user at this terminal and for `keepseg status` at another."""

    def __init__(self, command: Command, trainer: Shape, wait_seconds: float) -> None:
        self._command = command
        self._expects_gpu = trainer.gpus > 0
        self._nodes = NodeWatch(trainer, wait_seconds)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=stderr,
            transient=True,
            disable=not stderr.is_terminal,
            refresh_per_second=2,
        )
        self._overall = self._bars.add_task("all stages", total=1, note="")
        self._shown: dict[Task, TaskID] = {}
        self._done = 0.0
        self._count = 0
        self._first_training: float | None = None
        self._said = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bars.stop()

    def started(self, task: Task) -> None:
        """Give the task a progress bar, unless it only scores or there are too many bars."""
        if not reads_files(task.stage):
            self._first_training = self._first_training or time.monotonic()
        if len(self._shown) < _MOST_BARS and task.stage.kind != "evaluate":
            self._shown[task] = self._bars.add_task(describe(task.stage), total=1, note="")

    def finished(self, task: Task) -> None:
        """Count the task as done, and print a line on it if it decoded data or trained."""
        self._hide(task)
        self._count += 1
        self._done += 0 if reads_files(task.stage) else task.cost
        if isinstance(task.stage, Prepare | PrepareFrames | Training):
            marker = self._command.store.finished(task.stage.key)
            say(f"{describe(task.stage)}: {_outcome(marker)}")
            for note in marker["facts"].get("notes", []):
                say(f"  {note}")
            if self._expects_gpu and marker["environment"].get("device") == "cpu":
                say("KEEPSEG_PRETEND_GPU is set, so trainers that hold a GPU use the CPU.")
                self._expects_gpu = False

    def failed(self, task: Task, failure: Failure, retrying: bool) -> None:
        """Say that the task will be tried again, or else write its failure to the store."""
        self._hide(task)
        if retrying:
            say(f"{describe(task.stage)} will be tried again: {failure.message}")
            return
        with suppress(OSError):  # the disk may be full
            note = {"stage": describe(task.stage), **asdict(failure)}
            self._command.store.volume.write_json(f"failures/{task.stage.key}.json", note)

    def tick(self, scheduler: Scheduler) -> None:
        """Update the bars, the time left and the command's note, and check for lost nodes."""
        now, running = time.monotonic(), list(scheduler.running.values())
        under_way = sum(
            task.cost * task.fraction for task in running if not reads_files(task.stage)
        )
        done = self._done + under_way
        left = sum(task.cost for task in scheduler.tasks.values()) - under_way
        seconds = None
        if self._first_training and under_way + self._done > 0 and now - self._first_training > 3:
            seconds = (now - self._first_training) * left / done
        note = f"{self._count} of {self._count + len(scheduler.tasks)} stages"
        note += f", about {duration(seconds)} left" if seconds is not None else ""

        self._bars.update(self._overall, completed=done / ((done + left) or 1), note=note)
        for task, bar in self._shown.items():
            self._bars.update(bar, completed=task.fraction)
        if not stderr.is_terminal and now - self._said > _LINE_SECONDS:
            self._said = now
            say(note)
        self._nodes.check(stalled=bool(scheduler.tasks) and not running)
        self._command.refresh_note(running=list(map(_entry, running)), seconds_left=seconds)

    def _hide(self, task: Task) -> None:
        if task in self._shown:
            self._bars.remove_task(self._shown.pop(task))


def describe(stage: Stage) -> str:
    """Name a stage for the user, as a verb and its label, such as `prepare north val`."""
    verb = {"frames": "prepare", "carried": "copy", "stream": "train"}.get(stage.kind, stage.kind)
    return f"{verb} {stage.label}"


def _entry(task: Task) -> dict[str, Any]:
    address = task.member and task.member.address
    where = asdict(address) if address else {}
    return {
        "key": task.stage.key,
        "stage": describe(task.stage),
        "fraction": task.fraction,
        **where,
    }


def _outcome(marker: dict[str, Any]) -> str:
    facts, took = marker["facts"], duration(marker["seconds"])
    if facts.get("steps") == 0:
        return f"the weights are kept, {took}"
    if "steps" in facts:
        return f"{facts['steps']:,} steps, loss {facts['losses'][-1]:.3f}, {took}"
    unit = "frames" if marker["key"].startswith("frames") else "patches"
    return f"{facts['patches']:,} {unit} from {facts['scenes']:,} scenes, {took}"
