"""A search beside the same points run independently, to the end, with no sharing or pruning.

    python benchmarks/search_speed.py EXPERIMENT.yaml [KEY=VALUE ...]

Both use every core, with one thread to a trainer, and are scored on validation splits. The
independent runs are separate commands, one on each core at a time.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import pyarrow.parquet as pq

from orchestrator import load_results
from orchestrator.store import Store

KEEPSEG = Path(sys.executable).with_name("keepseg")


def work(out: Path) -> float:
    """The seconds that a folder's stages took, which leaves out all start-up."""
    store = Store(out)
    return sum(marker["seconds"] for marker in map(store.finished, store.keys()))


def main(arguments: list[str], scratch: Path) -> None:
    arguments = [*arguments, "resources.cpus=1"]
    started = time.perf_counter()
    subprocess.run([KEEPSEG, "search", *arguments, "--out", scratch / "search"], check=True)
    searched = time.perf_counter() - started
    trials = pq.read_table(scratch / "search/trials.parquet").to_pylist()

    cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def alone(trial: dict) -> tuple[float, float]:
        point = [f"{key}={value}" for key, value in trial.items() if "." in key]
        core, out = cores.get(), scratch / str(trial["trial"])
        command = [KEEPSEG, "run", *arguments, *point, "score_on=val", "--out", out]
        subprocess.run(["taskset", "-c", str(core), *command], check=True, capture_output=True)
        cores.put(core)
        return load_results(out)[0].final, work(out)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        finals, works = zip(*pool.map(alone, trials), strict=True)
    independent = time.perf_counter() - started - searched

    winner = max(trial["value"] for trial in trials if trial["state"] == "complete")
    pruned = sum(trial["state"] == "pruned" for trial in trials)
    print(f"Search: {searched:.0f} s, winner {winner:.2f}, {pruned} trials pruned")
    print(f"Independent: {independent:.0f} s, best {max(finals):.2f}")
    shares = searched / independent, work(scratch / "search") / sum(works)
    print("The search takes {:.0%} of the time, and does {:.0%} of the work".format(*shares))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:], Path(folder))
