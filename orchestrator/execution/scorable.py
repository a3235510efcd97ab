"""Whether prepared splits have a sound score, found out before any training relies on one."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import numpy as np

from domains.datasets import DATASETS
from domains.errors import InputError
from domains.readers.profile import is_shifted
from learning.evaluation.metrics import is_scorable
from orchestrator.console import say
from orchestrator.stages import (
    Carried,
    Prepare,
    PrepareFrames,
    Stage,
    TrainOffline,
    TrainOnline,
    ancestry,
)
from orchestrator.store import Store

_CHUNK_BYTES = 2**20


def has_score(store: Store, split: Stage, classes: int) -> bool:
    """Whether a finished data stage's masks hold any class but the first.

    The masks alone are read, and only as far as the first such pixel.
    """
    with store.open_file(split.key, "masks.bin") as file:
        chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
        return is_scorable((np.frombuffer(chunk, np.uint8) for chunk in chunks), classes)


def check_early_stopping(store: Store, stages: Iterable[Stage]) -> None:
    """Raise InputError if a stage stops early on validation splits that have no score.

    The stages' data must have been prepared.
    """
    stopping = (stage for stage in stages if isinstance(stage, TrainOffline) and stage.validation)
    for splits, classes in dict.fromkeys((s.validation, s.blueprint.classes) for s in stopping):
        # A split that could not be prepared fails its own runs, and no others.
        prepared = all(store.marker(split.key) for split in splits)
        if prepared and not any(has_score(store, split, classes) for split in splits):
            raise InputError(
                f"{', '.join(split.label for split in splits)}: no mask holds any of `classes` but "
                "the first, so early stopping has no score to read. Add validation scenes that "
                "do, raise patch.limit.val if it is set, or set train.patience=null."
            )


def check_learnable(store: Store, goals: list[Stage]) -> None:
    """Raise InputError if all the goals' training masks together hold only the first class."""
    stages = ancestry(goals)
    splits = [
        s for s in stages if isinstance(s, Prepare | PrepareFrames) and s.split.name == "train"
    ]
    _check_declared(store, splits)
    _check_undeclared(store, stages)
    if not splits or any(isinstance(s, Carried) for s in stages):
        return
    split = splits[0].split
    if all(store.marker(s.key) and not has_score(store, s, len(s.split.classes)) for s in splits):
        raise InputError(
            f"No training mask holds any class but '{split.classes[0]}', so there is nothing to "
            "learn. Check `labels`, and the masks' nodata tag: `keepseg inspect` tells more."
        )


def _held(store: Store, split: Stage, wanted: Collection[int]) -> set[int]:
    """Those of these classes that a finished data stage's masks hold."""
    found: set[int] = set()
    with store.open_file(split.key, "masks.bin") as file:
        while len(found) < len(wanted) and (chunk := file.read(_CHUNK_BYTES)):
            found.update(number for number in wanted if number in chunk)
    return found


def _check_declared(store: Store, splits: list[Prepare | PrepareFrames]) -> None:
    """A class that a domain says it labels, and has no pixel of, shows values that were misread."""
    for stage in (s for s in splits if s.split.domain.classes and store.marker(s.key)):
        domain, classes = stage.split.domain, stage.split.classes
        own = domain.covers(classes)[1:]
        lacking = sorted(set(own) - _held(store, stage, own))
        is_guessed = stage.split.covered and not (domain.labels or domain.protocol)
        if lacking and (len(lacking) == len(own) or (is_guessed and domain.format == "folder")):
            numbered = ", ".join(f"{n}: {classes[c]}" for n, c in enumerate((0, *own)))
            raise InputError(
                f"No training mask of '{domain.name}' holds {classes[lacking[0]]}, which is among "
                f"its `classes`. Say what its values mean, as in `labels: {{{numbered}}}`."
            )


def _check_undeclared(store: Store, stages: list[Stage]) -> None:
    """A domain that brings a class, with no pixel of the old ones, may not have labelled them."""
    for stage in (s for s in stages if isinstance(s, TrainOffline | TrainOnline) and s.grows_from):
        data = (stage.pool.domains if isinstance(stage, TrainOffline) else stage.domains)[-1]
        if not (isinstance(data, Prepare | PrepareFrames) and store.marker(data.key)):
            continue
        domain, classes, old = data.split.domain, data.split.classes, stage.grows_from or 0
        is_unsaid = not domain.classes and domain.format not in DATASETS
        if is_unsaid and not _held(store, data, range(1, old)):
            raise InputError(
                f"No training mask of '{domain.name}' holds {', '.join(classes[1:old])}. If that "
                f"was left as '{classes[0]}', give the domain `classes: "
                f"[{', '.join(classes[old:])}]`. If there is none, list every class there."
            )


def say_shifts(store: Store, read: Iterable[Stage], goals: list[Stage]) -> None:
    """Name the held-out splits among those just `read` whose values are unlike their domain's."""

    def prepared(stages: Iterable[Stage]) -> list[Prepare | PrepareFrames]:
        return [s for s in stages if isinstance(s, Prepare | PrepareFrames) and store.marker(s.key)]

    def values(stage: Stage) -> tuple[Any, Any]:
        facts = store.facts(stage.key)
        return facts.get("profile", {}).get("values", ()), facts.get("range")

    held_out = [stage for stage in prepared(read) if stage.split.name != "train"]
    training = [s for s in prepared(ancestry(goals) if held_out else ()) if s.split.name == "train"]
    by_domain = {stage.split.domain.model_dump_json(): stage for stage in training}
    for stage in held_out:
        train = by_domain.get(stage.split.domain.model_dump_json())
        if train and is_shifted(*values(stage), *values(train)):
            say(
                f"{stage.label}: most values of a band lie outside those of {train.label}, so "
                "expect a low score. If that is no real shift, convert them to the same units."
            )
