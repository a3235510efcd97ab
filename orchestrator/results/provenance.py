"""The data and code that a run was made from, and which runs a later edit has superseded.

A record names its inputs, by path or by `module:Class`, and its stages' markers tell what those
held at the time. Where two records have one name for different contents, the later one is current.
A split's hash covers how it is read too, so for a folder read in several ways, the disk decides.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from domains.errors import InputError
from domains.settings import SPLITS, Domain
from learning.settings import Model
from orchestrator.results.record_format import Record
from orchestrator.stages import Carried, Prepare, PrepareFrames, TrainOffline, TrainOnline, digest
from orchestrator.store import Store

_KEY = re.compile(r'"([a-z]+)-[0-9a-f]{32}"')
_READ_FROM_FILES = tuple(f"{stage.kind}-" for stage in (Prepare, PrepareFrames, Carried))
_TRAINED = tuple(f"{stage.kind}-" for stage in (TrainOffline, TrainOnline))
_VERSIONS = range(1, 100)


class Input(NamedTuple):
    """Something that a run read."""

    description: str
    """For the user: "the val split of 'north'"."""
    address: str
    """The settings that say where it is and how it is read."""
    has_pixels: bool = False


class Provenance:
    """Reads runs' inputs from a store. An input whose stage has gone is left out."""

    def __init__(self, store: Store) -> None:
        self._store, self._marked = store, store.keys()
        self._recipes: dict[str, str] = {}

    def superseded(self, records: Sequence[Record]) -> dict[str, list[Input]]:
        """Map each superseded run to its inputs that held something else for a later record."""
        ordered = sorted(records, key=lambda record: record["recorded"])
        inputs = {record["run"]: dict(self._inputs(record)) for record in ordered}
        latest = {name: content for found in inputs.values() for name, content in found.items()}
        latest |= _on_disk(ordered)
        changed = {
            run: [name for name, content in found.items() if content != latest[name]]
            for run, found in inputs.items()
        }
        return {run: names for run, names in changed.items() if names}

    def fingerprint(self, record: Record) -> str:
        """A hash that runs of one setting share if only their seeds differ."""
        files = sorted(key for key in record["stages"] if key.startswith(_READ_FROM_FILES))
        recipes = list(map(self._recipe, self._seeded(record)))
        return digest([record["data"], files, recipes])[:12]

    def weights(self, record: Record) -> str | None:
        """The hash of the file of weights that a run began from, if it began from one."""
        files = (self._settings(key).get("weights_file") for key in self._seeded(record))
        return next((file["sha256"] for file in files if file), None)

    def _seeded(self, record: Record) -> list[str]:
        """Stages that between them name all the code and weights of a run, pre-training's too."""
        rendered = [key for key in record["stages"] if key.startswith("render-")]
        pretrained = self._settings(record["trainings"][0]).get("start") if rendered else None
        keys = [*rendered, pretrained, *record["trainings"], record["ranking"], record["held"]]
        return list(filter(None, [*keys, *record["scores"][-1]]))

    def _recipe(self, key: str) -> str:
        """All that the stage's key was made of, bar its seed and its parents."""
        if key not in self._recipes:
            settings, hashed = self._settings(key), key.partition("-")[2]
            # A marker does not give the version of the stage's logic, but only one fits its key.
            version = next((v for v in _VERSIONS if digest([v, settings]).startswith(hashed)), None)
            text = json.dumps({**settings, "seed": None}, sort_keys=True)
            self._recipes[key] = digest([version, _KEY.sub(r'"\1"', text)])
        return self._recipes[key]

    def _inputs(self, record: Record) -> Iterator[tuple[Input, Any]]:
        config, carried = record["config"], len(record["carried"])
        reading = config["classes"], config["data_seed"]
        domains = {domain["name"]: domain for domain in config["domains"]}
        for split in SPLITS:
            keys = record["data"][split][carried:]
            for name, key in zip(record["domains"][carried:], keys, strict=True):
                # The split's own hash, since its stage's key changes with the size of a patch.
                if content := self._settings(key).get("split"):
                    yield _split_input(config, domains[name], split), content

        first = self._settings(record["trainings"][0])
        if config["start_from"] and first:
            pieces = [record["data"][split][:carried] for split in SPLITS]
            where = address([config["start_from"], record["domains"]])
            yield Input("the bundle", where, True), [first["start"], pieces]

        if weights := self.weights(record):
            file = _weights_file(config)
            yield Input(f"the weights file {file}", file), weights

        simulation = first.get("simulation") or {}
        ranking = self._settings(record["ranking"]).get("ranking") or record["ranking"]
        codes = (
            (self._settings(ranking) or first).get("memory"),
            first.get("architecture"),
            self._settings(record["held"]).get("regularizer"),
            simulation.get("code"),
        )
        for code in filter(None, codes):
            yield Input(f"the code of {code['target']}", code["target"]), code["sources"]
        if recordings := simulation.get("recordings"):
            where = address([config["method"]["simulator"]["options"], reading])
            yield Input("the recorded frames", where), recordings

        if all(map(self._settings, self._seeded(record))):
            where = address({**config, "seed": None, "resources": None})
            yield Input("its data or code", where), self.fingerprint(record)

    def _settings(self, key: str | None) -> dict[str, Any]:
        if key not in self._marked:
            return {}
        marker = self._store.marker(key) or self._store.written(key)
        return marker["settings"] if marker else {}


def _weights_file(config: dict[str, Any]) -> str:
    with suppress(ValueError, LookupError):  # a damaged record
        return os.path.realpath(Model(**config["model"]).split_off_file()[1] or "")
    return ""


def _split_input(config: dict[str, Any], domain: dict[str, Any], split: str) -> Input:
    where = address([{**domain, "stride": None}, [config["classes"], config["data_seed"]]])
    return Input(f"the {split} split of '{domain['name']}'", where, True)


def _on_disk(records: Sequence[Record]) -> dict[Input, str]:
    """What splits hold now, in each local folder that several commands read in several ways.

    Their stored hashes differ whether or not the files did. A folder that has gone tells nothing.
    """
    ways: dict[str, dict[Input, tuple[dict[str, Any], dict[str, Any]]]] = {}
    requests: dict[str, set[str]] = {}
    for record in records:
        config = record["config"]
        for domain in (each for each in config["domains"] if each["name"] in record["domains"]):
            if isinstance(path := domain.get("path"), str) and "://" not in path:
                place = os.path.realpath(path)
                ways.setdefault(place, {})[_split_input(config, domain, "train")] = config, domain
                requests.setdefault(place, set()).add(record.get("asked", [record["run"]])[0])
    found: dict[Input, str] = {}
    for place in (place for place in ways if len(ways[place]) > 1 and len(requests[place]) > 1):
        from domains.discovery.splits import search_splits

        for config, domain in ways[place].values():
            with suppress(InputError, OSError, ValueError):
                classes, seed = config["classes"], config["data_seed"]
                splits, _ = search_splits(Domain(**domain), classes, data_seed=seed)
                found |= {_split_input(config, domain, n): s.fingerprint for n, s in splits.items()}
    return found


def began_from_hub(store: Store, records: Iterable[Record], weights: dict[str, Any]) -> bool:
    """Whether a finished stage of these records began from these weights, fetched by their name.

    `weights` are the settings of a `Pretrained` stage.
    """

    def began(settings: dict[str, Any]) -> bool:
        blueprint = settings.get("blueprint", {})
        model = {name: blueprint.get("model", {}).get(name) for name in weights["model"]}
        alike = (model, blueprint.get("bands")) == (weights["model"], weights["bands"])
        return alike and not (settings.get("start") or settings.get("weights_file"))

    if weights.get("file"):
        return False
    keys = {key for record in records for key in record["stages"] if key.startswith(_TRAINED)}
    return any(began(marker["settings"]) for marker in map(store.written, keys) if marker)


def address(settings: Any) -> str:
    """A hash of settings, in which one that is null counts as one that is absent."""
    text = json.dumps(settings)
    return digest(
        json.loads(text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if v is not None})
    )
