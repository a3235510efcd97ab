"""Georeferenced scenes side by side, and the masks that a domain's reader gives them."""

import numpy as np
import rasterio
from rasterio.transform import Affine

from domains.discovery.splits import find_splits
from domains.readers.reader import Reader
from domains.settings import Domain

UTM, SIDE, COUNT, CLASSES = "EPSG:32633", 32, 6, ("ground", "roof", "pond")
RNG = np.random.default_rng(0)
IMAGES = RNG.integers(1, 255, (COUNT, SIDE, SIDE, 3), dtype=np.uint8)
MASKS = RNG.integers(3, size=(COUNT, 8, 8), dtype=np.uint8).repeat(4, 1).repeat(4, 2)


def grid(place, pixel=1.0):
    """That of the scene at this place in the row, with 1 m pixels unless `pixel` says otherwise."""
    return Affine(pixel, 0, 368000 + place * SIDE, 0, -pixel, 5807000)


def raster(path, pixels, transform, crs=UTM, **options):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=bands.dtype)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform, **shape, **options
    ) as file:
        file.write(bands)


def write(folder, kind="images", arrays=IMAGES, **options):
    for place, pixels in enumerate(arrays):
        raster(folder / kind / f"s{place}.tif", pixels, grid(place), **options)


def splits_of(folder, **settings):
    return find_splits(Domain(name="d", path=folder, **settings), CLASSES, data_seed=0)


def read(folder, **settings):
    """Each scene's image and mask, in the order of their names, and all the notes."""
    found, notes = {}, []
    for split in splits_of(folder, **settings).values():
        reader = Reader(split)
        found |= {scene.name: reader.read(reader.whole(scene)) for scene in split.scenes}
        notes += reader.notes(0, [1]) + reader.in_other_units()
    images, masks = ([found[name][part] for name in sorted(found)] for part in (0, 1))
    return np.array(images), np.array(masks), " ".join(notes)
