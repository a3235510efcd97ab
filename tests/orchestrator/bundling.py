"""Bundles with no ONNX model, which takes seconds to trace."""

from contextlib import contextmanager
from unittest.mock import patch

from learning.models.onnx import Signature
from orchestrator import Experiment, export, run
from orchestrator.results.records import read_records
from orchestrator.store import Store


def _write(*arguments):
    arguments[-1].write_bytes(b"")
    return Signature("image", "logits", True, 1)


@contextmanager
def without_onnx():
    with (
        patch("learning.models.onnx.write_onnx", _write),
        patch("learning.experts.onnx.write_experts", _write),
    ):
        yield


def export_quickly(*arguments, **options):
    with without_onnx():
        return export(*arguments, **options)


def carry_on(bundle, domains, out, **settings):
    resources = {"cpus": 1, "gpus": 0}
    document = {"start_from": str(bundle), "domains": domains, "resources": resources, **settings}
    (result,) = run(Experiment(document, out.parent), out)
    return result


def last_weights(out, result):
    """The hash of a run's last file of weights."""
    store = Store(out)
    (record,) = (each for each in read_records(store) if each["run"] == result.run)
    return store.finished(record["trainings"][-1])["files"]["weights.safetensors"]["sha256"]
