"""Each run's record in the output folder: its settings, and the keys of its stages."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from domains.errors import redact
from domains.settings import SPLITS
from orchestrator.stages import Stage, ancestry, digest
from orchestrator.store import FORMAT, Store

if TYPE_CHECKING:
    from orchestrator.layout import Run

Record = dict[str, Any]


def make_record(run: Run, goals: list[Stage] | None = None) -> Record:
    """`goals` are the stages that the record keeps from being cleaned away: by default, all."""
    config = _redacted(run.config.model_dump(mode="json"))
    scores = [_keys(row) for row in run.scores]
    # The keys stand for the data's content, so a run keeps its name when its folders move.
    identity = digest([_without(config, "path", "start_from", "resources"), scores])[:8]
    method = re.sub(r"[^A-Za-z0-9+_-]+", "_", run.config.method.name)[:60]
    ranking, held = _keys([run.end.ranking, run.end.held])
    return {
        "format": FORMAT,
        "run": f"{method}-s{run.config.seed}-{identity}",
        "recorded": time.time(),
        "config": config,
        "domains": [column.name for column in run.columns],
        "carried": [c.learned.model_dump(mode="json") for c in run.columns if c.learned],
        "data": {name: _keys([c.splits.get(name) for c in run.columns]) for name in SPLITS},
        "trainings": _keys(run.trainings),
        "before": _keys(run.before),
        "scores": scores,
        "ranking": ranking,
        "held": held,
        "stages": _keys(ancestry(goals or run.goals)),
    }


def _keys(stages: Sequence[Stage | None]) -> list[str | None]:
    return [stage.key if stage else None for stage in stages]


def write_records(store: Store, records: list[Record]) -> None:
    """Add these runs. One with the same settings, made from files since edited, is replaced."""

    def settings(record: Record) -> str:
        return digest(_without(record["config"], "resources"))

    before = {record["run"]: record for record in read_records(store)}
    for record in records:
        old = before.pop(record["run"], None)
        if old is None or old["config"] != record["config"]:
            store.volume.write_json(f"runs/{record['run']}.json", record)
    current = set(map(settings, records))
    for name, record in before.items():
        if settings(record) in current:
            store.volume.remove(f"runs/{name}.json")


def read_records(store: Store, folder: str = "runs") -> list[Record]:
    """In the order that they were first asked for."""
    names = store.volume.json_names(folder)
    records = ((name, store.volume.read_json(f"{folder}/{name}.json")) for name in names)
    named = ({**record, "run": name} for name, record in records if record)
    return sorted(named, key=lambda record: record["recorded"])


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
