"""relabel: the old model fills in the classes that a patch's labels leave out.

It is asked only about background pixels, and only to choose among the background and the classes
that are not labelled there. So it cannot hold back a new class that it mistakes for an old one.

The penalty is KL(old ‖ new) on those pixels. The loss gains Dice on the masks that the old model
has filled in, and each labelled class's own mean cross-entropy, so that rare classes are learned.
"""

import torch
from torch import Tensor
from torch.nn import functional

from domains import IGNORE
from learning.losses import Loss, make_loss
from learning.losses.unlabelled import NEVER, as_background
from learning.models.network import Network, Tensors, for_each_class
from learning.regularizers import Capturable, Penalty
from learning.regularizers.teachers import Teaching, old_logits
from learning.settings import Train

_FEW_PIXELS = 16  # are added to a class's count, so that a stray pixel does not weigh as a class


class Relabel(Teaching):
    """keepseg's own method for new classes."""

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the distillation loss. With labels that cover every class, it is 0."""
        known = int(state["known"])
        dice = make_loss(Train(loss={"dice": 1}), network.classes, network.device)

        def both(logits: Tensor, targets: Tensor, unlabelled: Tensor) -> tuple[Tensor, Tensor]:
            """The old model's logits for what a background may be, and the new one's to match."""
            excluded = functional.pad(~unlabelled[:, 1:known], (1, 0))[..., None, None]
            unknown = functional.pad(unlabelled[:, known:], (known, 0))
            new = as_background(for_each_class(logits), unknown)
            return targets.masked_fill(excluded, NEVER), new

        def distillation(
            images: Tensor,
            logits: Tensor,
            targets: Tensor,
            labels: Tensor,
            unlabelled: Tensor | None,
        ) -> Tensor:
            if unlabelled is None:
                return logits.new_zeros(())
            old, new = both(logits, targets, unlabelled)
            each = functional.kl_div(
                new.log_softmax(1)[:, :known], old.softmax(1), reduction="none"
            )
            return (each.sum(1) * (labels == 0)).mean()

        def with_filled_masks(
            loss: Loss, logits: Tensor, labels: Tensor, targets: Tensor, unlabelled: Tensor
        ) -> Tensor:
            old, new = both(logits, targets, unlabelled)
            filled, safe = (
                torch.where(labels == 0, old.max(1).indices, labels),
                as_background(logits, unlabelled),
            )
            return loss(safe, labels) + dice(new, filled) + _by_class(safe, labels)

        return Capturable(distillation, old_logits(network, state), with_filled_masks)


def _by_class(logits: Tensor, labels: Tensor) -> Tensor:
    """The sum of each class's mean cross-entropy, bar the first's, over the count of classes."""
    pixels = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
    counts = logits.new_zeros(IGNORE + 1).index_add(
        0, labels.flatten(), torch.ones_like(pixels).flatten()
    )
    return (pixels * (labels != 0) / (counts[labels] + _FEW_PIXELS)).sum() / logits.shape[1]
