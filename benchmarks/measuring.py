"""A command's time from its start to its end, and the memory of all its processes."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

KEEPSEG = Path(sys.executable).with_name("keepseg")


class Measured(NamedTuple):
    seconds: float
    gib: float
    """The most that its processes held together (PSS), looked at every two seconds."""
    printed: str


def measure(command: list, status: int = 0, **variables: str) -> Measured:
    started, peak, ended = time.perf_counter(), 0, threading.Event()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = psutil.Popen(command, env=os.environ | variables, text=True, **pipes)

    def watch() -> None:
        nonlocal peak
        while not ended.wait(2):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(map(_held, family)))

    threading.Thread(target=watch).start()
    try:
        out, err = process.communicate()
    finally:
        ended.set()
    if process.returncode != status:
        sys.exit(err)
    return Measured(time.perf_counter() - started, peak / 2**30, out)


def _held(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0
