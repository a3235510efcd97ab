"""What a split's images are like, so that new scenes can be compared with them.

All of it follows from files that are in the split's fingerprint, and none of it is in a key.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from domains import IGNORE
from domains.readers.imagery import PERCENTILES, Imagery
from domains.readers.joined import numbered
from domains.readers.scenes import Scene, Split
from domains.readers.tags import RGB, Tagged, disagreements, of_bands
from domains.settings import Interval

Levels = tuple[tuple[float, float, float], ...]
"""For each band, its 0.5th, 50th and 99.5th percentile, in the units of the files."""

_EXAMPLES, _PIXELS_AN_EXAMPLE = 512, 256
_NEAR = 1e-3  # of a range


def profile_of(split: Split) -> dict[str, Any]:
    """The value type, resolution, band names, digests and blocks of a split's images."""
    images = [scene.image for scene in split.scenes if scene.image]
    if not images:
        return {"dtype": "uint8", "colours": numbered([RGB] * split.dates), "digests": ()}
    imagery = Imagery(split.domain.bands)

    def usual(tags: str) -> tuple[str, ...]:
        found = (of_bands(getattr(each.header, tags), imagery.bands_of(each)) for each in images)
        return Counter(found).most_common(1)[0][0]

    sides = [image.header.resolution for image in images if image.header.resolution]
    sides = [split.domain.resolution] if split.domain.resolution else sides
    return ({"resampled": True} if split.domain.resolution else {}) | {
        "dtype": images[0].header.value_type,
        "resolution": (min(sides), max(sides)) if sides else None,
        "colours": usual("colours"),
        "descriptions": usual("descriptions"),
        "digests": image_digests(split.scenes),
        "blocks": [(*image_digests([s]), s.region) for s in split.scenes if s.is_block],
    }


def tags_of(scenes: Iterable[Scene], bands: tuple[int, ...] | None) -> list[Tagged]:
    """Each way in which these bands of the scenes are tagged, with the first file that has it."""
    found: dict[tuple[object, ...], Tagged] = {}
    for scene in scenes:
        tagged = Tagged("a generated scene", RGB, ())
        if image := scene.image:
            read = bands or Imagery().bands_of(image)
            names = image.header.colours, image.header.descriptions
            tagged = Tagged(image.path, *(of_bands(each, read) for each in names))
        found.setdefault(tagged[1:], tagged)
    return list(found.values())


def misordered(splits: Iterable[Split]) -> list[str]:
    """A problem for each way in which the band tags of one domain's scenes disagree."""
    tagged = (each for split in splits for each in tags_of(split.scenes, split.domain.bands))
    return [
        f"{other}, but {one}. A domain's scenes are all read in one order: reorder the bands, mend "
        "the tags, or make them two domains."
        for one, other in disagreements(tagged)
    ]


def image_digests(scenes: Iterable[Scene]) -> tuple[str, ...]:
    """The first 16 characters of each image's digest, which identify it even if it moves."""
    return tuple(sorted({scene.image.digest[:16] for scene in scenes if scene.image}))


def stored_levels(stores: Iterable[Any], value_range: Sequence[Interval] | None) -> Levels:
    """Each band's percentiles in the files' units, from a sample of patch or frame stores.

    `value_range` is the range that the stored values were clipped to.
    """
    rng, samples = np.random.default_rng(0), []
    for examples in stores:
        for row in range(0, len(examples), max(1, len(examples) // _EXAMPLES)):
            image, mask = examples[row]
            rows, columns = rng.integers(mask.shape, size=(_PIXELS_AN_EXAMPLE, 2)).T
            pixels = image[rows, columns][mask[rows, columns] != IGNORE]
            samples.append(pixels[pixels.any(1)] / np.iinfo(image.dtype).max)
    if not samples:
        return ()
    low, high = np.transpose(value_range or [(0, 255)])
    return levels_of(low + np.concatenate(samples) * (high - low))


def is_shifted(
    levels: Levels,
    value_range: Sequence[Interval] | None,
    learned: Levels,
    learned_range: Sequence[Interval] | None,
) -> bool:
    """Whether any band's median lies outside the learned percentiles, as a model sees the two.

    Both are `stored_levels`. So no `levels` means that every value was clipped to 0.
    """

    def scaled(found: Levels, limits: Sequence[Interval] | None) -> np.ndarray:
        bottom, top = np.transpose(limits or [(0, 255)])
        return (np.transpose(found) - bottom) / (top - bottom)

    if not learned:
        return False
    low, usual, high = scaled(learned, learned_range)
    middle = scaled(levels, value_range)[1] if levels else 0
    outside = (middle < low + _NEAR) | (middle > high - _NEAR)
    return bool((outside & (abs(middle - usual) > _NEAR)).any())


def levels_of(pixels: np.ndarray) -> Levels:
    """Each band's percentiles in an array of pixels × bands. Empty if there are no pixels."""
    if not len(pixels):
        return ()
    found = np.percentile(pixels.astype(np.float64), (PERCENTILES[0], 50, PERCENTILES[1]), axis=0)
    return tuple((low, middle, high) for low, middle, high in found.T.tolist())
