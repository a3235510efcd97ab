"""Passes over a domain that learn nothing: scoring it, and scanning it for selection."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain, groupby, repeat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learning.batches.crops import pad
from learning.batches.data import Batch, Example, Examples, Rows, stack
from learning.evaluation.metrics import as_labelled, patch_scores
from learning.evaluation.sliding import Slider, label_by_windows
from learning.models.network import Network, labels_of

# Enough to repay a CPU for casting the weights, and to keep a GPU busy.
_PIXELS_A_BATCH = {"cpu": 2**17, "cuda": 2**21}
_QUEUED, _SCORED = 32, 256  # batches, and patches
THRESHOLDS = np.arange(1, 20) / 20

Labelled = Iterator[tuple[Tensor, NDArray[np.uint8]]]
"""Batches of predicted classes, N×H×W, each with its true masks."""


def _no_progress(done: int, total: int) -> None:
    pass


def confusion(
    network: Network, examples: Examples, progress: Callable[[int, int], None] = _no_progress
) -> NDArray[np.int64]:
    """The confusion matrix of pixels over all examples: truth in rows, prediction in columns."""
    return confusion_and_predictions(network, examples, (), progress)[0]


@torch.no_grad()
def confusion_and_predictions(
    network: Network, examples: Examples, rows: Sequence[int], progress: Callable[[int, int], None]
) -> tuple[NDArray[np.int64], list[NDArray[np.uint8]]]:
    """`confusion`, and from the same pass, the predicted classes of these few rows."""
    kept: dict[int, Tensor] = {}

    def labelled() -> Labelled:
        first = 0
        for labels, masks in _labelled(network, map(examples.__getitem__, range(len(examples)))):
            kept.update({row: labels[row - first] for row in rows if 0 <= row - first < len(masks)})
            first += len(masks)
            yield labels, masks

    total = torch.zeros(network.classes, network.classes, dtype=torch.long, device=network.device)
    for counts in _confusions(network, labelled(), len(examples), progress):
        total += counts.sum(0)
    return total.cpu().numpy(), [_unpadded(kept[row], examples[row][1].shape) for row in rows]


def _unpadded(labels: Tensor, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    return labels[: shape[0], : shape[1]].byte().cpu().numpy()


@torch.no_grad()
def scan(
    network: Network,
    examples: Examples,
    rows: Rows,
    progress: Callable[[int, int], None] = _no_progress,
    unlabelled: Iterable[Sequence[int]] = (),
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """For n rows, the n×d mean encoder features and the n IoUs, from one pass of the model.

    `unlabelled` has, for each row, the classes whose predictions count as its background.
    """
    features: list[Tensor] = []

    def labelled() -> Labelled:
        network.module.eval()
        for batch in batches_of(network, (examples[row] for row in rows)):
            logits, maps = network.with_features(network.standardise(batch.images))
            features.append(maps.mean((2, 3), dtype=torch.float32))
            yield labels_of(logits), batch.masks

    counts = _confusions(network, labelled(), len(rows), progress)
    # A few batches are queued before the first is read, so that a GPU never waits for the host.
    matrices = (each for some in batched(counts, _QUEUED) for each in torch.cat(some).cpu().numpy())
    merged = map(as_labelled, matrices, chain(unlabelled, repeat(())))
    scores = [patch_scores(some) for some in batched(merged, _SCORED)]
    return torch.cat(features).cpu().numpy(), np.concatenate(scores)


@torch.no_grad()
def predict(network: Network, example: Example) -> NDArray[np.uint8]:
    """The predicted class of each pixel of one example, H×W."""
    return next(predictions(network, [example]))


@torch.no_grad()
def predictions(network: Network, examples: Iterable[Example]) -> Iterator[NDArray[np.uint8]]:
    """As `predict`, for each example in turn."""
    shapes: deque[tuple[int, ...]] = deque()

    def noted() -> Iterator[Example]:
        for example in examples:
            shapes.append(example[1].shape)
            yield example

    for labels, _ in _labelled(network, noted()):
        for each in labels.byte().cpu():
            yield _unpadded(each, shapes.popleft())


@torch.no_grad()
def iou_by_threshold(network: Network, examples: Examples) -> NDArray[np.float64] | None:
    """The second of two classes' IoU at each of `THRESHOLDS`. None if the truth has none of it."""
    counts, slider = np.zeros((2, len(THRESHOLDS) + 1), np.int64), Slider(network, "symmetric")
    for image, mask in map(examples.__getitem__, range(len(examples))):
        chances = slider.logits_of(image)[0].sigmoid().cpu().numpy()
        for number, row in enumerate(counts):
            row += np.bincount(
                np.searchsorted(THRESHOLDS, chances[mask == number]), minlength=len(row)
            )
    false, found = counts[:, :0:-1].cumsum(1)[:, ::-1]
    return found / (counts[1].sum() + false) if counts[1].any() else None


def _labelled(network: Network, examples: Iterable[Example]) -> Labelled:
    """Predict each example: whole if the network takes its size, and otherwise by windows."""
    network.module.eval()
    for whole, some in groupby(examples, lambda example: network.takes(*example[1].shape)):
        if whole:
            for batch in batches_of(network, some):
                yield labels_of(network(network.standardise(batch.images))), batch.masks
        else:
            yield from (
                (label_by_windows(network, image)[None], mask[None]) for image, mask in some
            )


def _confusions(
    network: Network, labelled: Labelled, total: int, progress: Callable[[int, int], None]
) -> Iterator[Tensor]:
    """One confusion matrix for each example. A class that the model has yet to learn is ignored."""
    cells, done = network.classes**2, 0
    for predicted, masks in labelled:
        truth = network.send(masks).long()
        count = len(truth)
        cell = torch.where(truth >= network.classes, cells, truth * network.classes + predicted)
        cell += torch.arange(count, device=network.device)[:, None, None] * (cells + 1)
        counts = _count(cell.flatten(), count * (cells + 1)).view(count, -1)
        yield counts[:, :cells].reshape(count, network.classes, network.classes)
        done += count
        progress(done, total)


def _count(values: Tensor, bins: int) -> Tensor:
    """How often each whole number below `bins` occurs. On a GPU, `bincount` would wait for it."""
    if values.is_cuda:
        return torch.histc(values, bins, 0, bins)
    return torch.bincount(values, minlength=bins)


def batches_of(network: Network, examples: Iterable[Example]) -> Iterator[Batch]:
    """Runs of equal size, each example padded to sides that the model can take."""
    waiting: list[Example] = []
    for example in examples:
        height, width = network.padded_size(*example[1].shape)
        full = (len(waiting) + 1) * height * width > _PIXELS_A_BATCH[network.device.type]
        if waiting and (full or waiting[0][1].shape != (height, width)):
            yield stack(waiting)
            waiting = []
        waiting.append(pad(example, height, width))
    if waiting:
        yield stack(waiting)
