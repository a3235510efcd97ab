"""Domains whose folders have been deleted, as an output folder's records remember them."""

from dataclasses import dataclass

from domains.errors import InputError, redact
from domains.readers.scenes import GoneSplit, Split
from domains.settings import Domain
from domains.storage.files import list_files, locate
from orchestrator.results.provenance import address
from orchestrator.results.records import read_records
from orchestrator.stages import Stage
from orchestrator.store import Store


@dataclass(frozen=True)
class StoredData:
    """What planning may use of an output folder."""

    store: Store

    def has(self, stage: Stage) -> bool:
        """Whether the stage is finished."""
        return bool(self.store.marker(stage.key))

    def splits(
        self, domain: Domain, classes: tuple[str, ...], seed: int, wanted: tuple[str, ...]
    ) -> dict[str, Split]:
        """The splits that the latest runs read with these settings, if the folder has gone."""
        store = self.store
        if not (store.exists and domain.path and _is_gone(domain)):
            return {}
        found: dict[str, Split] = {}
        for record in sorted(read_records(store), key=lambda record: -record["recorded"]):
            config = record["config"]
            own = (
                d["name"]
                for d in config["domains"]
                if _reading(d) == _reading(domain.model_dump(mode="json"))
            )
            name = next(
                (name for name in own if name in record["domains"][len(record["carried"]) :]), None
            )
            if name and (config["classes"], config["data_seed"]) == (list(classes), seed):
                keys = {
                    split: record["data"][split][record["domains"].index(name)] for split in wanted
                }
                markers = {split: store.marker(key) for split, key in keys.items() if key}
                splits = {
                    split: GoneSplit.of(
                        split, domain, classes, marker["settings"]["split"], marker["facts"]
                    )
                    for split, marker in markers.items()
                    if marker
                }
                if "train" in splits and (
                    not found or splits["train"].fingerprint == found["train"].fingerprint
                ):
                    found = splits | found
        return found


def _reading(settings: dict[str, object]) -> str:
    return address(settings | {"name": None, "stride": None, "path": redact(str(settings["path"]))})


def _is_gone(domain: Domain) -> bool:
    assert domain.path
    if not isinstance(domain.path, str) and not domain.path.exists():
        return True
    try:
        return not list_files(locate(domain.path))
    except InputError as error:
        return isinstance(error.__context__, FileNotFoundError)
