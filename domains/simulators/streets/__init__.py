"""`streets`: labelled street scenes, rendered with NumPy and Pillow."""

import numpy as np
from numpy.typing import NDArray

from domains.simulators import CITYSCAPES
from domains.simulators.settings import StreetsOptions


class Streets:
    classes: tuple[str, ...] = CITYSCAPES

    def __init__(self, options: StreetsOptions) -> None:
        self.options = options

    def render(
        self, seed: int, index: int, height: int, width: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        rng = np.random.default_rng([seed, index])
        y, x = np.mgrid[:height, :width] / max(height, width)
        below = y - rng.uniform(0.4, 0.55) * y.max()
        aside = np.abs(x - rng.uniform(0.4, 0.6) * x.max())
        mask = np.select([aside < 1.5 * below, aside < 3 * below, aside > -below], [0, 1, 2], 10)
        colours = np.zeros((len(CITYSCAPES), 3))
        colours[[0, 1, 2, 10]] = (90, 90, 95), (150, 145, 140), (140, 90, 70), (170, 200, 240)
        image = colours[mask] + rng.normal(0, 5, (height, width, 3))
        return image.clip(0, 255).astype(np.uint8), mask.astype(np.uint8)

    def close(self) -> None:
        pass
