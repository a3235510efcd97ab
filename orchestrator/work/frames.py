"""Decode a split once, into whole frames."""

from typing import Any

from domains.frames import write_frames
from orchestrator.stages import PrepareFrames
from orchestrator.work.desk import Desk


def run(stage: PrepareFrames, desk: Desk) -> dict[str, Any]:
    return write_frames(
        stage.split,
        desk.out,
        limit=stage.limit,
        seed=stage.seed,
        threads=desk.site.threads,
        progress=desk.site.progress,
    )
