"""What a method's memory holds, worked out from finished stages. Nothing else knows how.

Offline it is the start of a ranking, online a reservoir, and for `joint` everything. In each case
it is rows of the training splits so far, laid end to end.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from learning.batches.data import Rows
from learning.method import Budget
from orchestrator.store import Store

PICKS = "picks.parquet"
POSITION = "position.json"

Read = Callable[[str, str], bytes]
"""The content of a finished stage's file, given the stage's key and the file's name."""


class Held(NamedTuple):
    """A memory's rows in pick order, and the keys of the training splits that they number."""

    splits: list[str]
    rows: Rows


def starts_of(store: Store, splits: list[str]) -> Rows:
    """Each split's first row, and then the number of rows."""
    return np.cumsum([0, *(store.facts(split)["patches"] for split in splits)])


def picked(read: Read, ranking: str, budget: Budget | None) -> Rows:
    """The start of a ranking that the budget allows. With none, all of it."""
    rows = pq.ParquetFile(pa.BufferReader(read(ranking, PICKS))).read(["id"])["id"].to_numpy()
    return rows[: budget.of(len(rows))] if budget else rows


def held_before(store: Store, read: Read, training: str) -> Held | None:
    """What an offline stage replayed, if it had a ranking and that is still stored."""
    pool = store.finished(training)["settings"].get("pool")
    if not (pool and pool["ranking"] and store.marker(pool["ranking"])):
        return None
    return Held(pool["domains"][:-1], picked(read, pool["ranking"], _budget(pool["budget"])))


def held_in_stream(store: Store, read: Read, training: str) -> Held | None:
    """The reservoir that an online stage left. None for an offline stage."""
    marker = store.finished(training)
    if POSITION not in marker["files"]:
        return None
    rows = json.loads(read(training, POSITION))["reservoir"]["rows"]
    return Held(marker["settings"]["domains"], np.array(rows, np.int64))


def held_at_end(store: Store, read: Read, record: Mapping[str, Any]) -> Held:
    """What a run would replay for its next domain."""
    method, splits = record["config"]["method"], record["data"]["train"]
    if online := held_in_stream(store, read, record["trainings"][-1]):
        return Held(splits, online.rows)
    if method["memory"]:
        return Held(splits, picked(read, record["ranking"], _budget(method["memory"])))
    return Held(splits, np.arange(starts_of(store, splits)[-1] * (method["baseline"] == "joint")))


def sizes_after(store: Store, record: Mapping[str, Any]) -> list[tuple[int, int]]:
    """The examples in a run's memory after each stage, and their bytes, from markers alone."""
    if compressed := record.get("compressed"):
        return [(facts["patches"], facts["bytes"]) for facts in map(store.facts, compressed)]
    sizes, splits = [], record["data"]["train"]
    for end, key in enumerate(record["trainings"], len(splits) - len(record["trainings"]) + 1):
        facts = store.facts(key)
        count = _count_after(record["config"]["method"], facts)
        sizes.append((count, facts.get("kept_bytes") or _raw_bytes(store, splits[:end], count)))
    return sizes


def _raw_bytes(store: Store, splits: list[str], count: int) -> int:
    """The bytes of so many examples of these splits' mean size."""
    markers = [store.marker(split) for split in splits if count]
    raw = [marker for marker in markers if marker and "images.bin" in marker["files"]]
    total = sum(each["files"][name]["size"] for each in raw for name in ("images.bin", "masks.bin"))
    return count * total // max(1, sum(marker["facts"]["patches"] for marker in raw))


def _count_after(method: Mapping[str, Any], facts: Mapping[str, Any]) -> int:
    if "kept" in facts:
        return facts["kept"]
    if budget := _budget(method["memory"]):
        return budget.of(facts["patches"])
    return facts["patches"] if method["baseline"] == "joint" else 0


def _budget(stored: Mapping[str, Any] | None) -> Budget | None:
    """None also for a budget in bytes, whose ranking holds only what fits."""
    counted = stored and stored.get("bytes") is None
    return Budget(ratio=stored["ratio"], size=stored["size"]) if stored and counted else None
