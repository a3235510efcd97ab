"""`keep` and `balanced`: what they hold, how they replay it, and what they do besides."""

import math
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learning.batches.data import Batch, Chain, Seeds
from learning.memories import Arrivals, Candidates, Past, Reservoir, with_defaults
from learning.memories.balanced import Balanced
from learning.memories.er import ER
from learning.memories.keep import Keep
from learning.memories.refreshing import Refreshing, warp
from learning.settings import Train
from learning.training.offline import OfflineLoop, train_offline
from learning.training.step import Learner
from tests.learning import rig

RNG = np.random.default_rng
SIZES = st.lists(st.integers(1, 40), min_size=2, max_size=6)


def candidates(domains, pixels=None):
    count = len(domains)
    pixels = RNG(0).integers(9, size=(count, 2)) if pixels is None else np.array(pixels)
    return Candidates(np.array(domains), np.empty((count, 0)), np.zeros(count), pixels)


@pytest.mark.parametrize("memory", [Keep(), Balanced()])
@given(sizes=SIZES, budget=st.integers(1, 60))
def test_the_memory_is_shared_evenly_and_old_domains_only_lose_their_last(memory, sizes, budget):
    held = []
    for domain, size in enumerate(sizes):
        pool = held + [(domain, row) for row in range(size)]
        ranking = memory.rank(candidates([d for d, _ in pool]), RNG(domain))
        before, held = held, [pool[index] for index in ranking[:budget]]

        dealt, left = Counter(), sizes[: domain + 1]
        while dealt.total() < min(budget, sum(left)):  # one card at a time, to the poorest
            dealt[min((d for d, n in enumerate(left) if dealt[d] < n), key=dealt.__getitem__)] += 1
        assert Counter(d for d, _ in held) == dealt
        for old in range(domain):
            assert [p for p in held if p[0] == old] == [p for p in before if p[0] == old][
                : dealt[old]
            ]


@pytest.mark.parametrize(
    ("pixels", "worth"),
    [
        ([[100, 0], [90, 10], [10, 90]], [0, 0.3, 2.7]),
        ([[50, 50, 0, 0], [50, 50, 0, 0], [49, 50, 1, 0]], [2.007 / 3, 2.007 / 3, 4.987 / 3]),
        ([[9, 0], [9, 0], [9, 0]], [0, 0, 0]),
    ],
    ids=["foreground", "a rare class", "nothing to find"],
)
def test_patches_are_drawn_at_the_stated_odds(pixels, worth):
    pool = candidates([0, 0, 0], pixels)
    first = Counter(Keep().rank(pool, RNG(seed))[0] for seed in range(3000))
    odds = np.sqrt(0.04 + np.array(worth))
    assert [first[i] / 3000 for i in range(3)] == pytest.approx(odds / odds.sum(), abs=0.03)


@given(sizes=SIZES, batch=st.integers(1, 9), each=st.integers(1, 9))
def test_an_epoch_is_balanced_and_never_longer_than_er_passes(sizes, batch, each):
    starts = np.cumsum([0, *sizes])
    kept = np.concatenate(
        [np.arange(starts[j], starts[j + 1])[:each] for j in range(len(sizes) - 1)]
    )
    new, past = np.arange(*starts[-2:]), Past(starts[:-1], sizes)
    steps = Keep().epoch(new, RNG(0).permutation(kept), batch, RNG(0), past)
    assert np.array_equal(steps, Keep().epoch(new, kept, batch, RNG(0), past))
    assert np.shape(steps)[1:] == (1, batch)

    pool = sizes[0]
    for size in sizes[1:]:
        pool = size + math.floor(0.5 * pool)
    assert 0 < len(steps) <= math.ceil(pool / batch)

    share = 0.5 if len(sizes) == 2 else 0.625
    assert all(abs(np.isin(rows, kept).sum() - share * batch) < 1 for (rows,) in steps)
    times = np.bincount(np.ravel(steps), minlength=starts[-1])
    assert times[new].sum() + times[kept].sum() == times.sum()
    assert np.ptp(np.add.reduceat(times, starts[:-1])[:-1]) <= 1
    for j in range(len(sizes)):
        own = np.intersect1d(np.arange(starts[j], starts[j + 1]), [*kept, *new])
        assert np.ptp(times[own]) <= 1


@pytest.mark.parametrize(("most", "replayed", "steps"), [(0.25, 2, 10), (0.75, 4, 15)])
def test_the_share_of_old_patches_in_a_batch_can_be_lowered(most, replayed, steps):
    kept, new, past = np.arange(5), np.arange(200, 260), Past(np.array([0, 200]), [200, 60])
    epoch = Keep(most_replayed=most).epoch(new, kept, 8, RNG(0), past)
    assert [np.isin(rows, kept).sum() for (rows,) in epoch] == [replayed] * steps
    assert np.isin(new, epoch).all()


@pytest.mark.parametrize("most", [0.0, 1.0, 25, "half"])
def test_a_share_that_leaves_no_old_or_no_new_patch_is_refused(most):
    with pytest.raises(ValueError, match="most_replayed must be above 0 and below 1"):
        Keep(most_replayed=most)


def test_a_small_domain_after_a_large_one_has_a_short_epoch():
    past = Past(np.array([0, 10**6]), [10**6, 40])
    assert len(Keep().epoch(np.arange(40) + 10**6, np.arange(9), 8, RNG(0), past)) == 10


@pytest.mark.parametrize("names", [[], ["flips"], ["flips", "turns"]])
def test_a_warp_keeps_pixels_on_their_labels_and_the_sky_up(names):
    labels = (torch.arange(32) >= 16).byte()[:, None].expand(60, 32, 32)
    images, moved = warp(rig.network(), labels[:, None].float(), labels, names, RNG(0))
    counted = moved != 255
    assert ((images[:, 0] > 0.5) == moved)[counted].float().mean() > 0.99
    assert len({each.numpy().tobytes() for each in moved}) > 50
    upright = not ((moved[:, :-1] == 1) & (moved[:, 1:] == 0)).any()
    assert upright == (not counted.all()) == ("turns" not in names)


def test_half_of_the_replayed_patches_are_warped_and_no_new_one():
    learner, data = Learner(rig.network(), Train(augment=[])), rig.patches(200)
    plain, given = (learner.standardise(Batch(data.images, data.masks)) for _ in range(2))
    mixed = Refreshing().transform(learner, given, np.arange(0, 200, 2), RNG(0))
    for part in (0, 1):
        same = np.array([torch.equal(a, b) for a, b in zip(plain[part], mixed[part], strict=True)])
        assert same[1::2].all()
        assert same[::2].mean() == pytest.approx(0.5, abs=0.12)


def offline(checkpoints, seed=0):
    learner = Learner(rig.network(seed=seed), Train(batch_size=4, epochs=2, augment=[]))
    memory, data = with_defaults(Keep, Refreshing)(), rig.patches(4)
    past = Past(np.array([0, 2]), [8, 2])
    loop = OfflineLoop(
        learner=learner,
        examples=Chain([[data[0], data[1]], [data[2], data[3]]]),
        epoch=partial(memory.epoch, np.arange(2, 4), np.arange(2), 4, past=past),
        size=16,
        memory=memory,
        seeds=Seeds(0, 2),
        checkpoints=checkpoints,
    )
    train_offline(loop)
    return learner.network


def test_batch_norm_ends_on_the_unwarped_mixture_even_after_a_resume():
    checkpoints = rig.Kept()
    network = offline(checkpoints)
    stem = network.module.encoder.model
    norm = next(layer for layer in stem.modules() if isinstance(layer, torch.nn.BatchNorm2d))
    conv = next(layer for layer in stem.modules() if isinstance(layer, torch.nn.Conv2d))
    maps = conv(network.standardise(rig.patches(4).images))
    assert torch.allclose(norm.running_mean, maps.mean((0, 2, 3)), atol=1e-5)
    assert norm.momentum == 0.1
    assert rig.same_weights(network, offline(rig.Kept(checkpoints.written[-1], False), seed=9))


def test_online_a_short_domain_keeps_its_place_between_long_ones():
    rng, lengths = RNG(0), [500, 25, 500]
    domains = np.repeat(range(3), lengths)
    frames = [
        (rng.integers(40, size=(4, 4, 3), dtype=np.uint8) + np.uint8(90 * d), np.zeros((4, 4), "B"))
        for d in domains
    ]
    spread, uniform = Reservoir(15), Reservoir(15)
    for rows in np.array_split(np.arange(len(frames)), 50):
        Keep().offer(spread, Arrivals(rows, frames, 2), rng)
        ER().offer(uniform, Arrivals(rows, frames, 2), rng)
        uniform.seen += len(rows)
    assert len(set(spread.rows)) == 15
    assert np.bincount(domains[spread.rows]).min() >= 2 > (domains[uniform.rows] == 1).sum()
