"""What each learned domain is usually like, for `assess`: worked out from a run, or stored."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import safetensors
from torch import Tensor

from domains.code import is_own
from domains.errors import InputError
from domains.patches.frames import Frames
from domains.patches.sampling import read_cells
from domains.readers.cells import ACROSS, cell_side, cells_of_patch
from domains.readers.scenes import Split
from domains.storage.cache import cached
from learning.batches.data import Examples
from learning.experts.descriptors import describe, length
from learning.experts.novelty import Usual
from orchestrator.bundles.learned import Opened, scenes_by_row, sound_samples, splits_as_learned
from orchestrator.experiment.origin import Origin
from orchestrator.stages import Finished, digest
from orchestrator.store import DamagedError
from orchestrator.store.bundle import EXPORT_AGAIN, check_file
from orchestrator.store.reader import USUAL, StageReader

_MOST_SCENES, _CACHE_BYTES, _THREADS = 128, 2**28, 2
_VERSION = 1

Usuals = dict[int, Usual]
"""By each domain's place. One whose imagery keepseg never saw has none."""


def usual_of(opened: Opened) -> Usuals:
    """A bundle's stored statistics, or a run's."""
    bundle = opened.bundle
    if not opened.record:
        for name, expected in Origin.read(bundle.folder).carry.named(USUAL).items():
            check_file(bundle.folder / name, expected)
            return _read(bundle.folder / name, bundle.blueprint.bands)
        return _from_samples(opened)
    return _of_run(opened)


def write_usual(usuals: Usuals, path: Path) -> None:
    """Write them as safetensors."""
    from safetensors.torch import save_file

    save_file(
        {f"{j}/{k}": v for j, each in usuals.items() for k, v in each._asdict().items()}, path
    )


def _read(path: Path, bands: int) -> Usuals:
    from safetensors.torch import load

    try:
        tensors = load(path.read_bytes())
        places = {int(name.partition("/")[0]) for name in tensors}
        parts = {j: {name: tensors[f"{j}/{name}"] for name in Usual._fields} for j in places}
        return {j: Usual.read(own, length(bands)) for j, own in sorted(parts.items())}
    except (ValueError, LookupError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}). {EXPORT_AGAIN}") from None


def _of_run(opened: Opened) -> Usuals:
    """From the files that are still as they were learned, and else from the stored patches.

    Each domain is cached alone, so that one left out for damage is tried again the next time.
    """
    bundle, record, reader = opened.bundle, opened.record, opened.reader
    assert record
    assert reader
    found, side = {}, cell_side(bundle.size)
    with suppress(DamagedError):
        start = reader.store.finished(record["trainings"][0])["settings"]["start"]
        if record["carried"] and USUAL in reader.store.finished(start)["files"]:
            found = _read(reader.folder(Finished(start)) / USUAL, bundle.blueprint.bands)
    for j in (j for j in range(len(bundle.domains)) if j not in found):
        keys = {name: record["data"][name][j] for name in ("train", "val")}
        keys = {name: key for name, key in keys.items() if key and reader.store.marker(key)}
        source = bundle.sources.get(bundle.domains[j].name)
        is_readable = source and not is_own(source.format)
        splits = (
            splits_as_learned(source, reader.store, record, keys) if source and is_readable else {}
        )
        entry = digest([j, keys, sorted(splits), side, _VERSION])
        work_out = partial(_write_domain, reader, j, keys, splits, side)
        with suppress(DamagedError), cached(f"usual/{entry}", 0, _CACHE_BYTES, work_out) as folder:
            found |= _read(folder / USUAL, bundle.blueprint.bands)
    return found


def _write_domain(
    reader: StageReader,
    j: int,
    keys: dict[str, str],
    splits: dict[str, Split],
    side: int,
    folder: Path,
) -> None:
    """Write domain j's statistics: from `splits`, and for the rest of `keys` from their stages."""
    scenes = {
        name: _of_files(splits[name], side)
        if name in splits
        else _of_examples(reader.examples(Finished(key)), side)
        for name, key in keys.items()
    }
    training = scenes.pop("train", None) or scenes.pop("val", None)
    write_usual({j: Usual.of(training, scenes.get("val", []))} if training else {}, folder / USUAL)


def _from_samples(opened: Opened) -> Usuals:
    """A bundle from keepseg 0.1 has no statistics, but may have pixels."""
    found, side = {}, cell_side(opened.bundle.size)
    for j in range(len(opened.bundle.domains)):
        folders = sound_samples(opened.bundle, j)
        if scenes := [
            _of_examples(Frames(folders[n]), side) for n in ("train", "val") if n in folders
        ]:
            found[j] = Usual.of(scenes[0], scenes[1] if scenes[1:] else [])
    return found


def _of_files(split: Split, side: int) -> list[Tensor]:
    places = np.array(_evenly(range(len(split.scenes)), _MOST_SCENES))
    return list(map(describe, read_cells(split, places, split.domain.scale, side, _THREADS)))


def _of_examples(examples: Examples, side: int) -> list[Tensor]:
    scenes = [
        list(rows) for _, rows in groupby(range(len(examples)), scenes_by_row(examples).__getitem__)
    ]
    described = []
    for rows in _evenly(scenes, _MOST_SCENES):
        cells = np.concatenate(
            [cells_of_patch(examples[row][0], side) for row in _evenly(rows, ACROSS**2)]
        )
        described.append(describe(cells[_evenly(range(len(cells)), ACROSS**2)]))
    return described


def _evenly[T](items: Iterable[T], most: int) -> list[T]:
    items = list(items)
    return [items[n * len(items) // most] for n in range(most)] if len(items) > most else items
