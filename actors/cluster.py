"""Joining a Ray cluster, or starting a private one that never leaves this machine."""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from domains.errors import InputError

# Ray puts the working folder first on its workers' import path, where a user's own selection.py or
# learning.py would stand in for ours.
_NEUTRAL = "/"
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # else Ray reports that reports are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else `uv run` has Ray rebuild the environment
    "RAY_AUTH_MODE": "token",
    # Spare workers would start with the private home, and so could never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


@contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """Use the Ray that this process has, the one at `address` or $RAY_ADDRESS, or a private one."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address == "local":
            _start(stack)
        else:
            stack.callback(ray.shutdown)
            _join(address)
        # Ray has put its own handler in front, which answers a plain `kill` with a stack dump.
        if callable(on_terminate) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)
        yield


@contextmanager
def private_environment() -> Iterator[Path]:
    """Settings for a Ray head that stays on loopback. Yields the home to start it with.

    A head asks three cloud metadata addresses who hosts it, even with usage statistics off, unless
    its home holds a cluster file. The question comes from a child process, at a time of its own, so
    that home must outlive every process that was started here.
    """
    with ExitStack() as stack:
        # Short, because the paths of Ray's sockets overflow under a long one.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ks", dir="/tmp")))
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        token = secrets.token_hex(32)
        stack.enter_context(
            environment({**_PRIVATE, "RAY_AUTH_TOKEN": token, "RAY_TMPDIR": str(home)})
        )
        # Ray reads these two once in a process, perhaps before now.
        stack.callback(
            setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER
        )
        ray_constants.ENABLE_RAY_CLUSTER = False
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(_stop, home)
        yield home


def _start(stack: ExitStack) -> None:
    home = stack.enter_context(private_environment())
    real_home = str(Path.home())
    with environment({"HOME": str(home)}), chdir(_NEUTRAL):
        ray.init(
            "local",
            num_cpus=_allotted_cpus(),
            include_dashboard=False,
            logging_level=logging.ERROR,
            # Workers need the user's model cache and storage credentials.
            runtime_env={"env_vars": {"HOME": real_home}},
        )


def _allotted_cpus() -> int | None:
    """Ray sees a container's quota, but not the cores that Slurm or taskset leaves this process."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return allowed if allowed != os.cpu_count() else None


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address {address}: give the head's host:port, or 'auto' on one of the cluster's "
            "nodes. To reach a cluster by its dashboard's URL, use `keepseg submit`."
        )
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 6379), timeout=10).close()
        with chdir(_NEUTRAL):
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"--address {address}: cannot join a Ray cluster there ({error}). Check the address "
            "and RAY_AUTH_TOKEN, or leave --address out to run on this machine."
        ) from error


def _stop(home: Path) -> None:
    """Ray's shutdown misses workers in the middle of a call, and a start that was interrupted."""
    started = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(str(home) in word for word in child.cmdline()):
                started += [child, *child.children(recursive=True)]
    try:
        ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
