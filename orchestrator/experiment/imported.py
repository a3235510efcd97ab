"""The experiment file of an import, in which `domains` are the old ones, and may be absent."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from domains.errors import InputError
from domains.settings import Domain
from orchestrator.experiment import Experiment, overridden
from orchestrator.experiment.document import Document, read_document
from orchestrator.store.bundle import LearnedDomain
from orchestrator.validation import validate

_READING = {"name", "scale", "bands", "nodata", "range"}
_STAND_IN = [{"name": "none", "format": "synthetic"}]  # since an experiment needs a domain


@dataclass(frozen=True)
class ImportFile:
    """What the user says of a model that was trained elsewhere."""

    experiment: Experiment
    unseen: tuple[LearnedDomain, ...]
    """If no old data is at hand, how the model's scenes are read."""
    has_size: bool
    """Whether it gives `patch.size`."""


def read_import_file(
    file: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Iterable[str],
    stated: Document,
    with_memory: bool,
) -> ImportFile:
    """Read a file or its content. `stated` is what the checkpoint says of the `model` section."""
    if isinstance(file, Mapping):
        document, folder = dict(file), Path()
    else:
        document, folder = read_document(Path(file)), Path(file).parent
    document = overridden(document, overrides)
    for key in filter(document.get, ("grid", "pretrain", "start_from")):
        raise InputError(f"{key}: an import is of one model, which has been trained. Remove it.")
    domains = document.get("domains") or [{"name": "imported"}]
    unseen = [each for each in domains if _lacks_data(each)] if isinstance(domains, list) else []
    if unseen and len(unseen) < len(domains):
        raise InputError("domains: give each one its `path`, or list only those that are at hand.")
    if unseen and with_memory:
        raise InputError("--with-memory needs the old data. Give it as `domains`.")
    filled = {
        "method": document.get("method") or ("keep" if with_memory else "experts"),
        "model": _model(document.get("model") or {}, stated),
        "domains": _STAND_IN if unseen else domains,
    }
    experiment = Experiment(document | filled, folder)
    if experiment.config.method.baseline == "single":
        raise InputError("method: 'single' begins from new weights. Name another.")
    return ImportFile(
        experiment, tuple(map(_unseen, unseen)), "size" in (document.get("patch") or {})
    )


def _model(given: Any, stated: Document) -> Any:
    if not isinstance(given, dict):
        return given
    if given.keys() & {"arch", "encoder"}:
        return {key: stated[key] for key in stated.keys() & {"mean", "std"}} | given
    if "arch" not in stated:
        raise InputError(
            "model: say what the weights are of, as an smp `arch` and `encoder`, or as "
            "`arch: module:function` for a function of yours that builds the model."
        )
    return stated | given


def _lacks_data(domain: Any) -> bool:
    return isinstance(domain, dict) and domain.keys().isdisjoint({"path", "format"})


def _unseen(given: dict[str, Any]) -> LearnedDomain:
    domain = validate(Domain, given | {"path": "."}, "domains")
    return LearnedDomain(**domain.model_dump(include=_READING))
