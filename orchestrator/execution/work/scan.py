"""Pass one part of a pool through the model, for its features and scores."""

from typing import Any

import numpy as np
import pyarrow.parquet as pq

from learning.evaluation.inference import scan
from orchestrator.execution.work.context import StageContext
from orchestrator.execution.work.networks import trained_network
from orchestrator.stages import Scan
from orchestrator.store.reader import POOL
from selection.pool import pool_table


def run(stage: Scan, context: StageContext) -> dict[str, Any]:
    """Write each patch's features and score, unless the part is empty, and return their count."""
    rows = np.array_split(np.concatenate(context.rows(stage.pool)), stage.parts)[stage.part]
    if len(rows):
        network = trained_network(context, stage.blueprint, stage.weights)
        pool, lacking = context.pool(stage.pool), stage.unlabelled
        unlabelled = [lacking[domain] for domain in pool.domains_of(rows)] if lacking else []
        features, scores = scan(network, pool, rows, context.worker.progress, unlabelled)
        table = pool_table(rows, features, scores)
        pq.write_table(table, context.out / POOL, compression="none", use_dictionary=False)
    return {"patches": len(rows)}
