import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.select_speed import make_pool
from selection import SelectionError, select
from selection.pool import pool_table, read_pool

FEATURES, SCORES = make_pool("rectified", 1000, 6)
TABLE = pool_table(np.arange(1000) * 7, FEATURES, SCORES)


def table(embeddings, scores=(1, 1, 1)):
    return pa.table({"id": ["a", "b", "c"], "embedding": embeddings, "score": scores})


def test_tables_and_files_join_in_order(tmp_path):
    pq.write_table(TABLE[100:900], tmp_path / "middle.parquet", row_group_size=300)
    last = pa.concat_tables([TABLE[900:950], TABLE[950:]])
    pool = read_pool(iter([TABLE[:0], TABLE[:100], tmp_path / "middle.parquet", last]))
    np.testing.assert_array_equal(pool.ids, np.arange(1000) * 7)
    np.testing.assert_array_equal(pool.features, FEATURES, strict=True)
    np.testing.assert_array_equal(pool.scores, SCORES)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("lists", [pa.list_, pa.large_list, lambda kind: pa.list_(kind, 6)])
def test_every_float_and_list_type_is_read(tmp_path, dtype, lists):
    features = FEATURES.astype(dtype)
    chunk = pool_table(range(1000), features, SCORES)
    embeddings = chunk["embedding"].cast(lists(pa.type_for_alias(dtype)))
    pq.write_table(chunk.set_column(1, "embedding", embeddings), tmp_path / "pool.parquet")
    pool = read_pool([str(tmp_path / "pool.parquet")])
    np.testing.assert_array_equal(pool.features, features.astype(np.float32), strict=True)


@pytest.mark.parametrize("chunks", [[], [TABLE[:0]]])
def test_an_empty_pool_can_be_selected_from(chunks):
    pool = read_pool(chunks)
    assert len(pool.ids) == len(select(pool.features, pool.scores, 0)) == 0


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([TABLE.drop_columns("score")], "needs one column named 'score'"),
        ([table([1.0, 2.0, 3.0])], "'embedding' must hold lists of numbers"),
        ([table([[1.0]] * 3, ["x"] * 3)], "'score' must hold numbers"),
        ([table([[1.0, 2], [3, 4], [5]])], "row 2 has 1 values, but the one in row 0 has 2"),
        ([table([[1.0], None, [5]])], "row 1 has 0 values"),
        ([table([None, [1.0], [5]])], "row 0 has no embedding"),
        ([TABLE, TABLE[:0], pool_table([1], [[1.0]], [1])], "chunk 2: .* row 1000 has 1 values"),
        ([TABLE, table([[1.0] * 6] * 3)], "differ in type"),
        ([table([[1.0], [None], [5]])], "features: row 1"),
        ([table([[1.0], [2], [1e300]])], "features: row 2"),
        ([table([[1.0]] * 3, [1, None, 1])], "scores: row 1"),
        (["absent.parquet"], "absent.parquet does not exist"),
        ([__file__], "cannot be read as a Parquet file"),
    ],
)
def test_a_bad_chunk_is_named(chunks, message):
    def read_and_select():
        pool = read_pool(chunks)
        select(pool.features, pool.scores, 1)

    with pytest.raises(SelectionError, match=message):
        read_and_select()
