"""A run's model as stages hold it: with its code, and the statistics that its pixels get."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from domains.code import Code
from domains.errors import InputError
from learning.settings import IMAGENET, Model, ModelSpec, for_bands
from orchestrator.experiment.config import Config
from orchestrator.planning.remembered import begin
from orchestrator.stages import WeightsFile
from orchestrator.store import sha256

# smp keeps its encoders' statistics on the hub. The usual ones' are ImageNet's, so plan offline.
_LIKE_IMAGENET = re.compile(r"resnet\d|resnext|mit_b")


class Models:
    """Resolves `model` sections, once for each. A user's code is sought in `folder` first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._specs: dict[tuple[object, ...], ModelSpec] = {}
        self._hashes: dict[str, str] = {}

    def spec(self, config: Config, bands: int, dates: int = 1) -> ModelSpec:
        """The model of a run whose domains have so many bands, of so many dates."""
        model, classes, precision = config.model, len(config.classes), config.train.precision
        side, is_new = config.patch.size if model.is_own else None, not config.start_from
        if dates > 1 and is_new and not model.dates:
            model = model.model_copy(update={"dates": "stacked" if model.is_own else "shared"})
        if model.dates and bands % 2:
            raise InputError(
                f"model.dates: {bands} bands are not two dates'. Give domains `dates`."
            )
        identity = model.model_dump_json(), bands, classes, precision, side, is_new
        if identity not in self._specs:
            code = None
            if model.is_own:
                code = Code.find(model.arch, model.options, self.folder, "model.arch")
            model = _with_statistics(model.split_off_file()[0], bands, is_new)
            self._specs[identity] = ModelSpec(
                model=model, bands=bands, classes=classes, precision=precision, code=code, side=side
            )
        return self._specs[identity]

    def weights_file(self, model: Model) -> WeightsFile | None:
        """The file of encoder weights that the model's options name, by its content."""
        if (path := model.split_off_file()[1]) is None:
            return None
        if not model.encoder.startswith("tu-"):
            raise InputError(f"model.options: only a tu- encoder can load {path}.")
        if not (model.weights or "checkpoint_path" in model.options):
            raise InputError(
                f"model.weights is null, so timm would pass over {path}. Set it to imagenet, "
                "which the file then stands in for."
            )
        if path not in self._hashes:
            try:
                self._hashes[path] = sha256(Path(path))
            except OSError as error:
                raise InputError(f"model.options: {path}: {error.strerror}.") from None
        return WeightsFile(self._hashes[path], model)


def _with_statistics(model: Model, bands: int, is_new: bool) -> Model:
    """Fill in a new, pretrained encoder's own mean and deviation. ImageNet's are left out.

    A bundle's model keeps those that it was trained with.
    """
    usual: Sequence[Sequence[float]] = IMAGENET
    if is_new and model.weights and not (model.mean and model.std):
        usual = _published(model.encoder, model.weights)
    found = {}
    for name, published, imagenet in zip(("mean", "std"), usual, IMAGENET, strict=True):
        given = getattr(model, name)
        dates = 2 if model.dates and len(given or ()) != bands else 1
        if given and len(given) not in (1, bands // dates):
            raise InputError(f"model.{name}: give one number, or one for each of {bands} bands.")
        values = for_bands(given or tuple(published), bands // dates) * dates
        found[name] = None if values == for_bands(imagenet, bands) else values
    return model.model_copy(update=found)


def _published(encoder: str, weights: str) -> Sequence[Sequence[float]]:
    if _LIKE_IMAGENET.match(encoder):
        return IMAGENET
    name = f"statistics of {encoder}, {weights}"
    return begin({name: partial(_look_up, encoder, weights)})()[name]


def _look_up(encoder: str, weights: str) -> Sequence[Sequence[float]]:
    from learning.models.check import published_statistics

    return published_statistics(encoder, weights)
