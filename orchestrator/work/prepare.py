"""Decode a split once, into patches."""

from typing import Any

from domains.patches import write_patches
from orchestrator.stages import Prepare
from orchestrator.work.desk import Desk


def run(stage: Prepare, desk: Desk) -> dict[str, Any]:
    site = desk.site
    return write_patches(
        stage.split, stage.cut, desk.out, threads=site.threads, progress=site.progress
    )
