"""The one thing that selection asks of a library: inner products of pool rows with a query."""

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
    import torch

Singles = NDArray[np.float32]
# search(rows, query) is vectors[rows] @ query, in full float32. `rows` is ascending.
Search = Callable[[Rows, Singles], Singles]

# Below this many values, handing work to another thread or to a GPU costs more than it saves.
SMALL_SEARCH = 1 << 20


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
    pool = pointer(vectors)

    def scan(rows: Rows, query: Singles, out: Singles) -> None:
        faiss.fvec_inner_products_by_idx(
            pointer(out), pointer(query), pool, pointer(rows), width, 1, len(rows)
        )

    def search(rows: Rows, query: Singles) -> Singles:
        out = np.empty(len(rows), np.float32)
        shares = min(threads, 1 + len(rows) * width // SMALL_SEARCH)
        step = -(-len(rows) // shares)
        others = [
            workers.submit(scan, rows[start : start + step], query, out[start : start + step])
            for start in range(step, len(rows), step)
        ]
        scan(rows[:step], query, out[:step])
        for other in others:
            other.result()
        return out

    # FAISS gives one query one thread, and its other threads spin on the cores that NumPy needs.
    # So the rows are shared among threads that sleep. The setting is local to each thread.
    faiss.omp_set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads, "search", faiss.omp_set_num_threads, (1,)) as workers:
            yield search
    finally:
        faiss.omp_set_num_threads(threads)


@contextmanager
def _faiss_gpu(vectors: Singles) -> Iterator[Search]:
    yield _faiss_cpu(vectors)


@contextmanager
def _torch(vectors: Singles, device: str) -> Iterator[Search]:
    import torch

    pool = _tensor(vectors).to(device)

    def search(rows: Rows, query: Singles) -> Singles:
        indices, vector = torch.from_numpy(rows).to(device), torch.from_numpy(query).to(device)
        if 3 * len(rows) > len(pool):
            return (pool @ vector)[indices].cpu().numpy()
        blocks = indices.split(max(1, (1 << 18) // pool.shape[1]))
        return torch.cat([pool.index_select(0, block) @ vector for block in blocks]).cpu().numpy()

    yield search


def _tensor(array: NDArray) -> "torch.Tensor":
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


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
