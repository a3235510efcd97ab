"""Time selection of half a pool, beside the plain method and apricot, and through each way in.

    python benchmarks/select_speed.py cases --data AERIAL_FOLDER
    python benchmarks/select_speed.py overheads
    python benchmarks/select_speed.py apricot --python PYTHON_WITH_APRICOT

Each prints a Markdown table. Peak memory is read as Linux reports it.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import selection
from selection import backends

CASES = [
    ("rectified", 100_000, 512),
    ("rectified", 1_000_000, 512),
    ("rectified", 100_000, 2048),
    ("encoder", 50_000, 512),
    ("equal scores", 100_000, 512),
    ("60% zero scores", 100_000, 512),
    ("duplicates", 100_000, 512),
    ("zero-mean", 50_000, 512),
    ("zero-mean", 10_000, 512),
]
PLAIN_PICKS = 200
CHUNK_ROWS = 50_000
APRICOT = """
import resource, sys, time, apricot, numpy
features = numpy.load(sys.argv[1]).astype(float)
apricot.GraphCutSelection(10, metric="cosine").fit(features[:100])
start = time.perf_counter()
apricot.GraphCutSelection(len(features) // 2, metric="cosine").fit(features)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""

app = typer.Typer(help=__doc__, add_completion=False)


def make_pool(kind: str, size: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal features cut off at 0, as after a ReLU, and uniform scores, altered as `kind` says."""
    random = np.random.default_rng(0)
    features, scores = random.standard_normal((size, width), np.float32), random.random(size)
    if kind != "zero-mean":
        np.maximum(features, 0, out=features)
    if kind == "equal scores":
        scores[:] = 1
    if kind == "60% zero scores":
        scores[random.random(size) < 0.6] = 0
    if kind == "duplicates":
        originals = random.integers(size // 10, size=size)
        return features[originals], scores[originals]
    return features, scores


def encoder_features(data: Path, size: int, side: int = 64) -> np.ndarray:
    """An ImageNet ResNet-18's features of random patches from `data/<domain>/<split>/images`."""
    import segmentation_models_pytorch as smp
    import torch
    from PIL import Image

    random = np.random.default_rng(0)
    scenes = random.permutation(sorted(data.glob("*/*/images/*")))[: max(1, size // 50)]
    encoder = smp.encoders.get_encoder("tu-resnet18", weights=True).eval()
    features = []
    for scene, share in zip(scenes, np.array_split(range(size), len(scenes)), strict=True):
        pixels = torch.from_numpy(np.array(Image.open(scene).convert("RGB")))
        corners = random.integers(np.subtract(pixels.shape[:2], side - 1), size=(len(share), 2))
        patches = torch.stack([pixels[y : y + side, x : x + side] for y, x in corners])
        with torch.inference_mode():
            maps = encoder((patches.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)[-1]
        features.append(maps.mean((2, 3)).numpy())
    return np.concatenate(features)


def best_time(work: Callable[[], object]) -> float:
    """The best of three runs, or of as many as start within ten seconds."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 10:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def plain_time(features: np.ndarray, scores: np.ndarray) -> float:
    """One float32 matrix-vector product a pick, extrapolated to half the pool, set-up aside."""
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    total, weights = unit.sum(axis=0, dtype=np.float64), scores.astype(np.float32)

    def some_picks() -> None:
        residual, picks = total.copy(), np.empty(PLAIN_PICKS, int)
        for step in range(PLAIN_PICKS):
            gains = unit @ residual.astype(np.float32) * weights
            gains[picks[:step]] = -np.inf
            picks[step] = gains.argmax()
            residual -= unit[picks[step]]

    return best_time(some_picks) / PLAIN_PICKS * (len(features) // 2)


def select_time(features: np.ndarray, scores: np.ndarray, backend: str | None = None) -> float:
    select = partial(selection.select, backend=backend)
    select(features[:2], scores[:2], 1)
    return best_time(lambda: select(features, scores, len(features) // 2))


def print_row(*cells: object, header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|---" * len(cells) + "|")


@app.command()
def cases(
    data: Annotated[Path | None, typer.Option(help="Scenes for the encoder's row.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Kinds of pool to keep.")] = None,
) -> None:
    """Each kind of pool on each back end that is present. The first back end is the default."""
    names = list(backends.present())
    print_row("Pool", "n", "d", "Plain", *names, "Speed-up", header=True)
    for kind, size, width in CASES:
        if (only and kind not in only) or (kind == "encoder" and data is None):
            continue
        features, scores = make_pool(kind, size, width)
        if kind == "encoder" and data:
            features = encoder_features(data, size)
        plain = plain_time(features, scores)
        times = [select_time(features, scores, name) for name in names]
        seconds = (f"{each:,.{0 if each > 20 else 2}f} s" for each in (plain, *times))
        ratio = plain / times[0]
        print_row(kind, f"{size:,}", width, *seconds, f"{ratio:,.{0 if ratio > 20 else 1}f}×")


def alone(work: Callable[..., Any], *arguments: object) -> Any:
    """Run in a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(who).ru_maxrss * 1024


def function_cost(size: int) -> tuple[float, int]:
    return select_time(*make_pool("rectified", size, 512)), peak_bytes()


def write_pool(size: int, path: Path, options: dict[str, object]) -> None:
    import pyarrow.parquet as pq

    from selection.pool import pool_table

    pq.write_table(pool_table(np.arange(size), *make_pool("rectified", size, 512)), path, **options)


def command_cost(path: Path) -> tuple[float, int]:
    keepseg = Path(sys.executable).with_name("keepseg")
    command = [keepseg, "select", path, "--ratio", "0.5", "--out", path.with_name("picks.parquet")]
    seconds = best_time(lambda: subprocess.run(command, check=True, capture_output=True))
    return seconds, peak_bytes(resource.RUSAGE_CHILDREN)


def actor_cost(size: int) -> tuple[float, int]:
    import ray

    from actors.cluster import connect
    from actors.selector import Selector
    from selection.pool import pool_table

    columns = np.arange(size), *make_pool("rectified", size, 512)
    with connect():
        parts = (np.array_split(column, 1 + size // CHUNK_ROWS) for column in columns)
        chunks = [ray.put(pool_table(*part)) for part in zip(*parts, strict=True)]
        # Ray would allow one thread to an actor that reserves no CPU.
        threads = {"OMP_NUM_THREADS": str(int(ray.cluster_resources()["CPU"]))}
        selector = Selector.options(runtime_env={"env_vars": threads}).remote()
        ray.get(selector.pick.remote(chunks[:1], 1))
        seconds = best_time(lambda: ray.get(selector.pick.remote(chunks, size // 2)))
        usage = selector.__ray_call__.remote(lambda _: resource.getrusage(resource.RUSAGE_SELF))
        return seconds, ray.get(usage).ru_maxrss * 1024


@app.command()
def overheads(size: int = 1_000_000, actor: bool = True) -> None:
    """The time and peak memory of the function, the command and the actor, at d = 512."""
    files = {
        "uncompressed": {
            "row_group_size": CHUNK_ROWS,
            "compression": None,
            "use_dictionary": False,
        },
        "pyarrow's defaults": {},
    }
    costs = {"Function": alone(function_cost, size)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pool.parquet"
        for name, options in files.items():
            alone(write_pool, size, path, options)
            costs[f"Command, {name}"] = alone(command_cost, path)
    if actor:
        costs["Actor, from the object store"] = alone(actor_cost, size)
    print_row("Way in", "Time", "Added", "Peak memory ÷ pool", header=True)
    for name, (seconds, peak) in costs.items():
        added = seconds / costs["Function"][0] - 1
        print_row(name, f"{seconds:.2f} s", f"{added:.0%}", f"{peak / (size * 512 * 4):.2f}")


@app.command()
def apricot(
    python: Annotated[Path, typer.Option(help="An interpreter that has apricot-select.")],
    size: int = 10_000,
) -> None:
    """apricot's graph cut, compiled beforehand. It takes no scores, so ours are all 1."""
    features, scores = make_pool("equal scores", size, 512)
    ours = select_time(features, scores), peak_bytes()
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "features.npy", features)
        theirs = map(float, subprocess.check_output([python, "-c", APRICOT, path]).split())
    print_row("Selector", "Time", "Peak memory", header=True)
    for name, (seconds, peak) in {"apricot": theirs, "keepseg": ours}.items():
        print_row(name, f"{seconds:.2f} s", f"{peak / 2**20:,.0f} MiB")


if __name__ == "__main__":
    app()
