"""Labels that cover only some classes: their background may be any of the others."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

NEVER = -1e4  # a logit of no probability, which unlike −∞ leaves every loss finite


def unlabelled_table(
    unlabelled: Sequence[Sequence[int]] | None, classes: int
) -> NDArray[np.bool_] | None:
    """A row for each domain, true for the classes that it did not label. None if there are none."""
    if not any(unlabelled := unlabelled or ()):
        return None
    return np.array([np.isin(np.arange(classes), own) for own in unlabelled])


def as_background(logits: Tensor, unlabelled: Tensor) -> Tensor:
    """Move the probability of each patch's unlabelled classes, N×classes, to the first class.

    No loss of the result can tell those classes from the background, so it pushes none away.
    """
    hidden = unlabelled[:, 1:, None, None]
    rest = torch.cat([logits[:, :1], logits[:, 1:].masked_fill(~hidden, NEVER)], 1)
    # This is `logsumexp`, whose kernel for CPUs is slow where exponentials underflow.
    first = rest[:, :1] - rest.log_softmax(1)[:, :1]
    return torch.cat([first, logits[:, 1:].masked_fill(hidden, NEVER)], 1)
