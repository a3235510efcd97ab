"""The patch store: a split decoded once, into arrays that training maps from disk."""

from itertools import compress, count
from pathlib import Path
from typing import Any

import numpy as np

from domains import IGNORE
from domains.parallel import Progress
from domains.patches import store
from domains.patches.grid import PatchGroup, Span, batches
from domains.readers.labels import count_values
from domains.readers.reader import Findings, Reader
from domains.readers.scenes import Split
from domains.settings import Cut


class Patches:
    """A patch store, opened for reading.

    `images` is n × size × size × bands, out of 255 if uint8 and out of 65535 if uint16. `masks` is
    n × size × size. A row of `places` is a patch's scene (an index into `scenes`), top and left,
    in scaled pixels from the corner of the scene's region.
    """

    def __init__(self, folder: Path | str) -> None:
        self._mapped = store.Mapped(Path(folder))
        index = self._mapped.index
        size = index["size"]
        self.images = self._mapped.images.reshape(-1, size, size, index["bands"])
        self.masks = self._mapped.masks.reshape(-1, size, size)
        self.places: np.ndarray = np.load(Path(folder) / "places.npy")
        self.scenes: list[str] = index["scenes"]

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        size = self.masks.shape[1]
        return self._mapped.example(range(len(self))[number] * size**2, size, size)


def write_patches(
    split: Split,
    cut: Cut,
    folder: Path | str,
    *,
    threads: int,
    progress: Progress | None = None,
    accept_values: bool = False,
) -> dict[str, Any]:
    """Cut a split into `folder`, and return facts about it.

    Under a limit every mask is still checked, but only the chosen patches' images are decoded.
    """
    folder, reader, findings = Path(folder), Reader(split), Findings()
    work = batches(split.scenes, reader.scale, cut)
    sizes = [len(batch.rows) * len(batch.columns) for batch in work]
    capped = cut.limit is not None and cut.limit < sum(sizes)
    done, total = count(1), len(work) * (1 + capped)

    def tick() -> None:
        if progress:
            progress(next(done), total)

    chosen = np.ones(sum(sizes), bool)
    if capped:
        requests = [batch.request for batch in work]
        masks = (
            r.mask for r in reader.read_all(requests, findings, threads, tick, labels_only=True)
        )
        flags = [labelled_cells(mask, batch, cut) for mask, batch in zip(masks, work, strict=True)]
        labelled = np.flatnonzero(np.concatenate(flags))
        chosen[:] = False
        chosen[np.random.default_rng(abs(cut.seed or 0)).permutation(labelled)[: cut.limit]] = True
    choices = np.split(chosen, np.cumsum(sizes)[:-1])
    needed = [(batch, picks) for batch, picks in zip(work, choices, strict=True) if picks.any()]
    for _ in range(len(work) - len(needed)):
        tick()

    places, pixels = [], np.zeros(256, np.int64)
    requests = [batch.request for batch, _ in needed]
    readings = reader.read_all(requests, Findings() if capped else findings, threads, tick)
    with store.appending(folder) as append:
        for reading, (batch, picks) in zip(readings, needed, strict=True):
            pixels += count_values(reading.mask)
            for row, column in compress(batch.cells(), picks):
                if _is_labelled(reading.mask, batch, row, column, cut):
                    append(*_patch(reading.image, reading.mask, batch, row, column, cut))
                    places.append((batch.scene_number, row.start, column.start))
    facts = reader.conclude(len(places), findings, np.flatnonzero(pixels).tolist(), accept_values)
    np.save(folder / "places.npy", np.array(places, np.int32))
    store.write_index(
        folder,
        dtype=reader.dtype.name,
        bands=split.bands,
        size=cut.size,
        scenes=[scene.name for scene in split.scenes],
        regions=[scene.region for scene in split.scenes],
    )
    return facts | {"profile": reader.profile(Patches(folder))}


def labelled_cells(mask: np.ndarray, batch: PatchGroup, cut: Cut) -> list[bool]:
    """For each patch of a group, whether it has any pixel that is not ignored."""
    return [_is_labelled(mask, batch, row, column, cut) for row, column in batch.cells()]


def _within(batch: PatchGroup, row: Span, column: Span, fresh: bool) -> tuple[slice, ...]:
    """Where a patch, or only the part that no earlier one covers, lies in its group's pixels."""
    sides = zip((row, column), batch.request.window[:2], strict=True)
    return tuple(slice((s.fresh if fresh else s.start) - edge, s.stop - edge) for s, edge in sides)


def _is_labelled(mask: np.ndarray, batch: PatchGroup, row: Span, column: Span, cut: Cut) -> bool:
    counted = mask[_within(batch, row, column, cut.count_once)]
    return bool(counted[0, 0] != IGNORE or counted.min() != IGNORE)


def _patch(
    image: np.ndarray, mask: np.ndarray, batch: PatchGroup, row: Span, column: Span, cut: Cut
) -> tuple[np.ndarray, np.ndarray]:
    where = _within(batch, row, column, fresh=False)
    image, mask = image[where], mask[where].copy()
    if cut.count_once:
        mask[: row.fresh - row.start] = mask[:, : column.fresh - column.start] = IGNORE
    if mask.shape != (cut.size, cut.size):
        margins = [(0, cut.size - side) for side in mask.shape]
        return np.pad(image, [*margins, (0, 0)]), np.pad(mask, margins, constant_values=IGNORE)
    return image, mask
