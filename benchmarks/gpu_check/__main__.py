"""Does keepseg work on this machine's GPU? Each step runs through Ray, beside the CPU's answer.

    make gpu-check [DEVICE=cpu] [OPTIONS='--skip search']

It downloads nothing, and exits with 1 if a row fails. On `cpu`, the same steps run on a GPU that
is only declared to Ray.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from importlib import metadata
from pathlib import Path

from rich import box
from rich.table import Table

from actors.cluster import connect
from benchmarks.gpu_check import serving, training
from benchmarks.gpu_check.rows import Row, on_worker
from domains.errors import RunError
from orchestrator.console import say, stdout

STEPS = {
    "offline": training.offline,
    "online": training.online,
    "two trainers": training.two_trainers,
    "kill and resume": training.kill_and_resume,
    "out of memory": training.out_of_memory,
    "failed capture": training.failed_capture,
    "search": training.searches,
    "selection": serving.selection,
    "predict and export": serving.predict_and_export,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--skip", nargs="+", choices=STEPS, default=[])
    given, started = parser.parse_args(), time.monotonic()
    # One card, so that trainers have to share it. Declared, so that a missing one gets its cause.
    card = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0").split(",")[0]
    os.environ |= {
        "CUDA_VISIBLE_DEVICES": card,
        "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
        "KEEPSEG_PRETEND_GPU": "1" if given.device == "cpu" else "0",
        "HF_HUB_OFFLINE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    rows: list[tuple[str, Row]] = []
    with tempfile.TemporaryDirectory() as scratch, connect("local"):
        try:
            name = on_worker(_device_name, gpu=True)
        except RunError as error:
            say(f"{error}\nWithout a GPU, `make gpu-check DEVICE=cpu` runs the same steps.")
            return 1
        for step, check in (each for each in STEPS.items() if each[0] not in given.skip):
            say(f"== {step}")
            try:
                for row in check(Path(scratch), name):
                    rows.append((step, row))
            except Exception as error:  # the other steps may still tell something
                traceback.print_exc()
                rows.append((step, Row("", f"{error!r:.80}", "no error", passed=False)))

    table = Table("step", "case", name, "expected", "", box=box.SIMPLE_HEAD)
    for step, row in rows:
        table.add_row(step, row.case, row.found, row.expected, "ok" if row.passed else "FAILED")
    stdout.print(table)
    passed = sum(row.passed for _, row in rows)
    versions = ", ".join(f"{each} {metadata.version(each)}" for each in ("torch", "ray"))
    print(f"{passed} of {len(rows)} passed on {name} in {time.monotonic() - started:.0f} s", end="")
    print(f" (Python {sys.version.split()[0]}, {versions})")
    return int(passed < len(rows))


def _device_name() -> str:
    import torch

    from learning.models.devices import open_device

    return torch.cuda.get_device_name() if open_device(gpu=True).type == "cuda" else "cpu"


if __name__ == "__main__":
    sys.exit(main())
