"""One run of an output folder, seen as a bundle."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from domains.errors import InputError
from domains.settings import Domain
from learning.settings import ModelSpec
from orchestrator.console import say
from orchestrator.results.provenance import Provenance
from orchestrator.results.record_format import Record
from orchestrator.results.records import read_records, was_moved_on_from
from orchestrator.results.result import results_of
from orchestrator.store import DamagedError, Store
from orchestrator.store.bundle import WEIGHTS, Bundle, LearnedDomain, Scoring, portable
from orchestrator.validation import validate

Location = str | os.PathLike[str]

_EIGHT_BIT = [[0, 255]]
_RUNS_LISTED = 24


def choose_run(store: Store, run: str | None, with_pixels: bool = False) -> Record:
    """Find a finished run by its name, its method, or the start of its name, never by its scores.

    A superseded run, or one since asked for with more or fewer domains, is chosen only by name.
    `with_pixels` says that its stored pixels will be handed out, which is refused if their files
    have since changed.

    From here on the store trusts its markers, so that only the files that are read must be sound.
    """
    store.trust_markers()
    records = read_records(store)
    if not records:
        raise InputError(f"{store.volume} holds no runs yet. Make one with `keepseg run`.")
    matches = (
        [record for record in records if record["run"] == run]
        or [record for record in records if record["config"]["method"]["name"] == run]
        or [record for record in records if record["run"].startswith(run or "")]
    )
    superseded = Provenance(store).superseded(records)
    matches = [record for record in matches if record["run"] not in superseded] or matches
    matches = [record for record in matches if not was_moved_on_from(record, matches)]
    if len(matches) != 1:
        names = [record["run"] for record in matches or records]
        names = [f"{name} (superseded)" if name in superseded else name for name in names]
        if more := names[_RUNS_LISTED:]:
            names[_RUNS_LISTED:] = [f"... and {len(more)} more: `keepseg results --json` has all."]
        found = f"{len(matches) or 'no'} runs" + (f" that match '{run}'" if run else "")
        raise InputError("\n  ".join([f"{store.volume} has {found}. Give --run one of:", *names]))
    name = matches[0]["run"]
    if not results_of(store, matches):
        if name not in store.volume.json_names("runs"):
            raise store.deleted_meanwhile(f"run {name}")
        raise InputError(f"run {name} has not finished. Give `keepseg run` its experiment again.")
    changed = superseded.get(name, [])
    for source in (source for source in changed if with_pixels and source.has_pixels):
        raise InputError(
            f"run {name} is superseded: {source.description} has changed since, so --with-memory "
            "could ship pixels that you have removed. Run it again, or leave --with-memory out."
        )
    if changed:
        say(f"Run {name} is superseded: {changed[0].description} has changed since it was made.")
    return matches[0]


@contextmanager
def open_run(store: Store, record: Record) -> Iterator[Bundle]:
    """Yield a finished run's last model as a `Bundle`, whose folder is that of its last stage."""
    config, last = record["config"], record["trainings"][-1]
    split = config["score_on"]
    try:
        with store.open(last, only=WEIGHTS) as folder:
            spec = ModelSpec(**store.finished(last)["settings"]["blueprint"])
            yield Bundle(
                folder,
                classes=tuple(config["classes"][: spec.classes]),
                blueprint=portable(spec),
                size=config["patch"]["size"],
                setting=config["setting"],
                domains=learned_domains(store, record),
                scoring=Scoring(
                    split=split,
                    limit=config["patch"]["limit"][split],
                    data_seed=config["data_seed"],
                ),
                experts=store.facts(last).get("experts", 0),
                turns="turns" in config["train"].get("augment", ()),
            )
    except DamagedError as error:
        raise InputError(f"run {record['run']}: {error}") from None


def learned_domains(store: Store, record: Record) -> tuple[LearnedDomain, ...]:
    """Each domain's preprocessing: what the user set, and what reading its files resolved."""
    settings = {domain["name"]: domain for domain in record["config"]["domains"]}
    classes = record["config"]["classes"]
    count = store.finished(record["trainings"][-1])["settings"]["blueprint"]["classes"]
    learned = [
        validate(LearnedDomain, carried, f"runs/{record['run']}.json: carried")
        for carried in record["carried"]
    ]
    for name, key in list(zip(record["domains"], record["data"]["train"], strict=True))[
        len(learned) :
    ]:
        given, facts = settings[name], store.facts(key)
        stretched = given["range"] or facts["range"] != _EIGHT_BIT
        covered = [classes[number] for number in Domain(**given).covers(classes)]
        domain = LearnedDomain(
            classes=tuple(covered[1:]) if len(covered) < count else None,
            is_step=bool(given.get("protocol")),
            name=name,
            scale=given["scale"],
            bands=facts["band_numbers"],
            nodata=given["nodata"],
            range=facts["range"] if stretched else None,
        )
        learned.append(domain)
    return tuple(learned)
