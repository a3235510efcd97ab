"""What a stage has at hand while it runs: its parents' files, and a folder for its own."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from actors.worker import Site
from learning.code import Code
from orchestrator.experiment.config import Resources
from orchestrator.shelf import Shelf


@dataclass(kw_only=True)
class Desk(Shelf):
    key: str
    out: Path
    site: Site
    resources: Resources
    conditions: dict[str, Any] = field(default_factory=dict)
    """What changes only rounding or speed: it is recorded, and left out of the key."""

    def build(self, code: Code) -> Any:
        return self.stack.enter_context(code.loaded())(**code.options)


class StoredCheckpoints:
    """One checkpoint for each unfinished stage, in the store, where any worker can take it up.

    Training goes on while one is written. Leaving the block waits for the last.
    """

    def __init__(self, desk: Desk) -> None:
        self._volume = desk.store.volume
        self._name = f"stages/{desk.key}/checkpoint"
        self._interval = desk.resources.checkpoint_seconds
        self._last = time.monotonic()
        self._conditions = desk.conditions
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.shutdown()

    def due(self) -> bool:
        if self._writing:
            if not self._writing.done():
                return False
            self._writing.result()  # a write that failed fails the stage
        return time.monotonic() - self._last >= self._interval

    def write(self, content: bytes) -> None:
        self._writing = self._writer.submit(self._volume.write, self._name, content)
        self._last = time.monotonic()

    def read(self) -> bytes | None:
        content = self._volume.read(self._name)
        self._conditions["resumed"] = content is not None
        return content
