"""The `domains` and `patch` sections of the experiment file."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, InstanceOf, PositiveFloat, PositiveInt, field_validator, model_validator

from domains.code import Code, is_own
from domains.datasets import DATASETS, canonical_format
from domains.errors import InputError, suggest
from domains.schema import Settings, when_set
from domains.simulators.settings import StreetsOptions

GENERATED = ("synthetic", "streets", "changes")
SPLITS = ("train", "val", "test")
MAX_CLASSES = 254  # A mask is one byte a pixel, less a value for "ignore" and one for "undeclared".
NUMBER = re.compile(r"-?\d+")
COLOUR = re.compile(r"#[0-9A-Fa-f]{6}")

LEAST_SCALE, MOST_SCALE = 0.01, 8

Interval = tuple[float, float]

_LENGTH = re.compile(r"\s*(\d*\.?\d+)\s*(m|cm|mm|km|ft)\s*(?:/\s*(?:px|pixel))?\s*")
_METRES = {"m": 1, "cm": 0.01, "mm": 0.001, "km": 1000, "ft": 0.3048}
_SYNTHETIC_DEFAULTS = {"scenes": 12, "scene_size": 256}
_SYNTHETIC_KEYS = ("look", *_SYNTHETIC_DEFAULTS)
_FOLDER_KEYS = ("attribute", "layer", "width", "area", "splits", "may_overlap", "dates", "unpaired")
_FILE_KEYS = ("path", "labels", "images", "masks", "nodata", "variant", *_FOLDER_KEYS)


class Domain(Settings):
    """One dataset in the sequence: where it lies and how it is read."""

    name: str = Field(min_length=1)
    path: Annotated[str, Field(pattern="://")] | Path | None = None
    """A folder, or as text a URI."""
    adds_to: str | None = when_set(None)
    """The earlier domain that these are more labels for. All its scenes are then trained on."""
    classes: Annotated[tuple[str, ...], Field(min_length=1)] | None = when_set(None)
    """Those that its training labels cover. The others may lie in its background."""
    protocol: Literal["overlapped", "disjoint"] | None = when_set(None)
    """Set for a step of a benchmark, whose masks label every class."""
    format: str = "folder"
    variant: str | None = None
    images: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=16)] | None = None
    """A pattern, or one for each of the pictures that a scene is made of."""
    dates: tuple[str, str] | None = when_set(None)
    """The patterns of the earlier and the later pictures."""
    masks: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    attribute: str | None = None
    layer: str | None = None
    width: PositiveFloat | None = when_set(None)
    """Of lines and points among vector labels, in metres."""
    area: str | None = when_set(None)
    """A file of polygons, outside which nothing counts."""
    splits: str | None = when_set(None)
    """The folder of split lists or the CSV to follow, or `none`."""
    may_overlap: bool | None = when_set(None)
    unpaired: Literal["skip"] | None = when_set(None)
    scale: float = Field(default=1.0, ge=LEAST_SCALE, le=MOST_SCALE)
    resolution: PositiveFloat | None = when_set(None)
    """The metres to a pixel that scenes are resampled to. `scale: 0.5m` sets it."""
    stride: PositiveInt | None = None
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    range: tuple[Interval, ...] | None = None
    nodata: float | None = None
    look: str | None = None
    scenes: Annotated[int, Field(ge=3, le=100_000)] | None = None
    scene_size: Annotated[int, Field(ge=16, le=4096)] | None = None
    code: InstanceOf[Code] | None = Field(None, exclude=True)
    """What `format` names, if that is the user's. The experiment fills this in."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_synthetic_defaults(cls, given: Any) -> Any:
        """Fill in the defaults. The name is in no stage key, so it is copied into `look`."""
        if isinstance(given, dict) and given.get("format") in GENERATED:
            defaults = {"look": given.get("name"), **_SYNTHETIC_DEFAULTS}
            return given | {key: value for key, value in defaults.items() if given.get(key) is None}
        return given

    @model_validator(mode="before")
    @classmethod
    def _take_a_length_as_the_resolution(cls, given: Any) -> Any:
        scale = given.get("scale") if isinstance(given, dict) else None
        if isinstance(scale, str) and (found := _LENGTH.fullmatch(scale)):
            if not float(found[1]):
                raise ValueError("`scale` must be above 0.")
            return given | {"scale": 1, "resolution": round(float(found[1]) * _METRES[found[2]], 9)}
        return given

    @property
    def image_patterns(self) -> tuple[str, ...]:
        """The patterns of the pictures that make a scene, if any are given."""
        return self.dates or ((self.images,) if isinstance(self.images, str) else self.images or ())

    def covers(self, classes: Sequence[str]) -> tuple[int, ...]:
        """The numbers of the classes that its training labels cover, the first always included."""
        own: Collection[str] = self.classes or classes
        if not self.classes and self.format in DATASETS:
            own = DATASETS[self.format].labelled(self.variant, classes, self.labels)
        return tuple(n for n, name in enumerate(classes) if not n or name in own)

    def outputs(self, classes: Sequence[str]) -> int:
        """How many of the classes, from the first on, a model needs in order to learn it."""
        return max(self.covers(classes)) + 1 if self.classes else len(classes)

    def reads(self, classes: Sequence[str]) -> tuple[str, ...]:
        """The classes that its masks are read with, which a class added later leaves the same."""
        named = (n + 1 for n, name in enumerate(classes) if name in self.labels.values())
        return tuple(classes[: None if self.protocol else max([self.outputs(classes), *named])])

    @field_validator("classes", mode="before")
    @classmethod
    def _allow_one_class(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("format")
    @classmethod
    def _know_format(cls, name: str) -> str:
        return name if name in ("folder", *GENERATED) or is_own(name) else canonical_format(name)

    @field_validator("labels", mode="before")
    @classmethod
    def _spell_labels_one_way(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        labels: dict[str, Any] = {}
        for key, name in given.items():
            text = str(int(key)) if NUMBER.fullmatch(str(key)) else str(key)
            text = text.upper() if COLOUR.fullmatch(text) else text
            if text in labels:
                raise ValueError(f"{text} is given twice. Keep one.")
            labels[text] = name
        return labels

    @field_validator("bands", mode="before")
    @classmethod
    def _count_bands_from_one(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and 0 in given:
            raise ValueError("bands are numbered from 1. The first three are [1, 2, 3].")
        return given

    @field_validator("range", mode="before")
    @classmethod
    def _allow_one_interval(cls, given: Any) -> Any:
        flat = isinstance(given, list | tuple) and not any(
            isinstance(item, list | tuple) for item in given
        )
        return [given] if flat else given

    @field_validator("images", "dates", "masks", "area", "splits")
    @classmethod
    def _stay_under_path(cls, pattern: Any) -> Any:
        if not isinstance(pattern, str):
            return pattern and tuple(map(cls._stay_under_path, pattern))
        if pattern.startswith("/") or ".." in PurePosixPath(pattern).parts:
            raise ValueError("a pattern lies under `path`. Point `path` at a folder above both.")
        return str(PurePosixPath(pattern))

    @model_validator(mode="after")
    def _fit_format(self) -> Self:
        if self.format == "streets":
            StreetsOptions.of_look(str(self.look))
        if self.format in GENERATED:
            unused: tuple[str, ...] = (*_FILE_KEYS, "bands", "range", "resolution")
        elif is_own(self.format):
            unused = (*_SYNTHETIC_KEYS, "images", "masks", *_FOLDER_KEYS)
        elif self.path is None:
            raise ValueError("`path` is missing. Give the folder that holds the data.")
        elif self.format == "folder":
            unused = (*_SYNTHETIC_KEYS, "variant")
        else:
            unused = (*_SYNTHETIC_KEYS, *_FOLDER_KEYS)
            DATASETS[self.format].choose(self.variant)
        for key in unused:
            if getattr(self, key) not in (None, {}):
                raise ValueError(f"`{key}` means nothing to format '{self.format}'. Remove it.")
        if len(set(self.image_patterns)) < len(self.image_patterns):
            raise ValueError("one pattern is given twice. Each names another picture of a scene.")
        if self.protocol and not self.classes:
            raise ValueError("`protocol` needs steps, as in `15-5`, or else this step's `classes`.")
        if self.images and self.dates:
            raise ValueError("`dates` has the patterns of the images. Remove `images`.")
        if len(self.image_patterns) > 1 and self.format != "folder":
            raise ValueError(f"format '{self.format}' takes one pattern as `images`.")
        if self.resolution and self.scale != 1:
            raise ValueError("give `scale` or `resolution`, and not both.")
        if any(low >= high for low, high in self.range or ()):
            raise ValueError("`range` is [low, high], or one such pair a band, with low < high.")
        return self

    def check(self, classes: Sequence[str], named: bool = True) -> None:
        """Refuse labels that do not fit the experiment's classes.

        `named` says that a folder's labels may be annotations, which have names of their own.
        """
        if len(classes) > MAX_CLASSES or "ignore" in classes:
            raise InputError(f"classes: give at most {MAX_CLASSES}, and call none 'ignore'.")
        for name in (name for name in self.classes or () if name not in classes):
            hint = suggest(name, classes)
            raise InputError(f"domain '{self.name}', classes: '{name}' is not a class. {hint}")
        if self.classes and len(self.covers(classes)) < 2:
            raise InputError(f"domain '{self.name}', classes: name one besides '{classes[0]}'.")
        place = f"domain '{self.name}', labels"
        dataset = DATASETS.get(self.format)
        words = dataset.class_names() if dataset else {"transparent", "inside", "outside"}
        for key, name in self.labels.items():
            if name not in (*classes, "ignore"):
                hint = suggest(name, [*classes, "ignore"])
                raise InputError(f"{place}: {key} names '{name}', which is not a class. {hint}")
            is_name = self.attribute or (named and self.format == "folder")
            if is_name or key in words or NUMBER.fullmatch(key) or COLOUR.fullmatch(key):
                continue
            hint = suggest(key, words) if dataset else 'Write `255: name` or `"#RRGGBB": name`.'
            raise InputError(f"{place}: '{key}' is not a mask value or a colour. {hint}")


class Cut(Settings):
    """The values that decide one split's patches, with `size` and `stride` in pixels.

    With `count_once`, a pixel that several patches cover is labelled only in the first.
    """

    size: PositiveInt
    stride: PositiveInt
    limit: PositiveInt | None = None
    seed: int | None = None
    count_once: bool = False


class Limit(Settings):
    """The most patches that each split may have."""

    train: PositiveInt | None = None
    val: PositiveInt | None = None
    test: PositiveInt | None = None


class Patching(Settings):
    """How scenes are cut into patches."""

    size: int = Field(default=512, ge=1, le=8192)
    stride: PositiveInt | None = None
    limit: Limit = Field(default_factory=Limit)

    @field_validator("limit", mode="before")
    @classmethod
    def _allow_one_limit(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Limit) else dict.fromkeys(SPLITS, given)

    def cut(self, domain: Domain, split_name: str, data_seed: int) -> Cut:
        """How one split is cut. Training patches may overlap; the others tile their scenes."""
        training = split_name == "train"
        stride = (domain.stride or self.stride or self.size) if training else self.size
        limit = getattr(self.limit, split_name)
        seed = data_seed if limit else None
        return Cut(size=self.size, stride=stride, limit=limit, seed=seed, count_once=not training)
