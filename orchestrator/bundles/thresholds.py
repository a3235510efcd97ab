"""`export --threshold val`: the threshold that scores best on the validation splits."""

import numpy as np

from domains.errors import InputError
from learning.evaluation.inference import THRESHOLDS, iou_by_threshold
from learning.experts.loading import load_network, load_router
from learning.experts.router import Chooser
from orchestrator.bundles.learned import Opened
from orchestrator.console import say


def best_threshold(opened: Opened) -> float:
    """The one with the best mean IoU over the domains. Of equals, that nearest a half."""
    bundle, curves = opened.bundle, []
    spec, weights = bundle.blueprint, bundle.weights.read_bytes()
    chooser = bundle.experts and Chooser(load_router(spec, bundle.weights, len(bundle.domains)))
    for j in range(len(bundle.domains)):
        if examples := opened.held_out(j, "val"):
            network = load_network(spec, weights, True, chooser.told(j).expert if chooser else None)
            curves.append(iou_by_threshold(network, examples))
    if not (curves := [curve for curve in curves if curve is not None]):
        raise InputError(
            "--threshold val needs validation masks of the second class. Give a number."
        )
    means = 100 * np.mean(curves, axis=0)
    best = int(np.argmax(means - 1e-6 * abs(THRESHOLDS - 0.5)))
    usual = means[len(THRESHOLDS) // 2]
    say(f"Validation IoU is {means[best]:.1f} at {THRESHOLDS[best]:g}, and {usual:.1f} at 0.5.")
    return float(THRESHOLDS[best])
