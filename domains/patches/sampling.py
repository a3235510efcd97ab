"""Cells of the scenes that a store's patches or frames came from, read again at any scale."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from domains import IGNORE
from domains.parallel import in_order
from domains.patches.cutting import Patches
from domains.patches.frames import Frames, sampled_scenes
from domains.readers.cells import cells_of_scene, pixels_of_file
from domains.readers.digests import ensure_unchanged
from domains.readers.reader import Reader
from domains.readers.scenes import Split
from domains.readers.windows import Window


def scenes_of(
    store: Patches | Frames, split: Split, limit: int | None, seed: int | None
) -> np.ndarray:
    """The place in the split of each row's scene. Frames were drawn by this `limit` and `seed`."""
    if isinstance(store, Patches):
        return store.places[:, 0].astype(np.int64)
    places = sampled_scenes(split, limit, seed)
    if len(places) > len(store):  # some had no labelled pixel
        reader = Reader(split)
        readings = (reader.read(reader.whole(split.scenes[n]), labels_only=True) for n in places)
        places = places[[reading.mask.min() != IGNORE for reading in readings]]
    return places


def read_cells(
    split: Split, places: np.ndarray, scale: float, side: int, threads: int
) -> Iterator[np.ndarray]:
    """Yield the cells of the scene at each of these places in the split, at this scale."""
    reader = Reader(split).at_scale(1)

    def read(place: int) -> np.ndarray:
        scene = split.scenes[place]
        if scene.image:
            pixels = pixels_of_file(scene.image, reader.imagery)
        else:
            pixels = partial(_window_of, reader.read(reader.whole(scene)).image)
        return cells_of_scene(pixels, scene.zoom(scale), side)

    yield from in_order(read, places.tolist(), threads)
    ensure_unchanged(split.files)


def _window_of(image: np.ndarray, window: Window) -> np.ndarray:
    return image[window.slices]
