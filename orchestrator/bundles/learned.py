"""Opening a model together with all that is known of the domains that it learned.

keepseg 0.1 recorded none of this, so for its runs and bundles it is worked out where it can be.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from domains.errors import InputError
from domains.patches.cutting import Patches
from domains.patches.frames import Frames
from domains.readers.profile import Levels, image_digests, profile_of, stored_levels
from domains.readers.scenes import Split
from domains.settings import SPLITS, Domain
from domains.storage.overwriting import is_unedited
from learning.batches.data import Examples, Rows
from orchestrator.bundles.model_code import with_code
from orchestrator.bundles.runs import Location, choose_run, open_run
from orchestrator.experiment.origin import Origin
from orchestrator.results.record_format import Record
from orchestrator.results.records import read_records
from orchestrator.results.result import scores_of
from orchestrator.stages import Finished
from orchestrator.store import DamagedError, Store, sha256
from orchestrator.store.bundle import (
    CARRY,
    EXPORT_AGAIN,
    MANIFEST,
    Bundle,
    LearnedDomain,
    check_file,
)
from orchestrator.store.reader import StageReader


@dataclass(frozen=True)
class Opened:
    """A model, and for one in an output folder, its run's record and stages."""

    bundle: Bundle
    record: Record | None = None
    reader: StageReader | None = None

    def held_out(self, j: int, split: str) -> Examples | None:
        """Domain j's patches of a split, or a bundle's sample of them, if there are any."""
        if self.record and self.reader:
            key = self.record["data"][split][j]
            try:
                return self.reader.examples(Finished(key)) if key else None
            except DamagedError as error:
                raise InputError(f"run {self.record['run']}: {error}") from None
        carry = Origin.read(self.bundle.folder).carry
        for name, expected in carry.named(f"{split}-{j}/").items():
            check_file(self.bundle.folder / name, expected)
        folder = sound_samples(self.bundle, j, [split]).get(split)
        return Frames(folder) if folder else None


@contextmanager
def open_source(
    source: Location,
    run: str | None,
    modules: Location | None = None,
    model: Any = None,
    needs_code: bool = True,
) -> Iterator[Opened]:
    """Yield the model in a bundle, or that of one run in an output folder.

    `modules` and `model` say where the code of a user's model is.
    """
    if is_bundle(source):
        if run is not None:
            raise InputError(f"{source} is a bundle, which holds one model. Leave --run out.")
        bundle = Bundle.read(source)
        if needs_code:
            _check_manifest(bundle := with_code(bundle, modules, model))
        yield Opened(replace(bundle, domains=tuple(_with_carried_values(bundle))))
        return
    store = Store(source)
    if not store.exists:
        raise InputError(
            f"{store.volume} holds neither runs nor a bundle. Give the folder that --out named."
        )
    record = choose_run(store, run)
    with open_run(store, record) as bundle, ExitStack() as stack:
        bundle = with_code(bundle, modules, model, record.get("modules")) if needs_code else bundle
        yield Opened(with_profiles(bundle, store, record), record, StageReader(store, stack))


@contextmanager
def open_learned(
    source: Location, run: str | None, modules: Location | None = None, model: Any = None
) -> Iterator[Bundle]:
    """As `open_source`, for the model alone."""
    with open_source(source, run, modules, model) as opened:
        yield opened.bundle


def is_bundle(source: Location) -> bool:
    """Whether the location is a bundle's folder."""
    return (Path(source).expanduser() / MANIFEST).exists()


def scenes_by_row(examples: Examples) -> Rows:
    """A number from 0 for each example's scene. One of no known scene counts as its own."""
    names = (
        examples.places[:, 0] if isinstance(examples, Patches) else getattr(examples, "scenes", [])
    )
    if not len(names) or names[0] == "":
        return np.arange(len(examples))
    return np.unique(names, return_inverse=True)[1]


def _check_manifest(bundle: Bundle) -> None:
    """Try the model of a manifest that may have been edited, since it might not be able to run."""
    if is_unedited(bundle.folder / MANIFEST):
        return
    from learning.models.check import check_model

    try:
        check_model(bundle.blueprint, bundle.size, batch_size=2)
    except InputError as error:
        raise InputError(f"{bundle.folder / MANIFEST}: {error} {EXPORT_AGAIN}") from None


def with_profiles(bundle: Bundle, store: Store, record: Record) -> Bundle:
    """Add to a run's bundle each domain's profile (types, values, digests) and best score."""
    own = record["domains"][len(record["carried"]) :]
    sources = {d["name"]: Domain(**d) for d in record["config"]["domains"] if d["name"] in own}
    scores = [scores_of(store, row) for row in [record["before"], *record["scores"]] if row]
    domains = []
    for j, domain in enumerate(bundle.domains):
        keys = {name: key for name in SPLITS if (key := record["data"][name][j])}
        keys = {name: key for name, key in keys.items() if store.marker(key)}
        known = domain.model_dump()
        if domain.name in own:
            known |= _profile(sources[domain.name], store, record, keys)
            keys = {"train": keys["train"]}
        if domain.range and not known["values"]:
            known["values"] = _stored_values(domain, store, list(keys.values()))
        reached = [domain.best, *(row[j] for row in scores)]
        known["best"] = max((score for score in reached if score is not None), default=None)
        domains.append(LearnedDomain(**known))
    return replace(bundle, domains=tuple(domains), sources=sources)


def refuse_removed_scenes(store: Store, record: Record, but: Collection[str] = ()) -> None:
    """Raise InputError if a scene of the run has since been taken out of its domain.

    That shows in the domain's folder, if it is still there, or in a later run on that domain.
    """
    config = record["config"]
    names = set(record["domains"]).difference(but)
    later = [each for each in read_records(store) if each["recorded"] > record["recorded"]]
    for source in (Domain(**d) for d in config["domains"] if d["name"] in names):
        learned = _digests(store, record, source.name)
        on_disk = _splits_on_disk(source, record, SPLITS) if any(learned.values()) else {}
        since = [{name: set(image_digests(split.scenes)) for name, split in on_disk.items()}]
        since += [
            _digests(store, each, source.name)
            for each in later
            if source.name in each["domains"] and each["config"]["data_seed"] == config["data_seed"]
        ]
        for now in filter(lambda now: any(now.values()), since):
            # A run that is scored on validation splits does not list the test split.
            compared = (found for name, found in learned.items() if name != "test" or name in now)
            if removed := set().union(*compared).difference(*now.values()):
                raise InputError(
                    f"run {record['run']}: {len(removed):,} of its scenes have since left "
                    f"'{source.name}', so --with-memory could ship pixels that you have removed. "
                    "Run it again, or leave --with-memory out."
                )


def _digests(store: Store, record: Record, domain: str) -> dict[str, set[str]]:
    keys = {name: record["data"][name][record["domains"].index(domain)] for name in SPLITS}
    facts = {name: store.facts(key) for name, key in keys.items() if key and store.marker(key)}
    return {name: set(each.get("profile", {}).get("digests", ())) for name, each in facts.items()}


def _splits_on_disk(source: Domain, record: Record, wanted: Iterable[str]) -> dict[str, Split]:
    from domains.discovery.splits import search_splits

    classes, seed = record["config"]["classes"], record["config"]["data_seed"]
    with suppress(InputError):
        if not isinstance(source.path, str):
            return search_splits(source, classes, data_seed=seed, wanted=tuple(wanted))[0]
    return {}


def _profile(source: Domain, store: Store, record: Record, keys: dict[str, str]) -> dict[str, Any]:
    profiles = {name: store.facts(key).get("profile") for name, key in keys.items()}
    if not all(profiles.values()):
        found = {
            n: profile_of(s) for n, s in splits_as_learned(source, store, record, keys).items()
        }
        profiles = {name: profile or found.get(name) for name, profile in profiles.items()}
    known = dict(profiles["train"] or {})
    for key in ("digests", "blocks"):
        known[key] = {name: each.get(key, ()) for name, each in profiles.items() if each}
    known |= {
        "content": store.finished(keys["train"])["settings"]["split"],
        "adds_to": source.adds_to,
    }
    if source.format == "folder":
        known |= source.model_dump(include={"labels", "attribute", "layer", "width"})
    return known


def splits_as_learned(
    source: Domain, store: Store, record: Record, keys: dict[str, str]
) -> dict[str, Split]:
    """Those of these stages' splits whose files are still on a disk, and as they were learned."""
    return {
        name: split
        for name, split in _splits_on_disk(source, record, keys).items()
        if split.fingerprint == store.finished(keys[name])["settings"]["split"]
    }


def _stored_values(domain: LearnedDomain, store: Store, keys: list[str]) -> Levels:
    with suppress(DamagedError), ExitStack() as stack:
        reader = StageReader(store, stack)
        return stored_levels([reader.examples(Finished(key)) for key in keys], domain.range)
    return ()


def _with_carried_values(bundle: Bundle) -> Iterator[LearnedDomain]:
    for j, domain in enumerate(bundle.domains):
        if domain.range and not domain.values:
            stores = map(Frames, sound_samples(bundle, j).values())
            domain = domain.model_copy(update={"values": stored_levels(stores, domain.range)})
        yield domain


def sound_samples(bundle: Bundle, j: int, splits: Iterable[str] = SPLITS) -> dict[str, Path]:
    """The undamaged folders of domain j's raw pixels, by split. Predicting depends on none."""
    found = {}
    with suppress(InputError, OSError):
        carry = Origin.read(bundle.folder).carry
        for split in (split for split in splits if carry.patches.get(f"{split}-{j}")):
            names = [
                f"{CARRY}/{split}-{j}/{name}" for name in ("images.bin", "masks.bin", "index.json")
            ]
            if all(
                name in carry.files and sha256(bundle.folder / name) == carry.files[name]
                for name in names
            ):
                found[split] = bundle.folder / CARRY / f"{split}-{j}"
    return found
