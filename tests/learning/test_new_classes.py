"""Growing a model, the loss of partial labels, and each method, against its equations."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional

from domains.errors import InputError
from learning.batches.data import Arrays
from learning.evaluation.metrics import score
from learning.losses import make_loss
from learning.losses.unlabelled import as_background
from learning.models.growth import Growth
from learning.models.network import Network, labels_of
from learning.regularizers.mib import MiB
from learning.regularizers.plop import PLOP
from learning.regularizers.relabel import Relabel
from learning.settings import LOSSES, Model, ModelSpec, Train
from tests import tiny
from tests.learning import rig

CPU, RNG = torch.device("cpu"), np.random.default_rng


def network(classes, **model):
    spec = ModelSpec(model=Model(**tiny.MODEL, **model), bands=3, classes=classes, precision="fp32")
    made = Network(spec, CPU)
    made.module.eval()
    return made


def grown(before, after, **model):
    torch.manual_seed(before)
    old, new = network(before, **model), network(after, **model)
    growth = Growth(new, before)
    return old, new.load(growth(old.weights())), growth


def two_sided(logits):
    return torch.cat([0 * logits, logits], 1) if logits.shape[1] == 1 else logits


@pytest.mark.parametrize(("before", "after", "logits"), [(2, 3, 1), (2, 4, 2), (3, 7, 1)])
def test_growing_leaves_the_old_outputs_and_the_answer_as_they_were(before, after, logits):
    old, new, _ = grown(before, after, logits=logits)
    images = torch.randn(2, 3, 32, 32)
    was, now = two_sided(old(images)), new(images)
    torch.testing.assert_close(now[:, :before].softmax(1), was.softmax(1))
    assert labels_of(now).equal(labels_of(old(images)))


def test_a_layer_from_classes_to_classes_cannot_grow():
    new = network(4)
    with pytest.raises(InputError, match="cannot grow from 3 classes to 4"):
        Growth(new, 3)({"segmentation_head.0.weight": torch.zeros(3, 3, 3, 3)})


@pytest.mark.parametrize("seed", range(5))
def test_the_loss_is_that_of_the_background_or_any_unlabelled_class(seed):
    torch.manual_seed(seed)
    logits, unlabelled = torch.randn(3, 5, 2, 2, requires_grad=True), torch.rand(3, 5) < 0.5
    unlabelled[:, 0] = False
    labels = torch.randint(5, (3, 2, 2))
    labels[unlabelled.gather(1, labels.flatten(1)).view(3, 2, 2)] = 0
    chances, terms = logits.softmax(1), []
    for n, y, x in product(range(3), range(2), range(2)):
        label = int(labels[n, y, x])
        may_be = [label] if label else [0, *unlabelled[n].nonzero().flatten().tolist()]
        terms.append(-chances[n, may_be, y, x].sum().log())
    found = make_loss(Train(), 5, CPU)(as_background(logits, unlabelled), labels)
    torch.testing.assert_close(found, torch.stack(terms).mean())


@pytest.mark.parametrize("name", LOSSES)
def test_no_loss_pushes_a_background_pixel_away_from_an_unlabelled_class(name):
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 3, 8, 8, requires_grad=True), 2 * torch.randint(2, (2, 8, 8))
    merged = as_background(logits, torch.tensor([[False, True, False]] * 2))
    (slope,) = torch.autograd.grad(make_loss(rig.only_loss(name), 3, CPU)(merged, labels), logits)
    assert slope.isfinite().all()
    assert (slope[:, 1][labels == 0] <= 1e-9).all()


@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (4, 4)])
def test_the_class_balanced_loss_weighs_each_class_but_the_first_alike(classes, outputs):
    torch.manual_seed(0)
    logits, labels = torch.randn(2, outputs, 8, 8), torch.randint(classes, (2, 8, 8))
    labels[:, 0] = 255
    logs = two_sided(logits).log_softmax(1)
    means = [-logs[:, c][labels == c].sum() / ((labels == c).sum() + 16) for c in range(1, classes)]
    loss = make_loss(rig.only_loss("class-balanced"), classes, CPU)
    torch.testing.assert_close(loss(logits, labels), sum(means) / classes)
    assert loss(logits, torch.full_like(labels, 255)) == 0


def test_a_class_that_a_split_did_not_label_counts_as_its_background():
    counts = [[50, 30, 5], [0, 0, 0], [3, 2, 10]]
    assert score(counts, [1]) == pytest.approx(score([[80, 5], [5, 10]]))
    labelled_after_all = [[50, 30, 5], [1, 9, 0], [3, 2, 10]]
    assert score(labelled_after_all, [1]) == score(labelled_after_all)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 6)])
def test_mib(before, after):
    old, new, growth = grown(before, after)
    state = MiB().grow(MiB().consolidate(old, None, [], {}, RNG(0)), growth)
    MiB().start_outputs(growth)
    images = torch.randn(2, 3, 32, 32)
    q, p = two_sided(old(images)).softmax(1), new(images).softmax(1)
    for shared in (0, *range(before, after)):
        torch.testing.assert_close(p[:, shared], q[:, 0] / (after - before + 1))
    torch.testing.assert_close(p[:, 1:before], q[:, 1:])

    logits = torch.randn(2, after, 32, 32)
    p = logits.softmax(1)
    expected = -q[:, 0] * (p[:, 0] + p[:, before:].sum(1)).log()
    expected -= sum(q[:, c] * p[:, c].log() for c in range(1, before))
    expected += (q * q.log()).sum(1)  # a constant, which the paper leaves out
    found = MiB().penalty(new, state, math.inf)(images, logits)
    torch.testing.assert_close(found, expected.mean() / before, rtol=1e-3, atol=1e-4)


def local_pod(maps):
    pools = []
    for parts in (1, 2, 4):
        for rows in maps.chunk(parts, 2):
            for part in rows.chunk(parts, 3):
                pools += [part.mean(3).flatten(1), part.mean(2).flatten(1)]
    return torch.cat(pools, 1)


@torch.no_grad()
def test_plop():
    old, new, growth = grown(3, 4)
    pixels = RNG(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    masks = 3 * (RNG(1).random((4, 32, 32)) < 0.3).astype(np.uint8)
    images, labels = new.standardise(pixels), torch.from_numpy(masks).long()
    state = PLOP().grow(PLOP().consolidate(old, None, [], {}, RNG(0)), growth)
    state = PLOP().begin(new, Arrays(pixels, masks), state, RNG(0))
    q = old(images).softmax(1)
    guess, entropy = q.argmax(1), -(q * q.log()).sum(1)
    for c in guess[labels == 0].unique().tolist():
        median = entropy[(labels == 0) & (guess == c)].median()
        assert state["medians"][c].item() == pytest.approx(median.item(), rel=0.03)

    penalty = PLOP().penalty(new, state, math.inf)
    for weight in new.module.parameters():
        weight += 0.05 * torch.randn_like(weight)
    logits, maps = new.with_maps(images)
    p = logits.softmax(1)
    merged = torch.stack([p[:, 0] + p[:, 3], p[:, 1], p[:, 2]], 1).log()
    pairs = zip(
        [*new.module.encoder(images)[1:], merged],
        [*old.module.encoder(images)[1:], q.log()],
        strict=True,
    )
    expected = np.mean([(local_pod(a) - local_pod(b)).square().mean(1).sqrt() for a, b in pairs])
    assert penalty(images, logits, maps=maps).item() == pytest.approx(expected, rel=1e-2)

    sure, terms = entropy < state["medians"][guess], []
    for n in range(4):
        truth = torch.where(labels[n] > 0, labels[n], torch.where(sure[n], guess[n], 255))
        each = functional.cross_entropy(
            logits[n][None], truth[None], ignore_index=255, reduction="sum"
        )
        terms.append(sure[n][labels[n] == 0].float().mean() * each / 32**2)
    unlabelled = torch.tensor([[False, True, True, False]] * 4)
    found = penalty.loss(None, logits, labels, penalty.targets(images), unlabelled)
    assert found.item() == pytest.approx(np.mean(terms), rel=2e-2)


@torch.no_grad()
def test_relabel():
    """The first patch labels only class 3. The second is replayed, and labels only class 1."""
    old, new, growth = grown(3, 4)
    state = Relabel().grow(Relabel().consolidate(old, None, [], {}, RNG(0)), growth)
    penalty, images = Relabel().penalty(new, state, math.inf), torch.randn(2, 3, 32, 32)
    logits = torch.randn(2, 4, 32, 32)
    labels = torch.tensor([3, 1])[:, None, None] * (torch.rand(2, 32, 32) < 0.2)
    unlabelled = torch.tensor([[False, True, True, False], [False, False, True, True]])

    q, p = old(images).softmax(1), logits.softmax(1)
    q[1, 1] = 0
    q /= q.sum(1, keepdim=True)
    p[1, 0], p[1, 3] = p[1, 0] + p[1, 3], 0
    kl = torch.xlogy(q, q / p[:, :3]).sum(1)
    found = penalty(images, logits, labels=labels, unlabelled=unlabelled)
    assert found.item() == pytest.approx((kl * (labels == 0)).mean().item(), rel=1e-3)
    assert penalty(images, logits, labels=labels, unlabelled=None) == 0

    filled, expected = torch.where(labels == 0, q.argmax(1), labels), 0
    for c in filled.unique().tolist():
        truth = filled == c
        expected += 1 - 2 * p[:, c][truth].sum() / (p[:, c].sum() + truth.sum())
        if c:
            expected -= p[:, c][truth].log().sum() / (truth.sum() + 16)
    expected = expected / 4 - p.gather(1, filled[:, None]).log().mean()
    loss = make_loss(Train(), 4, CPU)
    found = penalty.loss(loss, logits, labels, penalty.targets(images), unlabelled)
    assert found.item() == pytest.approx(expected.item(), rel=1e-3)


def test_the_class_balanced_loss_is_refused_alone():
    with pytest.raises(ValueError, match="never learns the first class"):
        Train(loss="class-balanced")
