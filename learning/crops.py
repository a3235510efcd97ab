"""Square training crops of whole frames, made on the host since frames differ in size."""

from collections.abc import Collection

import numpy as np
from PIL import Image

from domains import IGNORE
from learning.data import Batch, Example, Examples, Rows, stack

_SCALES = (0.75, 1.5)


def crops(
    examples: Examples, rows: Rows, size: int, names: Collection[str], rng: np.random.Generator
) -> Batch:
    return stack([crop(examples[row], size, names, rng) for row in rows])


def crop(frame: Example, size: int, names: Collection[str], rng: np.random.Generator) -> Example:
    """A size×size view, at a random `scale` and place (`crop`) if those are named."""
    image, mask = frame
    if mask.shape == (size, size) and "scale" not in names:
        return frame
    zoom = np.exp(rng.uniform(*np.log(_SCALES))) if "scale" in names else 1.0
    extent = np.minimum(round(size / zoom), mask.shape)
    slack = mask.shape - extent
    top, left = rng.integers(slack + 1) if "crop" in names else slack // 2
    window = np.s_[top : top + extent[0], left : left + extent[1]]
    image, mask = image[window], mask[window]

    height, width = (size if side == round(size / zoom) else round(side * zoom) for side in extent)
    height, width = int(np.clip(height, 1, size)), int(np.clip(width, 1, size))
    if (height, width) != mask.shape:
        bands = [
            Image.fromarray(band).resize((width, height), Image.Resampling.BILINEAR)
            for band in np.moveaxis(image, -1, 0)
        ]
        image = np.stack([np.asarray(band) for band in bands], axis=-1)
        mask = np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))
    return pad((image, mask), size, size)


def pad(frame: Example, height: int, width: int) -> Example:
    """Extend the frame down and to the right, with pixels that count nowhere."""
    image, mask = frame
    extra = ((0, height - mask.shape[0]), (0, width - mask.shape[1]))
    if mask.shape == (height, width):
        return frame
    return np.pad(image, (*extra, (0, 0)), "symmetric"), np.pad(mask, extra, constant_values=IGNORE)
