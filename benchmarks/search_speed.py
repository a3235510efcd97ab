"""A search beside the same points run independently, to the end, with no sharing or pruning.

    python benchmarks/search_speed.py EXPERIMENT.yaml [KEY=VALUE ...]

The independent runs are given what a careful user would give them: one for each core at a time,
on one Ray that is already up, and scored on validation splits.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from actors.cluster import connect
from orchestrator import Experiment, run, search


def main(file: str, overrides: list[str], scratch: Path) -> None:
    experiment = Experiment.load(file, [*overrides, "resources.cpus=1"])

    def alone(number: int) -> float:
        document = experiment.document_at(outcome.trials[number].point) | {"score_on": "val"}
        return run(Experiment(document), scratch / str(number))[0].final

    with connect():
        started = time.perf_counter()
        outcome = search(experiment, scratch / "search")
        searched = time.perf_counter() - started
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            finals = list(pool.map(alone, range(len(outcome.trials))))
        independent = time.perf_counter() - started - searched

    pruned = sum(trial.state == "pruned" for trial in outcome.trials)
    print(f"Search: {searched:.0f} s, winner {outcome.best.value:.2f}, {pruned} trials pruned")
    print(f"Independent: {independent:.0f} s, best {max(finals):.2f}")
    print(f"The search takes {searched / independent:.0%} of the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2:], Path(folder))
