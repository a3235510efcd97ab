import subprocess
import sys
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.select_speed import make_pool
from selection import SelectionError, backends, pick
from selection.backends import BACKENDS
from selection.shortlist import SLACK


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@pytest.mark.parametrize("kind", ["rectified", "zero-mean"])
@pytest.mark.parametrize(("size", "width", "queries"), [(5, 3, 1), (9000, 512, 1), (3000, 2048, 6)])
def test_a_search_is_right_to_within_the_slack(backend, kind, size, width, queries):
    vectors, _ = make_pool(kind, size, width)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = np.delete(np.arange(size), np.s_[::4])
    with BACKENDS[backend].open(vectors) as search:
        found = search(rows, vectors[:queries])
    expected = vectors[rows].astype(float) @ vectors[:queries].T
    np.testing.assert_allclose(found, expected, rtol=0, atol=SLACK)


def test_the_picks_name_their_backend(backend):
    assert pick([[1.0]], [1], 1, backend=backend).backend == backend


def test_an_unknown_or_absent_backend_is_refused(monkeypatch):
    with pytest.raises(SelectionError, match="one of faiss-gpu, faiss-cpu"):
        backends.choose("annoy")
    monkeypatch.setitem(BACKENDS, "faiss-gpu", replace(BACKENDS["faiss-gpu"], present=bool))
    with pytest.raises(SelectionError, match="needs the faiss-gpu package"):
        backends.choose("faiss-gpu")


def test_torch_keeps_its_threads_and_its_autocast_is_ignored():
    import torch

    pool, threads = make_pool("equal scores", 1500, 64), torch.get_num_threads()
    with torch.autocast("cpu"):
        picks = pick(*pool, 700, backend="torch-cpu")
    assert torch.get_num_threads() == threads
    np.testing.assert_array_equal(picks.indices, pick(*pool, 700).indices)


def test_without_faiss_torch_is_the_default():
    code = "import sys, selection; sys.modules['faiss'] = None; "
    assert output_of(code + "print(selection.pick([[1]], [1], 1).backend)").startswith("torch")


def test_libraries_are_imported_only_when_needed():
    if backends.choose(None) != "faiss-cpu":
        pytest.skip("the default back end needs torch")
    loaded = "print(*sorted({'faiss', 'torch', 'pyarrow'} & set(sys.modules)))"
    code = f"import sys, selection; {loaded}; selection.select([[1]], [1], 1); {loaded}"
    assert output_of(code) == "faiss"


def test_a_float32_pool_is_not_copied():
    features, scores = make_pool("rectified", 20_000, 512)
    backends.choose(None)
    tracemalloc.start()
    pick(features, scores, 1000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < features.nbytes / 2


def test_a_shortlist_spares_most_of_the_searching(monkeypatch):
    features, scores = make_pool("rectified", 20_000, 64)
    searched = []

    def search(rows, queries):
        searched.append(len(rows) * len(queries))
        return features[rows] @ queries.T

    counting = backends.Backend("nothing", lambda: True, lambda _: nullcontext(search))
    monkeypatch.setitem(BACKENDS, "counting", counting)
    pick(features, scores, 10_000, backend="counting")
    assert sum(searched) < 50 * 10_000
