"""Whether a picture looks like a mask or like a photograph."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from domains.errors import InputError
from domains.readers.digests import describe
from domains.readers.headers import Header
from domains.readers.rasters import read_pixels
from domains.readers.windows import Window

_SIDE, _FEW, _MOST, _FLAT, _JPEG_STEP = 512, 32, 256, 0.8, 64


class Look(NamedTuple):
    """What the middle of a picture holds."""

    header: Header
    values: int
    """How many different pixels it has."""
    is_flat: bool
    """Whether it is made of a few values, or of areas of one value, as a mask is."""

    def could_label(self, image: "Look") -> bool:
        """Whether this, as a mask, could be laid on that image."""
        ours, theirs = self.header, image.header
        return ours.whole == theirs.whole or bool(ours.transform and theirs.transform)


def look_at(path: str) -> Look | None:
    """None for a file that is no picture, or is damaged."""
    file = describe([path], hashed=False)[0].get(path)
    if not (file and file.header.height):
        return None
    top, left = (max(0, (side - _SIDE) // 2) for side in file.header.whole.shape)
    height, width = (min(side, _SIDE) for side in file.header.whole.shape)
    with suppress(InputError):
        values = read_pixels(file, Window(top, left, top + height, left + width)).values
        values = np.nan_to_num(values[..., :4])
        codes = values @ 1021.0 ** np.arange(values.shape[2])
        found, counts = np.unique(codes, return_counts=True)
        flat = np.diff(codes).ravel() == 0
        is_flat = len(found) <= _FEW or (len(found) <= _MOST and flat.mean() > _FLAT)
        if file.header.lossy and not is_flat:  # whose edges ring, but most is a few exact values
            is_flat = np.sort(counts)[-8:].sum() > 0.6 * codes.size
            found = (
                np.unique(values.reshape(-1, values.shape[2]) // _JPEG_STEP, axis=0)
                if is_flat
                else found
            )
        return Look(file.header, len(found), bool(is_flat) and file.header.data_bands in (1, 3))
    return None
