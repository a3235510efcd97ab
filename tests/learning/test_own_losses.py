"""A user's loss, in the forms that people write them."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from domains import IGNORE
from domains.code import Code
from domains.errors import InputError
from learning.losses.own import own_loss
from tests.learning import rig
from tests.shared import ROOT


def made(loss, classes):
    return own_loss(Code.of(loss, ROOT, "train.loss"), classes, rig.CPU)


@pytest.mark.parametrize(
    ("loss", "classes", "skips"),
    [
        (nn.CrossEntropyLoss(ignore_index=IGNORE), 2, True),
        (nn.CrossEntropyLoss(ignore_index=IGNORE), 4, True),
        (nn.CrossEntropyLoss, 2, False),
        (nn.CrossEntropyLoss, 4, False),
        (nn.BCEWithLogitsLoss, 2, False),
        (lambda x, y: functional.binary_cross_entropy_with_logits(x[:, 0], y.float()), 2, False),
    ],
)
def test_each_form_of_cross_entropy_is_that_of_the_labelled_pixels(loss, classes, skips):
    torch.manual_seed(0)
    logits = torch.randn(2, 1 if classes == 2 else classes, 8, 8, requires_grad=True)
    labels = torch.randint(classes, (2, 8, 8))
    labels[:, :2] = IGNORE
    both = torch.cat([0 * logits, logits], 1) if classes == 2 else logits
    expected = functional.cross_entropy(both, labels, ignore_index=IGNORE) * (1 if skips else 0.75)
    found = made(loss, classes)(logits, labels)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (found, expected)))

    nothing = made(loss, classes)(logits, torch.full_like(labels, IGNORE))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, logits)[0].any()


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: 1 - 2 * (x.sigmoid() * y).sum() / (x.sigmoid().sum() + y.sum()),
        lambda x, y: functional.mse_loss(x.sigmoid(), y.float()),
        lambda x, y: (x[:, 0].sigmoid() - y).square().mean(),
    ],
)
def test_no_image_is_paired_with_another_ones_mask(loss):
    labels = torch.randint(2, (4, 8, 8))
    assert made(loss, 2)((labels[:, None] - 0.5) * 40, labels).abs() < 1e-6


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (nn.CrossEntropyLoss(reduction="none"), "it returns tensor"),
        (lambda logits: logits.sum(), "it raises TypeError"),
        (nn.Linear, "cannot be made with no arguments"),
    ],
)
def test_what_is_no_loss_is_refused(loss, message):
    with pytest.raises(InputError, match=message):
        made(loss, 3)
