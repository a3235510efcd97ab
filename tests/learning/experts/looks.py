"""Generated scenes of several looks, and experts for them."""

from functools import cache

import numpy as np

from domains.readers.cells import cells_of_image
from domains.readers.synthetic import draw
from learning.batches.data import Arrays
from learning.experts.descriptors import describe, describe_domain
from learning.experts.router import Router

SIDE = 32


@cache
def scenes(look, count=24, first=0, size=96):
    drawn = [
        draw(look, str(n), size, ["background", "building"]) for n in range(first, first + count)
    ]
    return Arrays(*map(np.stack, zip(*drawn, strict=True)))


def router_for(*looks):
    router = Router.empty(3, SIDE)
    for expert, look in enumerate(looks):
        router.add_domain(describe_domain(scenes(look), SIDE), expert, 24)
    return router


def choose(chooser, image):
    view = describe(cells_of_image(image, SIDE))
    return chooser.choose(dict.fromkeys(range(chooser.router.examples.shape[1]), view))
