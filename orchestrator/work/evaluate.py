"""Score one set of weights on one split: a cell of the score matrix."""

from typing import Any

import numpy as np
from PIL import Image

from domains import IGNORE
from learning.data import Examples
from learning.inference import confusion, predict
from orchestrator.stages import Evaluate
from orchestrator.work.desk import Desk
from orchestrator.work.networks import trained_network

_PREVIEW_CANDIDATES = 32


def run(stage: Evaluate, desk: Desk) -> dict[str, Any]:
    network = trained_network(desk, stage.blueprint, stage.weights)
    examples = desk.examples(stage.domain)
    counts = confusion(network, examples, desk.site.progress)
    row = _most_varied(examples)
    Image.fromarray(predict(network, examples[row])).save(desk.out / "preview.png")
    return {"confusion": counts.tolist(), "preview_row": row}


def _most_varied(examples: Examples) -> int:
    """An example to show. It is chosen by its truth, so every model is shown on the same one."""

    def variety(row: int) -> float:
        pixels = np.bincount(examples[row][1].ravel(), minlength=IGNORE + 1)[:IGNORE]
        return float(np.sqrt(pixels).sum())

    return max(range(0, len(examples), -(-len(examples) // _PREVIEW_CANDIDATES)), key=variety)
