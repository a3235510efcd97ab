"""A model on its device, in the layout and precision that are fastest there."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import torch
from numpy.typing import NDArray
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn

from domains.errors import InputError
from learning.cpu.shortcuts import take_shortcuts
from learning.models.building import Adapt, build_module, declared_side
from learning.models.layers import encoder_name, every_map, features_name, last_map
from learning.parallel.passes import Outputs, divided, unsynchronised
from learning.settings import ModelSpec, Precision

Tensors = dict[str, Tensor]

_MULTIPLES, _TRIAL_SIDE = (1, 2, 4, 8, 16, 32, 14, 64, 128), 96
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(asked: Precision, device: torch.device) -> str:
    """The precision to compute in. `auto` is 16 bits only if native: emulation is slower."""
    if asked != "auto":
        return asked
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    native = torch.cpu.get_capabilities()
    return "bf16" if native.get("avx512_bf16") or native.get("amx_bf16") else "fp32"


class Network:
    """Standardises patches, and turns them into float32 logits: one for a binary task."""

    def __init__(
        self,
        spec: ModelSpec,
        device: torch.device,
        pretrained: bool = False,
        adapt: Adapt | None = None,
    ) -> None:
        module = build_module(spec, pretrained, adapt)
        if device.type == "cpu":
            take_shortcuts(module)
        self.module = module.to(device)
        self.compiled: dict[torch.Size, Callable[[Tensor], Tensor]] = {}
        """The module as compiled for training, by the shape of the batch."""
        self.graphs = True
        """Whether, on a GPU, passes that repeat may be replayed as CUDA graphs."""
        self.divided = False
        """Whether other workers compute parts of each batch."""
        self.spec = spec
        self.device = device
        self.classes = spec.classes
        self.precision = resolve_precision(spec.precision, device)
        self.passes: Counter[str] = Counter()
        """Images that went forward, and backward, through this network and its frozen copies."""
        self.bands = spec.bands
        self._sizes: dict[tuple[int, int], bool] = {}
        self._built_for = declared_side(module, spec)
        self._fixed: list[str] = []
        self.mean = torch.tensor(spec.mean, device=device)
        self.deviation = torch.tensor(spec.std, device=device)

    @property
    def encoder(self) -> Any:
        """The part of the module that makes features, and that published weights are for."""
        if (name := encoder_name(self.module, self.spec.model)) is None:
            raise InputError(
                f"model.encoder: {self.spec.model.arch} has no layer called `encoder` or "
                "`backbone`. Name the layer that is its encoder."
            )
        return self.module.get_submodule(name)

    @cached_property
    def feature_layer(self) -> str:
        """The name of the layer that `with_features` reads."""
        with self._trial(*[self.spec.side or self._built_for or 64] * 2) as image:
            return features_name(self.module, self.spec.model, image)

    @property
    def stride(self) -> int:
        """The pixels along a side of the input that make one of the coarsest map."""
        return max(self.side_multiple, 32) if self.spec.model.is_own else self.encoder.output_stride

    @cached_property
    def side_multiple(self) -> int:
        """The model takes only sides that are multiples of this. A user's model is tried."""
        if not self.spec.model.is_own:
            return self.stride if self.module.requires_divisible_input_shape else 1
        odd = {each: _odd_multiple(each) for each in _MULTIPLES}
        return next((each for each, side in odd.items() if self.accepts(side, side + 2 * each)), 1)

    @property
    def fixed_side(self) -> int | None:
        """The side that it was built for, if it refuses other sizes, as Swin and ViT do."""
        side, multiple = self._built_for, self.side_multiple
        if side is None:
            return None
        other = (
            _odd_multiple(multiple) if self.spec.model.is_own else side - side % multiple + multiple
        )
        return None if self.accepts(other, other + 2 * multiple) else side

    def takes(self, height: int, width: int) -> bool:
        """Whether an image of this size can go through whole, once padded to `side_multiple`."""
        return self.fixed_side is None or self.accepts(*self.padded_size(height, width))

    def window_for(self, height: int, width: int) -> tuple[int, int]:
        """The input size for such a frame: its padded size, or else the model's fixed side."""
        side = None if self.takes(height, width) else self.fixed_side
        return (side, side) if side else self.padded_size(height, width)

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """This height and width, each rounded up to a multiple of `side_multiple`."""
        multiple = self.side_multiple
        return height + -height % multiple, width + -width % multiple

    def accepts(self, height: int, width: int) -> bool:
        """Whether the model takes this size. It is tried, as timm's models do not all say."""
        if (height, width) not in self._sizes:
            try:
                with self._trial(height, width) as image:
                    fits = self.module(image).shape[2:] == (height, width)
            except torch.OutOfMemoryError:
                raise
            except (AssertionError, IndexError, RuntimeError, ValueError):
                fits = False
            self._sizes[height, width] = fits
        return self._sizes[height, width]

    @contextmanager
    def _trial(self, height: int, width: int) -> Iterator[Tensor]:
        """A blank image, for passes that change nothing."""
        training = self.module.training
        try:
            self.module.eval()
            with torch.no_grad(), self._autocast():
                yield torch.zeros(1, self.bands, height, width, device=self.device)
        finally:
            if training:
                self.train()

    def freeze(self, weights: bool) -> None:
        """Fix the encoder's batch norm, and with `weights`, all the rest of it too."""
        inside = set(self.encoder.modules())
        for name, layer in self.module.named_modules():
            if layer in inside and (weights or isinstance(layer, _NORMS)):
                self._fixed.append(name)
                layer.requires_grad_(False)
        self.train()

    def train(self) -> None:
        """Put the module in training mode, but for its frozen layers."""
        self.module.train()
        for name in self._fixed:
            self.module.get_submodule(name).training = False

    def send(self, array: NDArray[Any] | Tensor) -> Tensor:
        """Copy an array to the device in its own type, without waiting. A tensor stays put."""
        if isinstance(array, Tensor):
            return array
        kind = getattr(torch, array.dtype.name)
        tensor = torch.empty(array.shape, dtype=kind, pin_memory=self.device.type == "cuda")
        tensor.numpy()[...] = array
        return tensor.to(self.device, non_blocking=True)

    def standardise(self, patches: NDArray[Any] | Tensor) -> Tensor:
        """Turn N×H×W×bands integers into standardised N×bands×H×W floats, channels-last."""
        stored = self.send(patches)
        pixels = stored.float().div_(torch.iinfo(stored.dtype).max)
        return pixels.sub_(self.mean).div_(self.deviation).permute(0, 3, 1, 2)

    def __call__(self, images: Tensor) -> Tensor:
        """Compute N×logits×H×W from N×bands×H×W standardised images."""
        training = self.module.training and torch.is_grad_enabled()
        module = self.compiled.get(images.shape, self.module) if training else self.module
        return self._pass(lambda some: [module(some)], images)[0].float()

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the features from the same pass: N×channels×h×w."""
        logits, (features,) = self.with_maps(images, every=False)
        return logits, features

    def with_maps(self, images: Tensor, every: bool = True) -> tuple[Tensor, list[Tensor]]:
        """The logits, and each level of the encoder's features, or only the last."""
        layer, found = self.module.get_submodule(self.feature_layer), list[Any]()

        def note(layer: nn.Module, given: Any, output: Any) -> None:
            found[:] = every_map(output, given) if every else [last_map(output)]

        with layer.register_forward_hook(note):
            logits, *maps = self._pass(lambda some: (self.module(some), *found), images)
        return logits.float(), maps

    def _pass(self, function: Callable[[Tensor], Outputs], images: Tensor) -> Outputs:
        self.passes["forward"] += len(images)
        if torch.is_grad_enabled():
            self.passes["backward"] += len(images)
        with self._autocast():
            return divided(function, self.module, images) if self.divided else function(images)

    def divide_passes(self) -> None:
        """From now on, compute only this worker's part of a batch, and be sent the others'."""
        self.divided = True
        if self.device.type == "cuda":
            self.module = convert_sync_batchnorm(self.module)

    @torch.no_grad()
    def settle(self, batches: Iterable[Tensor]) -> None:
        """Make batch norm's statistics, where not frozen, the plain mean over these batches."""
        training = self.module.training
        self.train()
        layers = (layer for layer in self.module.modules() if isinstance(layer, _NORMS))
        momenta = {layer: layer.momentum for layer in layers if layer.training}
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        with self._autocast(), unsynchronised(self.module):
            for images in batches if momenta else ():
                self.passes["forward"] += len(images)
                self.module(images)
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        if not training:
            self.module.eval()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, _DTYPES[self.precision], self.precision != "fp32")

    def weights(self) -> Tensors:
        """A copy of the module's state dict, on its device."""
        return {name: value.clone() for name, value in self.module.state_dict().items()}

    def blend_into(self, mean: Tensors, share: float) -> None:
        """Move `mean` this share of the way to the present weights and statistics."""
        state = self.module.state_dict()
        real = [name for name, value in state.items() if value.is_floating_point()]
        torch._foreach_lerp_([mean[name] for name in real], [state.pop(n) for n in real], share)
        for name, count in state.items():
            mean[name].copy_(count)

    def load(self, weights: Mapping[str, Tensor]) -> Self:
        """Copy a state dict into the module, and return this network."""
        self.module.load_state_dict(dict(weights))
        return self

    def narrow(self) -> Self:
        """Cast convolutions and linear layers to the precision once, to save it in each pass."""
        for layer in self.module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(_DTYPES[self.precision])
        return self

    def frozen(self, weights: Mapping[str, Tensor]) -> "Network":
        """A copy that holds these weights, in evaluation mode."""
        clone = copy.copy(self)
        clone.compiled = {}
        clone.module = copy.deepcopy(self.module).eval().requires_grad_(False)
        return clone.load(weights)


def _odd_multiple(factor: int) -> int:
    """A small side that is a multiple of this, and not of twice this."""
    return (_TRIAL_SIDE // factor | 1) * factor


def for_each_class(logits: Tensor) -> Tensor:
    """Logits with one for each class. A binary task's one is measured against a zero."""
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def labels_of(logits: Tensor) -> Tensor:
    """The predicted class of each pixel, N×H×W."""
    # On a CPU, `max` is several times as fast as `argmax` along an axis that is not the innermost.
    return (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.max(1).indices


def section(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    """The group of tensors that `prefixed` stored under this prefix, by their own names."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def prefixed(**sections: Mapping[str, Tensor]) -> Tensors:
    """Several named groups of tensors as one flat mapping, which safetensors can hold."""
    return {
        f"{key}/{name}": value for key, group in sections.items() for name, value in group.items()
    }
