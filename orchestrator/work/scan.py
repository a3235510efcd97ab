"""Pass one part of a pool through the model, for its features and scores."""

from typing import Any

import numpy as np
import pyarrow.parquet as pq

from learning.inference import scan
from orchestrator.shelf import POOL
from orchestrator.stages import Scan
from orchestrator.work.desk import Desk
from orchestrator.work.networks import trained_network
from selection.pool import pool_table


def run(stage: Scan, desk: Desk) -> dict[str, Any]:
    rows = np.array_split(np.concatenate(desk.rows(stage.pool)), stage.parts)[stage.part]
    if len(rows):
        network = trained_network(desk, stage.blueprint, stage.weights)
        features, scores = scan(network, desk.chain(stage.pool.domains), rows, desk.site.progress)
        table = pool_table(rows, features, scores)
        pq.write_table(table, desk.out / POOL, compression="none", use_dictionary=False)
    return {"patches": len(rows)}
