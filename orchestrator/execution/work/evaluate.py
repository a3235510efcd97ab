"""Score one set of weights on one split: a cell of the score matrix."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from domains import IGNORE
from learning.batches.data import Examples
from learning.evaluation.inference import confusion_and_predictions, predict
from learning.evaluation.metrics import as_labelled, left_out
from learning.experts.expert_set import ExpertSet
from learning.experts.scoring import View, score_routed
from learning.training.checkpoints import load_tensors
from orchestrator.execution.work.context import StageContext
from orchestrator.execution.work.networks import trained_network
from orchestrator.stages import Evaluate
from orchestrator.store.reader import STATE, WEIGHTS

_PREVIEW_CANDIDATES = 32


def run(stage: Evaluate, context: StageContext) -> dict[str, Any]:
    """Write the prediction for one example, and return its row and the split's confusion matrix.

    For experts there is also the matrix when `told` the domain, the scenes `routed` to each learned
    domain, and those that were `novel`. Predictions of classes that the split left `unlabelled`
    count as its background.
    """
    network_of = partial(trained_network, context, stage.blueprint, stage.weights)
    examples = context.examples(stage.domain)
    row, facts = _most_varied(examples), {}
    if stage.zooms and stage.views:
        experts = ExpertSet.read(load_tensors(context.folder(stage.weights) / WEIGHTS))
        assert experts
        described = (View(**load_tensors(context.folder(view) / STATE)) for view in stage.views)
        views = dict(zip(sorted(set(stage.zooms)), described, strict=True))
        counts, told, choices = score_routed(
            experts.router, network_of, examples, views, stage.zooms, stage.own
        )
        expert = choices[views[stage.zooms[0]].scenes[row]].expert
        preview = predict(network_of(expert), examples[row])
        known = Counter(choice.domain for choice in choices if not choice.novel)
        facts = {
            "told": told if told is None else told.tolist(),
            "routed": [known[domain] for domain in range(len(stage.zooms))],
            "novel": len(choices) - known.total(),
        }
    else:
        progress = context.worker.progress
        counts, (preview,) = confusion_and_predictions(network_of(None), examples, [row], progress)
    Image.fromarray(preview).save(context.out / "preview.png")
    if absent := left_out(counts, stage.unlabelled or ()):
        counts, facts = as_labelled(counts, absent), facts | {"unlabelled": absent}
    return {"confusion": counts.tolist(), "preview_row": row, **facts}


def _most_varied(examples: Examples) -> int:
    """An example to show. It is chosen by its truth, so every model is shown on the same one."""

    def variety(row: int) -> float:
        pixels = np.bincount(examples[row][1].ravel(), minlength=IGNORE + 1)[:IGNORE]
        return float(np.sqrt(pixels).sum())

    return max(range(0, len(examples), -(-len(examples) // _PREVIEW_CANDIDATES)), key=variety)
