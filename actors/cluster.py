"""Joining a Ray cluster, or starting a private one that never leaves this machine."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import ray
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from domains.errors import InputError

# Ray puts the working folder first on its workers' import path, where a user's own selection.py or
# learning.py would stand in for ours.
_NEUTRAL = "/"
_LOOPBACK = "127.0.0.1"
_RAYLET_SECONDS = 3.0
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
# The autoscaler's and the dashboard's programs, which `ray.init` always starts. A private Ray has
# no use for them, and they hold 140 MiB and delay its end by a second.
_UNUSED = "/monitor.py", "/dashboard.py"

_private = False


@contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """Use the Ray that this process has, the one at `address` or $RAY_ADDRESS, or a private one."""
    if ray.is_initialized():
        yield
        return
    address = _resolved(address)
    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address == "local":
            _start(stack)
        else:
            stack.callback(ray.shutdown)
            _join(address)
            # A node that joins on the same disk deletes a job's folder, and unpacks it again.
            if ray.get_runtime_context().runtime_env.get("working_dir"):
                stack.enter_context(chdir(_NEUTRAL))
        # Ray has put its own handler in front, which answers a plain `kill` with a stack dump.
        if callable(on_terminate) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)
        yield


def would_start(address: str | None) -> bool:
    """Whether `connect` would start a private Ray."""
    return not ray.is_initialized() and _resolved(address) == "local"


def _resolved(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS") or "local"


def is_private() -> bool:
    """Whether the Ray in use is one that `connect` started, and so one that no node will join."""
    return _private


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
        # This process's Ray read the loopback setting when it was imported, and perhaps a token.
        stack.callback(setattr, ray.util, "get_node_ip_address", ray.util.get_node_ip_address)
        ray.util.get_node_ip_address = lambda address=None: _LOOPBACK
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(_stop, home)
        yield home


def _start(stack: ExitStack) -> None:
    global _private
    home = stack.enter_context(private_environment())
    real_home = str(Path.home())
    with environment({"HOME": str(home)}), chdir(_NEUTRAL):
        ray.init(
            "local",
            num_cpus=_allotted_cpus(),
            num_gpus=0 if sys.platform == "darwin" else None,  # Ray counts Apple's, with no CUDA
            include_dashboard=False,
            logging_level=logging.ERROR,
            # Workers need the user's model cache and storage credentials.
            runtime_env={"env_vars": {"HOME": real_home}},
        )
    for child, words in _started_with(home):
        if any(word.endswith(_UNUSED) for word in words):
            with suppress(psutil.Error):
                child.kill()
                child.wait()
    _private = True
    stack.callback(_forget)


def _forget() -> None:
    global _private
    _private = False


def _allotted_cpus() -> int | None:
    """The number of cores that this process may use, or None if Ray can count them itself.

    Ray sees a container's quota, but not the cores that Slurm or taskset leaves this process.
    """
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
            _check_is_node(address, head.port or 6379)
        with chdir(_NEUTRAL):
            ray.init(address, logging_level=logging.ERROR)
    except InputError:
        raise
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"--address {address}: cannot join a Ray cluster there ({error}). Check the address "
            "and RAY_AUTH_TOKEN, or leave --address out to run on this machine."
        ) from error


def _check_is_node(address: str, port: int) -> None:
    """Raise InputError unless this machine is a node of the cluster on that port.

    A driver works through a raylet on its own machine. Ray would look for one for a minute.
    """
    deadline = time.monotonic() + _RAYLET_SECONDS  # it may have been started a moment ago
    while time.monotonic() < deadline:
        for process in psutil.process_iter(["name", "cmdline"]):
            words = process.info["cmdline"] or [] if process.info["name"] == "raylet" else []
            if any(w.startswith("--gcs-address=") and w.endswith(f":{port}") for w in words):
                return
        time.sleep(0.5)
    raise InputError(
        f"--address {address}: this machine is not one of that cluster's nodes, or that is not "
        "Ray's own port (6379 by default). Only a node can drive a cluster. From elsewhere, or "
        "with the dashboard's port, use `keepseg submit --address http://HEAD:8265`."
    )


def _started_with(home: Path) -> Iterator[tuple[psutil.Process, list[str]]]:
    """This process's children that were started with this `home`, and their command lines."""
    for child in psutil.Process().children():
        try:
            words = child.cmdline()
        except psutil.Error:
            continue
        if any(str(home) in word for word in words):
            yield child, words


def _stop(home: Path) -> None:
    """Shut Ray down, and kill this process's children that were started with this `home`.

    Ray's shutdown misses workers in the middle of a call, and a start that was interrupted.
    """
    started = []
    for child, _ in _started_with(home):
        with suppress(psutil.Error):
            started += [child, *child.children(recursive=True)]
    try:
        ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.Error):
                process.kill()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables inside the block, and restore the old values after it."""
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
