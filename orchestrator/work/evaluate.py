"""Score one set of weights on one split: a cell of the score matrix."""

from typing import Any

from learning.inference import confusion
from orchestrator.stages import Evaluate
from orchestrator.work.desk import Desk
from orchestrator.work.networks import trained_network


def run(stage: Evaluate, desk: Desk) -> dict[str, Any]:
    network = trained_network(desk, stage.blueprint, stage.weights)
    return {
        "confusion": confusion(network, desk.examples(stage.domain), desk.site.progress).tolist()
    }
