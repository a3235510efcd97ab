"""Domains whose folders have been deleted, as an output folder's records remember them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from domains.errors import InputError, redact
from domains.readers.scenes import GoneSplit, Split
from domains.settings import Domain
from domains.storage.files import list_files, locate
from orchestrator.results.provenance import address
from orchestrator.results.record_format import Record
from orchestrator.results.records import read_records
from orchestrator.stages import Stage
from orchestrator.store import Store

_Classes = tuple[tuple[str, ...], tuple[int, ...]]
"""The classes that a domain is read with, and the numbers of those that it covers."""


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
        for record, name, then in self._readings(domain):
            if (then, record["config"]["data_seed"]) == (_classes(domain, classes), seed):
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

    def fewer_classes(self, domain: Domain, classes: tuple[str, ...]) -> tuple[str, ...]:
        """The first of these classes, if the domain has been learned with only those."""
        lists = [read for *_, (read, _) in self._readings(domain)] if self.store.exists else []
        fewer = (read for read in lists if read == classes[: len(read)])
        return () if classes in lists else next(fewer, ())

    def _readings(self, domain: Domain) -> Iterator[tuple[Record, str, _Classes]]:
        """The runs that read the same files in the same way, but for classes: the latest first."""
        reading = _reading(domain.model_dump(mode="json"))
        for record in self._records:
            own, config = record["domains"][len(record["carried"]) :], record["config"]
            for each in config["domains"]:
                if each["name"] in own and _reading(each) == reading:
                    yield record, each["name"], _classes(Domain(**each), config["classes"])

    @cached_property
    def _records(self) -> list[Record]:
        return sorted(read_records(self.store), key=lambda record: -record["recorded"])


def _classes(domain: Domain, classes: Sequence[str]) -> _Classes:
    return domain.reads(classes), domain.covers(classes)


def _reading(settings: dict[str, object]) -> str:
    unread = dict.fromkeys(("name", "stride", "classes"))
    return address(settings | unread | {"path": redact(str(settings["path"]))})


def _is_gone(domain: Domain) -> bool:
    assert domain.path
    if not isinstance(domain.path, str) and not domain.path.exists():
        return True
    try:
        return not list_files(locate(domain.path))
    except InputError as error:
        return isinstance(error.__context__, FileNotFoundError)
