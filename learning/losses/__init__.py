"""The segmentation loss: a weighted sum of named terms, over the pixels that are not ignored."""

from collections.abc import Callable

import segmentation_models_pytorch as smp
import torch
from torch import Tensor
from torch.nn import functional

from domains import IGNORE
from learning.losses.own import own_loss
from learning.models.network import for_each_class
from learning.settings import Train

_FROM_SMP = {
    "dice": smp.losses.DiceLoss,
    "focal": smp.losses.FocalLoss,
    "jaccard": smp.losses.JaccardLoss,
    "lovasz": smp.losses.LovaszLoss,
    "tversky": smp.losses.TverskyLoss,
}
_FEW_PIXELS = 16  # are added to a class's count, so that a stray pixel does not weigh as a class
Loss = Callable[[Tensor, Tensor], Tensor]


def make_loss(train: Train, classes: int, device: torch.device) -> Loss:
    """Build the loss, a function of logits and N×H×W labels. It is 0 if all are ignored."""

    def term(name: str) -> Loss:
        if train.code and name in train.code:
            return own_loss(train.code[name], classes, device)
        if name == "class-balanced":
            return _class_balanced
        return _cross_entropy(train, device) if name == "cross-entropy" else _smp(name, classes)

    terms = [(weight, term(name)) for name, weight in train.loss.items()]

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return torch.stack([weight * term(logits, labels) for weight, term in terms]).sum()

    return loss


def _cross_entropy(train: Train, device: torch.device) -> Loss:
    # Each pixel's weight is looked up by its label, which gives ignored pixels a weight of 0.
    weights = torch.ones(IGNORE + 1, device=device)
    weights[IGNORE] = 0
    if train.class_weights:
        weights[: len(train.class_weights)] = torch.tensor(train.class_weights)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        if logits.shape[1] == 1:
            pixels = functional.binary_cross_entropy_with_logits(
                logits[:, 0], (labels == 1).float(), reduction="none"
            )
        else:
            pixels = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
        weight = weights[labels]
        return (pixels * weight).sum() / weight.sum().clamp_min(1e-12)

    return loss


def _class_balanced(logits: Tensor, labels: Tensor) -> Tensor:
    """The sum of each class's mean cross-entropy, bar the first's, over the count of classes."""
    logits = for_each_class(logits)
    pixels = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
    counts = logits.new_zeros(IGNORE + 1).index_add(
        0, labels.flatten(), torch.ones_like(pixels).flatten()
    )
    return (pixels * (labels != 0) / (counts[labels] + _FEW_PIXELS)).sum() / logits.shape[1]


def _smp(name: str, classes: int) -> Loss:
    term = _FROM_SMP[name]("binary" if classes == 2 else "multiclass", ignore_index=IGNORE)

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        # With no pixel left, focal loss is NaN and Lovász loss is an empty tensor.
        value = term(logits.contiguous(), labels).sum()
        return torch.where((labels != IGNORE).any(), value, 0.0)

    return loss
