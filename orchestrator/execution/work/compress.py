"""Fill a budget in bytes with the first picks of a ranking."""

from typing import Any

import numpy as np
import pyarrow.parquet as pq

from domains.parallel import in_order
from domains.patches.compression import Compressed, compress, write_compressed
from orchestrator.execution.work.context import StageContext
from orchestrator.stages import Compress
from orchestrator.store.memory import PICKS


def run(stage: Compress, context: StageContext) -> dict[str, Any]:
    """Write the picks that fit and their compressed pixels, and return their count and bytes."""
    examples = context.pool(stage.pool)
    picks = pq.ParquetFile(context.folder(stage.ranking) / PICKS).read()

    def compressed(row: int) -> Compressed:
        """An old patch keeps its bytes, so that it loses no more with each domain."""
        domain = int(examples.domains_of(row))
        if stored := getattr(examples.domains[domain], "compressed", None):
            return stored(int(row - examples.starts[domain]))
        return compress(*examples[row])

    kept, size = [], 0
    for patch in in_order(compressed, np.asarray(picks["id"]).tolist(), context.worker.threads):
        if size + patch.size > stage.bytes:
            break
        kept.append(patch)
        size += patch.size
        context.worker.progress(size, stage.bytes)
    pq.write_table(picks[: len(kept)], context.out / PICKS)
    write_compressed(kept, context.out)
    return {"patches": len(kept), "bytes": size}
