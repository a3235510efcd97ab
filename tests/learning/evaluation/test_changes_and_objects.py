import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays

from learning.evaluation.inference import THRESHOLDS, iou_by_threshold
from learning.evaluation.metrics import class_rates, resampled_changes, score
from learning.evaluation.objects import match_objects
from tests.learning import rig


def regions(mask):
    left, found = set(zip(*np.nonzero(mask), strict=True)), []
    while left:
        found.append(region := set())
        waiting = [left.pop()]
        while waiting:
            region.add(pixel := waiting.pop())
            near = {
                (pixel[0] + y, pixel[1] + x) for y, x in ((0, 1), (1, 0), (0, -1), (-1, 0))
            } & left
            left -= near
            waiting += near
    return found


@given(arrays(bool, (7, 9)), arrays(bool, (7, 9)))
def test_objects_are_counted_as_by_hand(truth, predicted):
    ours, theirs = regions(truth), regions(predicted)
    found = sum(any(len(a & b) > len(a | b) / 2 for b in theirs) for a in ours)
    assert match_objects(truth, predicted) == (found, len(ours) - found, len(theirs) - found)


def test_rates_are_none_where_they_would_be_zero_over_zero():
    rates = class_rates([[6, 2, 0], [1, 3, 0], [4, 0, 0]])
    assert rates["precision"][1:] == [60, None]
    assert rates["recall"][1:] == [75, 0]
    assert rates["f1"][1] == pytest.approx(2 * 60 * 75 / 135)


def test_the_interval_is_that_of_a_plain_paired_bootstrap():
    rng = np.random.default_rng(1)
    old = rng.integers(1, 900, (30, 2, 2))
    new = old + rng.integers(0, 60, (30, 2, 2)) * np.eye(2, dtype=int)
    draws = rng.integers(30, size=(2000, 30))
    plain = np.percentile([score(new[d].sum(0)) - score(old[d].sum(0)) for d in draws], [2.5, 97.5])
    whole, _, second = resampled_changes(old, new)
    assert whole == pytest.approx(plain, rel=0.05) == second
    assert resampled_changes(old[:1], new[:1]) == [None] * 3


def test_each_thresholds_iou_is_that_of_its_own_mask():
    network, data = rig.network(), rig.patches()
    data.masks[:, 0] = 255
    network.module.eval()
    with torch.no_grad():
        chances = network(network.standardise(data.images))[:, 0].sigmoid().numpy()
    cuts = [(chances > line) & (data.masks != 255) for line in THRESHOLDS]
    expected = [(cut & (data.masks == 1)).sum() / (cut | (data.masks == 1)).sum() for cut in cuts]
    assert iou_by_threshold(network, data) == pytest.approx(expected, abs=2e-3)
