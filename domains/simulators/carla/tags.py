"""CARLA's semantic tags as Cityscapes classes. Version 0.9.14 renumbered them."""

import re

import numpy as np
from numpy.typing import NDArray

from domains import IGNORE
from domains.datasets.driving import CARLA_TAGS, OLD_CARLA_TAGS
from domains.errors import InputError
from domains.simulators import CITYSCAPES

RENUMBERED_IN = (0, 9, 14)


def tag_table(version: str) -> NDArray[np.uint8]:
    """The class of each of the 256 tags, on a server of this version."""
    numbers = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    if numbers is None:
        raise InputError(
            f"method.simulator.options.version: the CARLA server calls itself '{version}', which "
            "does not tell how it numbers its classes. Give the release it was built from, "
            "such as 0.9.16."
        )
    tags = CARLA_TAGS if tuple(map(int, numbers.groups())) >= RENUMBERED_IN else OLD_CARLA_TAGS
    table = np.full(256, IGNORE, np.uint8)
    for tag, names in tags.items():
        if (broadest := names.split(" > ")[-1]) != "ignore":
            table[tag] = CITYSCAPES.index(broadest)
    return table
