"""A user's own loss, given logits and labels in the form that it takes."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from domains import IGNORE
from domains.errors import InputError

_SURE = 30.0  # a logit at which every usual loss is 0

Loss = Callable[[Tensor, Tensor], Tensor]


def own_loss(code: Any, classes: int, device: torch.device) -> Loss:
    """Build the loss that `code` names: a class, a function, or an object from Python.

    Raises:
        InputError: If it gives no single, finite number that depends on the logits.
    """
    failures = []
    with code.loaded() as made, torch.random.fork_rng([]):
        try:
            loss = made() if isinstance(made, type) else made
        except Exception as error:
            raise InputError(
                f"train.loss: {code.target} cannot be made with no arguments ({error}). Name a "
                "subclass that gives them."
            ) from error
        for form in (_as_they_are, _with_float_targets, _with_two_logits)[
            : 3 if classes == 2 else 1
        ]:
            for guard in (_as_they_are, _with_nothing_ignored):
                tried = partial(guard, partial(form, copy.deepcopy(loss)))
                if not (failure := _failure(tried, classes)):
                    loss = loss.to(device) if isinstance(loss, nn.Module) else loss
                    return partial(_unless_all_ignored, partial(guard, partial(form, loss)))
            failures.append(failure)
    raise InputError(
        f"train.loss: {code.target} is called with N×classes×H×W logits, one for two classes, and "
        f"N×H×W labels, and must return one number. But {failures[0]}"
    )


def _failure(loss: Loss, classes: int) -> str | None:
    """What is wrong with the loss of a small batch, on the CPU, where a bad index is not fatal."""
    count = 4 if classes == 3 else 3
    logits = torch.randn(count, 1 if classes == 2 else classes, 32, 32, requires_grad=True)
    labels = torch.randint(classes, (count, 32, 32))
    labels[:, :4] = IGNORE
    try:
        with warnings.catch_warnings(action="ignore"), _NoPairing((count, count, 32, 32)):
            warnings.filterwarnings("error", "Using a target size")  # as `mse_loss` broadcasts
            value = loss(logits, labels)
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.isfinite()):
            return f"it returns {value!r:.60}."
        (slopes,) = torch.autograd.grad(value, logits)
    except Exception as error:
        return f"it raises {type(error).__name__}: {error}"
    if not slopes.any():
        return "it does not depend on the logits."
    return "it learns from ignored pixels." if slopes[:, :, :4].any() else None


class _NoPairing(TorchFunctionMode):
    """N×1×H×W and N×H×W broadcast to N×N×H×W, which pairs each image with every mask."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(result, "shape", None) == self._shape:
            raise ValueError("broadcasting pairs each image with every mask of its batch")
        return result


def _as_they_are(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    return loss(logits, labels)


def _with_float_targets(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    return loss(logits, labels[:, None].float())


def _with_two_logits(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    return loss(torch.cat([-logits, logits], 1) / 2, labels)


def _with_nothing_ignored(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    """An ignored pixel is shown as the first class, predicted surely and rightly."""
    ignored = labels == IGNORE
    sure = torch.full_like(logits, -_SURE)
    if logits.shape[1] > 1:
        sure[:, 0] = 0
    return loss(torch.where(ignored[:, None], sure, logits), labels.masked_fill(ignored, 0))


def _unless_all_ignored(loss: Loss, logits: Tensor, labels: Tensor) -> Tensor:
    """0 for a batch with no label, where a mean would be NaN in its value and its gradient."""
    labelled = (labels != IGNORE).any()
    return loss(logits.contiguous(), torch.where(labelled, labels, 0)).sum() * labelled
