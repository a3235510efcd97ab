import numpy as np
import pytest

from benchmarks.select_speed import make_pool
from selection import SelectionError, pick, select

FEATURES, SCORES = make_pool("rectified", 700, 256)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("features", "scores", "budget", "message"),
    [
        (changed(FEATURES, (600, 3), np.nan), SCORES, 1, "features: row 600"),
        (changed(FEATURES, (7, 0), -np.inf), SCORES, 0, "features: row 7"),
        ([[1, 2], [3, 4], [5]], [1, 1, 1], 1, "row 2 has 1 values, but row 0 has 2"),
        (FEATURES[0], SCORES, 1, "features must be an n×d array"),
        (np.ones((2, 0)), [1, 1], 1, "features must be an n×d array"),
        ([["a"]], [1], 1, "features must be an array of real numbers"),
        (FEATURES, changed(SCORES, 5, 1.5), 1, "scores: row 5 is 1.5"),
        (FEATURES, changed(SCORES, 6, -0.1), 1, "scores: row 6"),
        (FEATURES, changed(SCORES, 8, np.nan), 1, "scores: row 8"),
        (FEATURES, SCORES[1:], 1, "each of the 700 rows"),
        *((FEATURES, SCORES, budget, "budget .* 0 to 700") for budget in (701, -1, 0.5, True)),
    ],
)
def test_bad_input_is_named(features, scores, budget, message):
    with pytest.raises(SelectionError, match=message):
        select(features, scores, budget)


@pytest.mark.parametrize("features", [[], np.empty((0, 4)), FEATURES])
def test_a_budget_of_zero_picks_nothing(features):
    picks = select(features, SCORES[: len(features)], 0)
    assert picks.shape == (0,)
    assert picks.dtype == np.int64


def test_zero_scores_leave_the_rows_in_order_after_the_first():
    first, *rest = select(FEATURES, np.zeros(700), 700)
    assert rest == [row for row in range(700) if row != first]


def test_zero_vectors_gain_nothing():
    picks = pick(np.zeros((700, 3)), SCORES, 700)
    assert picks.indices.tolist() == list(range(700))
    assert not picks.gain.any()


@pytest.mark.parametrize(
    ("dtype", "power"), [(np.float32, 120), (np.float32, -100), (float, 900), (float, -900)]
)
def test_only_a_rows_direction_counts(dtype, power):
    scaled = FEATURES.astype(dtype)
    scaled[::2] *= 2.0**power
    np.testing.assert_array_equal(select(scaled, SCORES, 300), select(FEATURES, SCORES, 300))


@pytest.mark.parametrize("arrange", [np.asfortranarray, lambda x: x.repeat(2, 1)[:, ::2], list])
def test_memory_layout_does_not_matter(arrange):
    picks = select(arrange(FEATURES), SCORES, np.int32(300))
    np.testing.assert_array_equal(picks, select(FEATURES, SCORES, 300))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arguments_are_only_read(backend, dtype):
    features, scores = FEATURES.astype(dtype), SCORES.copy()
    features.flags.writeable = scores.flags.writeable = False
    select(features, scores, 700, backend=backend)
    np.testing.assert_array_equal(features, FEATURES)
    np.testing.assert_array_equal(scores, SCORES)


def test_progress_rises_to_the_budget():
    calls = []
    select(FEATURES, SCORES, 500, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (500, 500)
