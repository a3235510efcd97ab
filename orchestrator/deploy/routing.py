"""Asking a model's router which domain a scene's file is like, and so how to read it."""

from collections.abc import Mapping
from functools import cache, partial

from domains.readers.cells import cells_of_scene, pixels_of_file
from domains.readers.headers import File
from domains.readers.imagery import Imagery
from domains.readers.windows import Zoom
from learning.experts.descriptors import describe
from learning.experts.loading import load_router
from learning.experts.router import Choice, Chooser
from orchestrator.store.bundle import Bundle


class SceneRouter:
    """The router of a bundle that has experts."""

    def __init__(self, bundle: Bundle) -> None:
        self.places = {domain.name: place for place, domain in enumerate(bundle.domains)}
        self.chooser = Chooser(load_router(bundle.blueprint, bundle.weights, len(self.places)))

        taken = self.chooser.router.examples[self.chooser.router.cells > 0].any(0)
        self.unseen = {name for name, place in self.places.items() if not taken[place]}
        """The domains that it has no statistics of, and so cannot tell apart."""

    def choose(self, scene: File, readings: Mapping[str, tuple[Imagery, float]]) -> Choice:
        """Choose among the named domains, each with the imagery and scale that it would read by."""
        pixels = cache(partial(pixels_of_file, scene))
        whole, side = scene.header.whole, self.chooser.side
        views = {
            (imagery, scale): describe(cells_of_scene(pixels(imagery), Zoom(whole, scale), side))
            for imagery, scale in set(readings.values())
        }
        return self.chooser.choose(
            {self.places[name]: views[how] for name, how in readings.items()}
        )

    def told(self, name: str) -> Choice:
        """The choice for a scene of the domain with this name."""
        return self.chooser.told(self.places[name])
