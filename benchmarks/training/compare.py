"""keepseg beside Avalanche, a plain script and a tuned one. Prints the table in docs/speed.md.

    make speed
    python benchmarks/training/compare.py PEERS_PYTHON [--rows er grid] [--precision fp32]

Each tool is one command with every core, timed from its start to its end, decoding included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil
import torch
from work import ROWS, experiment

from actors.crew import ALLOCATOR
from learning.network import resolve_precision
from orchestrator import load_results

PEERS = Path(__file__).with_name("peers")
KEEPSEG = Path(sys.executable).with_name("keepseg")
TOOLS = ["avalanche", "plain", "tuned"]
# Avalanche imports wandb, which would otherwise report errors to its makers.
QUIET = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}


class Timing(NamedTuple):
    seconds: float
    gib: float
    steps: int
    final: float


def timed(command: list, **variables: str) -> tuple[float, float, str]:
    """Its seconds, the most memory that its processes held together, and what it printed."""
    started, peak, ended = time.perf_counter(), 0, threading.Event()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = psutil.Popen(command, env=os.environ | variables, text=True, **pipes)

    def watch() -> None:
        nonlocal peak
        while not ended.wait(2):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))

    threading.Thread(target=watch).start()
    out, err = process.communicate()
    ended.set()
    if process.returncode:
        sys.exit(err)
    return time.perf_counter() - started, peak / 2**30, out


def time_keepseg(file: Path, out: Path) -> Timing:
    command = [KEEPSEG, "run", file, "--out", out]
    seconds, gib, _ = timed(command, KEEPSEG_CACHE=f"{out}-cache")
    domains = len(json.loads(file.read_text())["domains"])
    runs = [result for result in load_results(out) if len(result.domains) == domains]
    return Timing(seconds, gib, sum(sum(r.steps) for r in runs), fmean(r.final for r in runs))


def time_peer(tool: str, python: str, file: Path) -> Timing:
    script = PEERS / ("with_avalanche.py" if tool == "avalanche" else "script.py")
    tuning, variables = (["--tuned"], ALLOCATOR) if tool == "tuned" else ([], QUIET)
    with tempfile.TemporaryDirectory() as out:
        seconds, gib, printed = timed([python, script, file, out, *tuning], **variables)
    runs = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    return Timing(seconds, gib, sum(r["steps"] for r in runs), fmean(r["final"] for r in runs))


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment with peers/requirements.txt")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--peers", nargs="*", choices=TOOLS, default=TOOLS)
    parser.add_argument("--precision", choices=["auto", "fp32"], default="auto")
    parser.add_argument("--length", type=float, default=1, help="a factor on the training steps")
    given = parser.parse_args()
    precision = resolve_precision(given.precision, torch.device("cpu"))

    def written(row: str) -> Path:
        file, document = scratch / f"{row}.json", experiment(row, scratch, given.length, precision)
        file.write_text(json.dumps({**document, "resources": {"gpus": 0}}))
        return file

    print(f"{len(os.sched_getaffinity(0))} cores, {precision}\n")
    print("| Work | Steps | Tool | Seconds | Ratio | Peak GiB | Final mIoU |")
    print("|---|---:|---|---:|---:|---:|---:|")
    for row in given.rows:
        file, out = written(row), scratch / ("grid" if row == "fifth" else row)
        if row == "fifth" and not out.exists():
            time_keepseg(written("grid"), out)
        ours = time_keepseg(file, out)
        for tool in ["keepseg", *given.peers]:
            timing = ours if tool == "keepseg" else time_peer(tool, given.python, file)
            if timing.steps != ours.steps:
                sys.exit(f"{row}: {tool} took {timing.steps} steps, and keepseg {ours.steps}")
            print(
                f"| {row} | {timing.steps:,} | {tool} | {timing.seconds:.0f} | "
                f"{timing.seconds / ours.seconds:.2f} | {timing.gib:.2f} | {timing.final:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
