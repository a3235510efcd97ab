"""CARLA's semantic tags as Cityscapes classes. Version 0.9.14 renumbered them."""

import re

import numpy as np
from numpy.typing import NDArray

from domains import IGNORE
from domains.errors import InputError
from domains.simulators import CITYSCAPES

RENUMBERED_IN = (0, 9, 14)
# Road lines have a tag of their own in both numberings: 24, and formerly 6.
TAGS = dict(enumerate(CITYSCAPES, start=1)) | {24: "road"}
OLD_TAGS = {
    1: "building",
    2: "fence",
    4: "person",
    5: "pole",
    6: "road",
    7: "road",
    8: "sidewalk",
    9: "vegetation",
    10: "car",
    11: "wall",
    12: "traffic sign",
    13: "sky",
    18: "traffic light",
    22: "terrain",
}


def tag_table(version: str) -> NDArray[np.uint8]:
    """The class of each of the 256 tags, on a server of this version."""
    numbers = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    if numbers is None:
        raise InputError(
            f"method.simulator.options.version: the CARLA server calls itself '{version}', which "
            "does not tell how it numbers its classes. Give the release it was built from, "
            "such as 0.9.16."
        )
    tags = TAGS if tuple(map(int, numbers.groups())) >= RENUMBERED_IN else OLD_TAGS
    table = np.full(256, IGNORE, np.uint8)
    table[list(tags)] = [CITYSCAPES.index(name) for name in tags.values()]
    return table
