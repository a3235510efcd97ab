"""A trained model and all that is needed to feed it. Imports no torch."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from domains.code import Code, was_passed
from domains.code.modules import defines_factory, locate
from domains.errors import InputError, suggest
from domains.readers.profile import Levels
from domains.readers.windows import Window
from domains.schema import Settings, when_set
from domains.settings import LEAST_SCALE, MAX_CLASSES, MOST_SCALE, Domain, Interval
from domains.storage.overwriting import BLANK_SEAL, SEAL_KEY, sealed
from learning.settings import ModelSpec
from orchestrator.store import sha256
from orchestrator.validation import validate

FORMAT = 1
MANIFEST, WEIGHTS, ONNX, CARD = "bundle.json", "weights.safetensors", "model.onnx", "README.md"
ROUTER_ONNX = "router.onnx"
CARRY, PIXEL_FREE = "carry", "state"
"""The folder that training carries on from: the first in a bundle with pixels, else the second."""
WHOLE_PIXELS = 2**21
"""The most in a scene that goes through a model at once, and not by windows."""

# timm opens the files that these options name. A bundle has its own weights, and may be anyone's.
FILE_OPTIONS = frozenset(
    {"cache_dir", "checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"}
)
EXPORT_AGAIN = "Copy or export the bundle again."


class LearnedDomain(Settings):
    """How a domain's images were read, and what they were like, as far as that is known.

    With no `range` they were 8-bit, and divided by 255.
    """

    name: str
    scale: float = Field(1.0, ge=LEAST_SCALE, le=MOST_SCALE)
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    nodata: float | None = None
    range: Annotated[tuple[Interval, ...], Field(min_length=1)] | None = None

    dtype: str | None = None
    resolution: tuple[PositiveFloat, PositiveFloat] | None = None
    """The finest and coarsest of the training scenes, in metres to a pixel before `scale`."""
    resampled: bool = when_set(False)
    """Whether each scene was resampled to `resolution`."""
    colours: tuple[str, ...] = ()
    """This, `descriptions` and `values` each have one item for each band that was read."""
    descriptions: tuple[str, ...] = ()
    values: Levels = ()

    digests: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The digests of each split's images, by which the domain's own folder is known."""
    blocks: dict[str, tuple[tuple[str, Window], ...]] = Field(default_factory=dict)
    """Each split's parts of the images that were cut into blocks, with their digests."""
    labels: dict[str, str] = Field(default_factory=dict)
    attribute: str | None = None
    layer: str | None = None
    width: PositiveFloat | None = when_set(None)
    whole: int = when_set(0, ge=0, le=8192**2)
    """If a model was imported with it, the most pixels of a scene that go through at once."""
    adds_to: str | None = when_set(None)
    """The domain that it gave more labels for."""
    classes: tuple[str, ...] | None = when_set(None)
    """Those that its training labels covered, if not all."""
    is_step: bool = when_set(False)
    """Whether it was a step of a protocol, whose held-out masks label every class."""
    content: str | None = when_set(None)
    """A hash of its training files, and of how they were read."""
    withheld: bool = when_set(False)
    """Whether its pixels were taken out of the bundle."""
    best: float | None = None
    """The highest score that any stage has had on it."""

    def covers(self, classes: Sequence[str]) -> tuple[int, ...]:
        """The numbers of the classes that its training labels covered, the first included."""
        return tuple(
            n for n, name in enumerate(classes) if not n or name in (self.classes or classes)
        )

    def reading(self) -> dict[str, Any]:
        """The keys of a domain that is read as this one was."""
        scale = (
            {"resolution": self.resolution[0]}
            if self.resampled and self.resolution
            else {"scale": self.scale}
        )
        return self.model_dump(mode="json", include={"bands", "range", "nodata"}) | scale

    def regions(self, split: str) -> Iterator[tuple[str, Window | None]]:
        """Each image's digest, with the block of it that the split held, or None for all of it."""
        blocks = self.blocks.get(split, ())
        cut = {digest for digest, _ in blocks}
        yield from blocks
        yield from ((digest, None) for digest in self.digests.get(split, ()) if digest not in cut)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if any(low >= high for low, high in self.range or ()):
            raise ValueError("each pair of `range` needs low < high.")
        return self


class Scoring(Settings):
    """Which patches the run was scored on."""

    split: Literal["test", "val"] = "test"
    limit: PositiveInt | None = None
    data_seed: int = 0


class Description(Settings):
    """What `bundle.json` says of the model."""

    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    blueprint: ModelSpec
    size: int = Field(ge=1, le=8192)
    setting: Literal["offline", "online"]
    domains: tuple[LearnedDomain, ...] = Field(min_length=1)
    scoring: Scoring = Scoring()
    experts: int = when_set(0, ge=0)
    threshold: float | None = when_set(None, gt=0, lt=1)
    turns: bool = when_set(False)

    @model_validator(mode="after")
    def _check_blueprint(self) -> Self:
        model = self.blueprint.model
        if self.blueprint.classes != len(self.classes):
            raise ValueError("`blueprint` and `classes` differ in their number of classes.")
        if not model.is_own and (FILE_OPTIONS & model.options.keys() or ":" in model.encoder):
            raise ValueError("`blueprint` names weights outside the bundle.")
        if self.threshold and len(self.classes) > 2:
            raise ValueError("`threshold` is for two classes.")
        bands = self.blueprint.bands
        if {len(model.mean or ()), len(model.std or ())} - {0, 1, bands}:
            raise ValueError("`blueprint` has a mean or a std for other bands.")
        for domain in self.domains:
            lists = domain.bands or (), domain.colours, domain.descriptions, domain.values
            if {*map(len, lists)} - {0, bands} or len(domain.range or ()) not in (0, 1, bands):
                raise ValueError(f"`blueprint` and '{domain.name}' differ in their bands.")
        return self


@dataclass(frozen=True)
class Bundle:
    """An exported model, or a run's last stage seen as one. `folder` holds its weights."""

    folder: Path
    classes: tuple[str, ...]
    blueprint: ModelSpec
    size: int
    """The side of a patch, or online of a training crop."""
    setting: Literal["offline", "online"]
    domains: tuple[LearnedDomain, ...]
    """In the order that they were learned."""
    scoring: Scoring
    experts: int = 0
    """How many the weights hold, with a router. 0 for a plain model."""
    threshold: float | None = None
    """Of two classes, the probability over which a pixel is the second, if not a half."""
    turns: bool = False
    """Whether it was trained on turned patches, and so on mirrored ones of any kind."""
    sources: dict[str, Domain] = field(default_factory=dict, compare=False)
    """A run's own domains by name, with their paths, which no bundle records."""

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """Read and check a bundle. Raises InputError for one that is damaged, or too new."""
        folder = Path(folder).expanduser().absolute()
        manifest = read_manifest(folder / MANIFEST)
        known = {key: manifest[key] for key in Description.model_fields if key in manifest}
        try:
            bundle = cls(folder, **dict(validate(Description, known)))
        except InputError as error:
            raise InputError(f"{folder / MANIFEST}: {error} {EXPORT_AGAIN}") from None
        check_file(bundle.weights, manifest.get("sha256"))
        return bundle

    def write(self, **notes: Any) -> None:
        """Write `bundle.json` beside the weights. `notes` are for other programs to read."""
        description = Description(**{key: getattr(self, key) for key in Description.model_fields})
        manifest = {
            "format": FORMAT,
            **description.model_dump(mode="json"),
            **notes,
            "sha256": sha256(self.weights),
            SEAL_KEY: BLANK_SEAL,
        }
        (self.folder / MANIFEST).write_bytes(sealed(f"{json.dumps(manifest, indent=1)}\n".encode()))

    @property
    def weights(self) -> Path:
        """The path of the model's safetensors file."""
        return self.folder / WEIGHTS

    def code_in(self, modules: Path, given_by: str, named_by: str) -> Code:
        """The user's code that the model names. Nothing is run, and it must be in `modules`.

        A bundle may be anyone's, so it can name no installed module, and no script that merely
        lies there. The last two arguments name the settings that a refusal points to.
        """
        model = self.blueprint.model
        module, _, name = model.arch.partition(":")
        is_plain = all(map(str.isidentifier, [*module.split("."), name]))
        if was_passed(model.arch) or (is_plain and locate(module, [modules])):
            code = Code.find(model.arch, model.options, modules, given_by)
            self.refuse_own_code(code)
            is_same = code.pickled or code.digest == self.blueprint.model_dump()["code"]
            if is_same or defines_factory(code.sources.get(module, ""), name):
                return code
        raise InputError(
            f"{self.folder} is built by {model.arch}, which {modules} does not define. A bundle "
            f"runs no code of its own: give {given_by} the folder that holds yours, or name the "
            f"function as {named_by}."
        )

    def refuse_own_code(self, code: Code) -> None:
        """Raise InputError if any of these modules is a file or a link within the bundle."""
        for file in code.files.values():
            places = (each.resolve() for each in (file, *file.parents))
            if any(place.is_relative_to(self.folder.resolve()) for place in places):
                raise InputError(
                    f"{file} is in the bundle, which runs no code of its own. If you trust that "
                    "file, move it out."
                )

    def domains_named(self, name: str | None) -> tuple[LearnedDomain, ...]:
        """The domain of this name, or with none, all of them."""
        by_name = {domain.name: domain for domain in self.domains}
        if name is not None and name not in by_name:
            raise InputError(f"--domain: the model learned no '{name}'. {suggest(name, by_name)}")
        return self.domains if name is None else (by_name[name],)


def check_threshold(threshold: float | None, bundle: Bundle) -> None:
    """Raise InputError unless it is a probability, for a model of two classes, or None."""
    if threshold is not None and len(bundle.classes) > 2:
        raise InputError("--threshold is for two classes. Of more, the likeliest is taken.")
    if threshold is not None and not 0 < threshold < 1:
        raise InputError("--threshold is a probability, above 0 and below 1.")


def portable(blueprint: ModelSpec) -> ModelSpec:
    """The model without the options that make timm open a file."""
    model = blueprint.model
    if model.is_own:
        return blueprint
    options = {key: value for key, value in model.options.items() if key not in FILE_OPTIONS}
    return blueprint.model_copy(update={"model": model.model_copy(update={"options": options})})


def check_file(file: Path, expected: str | None, copy_to: Path | None = None) -> None:
    """Raise InputError unless a bundle's file can be read and has the `expected` SHA-256.

    With `copy_to`, the file is copied there first, and it is the copy that is hashed.
    """
    readable = file.is_file() and os.access(file, os.R_OK)
    if not readable or sha256(shutil.copyfile(file, copy_to) if copy_to else file) != expected:
        raise InputError(f"{file} is missing or damaged. {EXPORT_AGAIN}")


def read_manifest(path: Path) -> dict[str, Any]:
    """All of `bundle.json`, with only its format checked."""
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give a folder that `keepseg export` wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). {EXPORT_AGAIN}") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this keepseg reads format {FORMAT}. Upgrade keepseg."
        )
    if version != FORMAT:
        raise InputError(f"{path} does not describe a keepseg bundle. {EXPORT_AGAIN}")
    return manifest
