"""Scoring experts on a split, with the router choosing for each scene."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from domains.patches.cutting import Patches
from domains.patches.frames import Frames
from domains.patches.sampling import read_cells, scenes_of
from domains.readers.cells import cells_of_patch
from domains.readers.scenes import Split
from domains.readers.windows import Window, Zoom
from learning.batches.data import Example, Examples, Rows
from learning.evaluation.inference import confusion, predict, predictions
from learning.evaluation.metrics import confusion_of
from learning.experts.descriptors import describe
from learning.experts.router import Choice, Chooser, Router
from learning.models.network import Network


class View(NamedTuple):
    """The descriptors of a split's scenes, as read at one scale."""

    descriptors: Tensor
    cells: Tensor
    """How many of them each scene has."""
    scenes: Tensor
    """The scene of each patch or frame."""


class Routed(NamedTuple):
    """The outcome of `score_routed`."""

    confusion: NDArray[np.int64]
    told: NDArray[np.int64] | None
    """The confusion matrix of the domain's own expert."""
    choices: list[Choice]
    """One for each scene."""


@dataclass(frozen=True)
class Some:
    """These rows of some examples."""

    examples: Examples
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> Example:
        return self.examples[int(self.rows[place])]


def view_of_split(
    split: Split,
    store: Patches | Frames,
    sample: tuple[int | None, int | None],
    scale: float,
    side: int,
    threads: int,
) -> View:
    """Describe the scenes that a store holds. `sample` is the limit and seed that it was cut by."""
    places, scenes = np.unique(scenes_of(store, split, *sample), return_inverse=True)
    return _view(read_cells(split, places, scale, side, threads), scenes)


def view_of_examples(examples: Examples, side: int) -> View:
    """Describe examples whose scenes are gone, each as a scene of its own."""
    rows = range(len(examples))
    return _view((cells_of_patch(examples[row][0], side) for row in rows), np.array(rows))


def _view(cells: Iterable[NDArray[np.integer]], scenes: Rows) -> View:
    described = list(map(describe, cells))
    return View(torch.cat(described), torch.tensor([*map(len, described)]), torch.tensor(scenes))


def route(router: Router, views: Mapping[float, View], zooms: Sequence[float]) -> list[Choice]:
    """The router's choice for each scene. `views` and `zooms` are as for `score_routed`."""
    chooser = Chooser(router)
    seen = {zoom: view.descriptors.split(view.cells.tolist()) for zoom, view in views.items()}
    return [
        chooser.choose({domain: seen[zoom][scene] for domain, zoom in enumerate(zooms)})
        for scene in range(len(seen[zooms[0]]))
    ]


def score_routed(
    router: Router,
    network_of: Callable[[int], Network],
    examples: Examples,
    views: Mapping[float, View],
    zooms: Sequence[float],
    own: int | None,
) -> Routed:
    """Score each scene with the expert, and at the scale, that the router chooses.

    `zooms` has each learned domain's scale, over the one that the examples were cut at, and `views`
    has the scenes at each of those. The split is from the domain `own`, if from any.
    """
    chooser, scenes = Chooser(router), views[zooms[0]].scenes.numpy()
    choices = route(router, views, zooms)
    ways = [(choice.expert, zooms[choice.domain]) for choice in choices]

    @cache
    def counts(group: tuple[int, float], expert: int, zoom: float) -> NDArray[np.int64]:
        rows = np.flatnonzero(np.array([way == group for way in ways])[scenes])
        return _confusion_at(zoom, network_of(expert), Some(examples, rows))

    groups, told = sorted(set(ways)), None
    routed = np.sum([counts(group, *group) for group in groups], axis=0)
    if own is not None:
        right = chooser.told(own).expert, 1.0
        told = np.sum([counts(group, *right) for group in groups], axis=0)
        # Domains that share an expert and a scale need not be told apart.
        choices = [
            choice._replace(domain=own) if way == right else choice
            for choice, way in zip(choices, ways, strict=True)
        ]
    return Routed(routed, told, choices)


def _confusion_at(zoom: float, network: Network, examples: Examples) -> NDArray[np.int64]:
    """The confusion matrix when each example is resized for the model, and its answer back."""
    if zoom == 1:
        return confusion(network, examples)
    total = np.zeros((network.classes, network.classes), np.int64)
    for row, labels in enumerate(labels_at(zoom, network, examples)):
        total += confusion_of(examples[row][1], labels, network.classes)
    return total


def labels_at(zoom: float, network: Network, examples: Examples) -> Iterator[NDArray[np.uint8]]:
    """Each example's predicted classes, when it is resized for the model and its answer back."""
    each = map(examples.__getitem__, range(len(examples)))
    if zoom == 1:
        yield from predictions(network, each)
        return
    for image, mask in each:
        there = Zoom(Window(0, 0, *mask.shape), zoom)
        labels = predict(
            network, (there.smooth(image, there.whole), np.zeros(there.shape, np.uint8))
        )
        rows, columns = (
            (2 * np.arange(stored) + 1) * scaled // (2 * stored)
            for stored, scaled in zip(mask.shape, labels.shape, strict=True)
        )
        yield labels[rows[:, None], columns]
