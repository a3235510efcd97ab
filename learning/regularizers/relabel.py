"""relabel: the old model fills in the classes that a patch's labels leave out.

It is asked only about background pixels, and only to choose among the background and the classes
that are not labelled there. So it cannot hold back a new class that it mistakes for an old one.

The penalty is KL(old ‖ new) on those pixels. The loss is taken on the masks that the old model
has filled in, and gains Dice and class-balanced terms there, so that rare classes are learned. Old
classes must be balanced too: if only the new ones are, they spread over the old.
"""

import torch
from torch import Tensor
from torch.nn import functional

from learning.losses import Loss, make_loss
from learning.losses.unlabelled import NEVER, as_background
from learning.models.network import Network, Tensors, for_each_class
from learning.regularizers import Capturable, Penalty
from learning.regularizers.teachers import Teaching, old_logits
from learning.settings import Train


class Relabel(Teaching):
    """keepseg's own method for new classes."""

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the distillation loss. With labels that cover every class, it is 0."""
        known = int(state["known"])
        terms = Train(loss={"dice": 1, "class-balanced": 1})
        for_rare_classes = make_loss(terms, network.classes, network.device)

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
            filled = torch.where(labels == 0, old.max(1).indices, labels)
            return loss(new, filled) + for_rare_classes(new, filled)

        return Capturable(distillation, old_logits(network, state), with_filled_masks)
