"""One contract for every memory and every regulariser, and each against its equations."""

import inspect
import pkgutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learning.batches.data import Arrays
from learning.losses import make_loss
from learning.memories import Candidates, Memory, Past
from learning.memories.balanced import Balanced
from learning.method import MEMORIES, REGULARIZERS, Budget
from learning.regularizers import Regularizer
from learning.settings import Train
from learning.training.checkpoints import encode
from selection import Picks
from tests.learning import rig

RNG = np.random.default_rng


def build(name, **options):
    return pkgutil.resolve_name({**MEMORIES, **REGULARIZERS}[name])(**options)


def pool(count, seed=0):
    rng = RNG(seed)
    scanned = rng.random((count, 6), np.float32), rng.random(count)
    return Candidates(np.zeros(count, int), *scanned, rng.integers(9, size=(count, 3)))


def order(name, candidates, seed=0):
    ranking = build(name).rank(candidates, RNG(seed))
    return (ranking.indices if isinstance(ranking, Picks) else ranking).tolist()


@pytest.mark.parametrize("name", MEMORIES)
@given(new=st.integers(1, 30), kept=st.integers(1, 30), size=st.integers(1, 8))
def test_memory_contract(name, new, kept, size):
    memory = build(name)
    assert isinstance(memory, Memory)
    assert sorted(order(name, pool(new))) == list(range(new))
    assert order(name, pool(new)) == order(name, pool(new))

    new_rows, kept_rows = np.arange(100, 100 + new), RNG(0).permutation(100)[:kept]
    past = [Past(np.array([0, 100]), [100, new])] if isinstance(memory, Balanced) else []
    steps = memory.epoch(new_rows, kept_rows, size, RNG(0), *past)
    used = {row for step in steps for batch in step for row in batch}
    assert set(new_rows) <= used <= {*new_rows, *kept_rows}
    assert used & set(kept_rows)
    assert all(len(step[0]) == size for step in steps)


def test_er_takes_two_batches_a_step_and_er_pass_one():
    new, kept = np.arange(100, 116), np.arange(8)
    paired = build("er").epoch(new, kept, 4, RNG(0))
    assert [(min(a) >= 100, max(b) < 100, len(b)) for a, b in paired] == [(True, True, 4)] * 4
    merged = build("er-pass").epoch(new, kept, 4, RNG(0))
    assert sorted(np.ravel(merged)) == [*kept, *new]


@pytest.mark.parametrize("name", ["er-pass", "gain"])
def test_selectors_follow_the_papers_algorithm(name):
    candidates = pool(40)
    z = candidates.features.astype(float)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    cosines, s = z @ z.T, candidates.scores if name == "er-pass" else np.ones(40)
    picks = [int(cosines.sum(1).argmax())]
    while len(picks) < 30:
        gains = (cosines.sum(1) - cosines[:, picks].sum(1)) * s
        picks.append(max(set(range(40)) - set(picks), key=gains.__getitem__))
    assert order(name, candidates)[:30] == picks


def test_score_keeps_the_best_segmented_first():
    candidates = Candidates(np.zeros(4, int), np.zeros((4, 1)), np.array([0.2, 0.9, 0.2, 0.5]))
    assert order("score", candidates) == [1, 3, 0, 2]


def test_a_budget_is_the_ratio_as_typed():
    assert [Budget(ratio=r).of(100) for r in (0, 0.29, 0.575, 1)] == [0, 29, 57, 100]
    assert Budget(size=500).of(100) == 100


def consolidated(name, network, data, state=None, **options):
    network.module.eval()
    loss = make_loss(Train(), network.classes, rig.CPU)
    return build(name, **options).consolidate(network, loss, data, state or {}, RNG(0))


def nudge(network):
    torch.manual_seed(5)
    with torch.no_grad():
        for parameter in network.module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)


@pytest.mark.parametrize("name", REGULARIZERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_regularizer_contract(name, classes):
    network, data = rig.network(classes), rig.patches(4, classes)
    state = consolidated(name, network, data)
    assert isinstance(build(name), Regularizer)
    assert rig.same_weights(network, rig.network(classes))
    assert encode(state)

    penalty, images = build(name).penalty(network, state, np.inf), network.standardise(data.images)

    def value():
        logits, maps = network.with_maps(images)
        asked = inspect.signature(penalty.penalty).parameters
        unlabelled = (torch.arange(classes) > 0).expand(4, -1)
        extras = {"maps": maps, "labels": torch.zeros(data.masks.shape), "unlabelled": unlabelled}
        return penalty(images, logits, **{key: extras[key] for key in extras if key in asked})

    assert value().item() == pytest.approx(0, abs=1e-6)
    nudge(network)
    moved = value()
    moved.backward()
    assert moved > 0
    assert network.module.segmentation_head[0].weight.grad.any()


@pytest.mark.parametrize("name", ["ewc", "mas"])
def test_importance_is_taken_patch_by_patch_and_summed_over_domains(name):
    network, domains = rig.network(3), [rig.patches(3, 3, seed=seed) for seed in (1, 2)]
    module = network.module.eval()
    importance = {n: torch.zeros_like(p) for n, p in module.named_parameters()}
    for data in domains:
        for image, mask in zip(data.images, data.masks, strict=True):
            module.zero_grad()
            logits = module(network.standardise(image[None]))
            if name == "ewc":
                torch.nn.functional.cross_entropy(
                    logits, torch.tensor(mask[None]).long()
                ).backward()
            else:
                (logits**2).mean().backward()
            for n, p in module.named_parameters():
                if p.grad is not None:
                    importance[n] += (p.grad**2 if name == "ewc" else p.grad.abs()) / 3
    state = consolidated(name, network, domains[1], consolidated(name, network, domains[0]))
    anchor = network.weights()
    nudge(network)

    weights = dict(module.named_parameters())
    expected = sum((importance[n] * (p - anchor[n]) ** 2).sum() for n, p in weights.items()) / 2
    got = build(name).penalty(network, state, np.inf)(None, None)
    assert got.item() == pytest.approx(expected.item(), rel=1e-4)
    head = module.segmentation_head[0].weight
    slopes = [torch.autograd.grad(3 * value, head)[0] for value in (got, expected)]
    assert torch.allclose(*slopes, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("kind", [torch.float64, torch.bfloat16])
def test_a_stored_importance_of_another_type_gives_the_same_penalty(kind):
    network = rig.network(2)
    stored = {name: x.to(kind) for name, x in consolidated("ewc", network, rig.patches(3)).items()}
    nudge(network)
    found, expected = (
        build("ewc").penalty(network, state, np.inf)(None, None)
        for state in (dict(stored), {name: x.float() for name, x in stored.items()})
    )
    assert expected > 0
    torch.testing.assert_close(found, expected)


def test_importance_reads_a_bounded_sample():
    network = rig.network()
    consolidated("ewc", network, rig.patches(9), samples=4)
    assert network.passes == {"forward": 4, "backward": 4}


@pytest.mark.parametrize(("classes", "seen"), [(2, [0, 1]), (4, [0, 1, 3])])
def test_lwf_distils_only_the_classes_seen_before(classes, seen):
    network, teacher, data = rig.network(classes), rig.network(classes), rig.patches(2)
    state = consolidated("lwf", network, data)
    state = consolidated(
        "lwf", network, Arrays(data.images, np.full_like(data.masks, seen[-1])), state
    )
    nudge(network)
    images = network.standardise(data.images)
    logits = network(images)

    def soft(z):
        z = z.detach().numpy().astype(float) / 2
        odds = np.exp(np.concatenate([0 * z, z], 1) if classes == 2 else z[:, seen])
        return odds / odds.sum(1, keepdims=True)

    p, q = soft(teacher.module.eval()(images)), soft(logits)
    expected = 4 * (p * np.log(p / q)).sum(1).mean()
    assert build("lwf").penalty(network, state, np.inf)(images, logits).item() == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_importance_in_bf16_is_that_of_float32_and_leaves_the_network_as_it_was(threads):
    network, data, before = rig.network(3), rig.patches(7, 3), torch.get_num_threads()
    network.module.eval()
    expected, weights = consolidated("ewc", network, data), network.weights()
    network.precision = "bf16"
    torch.set_num_threads(threads)
    try:
        found = consolidated("ewc", network, data)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    got, wanted = (
        torch.cat([state[name].flatten() for name in expected if name.startswith("importance")])
        for state in (found, expected)
    )
    assert got.dtype == torch.float32
    assert (got - wanted).norm() < 0.05 * wanted.norm()
    torch.testing.assert_close(network.weights(), weights, rtol=0, atol=0)


def test_importances_do_not_underflow_in_float16():
    def importances(precision):
        network, data = rig.network(precision=precision), rig.patches(2)
        network.module.eval()

        def small(logits, labels):  # as a pixel's share of a large patch's loss is
            return 1e-6 * logits.mean()

        state = build("ewc").consolidate(network, small, data, {}, RNG(0))
        return torch.cat([v.flatten() for k, v in state.items() if k.startswith("importance")])

    assert torch.allclose(importances("fp16"), importances("fp32"), rtol=1e-2, atol=0)
