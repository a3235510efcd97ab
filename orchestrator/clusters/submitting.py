"""`submit`: an experiment, and the user's own parts, as a job on a Ray cluster."""

import asyncio
import logging
import os
import shlex
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from domains.code import Code
from domains.errors import InputError, RunError, redact
from learning.method import PARTS
from orchestrator.experiment import Experiment
from orchestrator.experiment.config import Config
from orchestrator.experiment.document import to_yaml


class SubmittedJob:
    """A submitted job. It carries on whether or not anyone follows it."""

    def __init__(self, client: JobSubmissionClient, name: str) -> None:
        self.client, self.name = client, name

    def follow(self) -> int:
        """Copy its log to standard output until it ends, and return its exit status."""

        async def copy() -> None:
            async for text in self.client.tail_job_logs(self.name):
                print(text, end="", flush=True)

        with _explaining("the cluster"):
            while True:
                asyncio.run(copy())
                info = self.client.get_job_info(self.name)
                if info.status.is_terminal():
                    break
        if info.status == JobStatus.SUCCEEDED:
            return 0
        if not info.driver_exit_code or info.driver_exit_code < 0:
            print(f"The job {info.status.lower()}: {info.message}", file=sys.stderr)
            return 1
        return info.driver_exit_code


def submit(
    experiment: Experiment, out: str, address: str, command: Sequence[str] = ("run",)
) -> SubmittedJob:
    """Start `keepseg run` or `keepseg search` on the cluster whose dashboard is at `address`."""
    if "://" not in out and not Path(out).is_absolute():
        raise InputError(
            f"--out {out} would lie in the job's temporary folder, and be lost with it. Give an "
            "object store's URI, or an absolute path on a disk that all the nodes share."
        )
    document = to_yaml({k: v for k, v in experiment.portable().items() if k != "modules"})
    if redact(out + " " + document) != out + " " + document:
        raise InputError(
            "A URI holds credentials, which the cluster's dashboard and logs would show. Remove "
            "them, and give the nodes a role or their own credentials."
        )
    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"--address {address}: give the dashboard's URL, such as http://127.0.0.1:8265."
        )
    # This machine's scripts come last, for a cluster that shares its disk but not its PATH.
    path = f'PATH="$PATH":{shlex.quote(sysconfig.get_path("scripts"))}'
    entrypoint = shlex.join(["keepseg", *command, "experiment.yaml", "--out", out])
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, _explaining(address):
        Path(scratch, "experiment.yaml").write_text(document, encoding="utf-8")
        for name, source in _own_modules(experiment).items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_text(source, encoding="utf-8")
        token = os.environ.get("RAY_AUTH_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else None
        client = JobSubmissionClient(address, headers=headers)
        name = client.submit_job(
            entrypoint=f"{path} {entrypoint}", runtime_env={"working_dir": scratch}
        )
    return SubmittedJob(client, name)


def _own_modules(experiment: Experiment) -> dict[str, str]:
    """The text of each module that a run or a search's choice may need, by its file's name."""
    configs: list[Config] = list(experiment.runs)
    for key, distribution in (experiment.search.space or {}).items():
        configs += [experiment.at({key: choice}) for choice in distribution.choice or ()]
    parts: list[Any] = [getattr(config.method, slot) for config in configs for slot in PARTS]
    parts += [config.pretrain.simulator for config in configs if config.pretrain]
    files = {}
    settings = {part.target: "method" for part in parts if part}
    settings |= {target: "modules" for config in configs for target in config.own_code}
    for target, setting in settings.items():
        code = Code.find(target, {}, experiment.modules, setting)
        for module, source in code.sources.items():
            ending = "/__init__.py" if code.files[module].name == "__init__.py" else ".py"
            files[module.replace(".", "/") + ending] = source
    return files


@contextmanager
def _explaining(address: str) -> Iterator[None]:
    try:
        yield
    except AuthenticationError:
        raise InputError(
            f"{address} refused the token, or got none. Set RAY_AUTH_TOKEN to the cluster's: "
            "`ray get-auth-token` prints it on the head."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot reach {redact(address)} ({type(error).__name__}). Check the address. "
            "`ray dashboard cluster.yaml` forwards the dashboard to this machine."
        ) from None
    except RuntimeError as error:
        raise RunError(f"{redact(address)} did not take the request: {error}") from None
