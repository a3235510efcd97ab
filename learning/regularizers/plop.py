"""PLOP (Douillard et al., 2021): pseudo-labels for the background, and pooled distillation.

A background pixel takes the old model's class if its entropy is under that class's median on the
new domain's background, and is otherwise ignored. A patch's cross-entropy is weighted by the share
of its background that was taken.

Each of the encoder's maps, and the logits, is cut into 1, 2 and 4 parts a side, and each part is
averaged along its rows and along its columns. The penalty is the root mean square of the difference
from the old model's, averaged over maps and patches, so that λ does not depend on a patch's size.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from domains import IGNORE
from learning.batches.data import Examples
from learning.evaluation.inference import batches_of
from learning.losses import Loss
from learning.losses.unlabelled import as_background
from learning.models.growth import Growth
from learning.models.network import Network, Tensors, for_each_class, prefixed, section
from learning.regularizers import Capturable, Penalty
from learning.regularizers.teachers import as_known, teacher_of

_PARTS, _SAMPLES, _BINS = (1, 2, 4), 256, 1000
_TINY = 1e-4  # which gives the root a slope at 0


class PLOP:
    """Pseudo-labels and local pooled distillation."""

    def consolidate(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        state: Tensors,
        rng: np.random.Generator,
    ) -> Tensors:
        """Keep the present weights as the teacher. On a stream, its medians are those here."""
        medians = _median_entropies(network, network.classes, examples, rng)
        return {"medians": medians, **prefixed(teacher=network.weights())}

    def grow(self, state: Tensors, growth: Growth) -> Tensors:
        """The teacher's new outputs are never read."""
        return growth(state) | {"medians": state["medians"][: growth.before]}

    def begin(
        self, network: Network, examples: Examples, state: Tensors, rng: np.random.Generator
    ) -> Tensors:
        """Measure the teacher's entropies on the new domain."""
        teacher = network.frozen(section(state, "teacher"))
        return state | {"medians": _median_entropies(teacher, len(state["medians"]), examples, rng)}

    def penalty(self, network: Network, state: Tensors, most_curvature: float) -> Penalty:
        """Build the distillation loss. A patch's targets are its pseudo-labels, then its pools."""
        medians, teacher = state["medians"], teacher_of(network, state)
        known = len(medians)

        @torch.no_grad()
        def answers(images: Tensor) -> Tensor:
            logits, maps = teacher(images).with_maps(images)
            logits = for_each_class(logits)[:, :known]
            guess, entropy = _guess(logits)
            guess = guess.masked_fill(entropy >= medians[guess], IGNORE)
            return torch.cat([guess.flatten(1), *map(_pooled, [*maps, as_known(logits, known)])], 1)

        def distillation(
            images: Tensor, logits: Tensor, targets: Tensor, maps: list[Tensor]
        ) -> Tensor:
            new = list(map(_pooled, [*maps, as_known(logits, known)]))
            _, *old = targets.split([logits[0, 0].numel(), *(each.shape[1] for each in new)], 1)
            squares = [(a - b).square().mean(1) for a, b in zip(new, old, strict=True)]
            return (torch.stack(squares) + _TINY**2).sqrt().mean() - _TINY

        def with_pseudo_labels(
            loss: Loss, logits: Tensor, labels: Tensor, targets: Tensor, unlabelled: Tensor
        ) -> Tensor:
            guess = targets[:, : labels[0].numel()].long().view(labels.shape)
            old = functional.pad(unlabelled[:, :known], (0, IGNORE + 1 - known))
            may_hide = (labels == 0) & old.any(1)[:, None, None]
            # A guess of a class that the patch's own labels cover is known to be wrong.
            allowed = old.gather(1, guess.flatten(1)).view(labels.shape) | (guess == IGNORE)
            labels = torch.where(may_hide, guess * allowed, labels)
            refused = (may_hide & (guess == IGNORE)).sum((1, 2))
            taken = 1 - refused / may_hide.sum((1, 2)).clamp_min(1)
            newer = functional.pad(unlabelled[:, known:], (known, 0))
            pixels = functional.cross_entropy(
                as_background(logits, newer), labels, ignore_index=IGNORE, reduction="none"
            )
            return (taken[:, None, None] * pixels).mean()

        return Capturable(distillation, answers, with_pseudo_labels)


def _guess(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's likeliest class, and the entropy of them all."""
    return logits.max(1).indices, torch.special.entr(logits.softmax(1)).sum(1)


def _pooled(maps: Tensor) -> Tensor:
    height, width = maps.shape[2:]
    sizes = (size for parts in _PARTS for size in ((height, parts), (parts, width)))
    return torch.cat([functional.adaptive_avg_pool2d(maps.float(), s).flatten(1) for s in sizes], 1)


@torch.no_grad()
def _median_entropies(
    teacher: Network, known: int, examples: Examples, rng: np.random.Generator
) -> Tensor:
    """For each class, over the background pixels that are taken for it. With none, it is 0."""
    edges = torch.logspace(-8, 1, _BINS, device=teacher.device)
    counts = torch.zeros(known * _BINS, device=teacher.device)
    rows = np.sort(rng.permutation(len(examples))[:_SAMPLES]).tolist()
    for batch in batches_of(teacher, map(examples.__getitem__, rows)):
        logits = for_each_class(teacher(teacher.standardise(batch.images)))
        guess, entropy = _guess(logits[:, :known])
        cells = guess * _BINS + torch.bucketize(entropy, edges)
        counts += torch.bincount(cells[teacher.send(batch.masks) == 0], minlength=len(counts))
    running = counts.view(known, _BINS).cumsum(1)
    return edges[(2 * running < running[:, -1:]).sum(1)] * (running[:, -1] > 0)
