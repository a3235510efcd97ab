"""Pools as Arrow tables and Parquet files, with the columns `id`, `embedding` and `score`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from selection.errors import SelectionError

Chunk = str | os.PathLike[str] | pa.Table

COLUMNS = ["id", "embedding", "score"]
BATCH_ROWS = 512


@dataclass(frozen=True)
class Pool:
    """Candidates, in the order of their chunks. `pick` reads `features` without copying it."""

    ids: NDArray
    features: NDArray[np.float32]
    scores: NDArray[np.float64]


def pool_table(ids: ArrayLike, features: ArrayLike, scores: ArrayLike) -> pa.Table:
    """A chunk for `read_pool`. It shares the memory of contiguous `features`."""
    features = np.asarray(features)
    embeddings = pa.FixedSizeListArray.from_arrays(features.reshape(-1), features.shape[1])
    return pa.table([pa.array(ids), embeddings, pa.array(scores)], names=COLUMNS)


def read_pool(chunks: Iterable[Chunk]) -> Pool:
    tables = [c if isinstance(c, pa.Table) else pq.read_table(c) for c in chunks]
    table = pa.concat_tables(tables)
    features = pc.list_flatten(table["embedding"]).to_numpy().astype(np.float32)
    return Pool(table["id"].to_numpy(), features.reshape(len(table), -1), table["score"].to_numpy())
