"""`evaluate`: a model's score on labelled data, counted as a run counts its own."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from domains.errors import InputError, suggest
from domains.frames import Frames, write_frames
from domains.layout import find_layout
from domains.patches import Patches, write_patches
from domains.scenes import Split
from domains.settings import SPLITS, Cut, Domain, Limit, Patching
from domains.splits import find_splits
from learning.data import Examples
from learning.metrics import class_iou, score
from orchestrator.console import say
from orchestrator.deploy.bundle import Bundle, Scoring
from orchestrator.deploy.runs import Location, open_model
from orchestrator.experiment import Experiment
from orchestrator.experiment.document import parse_override, with_value
from orchestrator.experiment.validation import validate

ALL = "all"
_READERS = 4


@dataclass(frozen=True)
class Evaluation:
    """Scores are in percent. A class in neither the truth nor the prediction has no IoU."""

    domain: str
    split: str
    score: float
    class_iou: dict[str, float | None]
    confusion: list[list[int]]
    """Pixel counts: truth down the rows, prediction across."""
    scenes: int
    patches: int


def evaluate(
    source: Location,
    data: Location,
    overrides: Iterable[str] = (),
    *,
    run: str | None = None,
    domain: str | None = None,
    split: str | None = None,
    limit: bool = True,
) -> Evaluation:
    """Score a run or a bundle on a labelled folder, or on one domain of an experiment file.

    `overrides` are `KEY=VALUE` settings: a domain's for a folder, and the file's for a file.
    """
    if split not in (None, ALL, *SPLITS):
        raise InputError(f"--split: there is no '{split}'. {suggest(str(split), [ALL, *SPLITS])}")
    data = Path(data).expanduser().absolute()
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a labelled folder, or an experiment file.")
    with open_model(source, run) as bundle, tempfile.TemporaryDirectory() as scratch:
        if data.is_dir():
            labelled, scoring = _folder_domain(bundle, data, overrides, domain), bundle.scoring
            split = split or (ALL if _is_flat(labelled, bundle) else None)
        else:
            labelled, scoring = _file_domain(bundle, data, overrides, domain)
        found = _find(labelled, bundle, split or scoring.split, scoring.data_seed)
        patching = Patching(size=bundle.size, limit=Limit(test=scoring.limit if limit else None))
        examples = _decode(
            found, bundle, patching.cut(labelled, "test", scoring.data_seed), scratch
        )

        from learning.inference import confusion
        from orchestrator.deploy.networks import load_network

        counts = confusion(load_network(bundle.blueprint, bundle.weights.read_bytes()), examples)
    ious = [None if math.isnan(iou) else 100 * iou for iou in class_iou(counts).tolist()]
    return Evaluation(
        domain=labelled.name,
        split=found.name,
        score=score(counts),
        class_iou=dict(zip(bundle.classes, ious, strict=True)),
        confusion=counts.tolist(),
        scenes=len(found.scenes),
        patches=len(examples),
    )


def _folder_domain(
    bundle: Bundle, folder: Path, overrides: Iterable[str], like: str | None
) -> Domain:
    settings = bundle.domain(like).model_dump(exclude_none=True) if like else {}
    settings |= {"name": folder.resolve().name or "data", "path": folder}
    for key, value in map(parse_override, overrides):
        settings = with_value(settings, key, value)
    domain = validate(Domain, settings)
    domain.check(bundle.classes)
    return domain


def _file_domain(
    bundle: Bundle, file: Path, overrides: Iterable[str], name: str | None
) -> tuple[Domain, Scoring]:
    config = Experiment.load(file, overrides).config
    if config.classes != bundle.classes:
        raise InputError(
            f"{file}: `classes` must be the model's, in its order: {', '.join(bundle.classes)}."
        )
    by_name = {domain.name: domain for domain in config.domains}
    name = name or (next(iter(by_name)) if len(by_name) == 1 else "")
    if name not in by_name:
        raise InputError(
            f"--domain must name one of the domains in {file}. {suggest(name, by_name)}"
        )
    limit = getattr(config.patch.limit, config.score_on)
    return by_name[name], Scoring(split=config.score_on, limit=limit, data_seed=config.data_seed)


def _is_flat(domain: Domain, bundle: Bundle) -> bool:
    return domain.path is not None and None in find_layout(domain, bundle.classes).groups


def _find(domain: Domain, bundle: Bundle, name: str, data_seed: int) -> Split:
    wanted = SPLITS if name == ALL else (name,)
    splits = list(find_splits(domain, bundle.classes, data_seed=data_seed, wanted=wanted).values())
    if not splits:
        raise InputError(f"'{domain.name}' has no labelled {name} split. Choose one with --split.")
    if splits[0].bands != bundle.blueprint.bands:
        raise InputError(
            f"'{domain.name}' has {splits[0].bands} bands, but the model takes "
            f"{bundle.blueprint.bands}. Choose them with `bands`."
        )
    if name != ALL:
        return splits[0]
    # Where scenes were too few to hold out, each was cut into blocks, which are put together again.
    scenes = {
        scene.name: scene._replace(region=scene.image.header.whole) if scene.image else scene
        for each in splits
        for scene in each.scenes
    }
    return replace(splits[0], name=ALL, scenes=tuple(scenes.values()), notes=())


def _decode(split: Split, bundle: Bundle, cut: Cut, folder: str) -> Examples:
    examples: Examples
    if bundle.setting == "online":
        facts = write_frames(split, folder, limit=cut.limit, seed=cut.seed, threads=_READERS)
        examples = Frames(folder)
    else:
        facts = write_patches(split, cut, folder, threads=_READERS)
        examples = Patches(folder)
    for note in facts["notes"]:
        say(note)
    return examples
