"""A model's answer for each held-out patch or frame, routed as a run would route it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from domains.readers.scenes import Split
from domains.settings import Cut
from learning.batches.data import Examples, Rows
from learning.evaluation.metrics import logit_of
from learning.experts.loading import load_network, load_router
from learning.experts.scoring import Some, labels_at, route, view_of_examples, view_of_split
from learning.models.network import Network
from orchestrator.store.bundle import Bundle

_READERS = 4

Mask = NDArray[np.uint8]


class HeldOut(NamedTuple):
    """Decoded examples, and what is known of where they came from."""

    examples: Examples
    scale: float
    """The one that they were cut at."""
    learned: str | None = None
    """The name of their domain, if the model may have learned it."""
    expert: int | None = None
    """The one that is to be used for them. With None, they have yet to be routed."""
    source: tuple[Split, Cut] | None = None
    """None for a sample, whose scenes are gone."""
    unlabelled: tuple[int, ...] = ()
    """The classes that its masks may have left as background."""


class Labeller:
    """A loaded model, with its threshold."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self._weights = bundle, bundle.weights.read_bytes()
        self.network_of = lru_cache(1)(self._load)

    def _load(self, expert: int | None) -> Network:
        network = load_network(self.bundle.blueprint, self._weights, True, expert)
        if threshold := self.bundle.threshold:
            line = logit_of(threshold)
            network.module.register_forward_hook(lambda layer, given, logits: logits.float() - line)
        return network

    def ways(self, data: HeldOut, zoom: float = 1.0) -> dict[tuple[int | None, float], Rows]:
        """The rows that each expert takes, at each zoom. A plain model takes all at `zoom`."""
        bundle, rows = self.bundle, np.arange(len(data.examples))
        if data.expert is not None or not bundle.experts:
            return {(data.expert, zoom): rows}
        router = load_router(bundle.blueprint, bundle.weights, len(bundle.domains))
        side, own = int(router.side), data.scale
        # A scale that is no learned domain's own has been given, and so is not the router's.
        is_free = data.source and any(
            (d.name, d.scale) == (data.learned, own) for d in bundle.domains
        )
        zooms = [domain.scale / own if is_free else 1.0 for domain in bundle.domains]
        if data.source:
            (split, cut), store = data.source, data.examples
            views = {
                each: view_of_split(split, store, (cut.limit, cut.seed), each * own, side, _READERS)  # type: ignore[arg-type]
                for each in set(zooms)
            }
        else:
            views = {1.0: view_of_examples(data.examples, side)}
        by_scene = [(each.expert, zooms[each.domain]) for each in route(router, views, zooms)]
        ways = [by_scene[scene] for scene in views[zooms[0]].scenes.tolist()]
        return {way: rows[[each == way for each in ways]] for way in sorted(set(ways))}

    def labels(
        self, examples: Examples, ways: dict[tuple[int | None, float], Rows]
    ) -> Iterator[tuple[int, Mask]]:
        """Each row with its predicted classes. A scene's rows come together, in their order."""
        for (expert, zoom), rows in ways.items():
            found = labels_at(zoom, self.network_of(expert), Some(examples, rows))
            yield from zip(rows.tolist(), found, strict=True)
