"""What a stage has at hand while it runs: its parents' files, and a folder for its own."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from actors.worker import Site
from learning.code import Code
from learning.data import Arrays, Chain, Examples, Rows
from orchestrator.experiment.config import Resources
from orchestrator.stages import Pool, Stage
from orchestrator.store import Store


@dataclass
class Desk:
    store: Store
    key: str
    out: Path
    site: Site
    resources: Resources
    stack: ExitStack
    conditions: dict[str, Any] = field(default_factory=dict)
    """What changes only rounding or speed: it is recorded, and left out of the key."""

    def folder(self, stage: Stage) -> Path:
        return self.stack.enter_context(
            self.store.open(stage.key, self.resources.cache_gib * 2**30)
        )

    def build(self, code: Code) -> Any:
        return self.stack.enter_context(code.loaded())(**code.options)

    def examples(self, stage: Stage) -> Examples:
        from domains.frames import Frames
        from domains.patches import Patches

        folder, kind = self.folder(stage), stage.key.partition("-")[0]
        if kind == "frames":
            return Frames(folder)
        if kind == "render":
            return Arrays(*(np.load(folder / name, mmap_mode="r") for name in RENDERED))
        patches = Patches(folder)
        return Arrays(patches.images, patches.masks)

    def chain(self, domains: tuple[Stage, ...]) -> Chain:
        return Chain([self.examples(domain) for domain in domains])

    def starts(self, domains: tuple[Stage, ...]) -> Rows:
        """Each domain's first row in their chain, and then the chain's length."""
        return np.cumsum([0, *(self.store.facts(domain.key)["patches"] for domain in domains)])

    def rows(self, pool: Pool) -> tuple[Rows, Rows]:
        """The pool's rows from earlier domains, in pick order, and those of its last."""
        starts = self.starts(pool.domains)
        new = np.arange(starts[-2], starts[-1])
        if pool.ranking is None or pool.budget is None:
            return np.arange(starts[-2]), new
        picks = pq.ParquetFile(self.folder(pool.ranking) / PICKS).read(["id"])["id"].to_numpy()
        return picks[: pool.budget.of(self.store.facts(pool.ranking.key)["pool"])], new


PICKS = "picks.parquet"
POOL = "pool.parquet"
WEIGHTS = "weights.safetensors"
STATE = "state.safetensors"
RENDERED = ("images.npy", "masks.npy")


class StoredCheckpoints:
    """One checkpoint for each unfinished stage, in the store, where any worker can take it up."""

    def __init__(self, desk: Desk) -> None:
        self._volume = desk.store.volume
        self._name = f"stages/{desk.key}/checkpoint"
        self._interval = desk.resources.checkpoint_seconds
        self._last = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self._last >= self._interval

    def write(self, content: bytes) -> None:
        self._volume.write(self._name, content)
        self._last = time.monotonic()

    def read(self) -> bytes | None:
        return self._volume.read(self._name)
