import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from learning.batches.data import Arrays
from learning.evaluation.inference import confusion, confusion_and_predictions, predict, scan
from learning.evaluation.metrics import is_scorable, patch_scores, score, summarise
from tests.learning import rig


def test_a_binary_task_is_scored_by_its_second_class():
    assert score([[80, 5], [10, 5]]) == pytest.approx(100 * 5 / 20)


def test_mean_iou_covers_the_classes_in_the_truth():
    # The third class is only predicted: it lowers the first's IoU, and is not averaged itself.
    assert score([[6, 2, 2], [1, 4, 0], [0, 0, 0]]) == pytest.approx(100 * (6 / 11 + 4 / 7) / 2)


@pytest.mark.parametrize(
    "counts",
    [[[9, 0], [0, 0]], [[6, 3], [0, 0]], np.zeros((3, 3), int), [[8, 1, 0], [0] * 3, [0] * 3]],
)
def test_a_split_with_nothing_to_find_has_no_score(counts):
    assert np.isnan(score(counts))


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_masks_are_scorable_exactly_when_they_get_a_score(classes):
    for value in [*range(classes), 255]:
        mask = np.array([[0, 255, value]], np.uint8)
        perfect = np.diag(np.bincount(mask[mask != 255], minlength=classes))
        assert is_scorable([mask], classes) == (score(perfect) == 100) == (value not in (0, 255))


def test_a_miss_scores_zero_and_no_score_is_not_zero():
    assert score([[6, 0], [3, 0]]) == 0
    assert summarise([[None, None], [None, None]]).final is None


def test_an_empty_patch_scores_nothing():
    stack = [[[16, 0], [0, 0]], [[12, 0], [0, 4]], [[8, 4], [2, 2]], [[0, 0], [0, 0]]]
    assert patch_scores(stack).tolist() == [0, 1, 0.25, 0]


def test_a_patch_is_averaged_over_classes_in_its_mask_or_prediction():
    counts = np.zeros((1, 4, 4), int)
    counts[0, 0, 0], counts[0, 0, 2] = 6, 2
    assert patch_scores(counts) == pytest.approx([(6 / 8 + 0) / 2])


def test_summary_worked_by_hand():
    summary = summarise([[60, 10, 20], [40, 70, 30], [30, 50, 80]])
    assert summary.final == pytest.approx(160 / 3)
    assert summary.aia == pytest.approx((60 + 55 + 160 / 3) / 3)
    assert summary.bwt == -25
    assert summary.bwt_paper == pytest.approx(-50 / 3)
    assert summary.bwt_by_stage == [None, -20, -25]
    assert summary.forward_transfer == [60, 50]


def test_one_domain_has_no_transfer():
    summary = summarise([[42.0]])
    assert (summary.final, summary.aia, summary.bwt, summary.bwt_paper) == (42, 42, None, None)
    assert summary.forward_transfer is None


def test_a_bundles_domains_are_measured_from_its_own_scores():
    summary = summarise([[45, None, 70]], before=[50, None, 20])
    assert (summary.final, summary.bwt, summary.forward_transfer) == (57.5, -5, [50])


@settings(max_examples=12)
@given(st.integers(2, 5), st.integers(0, 99))
def test_confusion_counts_each_labelled_pixel_once(classes, seed):
    rng = np.random.default_rng(seed)
    network = rig.network(classes)
    frames = []
    for height, width in rng.integers(5, 23, (3, 2)):
        mask = rng.choice([*range(classes), 255], (height, width)).astype(np.uint8)
        frames.append((rng.integers(0, 256, (height, width, 3), dtype=np.uint8), mask))
    expected = np.zeros((classes, classes), int)
    for frame in frames:
        for truth, guess in zip(frame[1].ravel(), predict(network, frame).ravel(), strict=True):
            if truth != 255:
                expected[truth, guess] += 1
    assert np.array_equal(confusion(network, frames), expected)
    frames.insert(1, (255 - frames[0][0], frames[0][1]))  # which shares a batch with the first
    _, shown = confusion_and_predictions(network, frames, [3, 1], lambda done, total: None)
    assert all(map(np.array_equal, shown, [predict(network, frames[row]) for row in (3, 1)]))


def test_a_scan_takes_a_class_that_was_not_labelled_for_no_error():
    network, data = rig.network(3), rig.patches(2, 3)
    data.masks[:] = 0
    network.module.segmentation_head[0].bias.data[:] = torch.tensor([0.0, 1e3, 0.0])
    _, scores = scan(network, data, np.arange(2), unlabelled=[(1,), (2,)])
    assert scores.tolist() == [1, 0]


def test_a_scan_gives_features_and_scores_in_one_pass_and_learns_nothing():
    network, data, rows = rig.network(), rig.patches(), np.array([5, 0, 3])
    untouched = rig.network()
    features, scores = scan(network, data, rows)
    assert network.passes == {"forward": 3}
    assert rig.same_weights(network, untouched)
    for row, feature, got in zip(rows, features, scores, strict=True):
        one = Arrays(data.images[[row]], data.masks[[row]])
        last = network.module.encoder(network.standardise(one.images))[-1]
        assert feature == pytest.approx(last.mean((2, 3))[0].detach().numpy(), abs=1e-5)
        assert 100 * got == pytest.approx(score(confusion(network, one)))
