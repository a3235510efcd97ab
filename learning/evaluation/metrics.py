"""IoU from confusion matrices, and what a matrix of scores says about forgetting."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLINGS = 1000


def confusion_of(
    truth: NDArray[np.uint8], predicted: NDArray[np.uint8], classes: int
) -> NDArray[np.int64]:
    """One example's confusion matrix. A class beyond the first `classes` is ignored."""
    counted = truth < classes
    cells = truth[counted].astype(np.int64) * classes + predicted[counted]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def logit_of(threshold: float) -> float:
    """The logit at which the second of two classes has this probability."""
    return math.log(threshold / (1 - threshold))


def class_iou(confusion: ArrayLike) -> NDArray[np.float64]:
    """IoU in [0, 1] by class, NaN for one in neither truth nor prediction. Takes stacks too."""
    counts = np.asarray(confusion)
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    union = counts.sum(-1) + counts.sum(-2) - hits
    return np.divide(hits, union, out=np.full(hits.shape, np.nan), where=union > 0)


def left_out(confusion: ArrayLike, unlabelled: Sequence[int]) -> list[int]:
    """Those of a domain's unlabelled classes that this split's truth does not hold either."""
    in_truth = np.asarray(confusion).sum(1) > 0
    return [number for number in unlabelled if number < len(in_truth) and not in_truth[number]]


def as_labelled(confusion: ArrayLike, unlabelled: Sequence[int]) -> NDArray[np.int64]:
    """The matrix, or a stack, with predictions of these classes counted as the first class."""
    counts, columns = np.array(confusion), list(unlabelled)
    counts[..., 0] += counts[..., columns].sum(-1)
    counts[..., columns] = 0
    return counts


def score(confusion: ArrayLike, unlabelled: Sequence[int] = ()) -> float:
    """A split's score in percent: its sole class's IoU, or the mean over those in its truth.

    A class is sole if no other but the first was labelled. The score is NaN where the truth has no
    foreground, which is any class but the first. With nothing to find, every model would score 0 of
    two classes, and of more, one that finds nothing would score 100.
    """
    counts = as_labelled(confusion, absent := left_out(confusion, unlabelled))
    iou, in_truth = class_iou(counts), counts.sum(1) > 0
    if not in_truth[1:].any():
        return math.nan
    is_sole = len(iou) - len(absent) == 2
    return 100 * float(iou[in_truth][-1] if is_sole else iou[in_truth].mean())


def class_rates(confusion: ArrayLike) -> dict[str, list[float | None]]:
    """Each class's precision, recall and F1 in percent, or None where one would be 0 over 0."""
    counts = np.asarray(confusion)
    predicted, true = counts.sum(0), counts.sum(1)
    wholes = {"precision": predicted, "recall": true, "f1": (predicted + true) / 2}
    return {
        name: [
            100 * hit / n if n else None
            for hit, n in zip(counts.diagonal().tolist(), whole.tolist(), strict=True)
        ]
        for name, whole in wholes.items()
    }


def resampled_changes(
    old: NDArray[np.int64], new: NDArray[np.int64], unlabelled: Sequence[int] = ()
) -> list[tuple[float, float] | None]:
    """95% intervals of the change in the score, and then in each class's IoU.

    `old` and `new` have a confusion matrix for each scene. Scenes are drawn alike for both.
    """
    scenes, classes = old.shape[:2]
    rng, flat = np.random.default_rng(0), np.stack([old, new], 1).reshape(scenes, -1).astype(float)
    changes = []
    for _ in range(_RESAMPLINGS // 100 * (scenes > 1)):
        drawn = rng.multinomial(scenes, np.full(scenes, 1 / scenes), 100) @ flat
        for before, after in drawn.reshape(100, 2, classes, classes):
            whole = score(after, unlabelled) - score(before, unlabelled)
            changes.append([whole, *100 * (class_iou(after) - class_iou(before))])
    known = (column[~np.isnan(column)] for column in np.reshape(changes, (-1, 1 + classes)).T)
    ends = (np.percentile(each, (2.5, 97.5)).tolist() if each.size else None for each in known)
    return [each and (each[0], each[1]) for each in ends]


def agreement(confusion: ArrayLike) -> float:
    """Cohen's κ: 1 for a perfect prediction, and 0 for one by chance. NaN if `score` is."""
    shares = np.asarray(confusion) / np.asarray(confusion).sum()
    chance = shares.sum(0) @ shares.sum(1)
    if math.isnan(score(confusion)) or chance == 1:
        return math.nan
    return float((shares.trace() - chance) / (1 - chance))


def foreground(classes: Sequence[str]) -> str:
    """Name the foreground, for a message that says a split "holds no ..." and so has no score."""
    return f"'{classes[1]}'" if len(classes) == 2 else f"class but '{classes[0]}'"


def is_scorable(masks: Iterable[NDArray[np.uint8]], classes: int) -> bool:
    """Whether a split with these masks has a score. It stops at the first mask that shows so."""
    return any(np.isin(mask, range(1, classes)).any() for mask in masks)


def defined(value: float) -> float | None:
    """The value, or None if it is NaN."""
    return None if math.isnan(value) else value


def patch_scores(confusions: ArrayLike) -> NDArray[np.float64]:
    """ER-PASS's score S in [0, 1] for each of n confusion matrices.

    It is the second class's IoU, or with more classes the mean over those in truth or prediction. A
    patch with nothing to find, and nothing found, scores 0.
    """
    iou = class_iou(confusions)
    if iou.shape[1] == 2:
        return np.nan_to_num(iou[:, 1])
    return np.nansum(iou, axis=1) / np.maximum(np.isfinite(iou).sum(1), 1)


Row = Sequence[float | None]


@dataclass(frozen=True)
class Summary:
    """Continual-learning metrics of one run, in the scores' units. None where undefined.

    Attributes:
        final: The mean score over all domains after the last stage.
        aia: Average incremental accuracy: the mean over stages of the mean on the domains so far.
        bwt: Backward transfer: the old domains' mean change since each was learned.
        bwt_paper: The same changes summed, and divided by one more than their count.
        bwt_by_stage: Backward transfer after each stage.
        forward_transfer: Each domain's score just after it was learned, less that just before.
    """

    final: float | None
    aia: float | None
    bwt: float | None
    bwt_paper: float | None
    bwt_by_stage: list[float | None]
    forward_transfer: list[float | None] | None


def summarise(matrix: Sequence[Row], before: Row = ()) -> Summary:
    """Compute the metrics from `matrix[i][j]`, the score on domain j after stage i.

    Unknown scores are left out.

    `before` holds the scores of the model that the first stage began from, where that had already
    learned the first domains. Else one row for several domains is a model that learned them all at
    once, and has no history.
    """
    first, final = len(matrix[-1]) - len(matrix), _mean(matrix[-1])
    if first and not before:
        return Summary(final, None, None, None, [None], None)
    learned = [*before[:first], *(row[k] for k, row in enumerate(matrix, first))]
    changes = [
        [change for j in range(k) if (change := _minus(row[j], learned[j])) is not None]
        for k, row in enumerate(matrix, first)
    ]
    earlier = enumerate([before, *matrix[:-1]], first)
    return Summary(
        final=final,
        aia=_mean([_mean(row[: k + 1]) for k, row in enumerate(matrix, first)]),
        bwt=_mean(changes[-1]),
        bwt_paper=sum(changes[-1]) / (len(changes[-1]) + 1) if changes[-1] else None,
        bwt_by_stage=list(map(_mean, changes)),
        forward_transfer=[_minus(learned[k], row[k]) for k, row in earlier if row] or None,
    )


def _mean(values: Row) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _minus(later: float | None, earlier: float | None) -> float | None:
    return None if later is None or earlier is None else later - earlier
