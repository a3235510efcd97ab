"""`evaluate`: a model's score on labelled data, counted as a run counts its own."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from domains import IGNORE
from domains.datasets.declaration import plain
from domains.errors import InputError, suggest
from domains.patches.cutting import Patches, write_patches
from domains.patches.frames import Frames, write_frames
from domains.readers.profile import is_shifted
from domains.readers.reader import refuse_predictions
from domains.readers.scenes import Split
from domains.readers.windows import Window
from domains.settings import SPLITS, Cut, Limit, Patching
from learning.evaluation.metrics import (
    as_labelled,
    class_iou,
    class_rates,
    confusion_of,
    defined,
    left_out,
    score,
)
from learning.evaluation.objects import Objects, match_objects
from orchestrator.bundles.learned import open_learned
from orchestrator.bundles.runs import Location
from orchestrator.console import say
from orchestrator.deploy.labelled import ALL, Part, in_file, in_folder, unlabelled_in
from orchestrator.store.bundle import Bundle

_READERS = 4
_BAND = 4096  # rows of a scene within which objects are counted whole


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on one split of a domain.

    Scores are in percent. A class in neither the truth nor the prediction has no IoU.
    """

    domain: str
    split: str
    score: float | None
    """None if the truth holds no class but the first."""
    class_iou: dict[str, float | None]
    confusion: list[list[int]]
    """Pixel counts: truth down the rows, prediction across."""
    scenes: int
    patches: int
    precision: dict[str, float | None]
    recall: dict[str, float | None]
    f1: dict[str, float | None]
    objects: dict[str, int] | None
    """For buildings, or the second of two classes: how many were `found`, `missed` and `false`."""


def evaluate(
    source: Location,
    data: Location,
    overrides: Iterable[str] = (),
    *,
    run: str | None = None,
    domain: str | None = None,
    split: str | None = None,
    limit: bool = True,
    accept_values: bool = False,
    modules: Location | None = None,
    model: Any = None,
) -> Evaluation:
    """Score a run or a bundle on a labelled folder, or on one domain of an experiment file.

    `overrides` are `KEY=VALUE` settings: a domain's for a folder, and the file's for a file.
    A folder's scenes are read, or refused, as by `predict`, which also has `modules` and `model`.
    """
    if split not in (None, ALL, *SPLITS):
        raise InputError(f"--split: there is no '{split}'. {suggest(str(split), [ALL, *SPLITS])}")
    data = Path(data).expanduser().absolute()
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a labelled folder, or an experiment file.")
    with (
        open_learned(source, run, modules, model) as bundle,
        tempfile.TemporaryDirectory() as scratch,
    ):
        if data.is_dir():
            parts = in_folder(bundle, data, overrides, domain, split, accept_values)
            scoring = bundle.scoring
        else:
            whole, scoring = in_file(bundle, data, overrides, domain, split)
            parts = [Part(whole, learned=whole.domain.name)]
        stores, sizes = [], [_size(part.split, bundle) for part in parts]
        for number, (part, size) in enumerate(zip(parts, sizes, strict=True)):
            share = -(-scoring.limit * size // sum(sizes)) if limit and scoring.limit else None
            patching = Patching(size=bundle.size, limit=Limit(test=share))
            cut = patching.cut(part.split.domain, "test", scoring.data_seed)
            folder = Path(scratch, str(number))
            stores.append((part, decode(part.split, bundle, cut, folder, accept_values), cut))
        counts, objects = _count(bundle, stores)
    absent = left_out(counts, unlabelled_in(parts[0].split, len(counts)))
    counts = as_labelled(counts, absent)
    ious = [defined(100 * iou) for iou in class_iou(counts).tolist()]
    return Evaluation(
        domain=parts[0].split.domain.name,
        split=parts[0].split.name,
        score=defined(score(counts, absent)),
        class_iou=dict(zip(bundle.classes, ious, strict=True)),
        confusion=counts.tolist(),
        scenes=sum(len(part.split.scenes) for part in parts),
        patches=sum(len(examples) for _, examples, _ in stores),
        objects=objects._asdict() if objects and _thing(bundle) not in absent else None,
        **{
            name: dict(zip(bundle.classes, rates, strict=True))
            for name, rates in class_rates(counts).items()
        },
    )


def _thing(bundle: Bundle) -> int | None:
    """The class whose objects are counted."""
    names = [plain(name) for name in bundle.classes]
    return 1 if len(names) == 2 else names.index("building") if "building" in names else None


def _count(
    bundle: Bundle, stores: list[tuple[Part, Patches | Frames, Cut]]
) -> tuple[np.ndarray, Objects | None]:
    from orchestrator.deploy.labelling import HeldOut, Labeller

    names, model, thing = bundle.classes, Labeller(bundle), _thing(bundle)
    counts, objects = np.zeros((len(names), len(names)), np.int64), [Objects()]
    for part, examples, cut in stores:
        data = HeldOut(
            examples, part.split.domain.scale, part.learned, part.expert, (part.split, cut)
        )
        places = getattr(examples, "places", np.arange(len(examples))[:, None] * [1, 0, 0])
        bands = (places[:, :2] // [1, _BAND]).tolist()
        labelled = (
            (bands[row], row, labels) for row, labels in model.labels(examples, model.ways(data))
        )
        for _, some in groupby(labelled, itemgetter(0)):
            pieces = [(places[row, 1:], examples[row][1], labels) for _, row, labels in some]
            counts += sum(confusion_of(truth, labels, len(names)) for _, truth, labels in pieces)
            objects += [] if thing is None else [match_objects(*_pasted(pieces, thing))]
    return counts, None if thing is None else Objects(*np.sum(objects, 0).tolist())


def _pasted(pieces: list[tuple[np.ndarray, np.ndarray, np.ndarray]], thing: int) -> np.ndarray:
    """Where the truth has this class, and where the prediction has, with the patches in place."""
    origin = np.min([place for place, *_ in pieces], 0)
    canvas = np.zeros(
        (2, *np.max([place + truth.shape for place, truth, _ in pieces], 0) - origin), bool
    )
    for place, truth, labels in pieces:
        at = Window(0, 0, *truth.shape).shifted(*place - origin).slices
        canvas[:, *at] |= [truth == thing, (labels == thing) & (truth != IGNORE)]
    return canvas


def _size(part: Split, bundle: Bundle) -> int:
    """A part's weight when a limit is shared out: its frames, or its pixels after scaling."""
    if bundle.setting == "online":
        return len(part.scenes)
    return sum(math.prod(scene.zoom(part.domain.scale).shape) for scene in part.scenes)


def decode(
    split: Split, bundle: Bundle, cut: Cut, folder: Path, accept_values: bool
) -> Patches | Frames:
    """Decode a split into `folder` as the model's run would have, and say what was noticed."""
    if split.name == "train":  # which a reader lets pass, since a model may learn from them
        refuse_predictions(split)
    examples: Patches | Frames
    if bundle.setting == "online":
        facts = write_frames(
            split,
            folder,
            limit=cut.limit,
            seed=cut.seed,
            threads=_READERS,
            accept_values=accept_values,
        )
        examples = Frames(folder)
    else:
        facts = write_patches(split, cut, folder, threads=_READERS, accept_values=accept_values)
        examples = Patches(folder)
    for note in facts["notes"]:
        say(note)
    levels = facts["profile"]["values"]
    known = [domain for domain in bundle.domains if domain.values]
    if known and all(is_shifted(levels, facts["range"], d.values, d.range) for d in known):
        say(
            f"Most values of a band of '{split.domain.name}' lie outside those learned, so expect "
            "a low score. If that is no real shift, convert them to the learned units."
        )
    return examples
