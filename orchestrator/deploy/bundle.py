"""A trained model and all that is needed to feed it. Imports no torch."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from domains.errors import InputError, suggest
from domains.imagery import Imagery
from domains.schema import Settings
from domains.settings import MAX_CLASSES, Interval
from learning.settings import Blueprint
from orchestrator.experiment.validation import validate
from orchestrator.store import sha256

FORMAT = 1
MANIFEST, WEIGHTS, ONNX, CARD = "bundle.json", "weights.safetensors", "model.onnx", "README.md"
CARRY = "carry"

# timm opens the files that these options name. A bundle has its own weights, and may be anyone's.
FILE_OPTIONS = frozenset(
    {"cache_dir", "checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"}
)
_AGAIN = "Copy or export the bundle again."


class LearnedDomain(Settings):
    """How a domain's images were read. With no `range` they were 8-bit, and divided by 255."""

    name: str
    scale: float = Field(1.0, ge=0.01, le=8)
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    nodata: float | None = None
    range: Annotated[tuple[Interval, ...], Field(min_length=1)] | None = None

    @property
    def imagery(self) -> Imagery:
        return Imagery(self.bands, self.range, self.nodata)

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
    blueprint: Blueprint
    size: int = Field(ge=1, le=8192)
    setting: Literal["offline", "online"]
    domains: tuple[LearnedDomain, ...] = Field(min_length=1)
    scoring: Scoring = Scoring()

    @model_validator(mode="after")
    def _check_blueprint(self) -> Self:
        model = self.blueprint.model
        if self.blueprint.classes != len(self.classes):
            raise ValueError("`blueprint` and `classes` differ in their number of classes.")
        if FILE_OPTIONS & model.options.keys() or ":" in model.encoder:
            raise ValueError("`blueprint` names weights outside the bundle.")
        return self


@dataclass(frozen=True)
class Bundle:
    """An exported model, or a run's last stage seen as one. `folder` holds its weights."""

    folder: Path
    classes: tuple[str, ...]
    blueprint: Blueprint
    size: int
    """The side of a patch, or online of a training crop."""
    setting: Literal["offline", "online"]
    domains: tuple[LearnedDomain, ...]
    """In the order that they were learned."""
    scoring: Scoring

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """Raises InputError for a bundle that is damaged, or newer than this keepseg."""
        folder = Path(folder).expanduser().absolute()
        manifest = _read_manifest(folder / MANIFEST)
        known = {key: manifest[key] for key in Description.model_fields if key in manifest}
        try:
            bundle = cls(folder, **dict(validate(Description, known)))
        except InputError as error:
            raise InputError(f"{folder / MANIFEST}: {error} {_AGAIN}") from None
        if not bundle.weights.is_file() or sha256(bundle.weights) != manifest.get("sha256"):
            raise InputError(f"{bundle.weights} is missing or damaged. {_AGAIN}")
        return bundle

    def write(self, **notes: Any) -> None:
        """Write `bundle.json` beside the weights. `notes` are for other programs to read."""
        description = Description(**{key: getattr(self, key) for key in Description.model_fields})
        manifest = {
            "format": FORMAT,
            **description.model_dump(mode="json"),
            **notes,
            "sha256": sha256(self.weights),
        }
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS

    def domain(self, name: str | None = None) -> LearnedDomain:
        """The domain of this name, or the last one learned."""
        by_name = {domain.name: domain for domain in self.domains}
        if name is not None and name not in by_name:
            raise InputError(f"--domain: the model learned no '{name}'. {suggest(name, by_name)}")
        return self.domains[-1] if name is None else by_name[name]


def is_bundle(folder: Path) -> bool:
    """Whether `export` wrote here, even if the weights have since been damaged."""
    try:
        return "blueprint" in _read_manifest(folder / MANIFEST)
    except InputError:
        return False


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give a folder that `keepseg export` wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). {_AGAIN}") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this keepseg reads format {FORMAT}. Upgrade keepseg."
        )
    if version != FORMAT:
        raise InputError(f"{path} does not describe a keepseg bundle. {_AGAIN}")
    return manifest
