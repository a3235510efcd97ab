"""`Predictor`: a model in memory, from arrays to arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from domains.readers.arrays import as_file, image_values
from orchestrator.bundles.learned import open_learned
from orchestrator.bundles.runs import Location
from orchestrator.deploy.preprocessing import Given, preprocessing_of, router_of
from orchestrator.deploy.recipe import OVERLAP, recipe_for
from orchestrator.deploy.segmenter import Segmenter
from orchestrator.validation import validate


class Predictor:
    """A bundle, or a run's last model, loaded once. Its arguments are those of `predict`."""

    def __init__(
        self,
        source: Location,
        *,
        run: str | None = None,
        modules: Location | None = None,
        model: Any = None,
        window: int | None = None,
        overlap: float = OVERLAP,
        precision: str | None = None,
        threshold: float | None = None,
        flips: bool = False,
    ) -> None:
        with open_learned(source, run, modules, model) as bundle:
            recipe = recipe_for(bundle, window, overlap, precision, threshold, flips)
            self._segmenter = Segmenter(recipe, bundle.weights.read_bytes())
            self._bundle, self._router = bundle, router_of(bundle)
        self.classes = bundle.classes
        """The name of each number in a mask."""

    def predict(
        self,
        image: Any,
        *,
        domain: str | None = None,
        scale: float | None = None,
        bands: Sequence[int] | None = None,
        accept_values: bool = False,
    ) -> NDArray[np.uint8]:
        """The H×W class numbers of an image, or N×H×W for a batch. Missing pixels are 255.

        An array is H×W×bands, and a tensor bands×H×W. Values are as in the learned files: for
        8-bit ones, uint8, or floats in [0, 1].
        """
        given = validate(Given, {"scale": scale, "bands": bands, "accept_values": accept_values})
        domains, count = self._bundle.domains_named(domain), self._bundle.blueprint.bands

        def mask_of(one: Any) -> NDArray[np.uint8]:
            shape = None
            if getattr(one, "ndim", 0) == 3 and not bands and count in one.shape[::2]:
                shape = _sides(tuple(one.shape), count)
            values = image_values(one, "The image", not any(d.range for d in domains), shape)
            scene = as_file("The image", values, lambda: values)
            how = preprocessing_of(scene, domains, count, given, self._router)
            return self._segmenter.mask_of(scene, how)

        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4:
            return np.stack([mask_of(one) for one in image])
        return mask_of(image)

    __call__ = predict


def _sides(shape: tuple[int, ...], bands: int) -> tuple[int, ...] | None:
    """The height and width, if only one end of the shape can be the bands."""
    return None if shape[0] == shape[2] else shape[1:] if shape[0] == bands else shape[:2]
