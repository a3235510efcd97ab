"""IoU from confusion matrices, and what a matrix of scores says about forgetting."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray


def class_iou(confusion: ArrayLike) -> NDArray[np.float64]:
    """IoU in [0, 1] by class, NaN for one in neither truth nor prediction. Takes stacks too."""
    counts = np.asarray(confusion)
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    union = counts.sum(-1) + counts.sum(-2) - hits
    return np.divide(hits, union, out=np.full(hits.shape, np.nan), where=union > 0)


def score(confusion: ArrayLike) -> float:
    """A split's score in percent: the second class's IoU, or the mean over those in its truth."""
    iou = class_iou(confusion)
    counted = [1] if len(iou) == 2 else np.sum(confusion, axis=1) > 0
    return 100 * float(np.nan_to_num(iou[counted]).mean())


def patch_scores(confusions: ArrayLike) -> NDArray[np.float64]:
    """ER-PASS's S for each patch. One with nothing to find, and nothing found, scores 0."""
    iou = class_iou(confusions)
    if iou.shape[1] == 2:
        return np.nan_to_num(iou[:, 1])
    return np.nansum(iou, axis=1) / np.maximum(np.isfinite(iou).sum(1), 1)


@dataclass(frozen=True)
class Summary:
    final: float
    aia: float | None
    bwt: float | None
    bwt_paper: float | None
    bwt_by_stage: list[float | None]
    forward_transfer: list[float | None]


def summarise(matrix: Sequence[Sequence[float]]) -> Summary:
    """`matrix[i][j]` is the score on domain j after stage i.

    One row for several domains is a model that learned them all at once, and has no history.
    """
    stages, final = len(matrix), fmean(matrix[-1])
    if stages != len(matrix[-1]):
        return Summary(final, None, None, None, [None], [None])
    losses = [sum(row[j] - matrix[j][j] for j in range(i)) for i, row in enumerate(matrix)]
    by_stage = [loss / i if i else None for i, loss in enumerate(losses)]
    return Summary(
        final=final,
        aia=fmean(fmean(row[: i + 1]) for i, row in enumerate(matrix)),
        bwt=by_stage[-1],
        bwt_paper=losses[-1] / stages if stages > 1 else None,
        bwt_by_stage=by_stage,
        forward_transfer=[matrix[j][j] - matrix[j - 1][j] if j else None for j in range(stages)],
    )
