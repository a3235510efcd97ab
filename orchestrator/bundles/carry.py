"""What a bundle holds so that training can carry on from it, with none of the old data present.

carry/carry.json          the pieces' sizes and hashes, and the settings to go on with
carry/state.safetensors   the regulariser's state, and online the stream's, with position.json
carry/router.safetensors  for a plain model, the statistics of its domains
carry/usual.safetensors   what each domain is usually like, for `assess`

With no pixel, that folder is `state/`. With the memory, there is also:

carry/train-J/            the memory's pixels from domain J, in their stored order
carry/picks.parquet       the memory's pick order
carry/val-J/, test-J/     a small held-out sample of domain J
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from domains.code import is_own
from domains.patches.compression import write_compressed
from domains.patches.store import write_index
from learning.batches.data import Examples, Rows
from learning.method import REGULARIZERS, Method
from orchestrator.bundles.learned import Opened, scenes_by_row
from orchestrator.results.record_format import Record
from orchestrator.stages import Finished
from orchestrator.store import Store, sha256
from orchestrator.store.bundle import CARRY, PIXEL_FREE, Bundle
from orchestrator.store.memory import PICKS, POSITION, held_at_end
from orchestrator.store.reader import STATE, USUAL, StageReader, save_examples

_SAMPLE_PIXELS = 2**23
_SAMPLE_COUNTS = (4, 64)


def write_carry_over(store: Store, record: Record, bundle: Bundle, with_pixels: bool) -> None:
    """Write `carry/` or `state/` into `bundle`, from the finished run that `record` describes."""
    # These import torch, which `export --without` has no need to wait for.
    from orchestrator.bundles.routers import write_router
    from orchestrator.bundles.usual import usual_of, write_usual

    folder = bundle.folder / (CARRY if with_pixels else PIXEL_FREE)
    method, last = record["config"]["method"], record["trainings"][-1]
    needs_pixels = bool(method["memory"]) or method["baseline"] == "joint"
    online = POSITION in store.finished(last)["files"]
    regularizer = (method["regularizer"] or {}).get("name")
    # A user's regulariser may keep examples in its state, and a stream's is one with its reservoir.
    is_safe = regularizer in (None, *REGULARIZERS) and not (online and needs_pixels)
    has_parts = bool(regularizer or method.get("architecture"))
    has_state = with_pixels or (is_safe and has_parts)
    can_go_on = with_pixels or (has_state and not needs_pixels)
    folder.mkdir()
    with ExitStack() as stack:
        reader = StageReader(store, stack)
        patches, rows = _write_pixels(reader, record, folder) if with_pixels else ({}, [])
        if has_state and online:
            position = json.loads(reader.read(last, POSITION))
            position["reservoir"]["rows"] = rows
            (folder / POSITION).write_text(json.dumps(position))
        if has_state and record["held"]:
            shutil.copyfile(reader.folder(Finished(record["held"])) / STATE, folder / STATE)
        if "experts" not in store.facts(last):
            write_router(reader, record, folder)
        write_usual(usual_of(Opened(bundle, record, reader)), folder / USUAL)

    write_manifest(
        folder,
        record["config"] if can_go_on else None,
        patches=patches,
        memory=with_pixels and needs_pixels,
        joint=with_pixels and method["baseline"] == "joint",
        regularizer=regularizer if has_state else None,
    )


def write_manifest(folder: Path, config: dict[str, Any] | None, **facts: Any) -> None:
    """Write the folder's `carry.json`, with the settings of any `config` that can go on from it."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    hashes = {path.relative_to(folder.parent).as_posix(): sha256(path) for path in files}
    manifest = {"settings": _settings(config) if config else {}, **facts, "files": hashes}
    (folder / "carry.json").write_text(json.dumps(manifest, indent=1) + "\n")


def _write_pixels(
    reader: StageReader, record: Record, folder: Path
) -> tuple[dict[str, int], list[int]]:
    """Write the memory and the held-out samples. Return their sizes, and the memory's new rows."""
    patches: dict[str, int] = {}
    domains = tuple(map(Finished, record["data"]["train"]))
    kept = held_at_end(reader.store, reader.read, record).rows
    # Numbered anew in their old order, so that the next stage shuffles them as it would have.
    rows, renumbered = np.unique(kept, return_inverse=True)
    starts, sizes = reader.starts(domains), reader.sizes(domains)
    memory = record.get("compressed") and reader.remembered(Finished(record["ranking"]), domains)
    for j, domain in enumerate(domains):
        own = rows[(starts[j] <= rows) & (rows < starts[j + 1])] - starts[j]
        target, patches[f"train-{j}"] = folder / f"train-{j}", len(own)
        if memory:
            target.mkdir()
            write_compressed([memory[j].compressed(row) for row in own], target)
            write_index(target, drawn_from=sizes[j])
        else:
            examples = reader.examples(domain) if len(own) else []
            save_examples((examples[row] for row in own), target, drawn_from=sizes[j])
    pq.write_table(pa.table({"id": renumbered.astype(np.int64)}), folder / PICKS)

    for split in ("val", "test"):
        for j, key in enumerate(record["data"][split]):
            if key:
                examples = reader.examples(Finished(key))
                drawn, piece = _sample(examples), f"{split}-{j}"
                scenes = [f"scene {number + 1}" for number in scenes_by_row(examples)[drawn]]
                patches[piece] = save_examples((examples[n] for n in drawn), folder / piece, scenes)
    return patches, renumbered.tolist()


def _sample(examples: Examples) -> Rows:
    count = np.clip(_SAMPLE_PIXELS // examples[0][1].size, *_SAMPLE_COUNTS)
    return np.sort(np.random.default_rng(0).permutation(len(examples))[:count])


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """The defaults for a file that starts from the bundle. They name no path, host or module."""
    settings = {key: config[key] for key in ("patch", "train", "seed", "data_seed")}
    if any(map(is_own, config["train"]["loss"])):
        train = config["train"].items()
        settings["train"] = {k: v for k, v in train if k not in ("loss", "class_weights")}
    if Method.model_validate(config["method"]).is_self_contained:
        settings["method"] = config["method"]
    return settings
