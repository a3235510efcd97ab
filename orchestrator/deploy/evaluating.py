"""`evaluate`: a model's score on labelled data, counted as a run counts its own."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from domains.errors import InputError, suggest
from domains.patches.cutting import Patches, write_patches
from domains.patches.frames import Frames, write_frames
from domains.readers.profile import is_shifted
from domains.readers.reader import refuse_predictions
from domains.readers.scenes import Split
from domains.settings import SPLITS, Cut, Limit, Patching
from learning.evaluation.metrics import class_iou, defined, score
from orchestrator.bundles.learned import open_learned
from orchestrator.bundles.runs import Location
from orchestrator.console import say
from orchestrator.deploy.labelled import ALL, Part, in_file, in_folder
from orchestrator.store.bundle import Bundle

_READERS = 4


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
            stores.append((part, _decode(part.split, bundle, cut, folder, accept_values), cut))
        counts = _confusion(bundle, stores)
    ious = [defined(100 * iou) for iou in class_iou(counts).tolist()]
    return Evaluation(
        domain=parts[0].split.domain.name,
        split=parts[0].split.name,
        score=defined(score(counts)),
        class_iou=dict(zip(bundle.classes, ious, strict=True)),
        confusion=counts.tolist(),
        scenes=sum(len(part.split.scenes) for part in parts),
        patches=sum(len(examples) for _, examples, _ in stores),
    )


def _confusion(bundle: Bundle, stores: list[tuple[Part, Patches | Frames, Cut]]) -> np.ndarray:
    from learning.evaluation.inference import confusion
    from learning.experts.loading import load_network, load_router
    from learning.experts.scoring import score_routed, view_of_split

    weights = bundle.weights.read_bytes()
    network_of = lru_cache(1)(partial(load_network, bundle.blueprint, weights, True))

    def counts(part: Part, examples: Patches | Frames, cut: Cut) -> np.ndarray:
        if part.expert is not None or not bundle.experts:
            return confusion(network_of(part.expert), examples)
        router = load_router(bundle.blueprint, bundle.weights, len(bundle.domains))
        own, side, sample = part.split.domain.scale, int(router.side), (cut.limit, cut.seed)
        # A scale that is no learned domain's own has been given, and so is not the router's.
        learned = any((d.name, d.scale) == (part.learned, own) for d in bundle.domains)
        scales = [domain.scale if learned else own for domain in bundle.domains]
        views = {
            scale / own: view_of_split(part.split, examples, sample, scale, side, _READERS)
            for scale in set(scales)
        }
        zooms = [scale / own for scale in scales]
        return score_routed(router, network_of, examples, views, zooms, None).confusion

    return np.sum([counts(*store) for store in stores], axis=0)


def _size(part: Split, bundle: Bundle) -> int:
    """A part's weight when a limit is shared out: its frames, or its pixels after scaling."""
    if bundle.setting == "online":
        return len(part.scenes)
    return sum(math.prod(scene.zoom(part.domain.scale).shape) for scene in part.scenes)


def _decode(
    split: Split, bundle: Bundle, cut: Cut, folder: Path, accept_values: bool
) -> Patches | Frames:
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
