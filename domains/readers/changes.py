"""Generated pairs of dates, between which buildings go up and come down.

Plots and trees change too, and do not count. One look's plots have the colours of another's
roofs, so fine-tuning forgets which changes matter.
"""

from collections.abc import Sequence

import numpy as np

from domains.readers.synthetic import Canvas

_CHANGING = 0.3  # of a look's buildings, in each direction
_CAST = 0.12


def draw_change(
    look: str, scene: str, size: int, classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Both dates' RGB as six bands, and the mask. A third class, if any, is what came down."""
    common = Canvas.of(look, f"changes/{scene}", size)
    common.add_fields()
    common.add_water()
    common.add_roads()
    common.add_buildings(extra_kinds=0, share=_CHANGING)
    dates, mask = [common.fork(), common.fork()], np.zeros((size, size), np.uint8)
    for date, number in zip(dates, (min(2, len(classes) - 1), 1), strict=True):
        date.add_plots(_CHANGING)
        before = np.array(date.things)
        date.add_buildings(extra_kinds=0, share=_CHANGING)
        mask[np.asarray(date.things) != before] = number
    pictures = []
    for date in dates:
        date.add_trees()
        cast = 1 + date.rng.uniform(-_CAST, _CAST) + date.rng.uniform(-_CAST, _CAST, 3) / 3
        pictures.append(np.clip(date.photograph() * cast, 0, 255).astype(np.uint8))
    return np.dstack(pictures), mask
