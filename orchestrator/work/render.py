"""Render a fixed set of simulated frames."""

import math
from collections.abc import Iterator
from typing import Any

from learning.data import Dice, Example
from orchestrator.shelf import save_examples
from orchestrator.stages import Render
from orchestrator.work.desk import Desk
from orchestrator.work.feeds import open_feed


def run(stage: Render, desk: Desk) -> dict[str, Any]:
    count = math.gcd(stage.frames, 8)
    feed = open_feed(desk, stage.simulation, dice=Dice(stage.seed, 0), count=count)

    def frames() -> Iterator[Example]:
        for number in range(stage.frames // count):
            batch = feed(number)
            yield from zip(batch.images, batch.masks, strict=True)
            desk.site.progress((number + 1) * count, stage.frames)

    return {"patches": save_examples(frames(), desk.out)}
