"""A module's optimiser, on torch's fused kernels, and its state as named tensors."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from learning.cpu.kernels import in_use
from learning.models.building import channels_last
from learning.models.network import Tensors, prefixed, section
from learning.settings import Train
from learning.training.nadam import NAdam


class Optimizer:
    """The optimiser of a model and of its penalty. `scaled` is for float16's gradients."""

    def __init__(
        self, module: nn.Module, train: Train, scaled: bool, encoder: nn.Module | None = None
    ) -> None:
        """The weights of `encoder` move at `train.encoder_lr`."""
        self._train = train
        slow = set(encoder.parameters() if encoder else ())
        rest = [weight for weight in module.parameters() if weight not in slow]
        self._groups = {"optimizer": _Group(rest, train)} if rest else {}
        if encoder and train.encoder_lr:
            factor = train.encoder_lr / train.lr
            self._groups["encoder-optimizer"] = _Group(list(encoder.parameters()), train, factor)
        self._sums: dict[int, Tensor] = {}
        self._summed = 0
        self._penalty: nn.Module | None = None
        self._scaler = torch.GradScaler(next(module.parameters()).device.type, enabled=scaled)

    def also_train(self, penalty: nn.Module) -> None:
        """Train this module's parameters too, in place of any earlier penalty's."""
        self._penalty = penalty
        self._groups.pop("penalty-optimizer", None)
        ours = set(self._weights())
        if own := [w for w in penalty.parameters() if w.requires_grad and w not in ours]:
            channels_last(penalty)
            self._groups["penalty-optimizer"] = _Group(own, self._train)

    def gradients(self, loss: Tensor) -> list[Tensor | None]:
        """The loss's gradient in each weight, scaled as float16 needs, for `step`."""
        weights = self._weights()
        for weight in weights:
            weight.grad = None
        self._scaler.scale(loss).backward()
        return [None if weight.grad is None else _as_stored(weight.grad) for weight in weights]

    def _weights(self) -> list[nn.Parameter]:
        return [weight for group in self._groups.values() for weight in group.weights]

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        """Move the weights, once there are the gradients of `train.accumulate` steps."""
        found = {place: each for place, each in enumerate(gradients) if each is not None}
        if self._train.accumulate == 1:
            self._move(found)
            return
        for place, each in found.items():
            self._sums[place] = (
                self._sums[place].add_(each) if place in self._sums else each.clone()
            )
        self._summed += 1
        if self._summed >= self._train.accumulate:
            self.flush()

    def flush(self) -> None:
        """Move the weights by the mean of the gradients that have accumulated, if any have."""
        if self._summed:
            self._move({place: total.div_(self._summed) for place, total in self._sums.items()})
            self._sums, self._summed = {}, 0

    def _move(self, gradients: dict[int, Tensor]) -> None:
        views = [view for group in self._groups.values() for view in group.views]
        for place, view in enumerate(views):
            view.grad = gradients.get(place)
        moving = [
            group.optimizer
            for group in self._groups.values()
            if any(view.grad is not None for view in group.views)
        ]
        if self._train.clip_norm:
            for optimizer in moving:
                self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(views, self._train.clip_norm)
        for optimizer in moving:
            self._scaler.step(optimizer)
        for view in views:
            view.grad = None
        self._scaler.update()

    def set_rate(self, lr: float) -> None:
        """The learning rate from the next step on."""
        for group in self._groups.values():
            group.optimizer.param_groups[0]["lr"] = lr * group.factor

    def state(self) -> Tensors:
        """The moments, the loss scale, any accumulated gradients, and the penalty's parameters."""
        sums = {str(place): total for place, total in self._sums.items()}
        return prefixed(
            accumulated={"steps": torch.tensor(self._summed), **sums} if self._summed else {},
            **{name: group.state() for name, group in self._groups.items()},
            scaler={name: torch.tensor(value) for name, value in self._scaler.state_dict().items()},
            penalty={} if self._penalty is None else self._penalty.state_dict(),
        )

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take up what `state` returned."""
        for name, group in self._groups.items():
            group.restore(section(state, name))
        sums, weights = section(state, "accumulated"), self._weights()
        self._summed = int(sums.pop("steps", 0))
        self._sums = {int(n): total.to(weights[0].device, copy=True) for n, total in sums.items()}
        if scaler := section(state, "scaler"):
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        if self._penalty is not None and (own := section(state, "penalty")):
            self._penalty.load_state_dict(own)


class _Group:
    """Steps on views of the weights whose axes are in the order that memory has them.

    Given a channels-last gradient itself, the CPU's fused kernels first make a reordered copy.
    """

    def __init__(self, weights: list[nn.Parameter], train: Train, factor: float = 1.0) -> None:
        self.weights, self.factor = weights, factor
        self.views = [_as_stored(weight.detach()) for weight in self.weights]
        self.optimizer = _optimizer(self.views, train, train.lr * factor)

    def state(self) -> Tensors:
        """Each moment in the shape of its weight."""
        return {
            f"{index}/{name}": value.permute(0, 3, 1, 2) if value.dim() == 4 else value
            for index, values in self.optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        moments: dict[int, Tensors] = self.optimizer.state_dict()["state"]
        for key, value in state.items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = _as_stored(value).contiguous()
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        if isinstance(self.optimizer, NAdam):  # which reads this on the host at every step
            for values in self.optimizer.state.values():
                values["mu_product"] = values["mu_product"].cpu()


def _as_stored(value: Tensor) -> Tensor:
    return value.permute(0, 2, 3, 1) if value.dim() == 4 else value


def _optimizer(weights: list[Tensor], train: Train, lr: float) -> torch.optim.Optimizer:
    momentum, decay = train.momentum, train.weight_decay
    if train.optimizer == "sgd":
        sgd = torch.optim.SGD(
            weights, lr, momentum, weight_decay=decay, nesterov=momentum > 0, fused=True
        )
        # The fused kernel leaves its own momentum uninitialised if the loss scaler skips the first
        # step. From zero, the first step that is taken is the same.
        for weight in weights if momentum else ():
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    if train.optimizer == "nadam":
        if weights[0].is_cuda or in_use("nadam"):
            return NAdam(weights, lr, (momentum, 0.999), decay)
        return torch.optim.NAdam(weights, lr, (momentum, 0.999), weight_decay=decay)
    adam = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return adam(weights, lr, (momentum, 0.999), weight_decay=decay, fused=True)
