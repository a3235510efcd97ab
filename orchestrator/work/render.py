"""Render a fixed set of simulated frames."""

import math
from typing import Any

import numpy as np

from learning.data import Dice
from orchestrator.stages import Render
from orchestrator.work.desk import RENDERED, Desk
from orchestrator.work.feeds import open_feed


def run(stage: Render, desk: Desk) -> dict[str, Any]:
    count = math.gcd(stage.frames, 8)
    feed = open_feed(desk, stage.simulation, dice=Dice(stage.seed, 0), count=count)
    # Appended, not mapped: writing to a map kills the process when the disk is full.
    files = [
        desk.stack.enter_context((desk.out / name).open("wb", buffering=0)) for name in RENDERED
    ]
    for number in range(stage.frames // count):
        batch = feed(number)
        for file, pixels in zip(files, (batch.images, batch.masks), strict=True):
            if number == 0:
                header = np.lib.format.header_data_from_array_1_0(pixels)
                header["shape"] = (stage.frames, *pixels.shape[1:])
                np.lib.format.write_array_header_1_0(file, header)
            pixels.tofile(file)
        desk.site.progress((number + 1) * count, stage.frames)
    return {"patches": stage.frames}
