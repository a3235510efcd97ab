"""The one optimiser step that both loops take."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from learning.batches.augment import DeviceBatch, augment
from learning.batches.crops import Crops, HostCrops
from learning.batches.data import Batch, Examples
from learning.gpu.graphs import Graphed, Outputs, Pass
from learning.gpu.resident import DeviceCrops
from learning.gpu.stepping import Compiling, FastGradients
from learning.losses import Loss, make_loss
from learning.losses.unlabelled import as_background
from learning.models.growth import Growth
from learning.models.network import Network, Tensors, prefixed, section
from learning.parallel.group import averaging
from learning.regularizers import Capturable, Penalty, Regularizer
from learning.settings import Train
from learning.training.optimizers import Optimizer

_WHERE_IT_REPAYS = Compiling()
_HOOKED = {"features", "maps"}


class DivergedError(ArithmeticError):
    """The loss is no longer a finite number."""


class Learner:
    """A network, its optimiser, and its regulariser's state. `strength` is λ."""

    def __init__(
        self,
        network: Network,
        train: Train,
        regularizer: Regularizer | None = None,
        strength: float = 0.0,
        compiling: Compiling = _WHERE_IT_REPAYS,
    ) -> None:
        self.network = network
        self.train = train
        self.regularizer = regularizer
        self.strength = strength
        self.held: Tensors = {}
        self._penalty: Penalty | None = None
        self._targets: Callable[[Tensor], Tensor | None] | None = None
        self._own_loss: Callable[..., Tensor] | None = None
        self._extras: set[str] = set()
        self._loss = make_loss(train, network.classes, network.device)
        if train.freeze:
            network.freeze(weights=train.freeze == "encoder")
        slower = network.encoder if train.encoder_lr else None
        self.optimizer = Optimizer(network.module, train, network.precision == "fp16", slower)
        self._losses = torch.zeros((), device=network.device)
        self._steps = 0
        fast = network.device.type == "cuda" and not network.divided
        self._fast = FastGradients(self._gradients, network, compiling) if fast else None
        self._averaged: Callable[..., Tensor] | None = None
        self._average_over()

    @property
    def route(self) -> str:
        """How the steps ran: `eager` or `graph`, and whether `compiled`."""
        return self._fast.route if self._fast else "eager"

    def expect(self, steps: float) -> None:
        """Say how many more steps the stage is likely to take."""
        if self._fast:
            self._fast.steps_left = steps

    def crops(self, examples: Examples, size: int) -> Crops:
        """A source of size×size batches, which works on the network's device."""
        if self.network.device.type == "cuda":
            return DeviceCrops(self.network, examples, size, self.train.augment)
        return HostCrops(examples, size, self.train.augment)

    def hold(self, state: Tensors, growth: Growth | None = None) -> None:
        """Regularise toward this consolidated state from now on. With no regulariser, drop it.

        `growth` says that the network has just gained outputs, which the state lacks.
        """
        regularizer: Any = self.regularizer
        if growth and regularizer and state:
            state = regularizer.grow(state, growth)
            getattr(regularizer, "start_outputs", lambda growth: None)(growth)
        kept = state.items() if self.regularizer else ()
        self.held = {name: value.to(self.network.device) for name, value in kept}
        if not (self.regularizer and state):
            return
        # SGD overshoots once lr × λ × curvature nears 1. Adam's steps are bounded.
        pull = self.train.lr * self.strength if self.train.optimizer == "sgd" else 0
        limit = 0.5 / pull if pull else math.inf
        penalty = self.regularizer.penalty(self.network, self.held, limit)
        marked = penalty if isinstance(penalty, Capturable) else None
        self._penalty = called = marked.penalty if marked else penalty
        self._targets = (
            _once_a_batch(marked.targets, self.network) if marked and marked.targets else None
        )
        self._own_loss = marked.loss if marked else None
        if isinstance(called, nn.Module):
            self.optimizer.also_train(called.to(self.network.device))
            self._average_over(called)
            called = called.forward
        self._extras = {"domains", "labels", "unlabelled", *_HOOKED} & inspect.signature(
            called
        ).parameters.keys()
        if self._fast:  # features come from a hook, which compiled code would not call
            self._fast.change(capturable=bool(marked), compilable=not _HOOKED & self._extras)

    def consolidate(
        self,
        examples: Examples,
        rng: np.random.Generator,
        unlabelled: NDArray[np.bool_] | None = None,
    ) -> None:
        """Compute the regulariser's next state from the present weights and these examples.

        The last row of `unlabelled` has the classes that they do not label.
        """
        if self.regularizer:
            self.network.module.eval()
            loss = loss_of_domain(self._loss, self.network, unlabelled)
            self.hold(self.regularizer.consolidate(self.network, loss, examples, self.held, rng))

    def standardise(self, batch: Batch) -> DeviceBatch:
        """The batch on the device, as the network takes it."""
        network = self.network
        return DeviceBatch(
            network.standardise(batch.images), network.send(batch.masks), batch.weight
        )

    def augment(self, patches: DeviceBatch, rng: np.random.Generator) -> DeviceBatch:
        """The patches with `train.augment` applied, ready for `step`."""
        images, labels = augment(self.network, *patches[:2], self.train.augment, rng)
        return patches._replace(images=images, labels=labels.long())

    def prepare(self, batch: Batch, rng: np.random.Generator) -> DeviceBatch:
        """`standardise`, and then `augment`."""
        return self.augment(self.standardise(batch), rng)

    def step(self, batches: Sequence[DeviceBatch]) -> None:
        """Descend on the sum of the batches' losses, plus λ × the penalty on the first.

        They go through the network together, so that batch norm sees the mixture it will serve.
        """
        if not self.network.module.training:
            self.network.train()
        images, labels, weights, (domains, *_), lacking = zip(*batches, strict=True)
        unlabelled = None
        if any(each is not None for each in lacking):
            nothing = (np.zeros((len(each), self.network.classes), bool) for each in labels)
            rows = [n if own is None else own for own, n in zip(lacking, nothing, strict=True)]
            unlabelled = self.network.send(np.concatenate(rows))
        together = torch.cat(images) if len(images) > 1 else images[0]
        if domains is not None:
            domains = self.network.send(domains) if "domains" in self._extras else None
        targets = self._targets(images[0]) if self._targets else None
        passing: Pass = self._fast or self._gradients
        loss, *gradients = passing(
            together, images[0], domains, targets, unlabelled, weights, *labels
        )
        assert loss is not None
        self.optimizer.step(gradients)
        self._losses += loss
        self._steps += 1

    def _average_over(self, *trained: nn.Module) -> None:
        """Among several workers, average the gradients of the network and of these modules."""
        if self.network.divided:
            self._averaged = averaging(self._whole_loss, [self.network.module, *trained])

    def _gradients(self, *inputs: Any) -> Outputs:
        """The step's loss, and then its gradient in each weight."""
        loss = (self._averaged or self._whole_loss)(*inputs)
        return [loss.detach(), *self.optimizer.gradients(loss)]

    def _whole_loss(
        self,
        images: Tensor,
        first: Tensor,
        domains: Tensor | None,
        targets: Tensor | None,
        unlabelled: Tensor | None,
        weights: Sequence[float],
        *labels: Tensor,
    ) -> Tensor:
        lacking = unlabelled if unlabelled is None else unlabelled[: len(first)]
        offered = {"domains": domains, "labels": labels[0], "unlabelled": lacking}
        extras: dict[str, Any] = {name: offered[name] for name in offered if name in self._extras}
        if targets is not None:
            extras["targets"] = targets
        if hooked := _HOOKED & self._extras:
            together, maps = self.network.with_maps(images, every="maps" in hooked)
            own = [each[: len(first)].float() for each in maps]
            extras |= {name: own if name == "maps" else own[-1] for name in hooked}
        else:
            together = self.network(images)
        sizes = [len(part) for part in labels]
        parts = together.split(sizes)
        merged = parts if unlabelled is None else as_background(together, unlabelled).split(sizes)
        losses = [partial(self._loss, out, y) for out, y in zip(merged, labels, strict=True)]
        if self._own_loss and lacking is not None:
            losses[0] = partial(self._own_loss, self._loss, parts[0], labels[0], targets, lacking)
        terms = [weight * loss() for weight, loss in zip(weights, losses, strict=True)]
        if self._penalty is not None:
            terms.append(self.strength * self._penalty(first, parts[0], **extras))
        return torch.stack(terms).sum()

    def mean_loss(self) -> float:
        """The mean since the last call. This waits for the device, which `step` never does."""
        mean = self._losses.item() / max(self._steps, 1)
        if not np.isfinite(mean):
            raise DivergedError(f"training diverged (the loss is {mean}): lower train.lr or λ")
        self._losses.zero_()
        self._steps = 0
        return mean

    def state(self) -> Tensors:
        """All but the network's weights that the next step depends on."""
        running = {"losses": self._losses, "steps": torch.tensor(self._steps)}
        return self.optimizer.state() | prefixed(held=self.held, running=running)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take up what `state` returned."""
        self.hold(section(state, "held"))
        self.optimizer.restore(state)
        self._losses.copy_(state["running/losses"])
        self._steps = int(state["running/steps"])


def loss_of_domain(loss: Loss, network: Network, unlabelled: NDArray[np.bool_] | None) -> Loss:
    """The loss for patches of one domain, whose unlabelled classes are the table's last row."""
    if unlabelled is None:
        return loss
    own = network.send(unlabelled[-1:])
    return lambda logits, labels: loss(as_background(logits, own), labels)


def _once_a_batch(
    targets: Callable[[Tensor], Tensor], network: Network
) -> Callable[[Tensor], Tensor | None]:
    """A batch is known by its identity. Online, several steps are taken on one."""
    graphed = Graphed(lambda images: [targets(images)], network, "The teacher")
    return lru_cache(maxsize=1)(lambda images: graphed(images)[0])
