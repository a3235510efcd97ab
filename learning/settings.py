"""The `model` and `train` sections of the experiment file. Imports no torch."""

import copy
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from domains.code import Captured, is_own
from domains.errors import suggest
from domains.schema import Settings, when_set

LOSSES = ("cross-entropy", "class-balanced", "dice", "focal", "jaccard", "lovasz", "tversky")
Augmentation = Literal["flips", "turns", "color", "scale", "crop"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]

PLAIN_UNET = "plain-unet"
AUTO = "auto"
"""The `encoder` of a user's model, unless it is named: the layer called `encoder` or `backbone`."""
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""The mean and deviation of red, green and blue."""
_MOST_STATISTIC = 2
_PLAIN_ENCODER = "plain"
_USUAL_ENCODERS = {"deeplabv3plus": "resnet50", PLAIN_UNET: _PLAIN_ENCODER}

_GIVEN_OPTIONS = {"in_channels": "the domains' bands", "classes": "classes"}
_SMP_OPTIONS = {
    "encoder_name": "model.encoder",
    "encoder_weights": "model.weights",
    "activation": "train.loss, which needs raw logits",
    "aux_params": "the task, which has no image-level labels",
}


def _lower(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


def architecture(given: str) -> str:
    """An architecture's name, however it was spelled: `DeepLabV3+` is `deeplabv3plus`."""
    if is_own(given):
        return given
    name = given.lower().replace("+", "plus").replace("-", "")
    return PLAIN_UNET if name == PLAIN_UNET.replace("-", "") else name


def for_bands(values: tuple[float, ...], bands: int) -> tuple[float, ...]:
    """A value for each band. If there are not so many, each band takes their average."""
    if len(values) == bands:
        return values
    return (round(sum(values) / len(values), 3) if len(values) > 1 else values[0],) * bands


class Model(Settings):
    """The `model` section: an smp architecture, the plain U-Net, or `module:callable`."""

    arch: str = "unet"
    encoder: str = "resnet34"
    weights: str | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    mean: tuple[float, ...] | None = when_set(None, min_length=1)
    std: tuple[PositiveFloat, ...] | None = when_set(None, min_length=1)
    """Of pixels in [0, 1]. In a `ModelSpec`, None stands for ImageNet's."""
    logits: Literal[1, 2] = when_set(1)
    """How many the model gives for two classes."""
    features: str | None = when_set(None)
    """The layer whose output stands for a patch."""
    dates: Literal["shared", "stacked"] | None = when_set(None)
    """If the bands are two dates': whether one encoder takes each in turn, or takes them all."""

    @property
    def is_own(self) -> bool:
        """Whether the user's code builds it."""
        return is_own(self.arch)

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.arch if self.is_own else f"{self.arch}/{self.encoder}"

    @model_validator(mode="before")
    @classmethod
    def _take_the_usual_encoder(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("arch"), str):
            arch = architecture(given["arch"])
            encoder = {"encoder": _USUAL_ENCODERS[arch]} if arch in _USUAL_ENCODERS else {}
            return {**({"encoder": AUTO} if is_own(arch) else encoder), **given, "arch": arch}
        return given

    @field_validator("weights", mode="before")
    @classmethod
    def _name_the_weights(cls, given: Any) -> Any:
        # smp downloads weights for any value but None, `False` and "none" included.
        if given is False or _lower(given) in ("none", "no", "random"):
            return None
        return "imagenet" if given is True else _lower(given)

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _allow_one_number(cls, given: Any) -> Any:
        return [given] if isinstance(given, int | float) else given

    @field_validator("mean", "std")
    @classmethod
    def _refuse_8_bit_units(cls, values: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if values and max(values) > _MOST_STATISTIC:
            raise ValueError("it is of pixels scaled to [0, 1]. Divide 8-bit values by 255.")
        return values

    @field_validator("options")
    @classmethod
    def _refuse_our_own(cls, options: dict[str, JsonValue], given: ValidationInfo) -> Any:
        decided = _GIVEN_OPTIONS | ({} if is_own(given.data.get("arch", "")) else _SMP_OPTIONS)
        for key in options.keys() & decided.keys():
            raise ValueError(f"remove '{key}': it is decided by {decided[key]}")
        return options

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.is_own and self.weights:
            raise ValueError(f"remove `weights`: {self.arch} loads any pretrained weights itself")
        if self.is_own and self.dates == "shared":
            raise ValueError(f"use `dates: stacked`: {self.arch} is given both dates' bands")
        if self.arch == PLAIN_UNET and (self.encoder != _PLAIN_ENCODER or self.weights):
            raise ValueError(
                f"{PLAIN_UNET} has its own encoder, with no published weights. Remove `encoder` "
                "and `weights`, or use `arch: unet`"
            )
        return self

    def split_off_file(self) -> tuple[Self, str | None]:
        """These settings less the option that names a file of encoder weights, and that file."""
        if self.is_own:
            return self, None
        options: dict[str, Any] = copy.deepcopy(self.options)
        file = options.pop("checkpoint_path", None)
        for name in ("pretrained_cfg", "pretrained_cfg_overlay"):
            if isinstance(options.get(name), dict) and "file" in options[name]:
                file = options[name].pop("file")
                if not options[name]:
                    del options[name]
        return self.model_copy(update={"options": options}), None if file is None else str(file)


class ModelSpec(Settings):
    """Everything that decides a network's shape and arithmetic."""

    model: Model
    bands: int
    classes: int
    precision: Precision
    code: Captured | None = when_set(None)
    """What builds a user's model."""
    side: int | None = when_set(None, ge=1, le=8192)
    """A side that a user's model takes. It may take no other."""

    @property
    def logits(self) -> int:
        """How many the module gives for a pixel."""
        return self.model.logits if self.classes == 2 else self.classes

    @property
    def dates(self) -> int:
        """How many dates an image holds."""
        return 2 if self.model.dates else 1

    @property
    def mean(self) -> tuple[float, ...]:
        """What is subtracted from each band."""
        return for_bands(self.model.mean or IMAGENET[0], self.bands)

    @property
    def std(self) -> tuple[float, ...]:
        """What each band is then divided by."""
        return for_bands(self.model.std or IMAGENET[1], self.bands)


class Train(Settings):
    """How one stage is trained. docs/methods.md tells ER-PASS's settings from our own defaults."""

    epochs: int = Field(100, ge=1)
    patience: int | None = Field(10, ge=1)
    validate_on: Literal["current", "seen"] | None = None
    steps_per_batch: int = Field(4, ge=1)
    shuffle: bool = True
    batch_size: int = Field(8, ge=1)
    optimizer: Annotated[Literal["nadam", "adam", "adamw", "sgd"], BeforeValidator(_lower)] = (
        "nadam"
    )
    lr: float = Field(2e-4, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["constant", "poly", "cosine"] = "constant"
    augment: tuple[Augmentation, ...] = ("flips", "turns")
    precision: Precision = "auto"
    loss: dict[str, PositiveFloat] = Field({"cross-entropy": 1.0}, min_length=1)
    class_weights: tuple[Annotated[float, Field(ge=0)], ...] | None = None
    unlabelled: Literal["unknown", "background"] = when_set("unknown")
    """What the loss takes a class for, in a domain that did not label it."""
    freeze: Literal["encoder", "batch-norm"] | None = when_set(None)
    encoder_lr: PositiveFloat | None = when_set(None)
    warmup: int = when_set(0, ge=0)
    """The steps over which the rate rises to its full value."""
    clip_norm: PositiveFloat | None = when_set(None)
    accumulate: int = when_set(1, ge=1)
    """The steps whose gradients are averaged before the weights move."""
    code: dict[str, Captured] | None = when_set(None)
    """The user's own terms of the loss, by name. Planning fills this in."""

    @field_validator("augment", mode="before")
    @classmethod
    def _as_a_set(cls, given: Any) -> Any:
        names = [given] if isinstance(given, str) else given or []
        return sorted(set(map(str, names))) if isinstance(names, list | tuple) else given

    @field_validator("loss", mode="before")
    @classmethod
    def _as_weighted_terms(cls, given: Any) -> Any:
        """`dice`, `cross-entropy+dice`, a list of names, or names with their weights."""
        terms = given.split("+") if isinstance(given, str) else given
        if isinstance(terms, list | tuple):
            terms = dict.fromkeys(map(str, terms), 1.0)
        if not isinstance(terms, dict):
            return given
        named = {}
        for term, weight in terms.items():
            name = str(term).strip()
            if not is_own(name):
                name = name.lower().replace("_", "-")
                name = "cross-entropy" if name in ("ce", "bce") else name
                if name not in LOSSES:
                    raise ValueError(f"unknown loss '{term}'. {suggest(name, LOSSES)}")
            named[name] = weight
        return dict(sorted(named.items()))

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.class_weights is not None and "cross-entropy" not in self.loss:
            raise ValueError("class_weights apply to cross-entropy: add it to `loss`")
        if self.loss.keys() == {"class-balanced"}:
            raise ValueError("class-balanced alone never learns the first class: add cross-entropy")
        if self.freeze == "encoder" and self.encoder_lr:
            raise ValueError("a frozen encoder has no rate: remove `encoder_lr`")
        return self

    def warmth(self, steps: int) -> float:
        """The factor on the learning rate, after so many steps."""
        return min(1.0, (steps + 1) / (self.warmup + 1))

    def with_dice(self) -> Self:
        """A copy with a Dice term of equal weight, if the loss is cross-entropy alone."""
        if self.loss.keys() != {"cross-entropy"}:
            return self
        return self.model_copy(update={"loss": {**self.loss, "dice": self.loss["cross-entropy"]}})

    def without(self, *names: str) -> Self:
        """A copy with these settings at their defaults, so a stage that ignores them is shared."""
        return self.model_copy(
            update={name: type(self).model_fields[name].default for name in names}
        )
