"""A model on its device, in the layout and precision that are fastest there."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import torch
from numpy.typing import NDArray
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from learning.cpu.shortcuts import take_shortcuts
from learning.models.building import Adapt, build_module, declared_side
from learning.parallel.passes import Outputs, divided, unsynchronised
from learning.settings import ModelSpec, Precision

Tensors = dict[str, Tensor]

# ImageNet's statistics, which pretrained encoders expect. Other band counts take their average.
_RGB_MEAN, _RGB_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MEAN, _DEVIATION = 0.449, 0.226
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
        self.module = module.to(device, memory_format=torch.channels_last)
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
        self._built_for = declared_side(self.encoder, spec)
        rgb = spec.bands == 3
        self.mean = torch.tensor(_RGB_MEAN if rgb else [_MEAN], device=device)
        self.deviation = torch.tensor(_RGB_DEVIATION if rgb else [_DEVIATION], device=device)

    @property
    def encoder(self) -> Any:
        """The part of the module that makes features, and that published weights are for."""
        return self.module.encoder

    @property
    def side_multiple(self) -> int:
        """The model takes only sides that are multiples of this."""
        return self.encoder.output_stride if self.module.requires_divisible_input_shape else 1

    @property
    def fixed_side(self) -> int | None:
        """The side that it was built for, if it refuses other sizes, as Swin and ViT do."""
        side, multiple = self._built_for, self.side_multiple
        if side is None:
            return None
        other = side - side % multiple + multiple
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

    @torch.no_grad()
    def accepts(self, height: int, width: int) -> bool:
        """Whether the model takes this size. It is tried, as timm's models do not all say."""
        if (height, width) not in self._sizes:
            images = torch.zeros(1, self.bands, height, width, device=self.device)
            training = self.module.training
            try:
                with self._autocast():
                    fits = self.module.eval()(images).shape[2:] == (height, width)
            except torch.OutOfMemoryError:
                raise
            except (AssertionError, IndexError, RuntimeError, ValueError):
                fits = False
            finally:
                self.module.train(training)
            self._sizes[height, width] = fits
        return self._sizes[height, width]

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
        """The logits, and the encoder's last map from the same pass: N×channels×h×w."""
        logits, features = self._pass(self._logits_and_features, images)
        return logits.float(), features

    def _logits_and_features(self, images: Tensor) -> Outputs:
        found: list[Any] = []
        with self.encoder.register_forward_hook(lambda encoder, given, maps: found.extend(maps)):
            logits = self.module(images)
        # DPT's encoder returns its feature maps in a list, beside a list of prefix tokens.
        return logits, found[-1] if isinstance(found[-1], Tensor) else found[0][-1]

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

    def settle(self, batches: Iterable[Tensor]) -> None:
        """Make batch norm's statistics the plain mean over these batches. No weight changes."""

        def counted() -> Iterator[Tensor]:
            for images in batches:
                self.passes["forward"] += len(images)
                yield images

        with self._autocast(), unsynchronised(self.module):
            update_bn(counted(), self.module)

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
