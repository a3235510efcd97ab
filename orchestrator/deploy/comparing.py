"""`compare`: two models on the same held-out data, by domain and by class."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from domains.errors import InputError
from domains.settings import Limit, Patching
from domains.storage.overwriting import claim, save
from learning.evaluation.metrics import (
    as_labelled,
    class_iou,
    confusion_of,
    defined,
    left_out,
    resampled_changes,
    score,
)
from orchestrator.bundles.learned import Opened, open_source, scenes_by_row
from orchestrator.bundles.runs import Location
from orchestrator.console import say
from orchestrator.deploy.evaluating import decode
from orchestrator.deploy.labelled import in_file, unlabelled_in, unseen
from orchestrator.experiment import Experiment
from orchestrator.planning.sequence import unscored

if TYPE_CHECKING:
    from orchestrator.deploy.labelling import HeldOut, Labeller

_SHOWN = 12


@dataclass(frozen=True)
class Change:
    """A score of both models, in percent. `interval` holds the change in 95% of resamplings."""

    old: float | None
    new: float | None
    change: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class DomainChange(Change):
    """A domain's score, and each class's IoU."""

    domain: str
    scenes: int
    classes: dict[str, Change]


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. `dropped` names the domains that fell by more than `max_drop`."""

    domains: list[DomainChange]
    not_compared: list[str]
    """Learned domains of which there was no held-out data."""
    max_drop: float | None
    dropped: list[str]

    @property
    def passed(self) -> bool:
        """Whether no domain fell too far."""
        return not self.dropped


def compare(
    old: Location,
    new: Location,
    file: Location | None = None,
    overrides: Iterable[str] = (),
    *,
    max_drop: float | None = None,
    page: Location | None = None,
    old_run: str | None = None,
    new_run: str | None = None,
    force: bool = False,
    modules: Location | None = None,
    model: Any = None,
) -> Comparison:
    """Score two bundles or runs on an experiment file's held-out splits, or on their own samples.

    `page` is where to write HTML of the scenes that changed most.
    """
    overrides = list(overrides)
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError("--max-drop is in points of IoU, from 0 to 100.")
    split = None if file else _split_in(overrides)
    claim([Path(page)] if page else [], force)
    with ExitStack() as stack:
        both = [
            stack.enter_context(open_source(source, run, modules, model))
            for source, run in ((old, old_run), (new, new_run))
        ]
        _check_alike(*both)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        count = len(_classes(both))
        data = dict(
            _in_file(both, Path(file), overrides, scratch, stack)
            if file
            else _samples(both, count, split)
        )
        if not data:
            raise InputError(
                "neither model holds held-out samples. Name an experiment file with the domains, "
                "or export one --with-memory."
            )
        from orchestrator.deploy.comparison_page import Shown, render
        from orchestrator.deploy.labelling import Labeller

        models, classes = [Labeller(each.bundle) for each in both], _classes(both)
        changes, shown = [], list[Shown]()
        for name, held_out in data.items():
            scored = _Scored(models, classes, name, held_out)
            changes.append(scored.change())
            shown += (Shown(name, *each) for each in scored.most_changed(_SHOWN if page else 0))
        learned = (d.name for each in both for d in each.bundle.domains if not d.adds_to)
        fell = (c.domain for c in changes if max_drop is not None and -(c.change or 0) > max_drop)
        found = Comparison(
            changes, [n for n in dict.fromkeys(learned) if n not in data], max_drop, list(fell)
        )
        if page:
            most = sorted(shown, key=lambda each: -each.share)[:_SHOWN]
            save(
                Path(page),
                render(found, most, classes, both[1].bundle.blueprint.dates).encode(),
                force,
            )
    if found.not_compared:
        say(f"Not compared, for want of held-out data: {', '.join(found.not_compared)}.")
    return found


def _split_in(overrides: list[str]) -> str | None:
    """With no experiment file, only `score_on` can be given."""
    for other in (each for each in overrides if each not in ("score_on=val", "score_on=test")):
        raise InputError(f"{other} overrides an experiment file. Name one before it.")
    return overrides[-1].partition("=")[2] if overrides else None


def _classes(both: list[Opened]) -> tuple[str, ...]:
    """Those of the model that has more."""
    return max((each.bundle.classes for each in both), key=len)


def _check_alike(old: Opened, new: Opened) -> None:
    if any(a != b for a, b in zip(old.bundle.classes, new.bundle.classes, strict=False)):
        raise InputError(
            f"the old model has the classes {', '.join(old.bundle.classes)}, and the new one has "
            f"{', '.join(new.bundle.classes)}. Score each with `keepseg evaluate`."
        )
    if old.bundle.blueprint.bands != new.bundle.blueprint.bands:
        raise InputError("the models take different bands. Score each with `keepseg evaluate`.")


def _in_file(
    both: list[Opened], file: Path, overrides: list[str], scratch: Path, stack: ExitStack
) -> Iterator[tuple[str, "HeldOut"]]:
    """The file's domains, after those that a run of it would score from its bundle."""
    from orchestrator.deploy.labelling import HeldOut

    config, bundle = Experiment.load(file, overrides).config, both[1].bundle
    count = len(_classes(both))
    if config.start_from:
        origin = stack.enter_context(open_source(config.start_from, None, needs_code=False))
        yield from _samples([origin], count, config.score_on)
    for number, domain in enumerate(each for each in config.sequence if not each.adds_to):
        is_gone = isinstance(domain.path, Path) and not domain.path.exists()
        if is_gone and (stored := list(_samples(both, count, config.score_on, domain.name))):
            say(f"'{domain.name}' has gone from its folder, so the models' own samples are used.")
            yield from stored
            continue
        split, scoring = in_file(bundle, file, overrides, domain.name, None)
        split = unseen(split, both[0].bundle, None)
        patching = Patching(size=bundle.size, limit=Limit(test=scoring.limit))
        cut = patching.cut(domain, "test", scoring.data_seed)
        examples = decode(split, bundle, cut, scratch / str(number), accept_values=False)
        lacks = unlabelled_in(split, count)
        yield domain.name, HeldOut(examples, domain.scale, domain.name, None, (split, cut), lacks)


def _samples(
    some: list[Opened], count: int, split: str | None, only: str | None = None
) -> Iterator[tuple[str, "HeldOut"]]:
    """Each domain's sample, from the first model that has one.

    If a later model learned it from other files, that one's sample follows under another name.
    """
    from orchestrator.deploy.labelling import HeldOut

    contents: dict[str, str | None] = {}
    for opened in some:
        for j, domain in enumerate(opened.bundle.domains):
            name, earlier = domain.name, contents.get(domain.name)
            is_changed = earlier and domain.content and earlier != domain.content
            if only not in (None, name) or (name in contents and not is_changed):
                continue
            if examples := opened.held_out(j, split or some[-1].bundle.scoring.split):
                lacks = unscored(count, domain.covers(opened.bundle.classes), domain.is_step)
                title = f"{name} (changed files)" if is_changed else name
                contents[name] = domain.content
                yield title, HeldOut(examples, domain.scale, name, unlabelled=lacks)


def _changes(counts: np.ndarray, absent: list[int]) -> list[Change]:
    """In the score, and then in each class's IoU, from both models' matrices for each scene."""
    totals = counts.sum(1)
    scores = [score(each, absent) for each in totals]
    figures = np.column_stack([scores, 100 * class_iou(totals)]).T.tolist()
    intervals = resampled_changes(counts[0], counts[1], absent)
    return [
        Change(defined(old), defined(new), defined(new - old), interval)
        for (old, new), interval in zip(figures, intervals, strict=True)
    ]


class _Scored:
    """Both models' confusion matrices for each scene of a domain."""

    def __init__(
        self, models: list["Labeller"], classes: tuple[str, ...], name: str, data: "HeldOut"
    ) -> None:
        self.models, self.name, self.examples = models, name, data.examples
        self.classes, self.scenes = classes, scenes_by_row(data.examples)
        count = len(self.classes)
        self.counts = np.zeros((2, self.scenes.max() + 1, count, count), np.int64)
        self.right = np.zeros((2, len(self.scenes)))
        self.ways = []
        for side, model in enumerate(models):
            # Each sees a domain that it learned at the scale that it learned it at.
            zooms = (d.scale / data.scale for d in model.bundle.domains if d.name == data.learned)
            self.ways.append(model.ways(data, next(zooms, 1.0)))
            for row, labels in model.labels(data.examples, self.ways[-1]):
                counts = confusion_of(data.examples[row][1], labels, count)
                self.counts[side, self.scenes[row]] += counts
                self.right[side, row] = as_labelled(
                    counts, left_out(counts, data.unlabelled)
                ).trace()
        self.absent = left_out(self.counts[0].sum(0), data.unlabelled)
        self.counts = as_labelled(self.counts, self.absent)

    def change(self) -> DomainChange:
        """The score is of the classes that both models have, if the masks hold any."""
        shared = min(len(model.bundle.classes) for model in self.models)
        whole, *classes = _changes(self.counts, self.absent)
        if shared < len(self.classes) and self.counts[0, :, 1:shared].any():
            common = self.counts.copy()
            common[:, :, shared:] = 0
            later = sorted({*self.absent, *range(shared, len(self.classes))})
            whole, *own = _changes(as_labelled(common, later), later)
            classes[:shared] = own[:shared]
        by_class = dict(zip(self.classes, classes, strict=True))
        return DomainChange(
            **vars(whole), domain=self.name, scenes=len(self.counts[0]), classes=by_class
        )

    def most_changed(self, count: int) -> Iterator[tuple[Any, ...]]:
        """The scenes whose share of right pixels moved most, each with its most changed example."""
        moved = self.right[1] - self.right[0]
        shares = abs(np.bincount(self.scenes, moved)) / np.maximum(self.counts[0].sum((1, 2)), 1)
        names = getattr(self.examples, "scenes", [])
        for scene in (
            scene for scene in np.argsort(-shares, kind="stable")[:count] if shares[scene]
        ):
            rows = np.flatnonzero(self.scenes == scene)
            row = int(rows[abs(moved[rows]).argmax()])
            guesses = (
                next(
                    model.labels(
                        self.examples, {w: np.array([row]) for w, own in ways.items() if row in own}
                    )
                )[1]
                for model, ways in zip(self.models, self.ways, strict=True)
            )
            places = getattr(self.examples, "places", None)
            name = names[row if places is None else places[row, 0]]
            scores = [defined(score(each, self.absent)) for each in self.counts[:, scene]]
            yield (
                name,
                float(shares[scene]),
                scores,
                self.examples[row],
                [np.where(np.isin(g, self.absent), 0, g) for g in guesses],
            )
