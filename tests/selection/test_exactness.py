import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.select_speed import encoder_features, make_pool
from selection import pick, select
from tests.selection.paper import assert_greedy, greedy
from tests.shared import shared

KINDS = ["rectified", "equal scores", "60% zero scores", "duplicates", "zero-mean"]
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@st.composite
def pools(draw):
    """Small pools, with every awkward trait drawn independently of the others."""
    size, width = draw(st.integers(1, 90)), draw(st.sampled_from([1, 2, 3, 8, 33]))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    features = random.standard_normal((size, width)) + draw(st.sampled_from([0, 0.3, 1, 1e3]))
    scores = random.random(size) ** draw(st.sampled_from([0, 1, 20]))
    scores[random.random(size) < draw(st.sampled_from([0, 0.6]))] = 0
    features[random.random(size) < draw(st.sampled_from([0, 0.2]))] = 0
    if draw(st.booleans()):
        originals = random.integers(1 + size // 4, size=size)
        features = features[originals] + draw(st.sampled_from([0, 1e-7])) * features
        scores = scores[originals] if draw(st.booleans()) else scores
    return features.astype(draw(st.sampled_from([np.float16, np.float32, np.float64]))), scores


@st.composite
def tied_pools(draw):
    """Rows along the axes and scores in quarters: all arithmetic is exact, and ties abound."""
    size, width = draw(st.integers(1, 60)), draw(st.integers(1, 12))

    def column(values):
        return draw(arrays(int, size, elements=st.sampled_from(values), fill=st.nothing()))

    features = np.eye(width)[column(range(width))] * column([1, 3, 49, -1, 0])[:, None]
    return features, column([4, 2, 1, 0]) / 4


@pytest.mark.usefixtures("tiny_shortlists")
class TestProperties:
    @quick
    @given(pool=pools())
    def test_every_pick_is_the_best_remaining(self, backend, pool):
        assert_greedy(*pool, pick(*pool, len(pool[1]), backend=backend))

    @quick
    @given(pool=tied_pools())
    def test_ties_go_to_the_lower_index(self, backend, pool):
        size = len(pool[1])
        assert select(*pool, size, backend=backend).tolist() == greedy(*pool, size)


@pytest.mark.parametrize("kind", KINDS)
def test_hard_pools_are_ranked_exactly(backend, kind):
    features, scores = make_pool(kind, 3000, 64)
    assert_greedy(features, scores, pick(features, scores, 3000, backend=backend))


def test_zero_scores_come_between_positive_and_negative_gains(backend):
    features, _ = make_pool("zero-mean", 2500, 8)
    _, scores = make_pool("60% zero scores", 2500, 8)
    picks = pick(features, scores, 2500, backend=backend)
    assert_greedy(features, scores, picks)
    zeros = picks.indices[1:][scores[picks.indices[1:]] == 0]
    assert (np.diff(zeros) > 0).all()


@pytest.fixture(scope="module")
def real_features():
    return encoder_features(shared("data/aerial"), 1200)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_encoder_features_are_ranked_exactly(backend, real_features, kind):
    _, scores = make_pool(kind, len(real_features), 1)
    assert_greedy(real_features, scores, pick(real_features, scores, len(scores), backend=backend))


def test_the_order_is_the_papers(backend):
    features, scores = make_pool("rectified", 900, 32)
    assert select(features, scores, 450, backend=backend).tolist() == greedy(features, scores, 450)


def test_copies_leave_in_ascending_order(backend):
    features, scores = make_pool("rectified", 3, 37)
    originals = np.random.default_rng(0).integers(3, size=2000)
    picks = select(features[originals], scores[originals], 2000, backend=backend)
    for original in range(3):
        assert (np.diff(picks[originals[picks] == original]) > 0).all()


def test_the_first_pick_ignores_scores():
    assert select([[1, 0], [1, 1], [0, 1]], [1, 0, 0.5], 3).tolist() == [1, 0, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_a_smaller_budget_gives_a_prefix(kind):
    features, scores = make_pool(kind, 1500, 16)
    whole = pick(features, scores, 1500)
    for budget in (0, 1, 2, 97, 750):
        part = pick(features, scores, budget)
        for column in ("indices", "intra", "inter", "gain"):
            np.testing.assert_array_equal(getattr(part, column), getattr(whole, column)[:budget])
