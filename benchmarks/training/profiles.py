"""Where keepseg's time goes in the comparison's rows. Prints the profiles in docs/speed.md.

    python -m benchmarks.training.profiles step [--precision fp32]
    python -m benchmarks.training.profiles stages [--length 0.5]

`step` divides a training step among torch's operators, and `stages` a command among its stages.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import torch

from actors.pool import ALLOCATOR
from benchmarks.training.timing import seconds_by_kind, time_keepseg, write_experiment
from benchmarks.training.work import experiment
from learning.batches.augment import DeviceBatch
from learning.models.network import Network
from learning.settings import ModelSpec
from learning.training.step import Learner
from orchestrator import Experiment

# The first word found in an operator's name decides its group.
GROUPS = {
    "convolution": "Convolutions",
    "mm": "Matrix products",
    "embedding_bag": "Winograd's transforms",
    "batch_norm": "Batch norm",
    "_fused_": "Optimiser",
    "lerp": "Optimiser",
    "": "Other",
}


def step(document: dict, threads: int) -> dict[str, str]:
    torch.set_num_threads(threads)
    config = Experiment(document).runs[0]
    train, side = config.train, config.patch.size
    blueprint = ModelSpec(model=config.model, bands=3, classes=3, precision=train.precision)
    learner = Learner(Network(blueprint, torch.device("cpu")), train)
    images = torch.randn(train.batch_size, side, side, 3).permute(0, 3, 1, 2)
    batch = [DeviceBatch(images, torch.randint(3, (train.batch_size, side, side)), 1.0)]
    times, profiles = [], []
    for _ in range(25):
        started = time.perf_counter()
        learner.step(batch)
        times.append(time.perf_counter() - started)
    for _ in range(15):
        with torch.profiler.profile() as profile:
            learner.step(batch)
        spent = dict.fromkeys(GROUPS.values(), 0.0)
        for event in profile.key_averages():
            group = next(group for word, group in GROUPS.items() if word in event.key)
            spent[group] += event.self_cpu_time_total
        profiles.append(spent)
    # The profiler's own blocks break up the heap, and some steps then wait for fresh pages.
    least = min(profiles, key=lambda spent: sum(spent.values()))
    shares = {group: f"{value / sum(least.values()):.0%}" for group, value in least.items()}
    return {"Threads": str(threads), "Milliseconds": f"{1000 * median(times):.0f}", **shares}


def stages(document: dict, out: Path, trainers: int) -> dict[str, str]:
    """Seconds of the command: a stage's own are divided by the trainers that work side by side."""
    timing = time_keepseg(write_experiment(document, out.with_suffix(".json")), out)
    whole, spent = timing.seconds, seconds_by_kind(timing.markers)
    kinds = ("train", "evaluate", "consolidate", "scan")
    parts = {f"`{kind}`": spent[kind] / trainers for kind in kinds}
    parts |= {"The rest": whole - sum(parts.values()), "In all": whole}
    return {name: f"{seconds:.0f}" for name, seconds in parts.items()}


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["step", "stages"])
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--length", type=float, default=1)
    given, cores = parser.parse_args(), len(os.sched_getaffinity(0))

    def work(row: str) -> dict:
        return experiment(row, scratch, given.length, given.precision)

    if given.kind == "stages":
        table = {row: stages(work(row), scratch / "out", cores) for row in ("grid", "fifth")}
    else:
        os.environ |= ALLOCATOR  # which only a new process reads
        threads = {"finetune": cores, "online": cores, "grid": 1}
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            table = {row: pool.submit(step, work(row), n).result() for row, n in threads.items()}
    columns = list(table["grid"])
    print(f"| Row | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for row, cells in table.items():
        print(f"| `{row}` | {' | '.join(cells.values())} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
