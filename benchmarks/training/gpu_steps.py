"""One training step on a GPU, by each of its routes. Prints a Markdown table.

    python -m benchmarks.training.gpu_steps [--routes graph kernels] [--profile]
    python -m benchmarks.training.gpu_steps --device cpu --side 32 --steps 1    # a rehearsal

Each route has a process of its own, so that its start is timed as a command would meet it.
"""

import argparse
import time
from multiprocessing import get_context

import numpy as np
import torch

from benchmarks.training.work import CLASSES, GPU_MODELS
from learning.batches.data import Arrays
from learning.cpu.kernels import LEFT_OUT
from learning.gpu.shortcuts import KERNELS
from learning.gpu.stepping import Compiling
from learning.models.network import Network
from learning.settings import Model, ModelSpec, Train
from learning.training.step import Learner

ROUTES = ["eager", "graph", "kernels", "compiled"]
BATCH, WARM_UP = 8, 16


def time_route(model: str, route: str, given: argparse.Namespace) -> None:
    """Print a row of the table, and with `--profile` the kernels that take longest."""
    LEFT_OUT.extend(KERNELS if route == "graph" else [])
    torch.backends.cudnn.benchmark = True
    spec = ModelSpec(
        model=Model(**GPU_MODELS[model]), bands=3, classes=len(CLASSES), precision="auto"
    )
    network, rng = Network(spec, torch.device(given.device)), np.random.default_rng(0)
    network.graphs = route != "eager"
    learner = Learner(network, Train(), compiling=Compiling(route == "compiled"))
    images = rng.integers(256, size=(BATCH, given.side, given.side, 3), dtype=np.uint8)
    crops = learner.crops(Arrays(images, images[..., 0] % len(CLASSES)), given.side)

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            learner.step([learner.prepare(crops(np.arange(BATCH), rng), rng)])
        learner.mean_loss()  # which waits for the card
        return time.perf_counter() - started

    start, each = seconds(WARM_UP), 1000 * seconds(given.steps) / given.steps
    print(f"| {model} | {route} | {learner.route} | {start:.1f} | {each:.1f} |", flush=True)
    if given.profile:
        with torch.profiler.profile() as profile:
            seconds(1)
        print(profile.key_averages().table("self_device_time_total", 25), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="+", choices=GPU_MODELS, default=list(GPU_MODELS))
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    print(f"| Model | Route | Ran as | First {WARM_UP} steps, s | A step, ms |")
    print("|---|---|---|---:|---:|", flush=True)
    for name in options.models:
        for way in options.routes:
            process = get_context("fork").Process(target=time_route, args=(name, way, options))
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(1)
