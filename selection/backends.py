"""The one thing that selection asks of a library: inner products of pool rows with queries."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from selection.candidates import Rows
from selection.errors import SelectionError

if TYPE_CHECKING:
    from torch import Tensor

Singles = NDArray[np.float32]
# search(rows, queries) is queries @ vectors[rows].T, in full float32.
Search = Callable[[Rows, Singles], Singles]

# A thread is worth waking for this many multiplications.
THREAD_VALUES = 1 << 21
# Scattered rows are gathered this many values at a time: a cache's worth, or enough to fill a GPU.
GATHER_VALUES = {"cpu": 1 << 19, "cuda": 1 << 26}


@dataclass(frozen=True)
class Backend:
    """How to tell whether a back end can run, and how to open a pool's vectors for search."""

    needs: str
    present: Callable[[], bool]
    open: Callable[[Singles], AbstractContextManager[Search]]


@contextmanager
def _faiss_cpu(vectors: Singles) -> Iterator[Search]:
    """Scan rows where they lie: an index would copy the pool, and each shortlist again."""
    import faiss

    pointer, width, threads = faiss.swig_ptr, vectors.shape[1], faiss.omp_get_max_threads()

    def scan(rows: Rows, queries: Singles, out: Singles) -> None:
        # A row meets every query in turn, so it comes from memory once.
        which, rows = np.tile(np.arange(len(queries)), len(rows)), rows.repeat(len(queries))
        faiss.pairwise_indexed_inner_product(
            width, len(rows), *map(pointer, (queries, which, vectors, rows, out))
        )

    def search(rows: Rows, queries: Singles) -> Singles:
        out = np.empty((len(rows), len(queries)), np.float32)
        step = max(-(-len(rows) // threads), THREAD_VALUES // queries.size, 1)
        others = [
            workers.submit(scan, rows[start : start + step], queries, out[start : start + step])
            for start in range(step, len(rows), step)
        ]
        scan(rows[:step], queries, out[:step])
        for other in others:
            other.result()
        return out.T

    # Between searches, OpenMP's threads would spin on the cores that NumPy needs. So the rows are
    # shared among threads that sleep instead. The setting is local to the thread that makes it.
    faiss.omp_set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads, "search", faiss.omp_set_num_threads, (1,)) as workers:
            yield search
    finally:
        faiss.omp_set_num_threads(threads)


@contextmanager
def _faiss_gpu(vectors: Singles) -> Iterator[Search]:
    """Ask for all inner products, since a k-nearest search on the GPU stops at k = 2048."""
    import faiss
    import faiss.contrib.torch_utils  # Lets FAISS read tensors that stay on the device.

    resources = faiss.StandardGpuResources()
    products = partial(faiss.pairwise_distance_gpu, resources, metric=faiss.METRIC_INNER_PRODUCT)
    yield _tensor_search(vectors, "cuda", products)


@contextmanager
def _torch(vectors: Singles, device: str) -> Iterator[Search]:
    import torch

    def products(queries: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        # Matrix-vector products stay in full float32 where a caller has allowed TF32 or autocast.
        with torch.autocast(device, enabled=False):
            return torch.stack([rows.mv(query) for query in queries])

    yield _tensor_search(vectors, device, products)


def _tensor_search(
    vectors: Singles, device: str, products: "Callable[[Tensor, Tensor], Tensor]"
) -> Search:
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        pool = torch.from_numpy(vectors).to(device)
    block_rows = max(1, GATHER_VALUES[device] // pool.shape[1])

    def search(rows: Rows, queries: Singles) -> Singles:
        indices, batch = torch.from_numpy(rows).to(device), torch.from_numpy(queries).to(device)
        if len(queries) == 1 and 2 * len(rows) > len(pool):
            found = products(batch, pool)[:, indices]
        else:
            blocks = (pool.index_select(0, block) for block in indices.split(block_rows))
            found = torch.cat([products(batch, block) for block in blocks], dim=1)
        return found.cpu().numpy()

    return search


@cache
def _library(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except (ImportError, RuntimeError):  # faiss-gpu raises the latter without CUDA's libraries.
        return None


def _has_cuda() -> bool:
    torch = _library("torch")
    return torch is not None and torch.cuda.is_available()


def _has_faiss_gpu() -> bool:
    faiss = _library("faiss")
    return faiss is not None and faiss.get_num_gpus() > 0 and _has_cuda()


# In order of preference.
BACKENDS = {
    "faiss-gpu": Backend("the faiss-gpu package and a CUDA device", _has_faiss_gpu, _faiss_gpu),
    "faiss-cpu": Backend("the faiss-cpu package", lambda: bool(_library("faiss")), _faiss_cpu),
    "torch-cuda": Backend("a CUDA device", _has_cuda, partial(_torch, device="cuda")),
    "torch-cpu": Backend("torch", lambda: bool(_library("torch")), partial(_torch, device="cpu")),
}


def present() -> Iterator[str]:
    """The back ends that can run here, in order of preference. Each is imported when reached."""
    return (name for name, backend in BACKENDS.items() if backend.present())


def choose(name: str | None) -> str:
    """`name` if that back end can run here; for None, the first that can."""
    if name is None:
        name = next(present(), "faiss-cpu")
    if name not in BACKENDS:
        raise SelectionError(f"backend must be one of {', '.join(BACKENDS)}, not {name!r}")
    if not BACKENDS[name].present():
        raise SelectionError(f"backend {name} needs {BACKENDS[name].needs}")
    return name
