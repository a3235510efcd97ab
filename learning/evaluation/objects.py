"""Objects, such as buildings, that a prediction found and missed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEAST_IOU = 0.5


class Objects(NamedTuple):
    """Counts of regions. A true one is found if a predicted one overlaps it by an IoU over 0.5."""

    found: int = 0
    missed: int = 0
    false: int = 0
    """Predicted regions that found no true one."""


def match_objects(truth: NDArray[np.bool_], predicted: NDArray[np.bool_]) -> Objects:
    """Count the 4-connected regions of two masks. Over a half, no region can match two."""
    (ours, count), (theirs, guessed) = _numbered(truth), _numbered(predicted)
    both = truth & predicted
    pairs, shared = np.unique(
        ours[both].astype(np.int64) * (guessed + 1) + theirs[both], return_counts=True
    )
    own, other = np.divmod(pairs, guessed + 1)
    union = (
        np.bincount(ours[truth], minlength=1)[own]
        + np.bincount(theirs[predicted], minlength=1)[other]
        - shared
    )
    found = int((shared > _LEAST_IOU * union).sum())
    return Objects(found, count - found, guessed - found)


def _numbered(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int32], int]:
    from rasterio import features

    numbers = np.zeros(mask.shape, np.int32)
    outlines = [outline for outline, _ in features.shapes(mask.view(np.uint8), mask)]
    if outlines:
        features.rasterize(zip(outlines, range(1, len(outlines) + 1), strict=True), out=numbers)
    return numbers, len(outlines)
