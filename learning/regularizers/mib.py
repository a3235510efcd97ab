"""MiB (Cermelli et al., 2020): distillation that lets new classes come out of the background.

With q the old model's probabilities over its K classes, and p the new model's, where the
background's is summed with the new classes', the penalty is the pixels' mean of Σ q log(q / p) / K.
New outputs start with an even share of the background's probability. The paper's loss, in which the
background may be an old class, is every method's here.
"""

from torch import Tensor
from torch.nn import functional

from learning.models.growth import Growth
from learning.models.network import Network, Tensors
from learning.regularizers import Capturable, Penalty
from learning.regularizers.teachers import Teaching, as_known, old_logits


class MiB(Teaching):
    """Modelling the background."""

    def start_outputs(self, growth: Growth) -> None:
        """Give the new outputs an even share of the background's probability."""
        growth.share_evenly()

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the distillation loss against the state's teacher."""
        known = int(state["known"])

        def distillation(images: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
            new = as_known(logits, known)
            return functional.kl_div(new, targets.softmax(1), reduction="none").mean()

        return Capturable(distillation, old_logits(network, state))
