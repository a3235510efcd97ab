"""What a stage has at hand while it runs: its parents' files, and a folder for its own."""

import hashlib
import math
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors

from actors.worker import WorkerState
from domains.code import Code
from orchestrator.experiment.config import Resources
from orchestrator.store.reader import StageReader


@dataclass(kw_only=True)
class StageContext(StageReader):
    """What a running stage is given: a reader of the store, its worker, and the folder `out`."""

    key: str
    out: Path
    worker: WorkerState
    resources: Resources
    ahead: float = 1.0
    """As `StageJob.ahead`."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """What changes only rounding or speed: it is recorded, and left out of the key."""

    def load(self, code: Code) -> Any:
        """Import a part's class. It stays loaded until the stage ends."""
        return self.stack.enter_context(code.loaded())

    def build(self, code: Code) -> Any:
        """Make an instance of a part's class, with its options."""
        return self.load(code)(**code.options)


class StoredCheckpoints:
    """One checkpoint for each unfinished stage, in the store, where any worker can take it up.

    Training goes on while one is written. Leaving the block waits for the last. Each is a
    safetensors file, followed by its SHA-256.
    """

    def __init__(self, context: StageContext) -> None:
        self._volume = context.store.volume
        self._name = f"stages/{context.key}/checkpoint"
        self._interval = context.resources.checkpoint_seconds if context.worker.leads else math.inf
        self._last = time.monotonic()
        self._conditions = context.conditions
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.shutdown()

    def due(self) -> bool:
        """Whether `resources.checkpoint_seconds` have passed, and no write is under way."""
        if self._writing:
            if not self._writing.done():
                return False
            self._writing.result()  # a write that failed fails the stage
        return time.monotonic() - self._last >= self._interval

    def write(self, content: bytes) -> None:
        """Start to store this checkpoint in the background, in place of the last."""
        self._writing = self._writer.submit(self._store, content)
        self._last = time.monotonic()

    def _store(self, content: bytes) -> None:
        self._volume.write(self._name, content + hashlib.sha256(content).digest())

    def read(self) -> bytes | None:
        """The latest checkpoint, or None if there is none or it is damaged."""
        content = self._volume.read(self._name)
        if content is not None:
            content = self._checked(content)
        self._conditions["resumed"] = content is not None
        return content

    def _checked(self, stored: bytes) -> bytes | None:
        content, digest = stored[:-32], stored[-32:]
        if hashlib.sha256(content).digest() == digest:
            return content
        try:
            safetensors.deserialize(stored)  # format 1 also allows a checkpoint with no digest
        except safetensors.SafetensorError:
            print(f"{self._name} is damaged, so its stage starts again.", file=sys.stderr)
            return None
        return stored
