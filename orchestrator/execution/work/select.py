"""Put a pool in the order that its memory would keep it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from domains.readers.labels import count_values
from learning.batches.data import Seeds, Use
from learning.memories import Candidates
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Select
from orchestrator.store.memory import PICKS
from orchestrator.store.reader import POOL
from selection import Picks
from selection.pool import read_pool


def run(stage: Select, context: StageContext) -> dict[str, Any]:
    """Have the memory rank the whole pool, write that order, and return the pool's size."""
    rows = np.concatenate(context.rows(stage.pool))
    domains = np.searchsorted(context.starts(stage.pool.domains), rows, side="right") - 1
    features, scores = np.empty((len(rows), 0), np.float32), np.zeros(len(rows))
    if stage.scans:
        filled = [scan for scan in stage.scans if context.store.facts(scan.key)["patches"]]
        scanned = read_pool(context.folder(scan) / POOL for scan in filled)
        features, scores = scanned.features, scanned.scores
    pixels = np.empty((len(rows), stage.classes or 0), np.int64)
    if stage.classes:
        examples = context.pool(stage.pool)
        for place, row in enumerate(rows):
            pixels[place] = count_values(examples[row][1])[: stage.classes]
            context.worker.progress(place + 1, len(rows))

    rng = Seeds(stage.seed, stage.position).generator(Use.MEMORY, 1)
    ranking = context.build(stage.memory).rank(Candidates(domains, features, scores, pixels), rng)
    sums = {}
    if isinstance(ranking, Picks):
        sums = {"intra": ranking.intra, "inter": ranking.inter, "gain": ranking.gain}
        context.conditions["backend"] = ranking.backend
        ranking = ranking.indices
    order = np.asarray(ranking)
    if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(len(rows))):
        raise ValueError(f"{stage.memory.target}.rank must return each index of the pool once")

    columns = {"id": rows[order], "domain": domains[order], "score": scores[order], **sums}
    pq.write_table(pa.table(columns), context.out / PICKS)
    return {"pool": len(rows)}
