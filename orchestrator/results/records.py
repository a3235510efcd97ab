"""Each run's record in the output folder: its settings, and the keys of its stages."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from domains.errors import InputError, redact
from domains.settings import SPLITS
from orchestrator.results.named_files import check_unchanged, named_files
from orchestrator.results.provenance import Provenance, address
from orchestrator.results.record_format import Record, StoredRecord
from orchestrator.stages import Stage, ancestry, digest
from orchestrator.store import FORMAT, Store

if TYPE_CHECKING:
    from orchestrator.planning.builder import Run

_NAMES = {"runs": re.compile(r"[\w+-]+-s\d+-[0-9a-f]{8}"), "trials": re.compile(r"\d+")}


def make_record(run: Run, goals: list[Stage] | None = None) -> Record:
    """Return a run's record: its name, its settings with no credentials, and its stages' keys.

    `goals` are the stages that the record keeps from being cleaned away: by default, all.
    """
    config = _redacted(run.config.model_dump(mode="json"))
    scores = [_keys(row) for row in run.scores]
    # The keys stand for the data's content, so a run keeps its name when its folders move.
    identity = digest([_without(config, "path", "start_from", "resources"), scores])[:8]
    method = re.sub(r"[^A-Za-z0-9+_-]+", "_", run.config.method.name)[:60]
    ranking, held = _keys([run.end.ranking, run.end.held])
    stages = ancestry(goals or run.goals)
    named, folder = named_files(stages), getattr(run.trainings[0].blueprint.code, "folder", None)
    return {
        "format": FORMAT,
        "run": f"{method}-s{run.config.seed}-{identity}",
        "recorded": time.time(),
        "config": config,
        "domains": [domain.name for domain in run.columns],
        "carried": [d.learned.model_dump(mode="json") for d in run.columns if d.learned],
        "data": {name: _keys([d.splits.get(name) for d in run.columns]) for name in SPLITS},
        "trainings": _keys(run.trainings),
        "before": _keys(run.before),
        "scores": scores,
        "ranking": ranking,
        "held": held,
        "stages": _keys(stages),
        **({"compressed": _keys(run.compressed)} if run.compressed else {}),
        **({"modules": str(folder)} if folder else {}),
        **({"named": named} if named else {}),
    }


def _keys(stages: Sequence[Stage | None]) -> list[str | None]:
    return [stage.key if stage else None for stage in stages]


def write_records(store: Store, records: list[Record]) -> None:
    """Store these records. An older one with the same settings, from files since edited, goes."""

    def settings(record: Record) -> str:
        return address(_without(record["config"], "resources"))

    check_named_files(store, records)
    stored = read_records(store, rewritten={record["run"] for record in records})
    before = {record["run"]: record for record in stored}
    superseded = Provenance(store).superseded(stored)
    request = digest([record["run"] for record in records])[:12]
    names = {record["run"] for record in records}
    others = [record for record in stored if record["run"] not in names]
    for place, record in enumerate(records):
        # The name leaves out what no score reads, such as a validation split with no patience.
        then = before.pop(record["run"], record)
        old = {} if then is record else then | {"recorded": record["recorded"]}
        old.pop("asked", None)
        if old != record or record["run"] in superseded or was_moved_on_from(then, others):
            asked = {"asked": [request, place]}
            store.volume.write_json(f"runs/{record['run']}.json", record | asked)
    current = set(map(settings, records))
    for name, record in before.items():
        if settings(record) in current:
            store.volume.remove(f"runs/{name}.json")


def was_moved_on_from(record: Record, others: Iterable[Record]) -> bool:
    """Whether a later command asked for the same run with domains appended, or taken off."""

    def replaces(other: Record) -> bool:
        short, long = sorted((record["trainings"], other["trainings"]), key=len)
        return (
            short == long[: len(short)] != long
            and other["recorded"] > record["recorded"]
            and other.get("asked", [1])[0] != record.get("asked", [2])[0]
            and all(other["config"][key] == record["config"][key] for key in ("method", "score_on"))
        )

    return any(map(replaces, others))


def check_named_files(store: Store, records: list[Record]) -> None:
    """Raise InputError if a file that these runs' parts know by name has changed under a stage."""
    if any("named" in record for record in records):
        runs = read_records(store, rewritten={record["run"] for record in records})
        check_unchanged(store, records, runs + read_records(store, "trials"))


def read_records(
    store: Store, folder: str = "runs", rewritten: Collection[str] = ()
) -> list[Record]:
    """Read the records in `runs` or `trials`, in the order asked for. Other files are skipped.

    Raises:
        InputError: For a damaged record, unless it is about to be `rewritten`. To pass over one
            would hide its run, and let `clean` delete its stages.
    """
    records = []
    for name in store.volume.json_names(folder):
        file = f"{folder}/{name}.json"
        try:
            if (content := store.volume.read(file)) is not None:
                StoredRecord.model_validate_json(content)
                records.append({**json.loads(content), "run": name})
        except (ValidationError, PermissionError) as error:
            if _NAMES[folder].fullmatch(name) and name not in rewritten:
                raise InputError(
                    f"{store.volume}/{file} is damaged or unreadable ({_cause(error)}). Delete it. "
                    "If you still want that run, give its command again: its stages are kept."
                ) from None
    return _as_asked(records)


def _as_asked(records: list[Record]) -> list[Record]:
    """Sort records by their request, the oldest first, and within a request by its own order.

    Times cannot give that order: two commands with one request may each write some of its records.
    """
    requests: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda record: record["recorded"]):
        requests.setdefault(record.get("asked", [record["run"]])[0], []).append(record)
    return [
        record
        for request in requests.values()
        for record in sorted(request, key=lambda record: record.get("asked", []))
    ]


def stages_of(records: list[Record]) -> set[str]:
    """The keys of all the stages that these records keep."""
    return {key for record in records for key in record["stages"]}


def _cause(error: ValidationError | PermissionError) -> str:
    if isinstance(error, PermissionError):
        return error.strerror or str(error)
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


def _without(value: Any, *names: str) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, *names) for key, item in value.items() if key not in names}
    return [_without(item, *names) for item in value] if isinstance(value, list) else value


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_redacted, value))
    return redact(value) if isinstance(value, str) else value
