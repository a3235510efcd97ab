"""The one optimiser step that both loops take."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from learning.augment import augment
from learning.data import Batch, Examples, Rows
from learning.losses import make_loss
from learning.nadam import NAdam
from learning.network import Network, Tensors, prefixed, section
from learning.regularizers import Penalty, Regularizer
from learning.settings import Train
from learning.warp import warp

Prepared = tuple[Tensor, Tensor, float]
"""Standardised and augmented images on the device, their labels, and the batch's weight."""


class DivergedError(ArithmeticError):
    pass


class Learner:
    """A network, its optimiser, and what its regulariser holds on to."""

    def __init__(
        self,
        network: Network,
        train: Train,
        regularizer: Regularizer | None = None,
        strength: float = 0.0,
    ) -> None:
        self.network = network
        self.train = train
        self.regularizer = regularizer
        self.strength = strength
        self.held: Tensors = {}
        self.optimizer = _optimizer(network.module.parameters(), train)
        self._penalty: Penalty | None = None
        self._loss = make_loss(train, network.classes, network.device)
        self._scaler = torch.GradScaler(network.device.type, enabled=network.precision == "fp16")
        self._losses = torch.zeros((), device=network.device)
        self._steps = 0

    def hold(self, state: Tensors) -> None:
        """Regularise toward this consolidated state from now on."""
        self.held = {name: value.to(self.network.device) for name, value in state.items()}
        if self.regularizer and state:
            # SGD overshoots once lr × λ × curvature nears 1. Adam's steps are bounded.
            pull = self.train.lr * self.strength if self.train.optimizer == "sgd" else 0
            stiffest = 0.5 / pull if pull else math.inf
            self._penalty = self.regularizer.penalty(self.network, self.held, stiffest)

    def consolidate(self, examples: Examples, rng: np.random.Generator) -> None:
        """Have the regulariser take in the present weights, and what they learned from these."""
        if self.regularizer:
            self.network.module.eval()
            state = self.regularizer.consolidate(self.network, self._loss, examples, self.held, rng)
            self.hold(state)

    def prepare(
        self, batch: Batch, rng: np.random.Generator, stale: Rows | None = None
    ) -> Prepared:
        """The patches at the `stale` places in the batch are also warped."""
        network, names = self.network, self.train.augment
        images, labels = network.standardise(batch.images), network.send(batch.masks)
        if stale is not None and len(stale):
            places = network.send(stale)
            images[places], labels[places] = warp(
                network, images[places], labels[places], names, rng
            )
        images, labels = augment(network, images, labels, names, rng)
        return images, labels.long(), batch.weight

    def step(self, batches: Sequence[Prepared]) -> None:
        """Descend on the sum of the batches' losses, plus λ × the penalty on the first.

        They go through the network together, so that batch norm sees the mixture it will serve.
        """
        if not self.network.module.training:
            self.network.module.train()
        images = [batch[0] for batch in batches]
        together = self.network(torch.cat(images) if len(images) > 1 else images[0])
        logits = together.split([len(part) for part in images])
        terms = [w * self._loss(out, y) for out, (_, y, w) in zip(logits, batches, strict=True)]
        if self._penalty:
            terms.append(self.strength * self._penalty(images[0], logits[0]))
        loss = torch.stack(terms).sum()

        self.optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self._losses += loss.detach()
        self._steps += 1

    def set_rate(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr

    def mean_loss(self) -> float:
        """The mean since the last call. This waits for the device, which `step` never does."""
        mean = self._losses.item() / max(self._steps, 1)
        if not np.isfinite(mean):
            raise DivergedError(f"training diverged (the loss is {mean}): lower train.lr or λ")
        self._losses.zero_()
        self._steps = 0
        return mean

    def state(self) -> Tensors:
        """All but the weights that the next step depends on."""
        moments = {
            f"{index}/{name}": value
            for index, values in self.optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }
        scaler = {name: torch.tensor(value) for name, value in self._scaler.state_dict().items()}
        running = {"losses": self._losses, "steps": torch.tensor(self._steps)}
        return prefixed(optimizer=moments, held=self.held, scaler=scaler, running=running)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        moments: dict[int, Tensors] = {}
        for key, value in section(state, "optimizer").items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        for parameter, values in self.optimizer.state.items():
            for name, value in values.items():
                if value.dim() > 1:  # fused kernels need the parameter's layout, not the file's
                    values[name] = torch.empty_like(parameter).copy_(value)
                elif isinstance(self.optimizer, NAdam) and value.dim() == 0:  # read on the host
                    values[name] = value.cpu()
        if scaler := section(state, "scaler"):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        self._losses.copy_(state["running/losses"])
        self._steps = int(state["running/steps"])
        self.hold(section(state, "held"))


def _optimizer(parameters: Iterable[Tensor], train: Train) -> torch.optim.Optimizer:
    lr, momentum, decay = train.lr, train.momentum, train.weight_decay
    if train.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, lr, momentum, weight_decay=decay, nesterov=momentum > 0, fused=True
        )
    if train.optimizer == "nadam":
        return NAdam(parameters, lr, (momentum, 0.999), decay)
    adam = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return adam(parameters, lr, (momentum, 0.999), weight_decay=decay, fused=True)
