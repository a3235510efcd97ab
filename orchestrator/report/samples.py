"""Single patches, predictions and memories, read from finished stages.

`Store.open` fetches and hashes a whole stage, which may be many gigabytes. A picture needs a few
kilobytes of it, so these read only the bytes that they show.
"""

import hashlib
import io
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from domains.patches.compression import COMPRESSED, CompressedPatches
from domains.readers.imagery import as_rgb
from learning.batches.data import Example, Rows
from orchestrator.results.record_format import Record
from orchestrator.store import DamagedError, Store
from orchestrator.store.memory import held_at_end, held_before, held_in_stream, starts_of

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class HeldPatches:
    """What a memory held, in pick order."""

    splits: list[str]
    """The keys of the training splits that it draws on, in the order of the domains."""
    domains: Rows
    rows: Rows
    """Each within its own split."""


def memories_of(store: Store, record: Record) -> list[HeldPatches]:
    """The memory after each domain for which the run chose one, bar any that are empty."""
    read = partial(_read, store)
    found = [
        held_in_stream(store, read, key) or held_before(store, read, key)
        for key in record["trainings"]
    ]
    if record["ranking"] and store.marker(record["ranking"]):
        found.append(held_at_end(store, read, record))
    return [
        _located(store, *held)
        for held in found
        if held and len(held.rows) and all(map(store.marker, held.splits))
    ]


def _located(store: Store, splits: list[str], rows: Rows) -> HeldPatches:
    starts = starts_of(store, splits)
    domains = np.searchsorted(starts, rows, side="right") - 1
    return HeldPatches(splits, domains, rows - starts[domains])


def example(store: Store, split: str, row: int, dates: int) -> tuple[list[Pixels], Pixels]:
    """A patch or frame as 8-bit RGB, one picture for each date, and its mask."""
    if COMPRESSED in store.finished(split)["files"]:
        image, mask = CompressedPatches(io.BytesIO(_read(store, split, COMPRESSED)))[row]
    else:
        image, mask = _raw_example(store, split, row)
    return as_rgb(image, dates), mask


def dates_of(store: Store, record: Record) -> int:
    """How many dates each of a run's images holds."""
    return 1 + (
        "dates" in store.finished(record["trainings"][-1])["settings"]["blueprint"]["model"]
    )


def _raw_example(store: Store, split: str, row: int) -> Example:
    index = json.loads(_read(store, split, "index.json"))
    if "shapes" in index:
        shape, start = index["shapes"][row], sum(h * w for h, w in index["shapes"][:row])
    else:
        shape, start = [index["size"]] * 2, row * index["size"] ** 2

    def window(name: str, pixel: np.dtype[Any]) -> NDArray[Any]:
        with store.open_file(split, name) as file:
            content = file.read_at(shape[0] * shape[1] * pixel.itemsize, start * pixel.itemsize)
        return np.frombuffer(content, pixel.base).reshape(*shape, -1)

    image = window("images.bin", np.dtype((index["dtype"], (index["bands"],))))
    return image, window("masks.bin", np.dtype(np.uint8))[..., 0]


def previewed(store: Store, evaluation: str, dates: int) -> tuple[list[Pixels], Pixels] | None:
    """The example that an evaluation kept its prediction for, if that split is still stored."""
    marker = store.finished(evaluation)
    split = marker["settings"]["domain"]
    return (
        example(store, split, marker["facts"]["preview_row"], dates)
        if store.marker(split)
        else None
    )


def prediction(store: Store, evaluation: str) -> Pixels:
    """The class numbers (height, width) that an evaluation predicted for its preview example."""
    return np.asarray(Image.open(io.BytesIO(_read(store, evaluation, "preview.png"))))


def _read(store: Store, key: str, name: str) -> bytes:
    """A small file, whole. It is about to be parsed, so it is checked against its hash."""
    marker = store.finished(key)
    with store.open_file(key, name) as file:
        content = file.read()
    if hashlib.sha256(content).hexdigest() != marker["files"][name]["sha256"]:
        raise DamagedError(
            f"{store.volume}/{marker['folder']}/{name} is damaged. Delete it, and run again."
        )
    return content
