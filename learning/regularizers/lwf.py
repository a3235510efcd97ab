"""Learning without forgetting: answer on the new images as the previous model would.

The penalty is T² · KL(teacher ‖ student) at temperature T, averaged over pixels, among the classes
that the teacher has seen. T² keeps its gradient the same size at any temperature.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from domains import IGNORE
from learning.batches.data import Examples
from learning.losses import Loss
from learning.models.growth import Growth
from learning.models.network import Network, Tensors, for_each_class, prefixed
from learning.regularizers import Capturable, Penalty
from learning.regularizers.teachers import teacher_of


class LwF:
    """Distils the previous model, the teacher, into the one that is being trained."""

    def __init__(self, temperature: float = 2.0) -> None:
        if not temperature > 0:
            raise ValueError("temperature must be above 0")
        self.temperature = temperature

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        """Keep the present weights as the teacher, and which classes have been seen so far.

        With no examples, as for a bundle's model, all classes count as seen.
        """
        present = np.full(IGNORE + 1, not len(examples))
        for row in range(len(examples)):
            present[examples[row][1]] = True
        seen = network.send(present[: network.classes])
        if state:
            seen |= state["seen"]
        return {"seen": seen, **prefixed(teacher=network.weights())}

    def grow(self, state: Tensors, growth: Growth) -> Tensors:
        """The teacher gets the new outputs, as classes that it has not seen."""
        added = growth.network.classes - growth.before
        return growth(state) | {"seen": functional.pad(state["seen"][: growth.before], (0, added))}

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the distillation loss against the state's teacher. It has no curvature cap."""
        seen, teacher = state["seen"].nonzero().flatten(), teacher_of(network, state)

        def softened(logits: Tensor) -> Tensor:
            logits = for_each_class(logits)
            return (logits.index_select(1, seen) / self.temperature).log_softmax(1)

        @torch.no_grad()
        def teacher_targets(images: Tensor) -> Tensor:
            return softened(teacher(images)(images))

        def distillation(images: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
            kl = functional.kl_div(softened(logits), targets, reduction="sum", log_target=True)
            return kl * (self.temperature**2 / logits[:, 0].numel())

        return Capturable(distillation, teacher_targets)
