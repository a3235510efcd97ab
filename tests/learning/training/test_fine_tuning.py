"""Freezing, the encoder's rate, warm-up, clipping and accumulation, against a plain loop."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from learning.batches.data import Chain, Seeds
from learning.memories.refreshing import Refreshing
from learning.settings import Train
from learning.training.offline import OfflineLoop, train_offline
from learning.training.online import OnlineLoop, Position, Reservoir, train_online
from learning.training.step import Learner
from tests.learning import rig

DATA, STEPS = rig.patches(10), np.arange(10).reshape(5, 2)
USUAL = {"epochs": 2, "patience": None, "augment": [], "optimizer": "sgd", "lr": 0.1}
SETTINGS = [
    {"freeze": "encoder"},
    {"freeze": "batch-norm"},
    {"encoder_lr": 0.01},
    {"warmup": 6},
    {"clip_norm": 0.05},
    {"accumulate": 2},
    {"freeze": "batch-norm", "encoder_lr": 0.03, "warmup": 3, "clip_norm": 0.1, "accumulate": 3},
]


def loop_for(settings, checkpoints):
    learner = Learner(rig.network(), Train(**USUAL | settings))
    return {
        "learner": learner,
        "examples": Chain([DATA]),
        "size": 16,
        "seeds": Seeds(0, 1),
        "checkpoints": checkpoints,
    }


def offline(settings, checkpoints, **more):
    loop = OfflineLoop(**loop_for(settings, checkpoints), epoch=lambda rng: STEPS[:, None], **more)
    train_offline(loop)
    return loop.learner.network


def plainly(settings, epochs):
    """`epochs` holds the rows of each step."""
    network, every = rig.network(), settings.get("accumulate", 1)
    model = network.module.train()
    for layer in model.encoder.modules():
        is_norm = isinstance(layer, torch.nn.BatchNorm2d)
        if settings.get("freeze") == "encoder" or (settings.get("freeze") and is_norm):
            layer.eval().requires_grad_(False)
    rest = [*model.decoder.parameters(), *model.segmentation_head.parameters()]
    groups = [{"params": model.encoder.parameters()}, {"params": rest}]
    sgd, step = torch.optim.SGD(groups, momentum=0.9, nesterov=True), 0
    for epoch in epochs:
        for start in range(0, len(epoch), every):
            sgd.zero_grad()
            for rows in (some := epoch[start : start + every]):
                logits = model(network.standardise(DATA.images[rows]))[:, 0]
                truth = torch.tensor(DATA.masks[rows]).float()
                (functional.binary_cross_entropy_with_logits(logits, truth) / len(some)).backward()
                step += 1
            for group, lr in zip(
                sgd.param_groups, (settings.get("encoder_lr", 0.1), 0.1), strict=True
            ):
                group["lr"] = lr * min(1, step / (settings.get("warmup", 0) + 1))
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.get("clip_norm", 1e9))
            sgd.step()
    return model.state_dict()


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_offline_steps_are_the_plain_loops_and_resume_exactly(settings):
    kept = rig.Kept()
    found = offline(settings, kept)
    expected = plainly(settings, [STEPS] * 2)
    torch.testing.assert_close(found.module.state_dict(), expected, atol=1e-4, rtol=1e-3)
    assert rig.same_weights(found, offline(settings, rig.Kept(kept.written[6], False)))


def test_a_stream_takes_the_same_settings():
    settings = SETTINGS[-1] | {"shuffle": False, "batch_size": 2, "steps_per_batch": 3}
    loop = OnlineLoop(**loop_for(settings, rig.Kept()), start=Position(Reservoir(0)))
    train_online(loop)
    found, expected = (
        loop.learner.network.module.state_dict(),
        plainly(settings, [STEPS.repeat(3, 0)]),
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_recomputing_batch_norm_spares_a_frozen_encoder():
    found, start = offline({"freeze": "encoder"}, rig.Kept(), memory=Refreshing()), rig.network()
    torch.testing.assert_close(
        found.encoder.state_dict(), start.encoder.state_dict(), atol=0, rtol=0
    )
    norms = [m for m in found.module.decoder.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    assert {int(norm.num_batches_tracked) for norm in norms} == {5}
