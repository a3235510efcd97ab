"""MiB (Cermelli et al., 2020): distillation that lets new classes come out of the background.

With q the old model's probabilities over its K classes, and p the new model's, where the
background's is summed with the new classes', the penalty is the pixels' mean of Σ q log(q / p) / K.
New outputs start with an even share of the background's probability. The paper's loss, in which the
background may be an old class, is every method's here.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learning.batches.data import Examples
from learning.losses import Loss
from learning.models.growth import Growth
from learning.models.network import Network, Tensors, prefixed
from learning.regularizers import Capturable, Penalty
from learning.regularizers.teachers import as_known, for_each_class, teacher_of


class MiB:
    """Modelling the background."""

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        """Keep the present weights as the teacher, and its count of classes."""
        return {"known": torch.tensor(network.classes), **prefixed(teacher=network.weights())}

    def grow(self, state: Tensors, growth: Growth) -> Tensors:
        """The teacher's new outputs are never read."""
        return growth(state) | {"known": state["known"].clamp(max=growth.before)}

    def start_outputs(self, growth: Growth) -> None:
        """Give the new outputs an even share of the background's probability."""
        growth.share_evenly()

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the distillation loss against the state's teacher."""
        known, teacher = int(state["known"]), teacher_of(network, state)

        @torch.no_grad()
        def old_probabilities(images: Tensor) -> Tensor:
            return for_each_class(teacher(images)(images))[:, :known].softmax(1)

        def distillation(images: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
            return functional.kl_div(as_known(logits, known), targets, reduction="none").mean()

        return Capturable(distillation, old_probabilities)
