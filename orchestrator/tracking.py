"""Logging finished runs to MLflow. A tracker's outage never fails a run."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from domains.errors import InputError, redact
from orchestrator.console import say
from orchestrator.experiment.config import Tracking
from orchestrator.report import REPORT
from orchestrator.results import tables
from orchestrator.results.record_format import Record
from orchestrator.results.result import Result
from orchestrator.store import Store

# By default its client reports to its makers, and retries a dead server for minutes.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_RUN_TAG, _LONGEST_KEY, _LONGEST_VALUE = "keepseg.run", 240, 500


def check_tracking(tracking: Tracking) -> None:
    """Raise InputError if the tracker's client is not installed."""
    if tracking.mlflow and not find_spec("mlflow"):
        raise InputError("tracking.mlflow needs MLflow's client: pip install mlflow-skinny")


def track(
    tracking: Tracking, store: Store, records: Sequence[Record], results: Sequence[Result]
) -> None:
    """Log each of these runs that the tracker does not have yet."""
    if not (tracking.mlflow and results):
        return
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        _log_all(tracking, store, {record["run"]: record for record in records}, results)
    except Exception as error:  # its client raises many kinds, as do the stores behind it
        cause = f"{tracking.mlflow} could not be logged to ({redact(str(error)):.200})."
        say(f"{redact(cause)} The runs are safe. Give the same command later, and they are logged.")


def _log_all(
    tracking: Tracking, store: Store, records: dict[str, Record], results: Sequence[Result]
) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(tracking.mlflow)
    name = tracking.experiment or results[0].config["name"] or "keepseg"
    known = client.get_experiment_by_name(name)
    experiment = known.experiment_id if known else client.create_experiment(name)
    for result in results:
        earlier = client.search_runs([experiment], f"tags.`{_RUN_TAG}` = '{result.run}'")
        if any(each.info.status == "FINISHED" for each in earlier):
            continue
        for cut_off in earlier:
            client.delete_run(cut_off.info.run_id)
        run = client.create_run(
            experiment, tags={_RUN_TAG: result.run}, run_name=result.run
        ).info.run_id
        now, settings = (
            int(1000 * time.time()),
            tables.settings_of(result) | {"seed": str(result.seed)},
        )
        metrics = {
            (_key(k), step): v for k, step, v in _metrics(store, records[result.run], result)
        }
        client.log_batch(
            run,
            [
                Metric(key, value, now, step)
                for (key, step), value in metrics.items()
                if value is not None
            ],
            [
                Param(k, v[:_LONGEST_VALUE])
                for k, v in {_key(k): v for k, v in settings.items()}.items()
            ],
        )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "matrix.csv").write_text(
                tables.to_csv(tables.matrix([result], every_column=False)), "utf-8"
            )
            if report := store.volume.read(REPORT):
                Path(folder, REPORT).write_bytes(report)
            client.log_artifacts(run, folder)
        client.set_terminated(run)


def _metrics(store: Store, record: Record, result: Result) -> Iterator[tuple[str, int, Any]]:
    """Each metric's name, step and value. A score's step is its stage."""
    for name in ("final", "aia", "bwt", "seconds"):
        yield name, 0, getattr(result, name)
    for stage, row in enumerate(result.matrix):
        yield from (
            (f"score/{name}", stage, cell) for name, cell in zip(result.domains, row, strict=True)
        )
        yield "memory", stage, result.memory[stage]
    for name, fact in (("loss", "losses"), ("validation", "validation")):
        points = (point for key in record["trainings"] for point in store.facts(key).get(fact, ()))
        yield from ((name, step, point) for step, point in enumerate(points))


def _key(name: str) -> str:
    """MLflow takes few characters in a name, and none that reads as a path upwards."""
    return re.sub(r"[^\w./ -]|\.(?=[./]|$)|(?<=/)[./]|/$", "_", name)[:_LONGEST_KEY]
