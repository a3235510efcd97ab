"""What finished stages hold, and how it is read."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from domains.patches.compression import COMPRESSED, Compressed, CompressedPatches
from learning.batches.data import Chain, Example, Examples, Rows
from orchestrator.stages import Stage, TrainingSet
from orchestrator.store import Store
from orchestrator.store.memory import picked, starts_of

POOL = "pool.parquet"
ROUTER = "router.safetensors"
STATE = "state.safetensors"
USUAL = "usual.safetensors"
WEIGHTS = "weights.safetensors"


@dataclass
class StageReader:
    """Reads finished stages. Whatever it opens stays open until `stack` closes."""

    store: Store
    stack: ExitStack
    cache_limit: float = float("inf")

    def folder(self, stage: Stage) -> Path:
        """A local folder with the stage's files, checked against their hashes."""
        return self.stack.enter_context(self.store.open(stage.key, self.cache_limit))

    def examples(self, stage: Stage) -> Examples:
        """A data stage's patches or frames, as a sequence of (image, mask) pairs."""
        from domains.patches.cutting import Patches
        from domains.patches.frames import Frames

        if not self.store.facts(stage.key)["patches"]:
            return []
        if self._is_compressed(stage):
            return CompressedPatches(self.folder(stage) / COMPRESSED)
        return (Patches if stage.key.startswith("prepare-") else Frames)(self.folder(stage))

    def _is_compressed(self, stage: Stage) -> bool:
        return COMPRESSED in self.store.finished(stage.key)["files"]

    def pool(self, pool: TrainingSet) -> Chain:
        """A training set's domains laid end to end, with old patches as its memory stored them."""
        if pool.ranking is None or not self._is_compressed(pool.ranking):
            return self.chain(pool.domains)
        return Chain(
            [*self.remembered(pool.ranking, pool.domains[:-1]), self.examples(pool.domains[-1])]
        )

    def remembered(self, memory: Stage, domains: tuple[Stage, ...]) -> list["Remembered"]:
        """Each domain as a compressed memory holds it."""
        patches = CompressedPatches(self.folder(memory) / COMPRESSED)
        rows = picked(self.read, memory.key, None).tolist()
        places = {row: place for place, row in enumerate(rows)}
        return [
            Remembered(patches, places, range(*ends)) for ends in pairwise(self.starts(domains))
        ]

    def chain(self, domains: tuple[Stage, ...]) -> Chain:
        """The examples of these data stages as one sequence, laid end to end."""
        return Chain([self.examples(domain) for domain in domains])

    def starts(self, domains: tuple[Stage, ...]) -> Rows:
        """Each domain's first row in their chain, and then the chain's length."""
        return starts_of(self.store, [domain.key for domain in domains])

    def sizes(self, domains: tuple[Stage, ...]) -> list[int]:
        """The patches that each domain had in all, of which a bundle holds only the memory's."""
        facts = (self.store.facts(domain.key) for domain in domains)
        return [known.get("drawn_from", known["patches"]) for known in facts]

    def read(self, key: str, name: str) -> bytes:
        """The content of one of a finished stage's files."""
        with self.store.open(key, self.cache_limit, only=name) as folder:
            return (folder / name).read_bytes()

    def rows(self, pool: TrainingSet) -> tuple[Rows, Rows]:
        """The pool's rows from earlier domains, in pick order, and those of its last."""
        starts = self.starts(pool.domains)
        new = np.arange(starts[-2], starts[-1])
        if pool.ranking is None:
            return np.arange(starts[-2]), new
        return picked(self.read, pool.ranking.key, pool.budget), new


@dataclass(frozen=True)
class Remembered:
    """A domain of which only the patches in a compressed memory can be read."""

    patches: CompressedPatches
    places: dict[int, int]
    """Where `patches` has each kept row of the whole chain."""
    rows: range
    """The domain's own rows of that chain."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: int) -> Example:
        return self.compressed(number).decode()

    def compressed(self, number: int) -> Compressed:
        """A patch as it is stored."""
        return self.patches.compressed(self.places[self.rows[number]])


def save_examples(
    examples: Iterable[Example], folder: Path, scenes: Sequence[str] = (), **notes: int
) -> int:
    """Write them as a frame store, with `notes` in its index, and return how many there were."""
    from domains.patches import store

    shapes, kind = [], {}
    with store.appending(folder) as append:
        for image, mask in examples:
            append(image, mask)
            shapes.append(mask.shape)
            kind = {"dtype": image.dtype.name, "bands": image.shape[-1]}
    store.write_index(folder, **kind, **notes, scenes=scenes or [""] * len(shapes), shapes=shapes)
    return len(shapes)
