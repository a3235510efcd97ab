import numpy as np
import torch

from learning.architectures.experts import Experts
from learning.batches.data import Arrays, Chain, Seeds
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Chooser, Router
from learning.memories import Reservoir
from learning.settings import Train
from learning.training.following import Follower
from learning.training.online import OnlineLoop, Position, train_online
from learning.training.step import Learner
from tests.learning import rig
from tests.learning.experts.looks import SIDE, choose, scenes


def stream(*looks):
    """48 frames of each look in turn, as one domain, so that nothing tells where they change."""
    parts = [scenes(look, 48, first=48 * place, size=64) for place, look in enumerate(looks)]
    images, masks = zip(*((part.images, part.masks) for part in parts), strict=True)
    return Arrays(np.concatenate(images), np.concatenate(masks))


def follow(frames, checkpoints=None, seed=0, **options):
    train = Train(batch_size=4, steps_per_batch=1, shuffle=False, optimizer="sgd", lr=0.05)
    learner = Learner(rig.network(seed=seed), train)
    follower = Follower(Experts(**options), ExpertSet(Router.empty(3, SIDE)), learner.network, 0)
    loop = OnlineLoop(
        learner=learner,
        examples=Chain([frames]),
        size=16,
        seeds=Seeds(0, 1),
        checkpoints=checkpoints or rig.Kept(every_step=False),
        start=Position(Reservoir(0)),
        follower=follower,
    )
    train_online(loop)
    return follower.served()


def test_a_shift_opens_an_expert_and_a_return_reuses_one():
    experts = follow(stream("suburb", "desert", "suburb"))
    assert (len(experts), experts.router.latest_expert) == (2, 0)
    assert experts.router.examples.flatten().tolist() == [96, 48]
    chooser = Chooser(experts.router)
    for expert, look in enumerate(["suburb", "desert"]):
        assert choose(chooser, scenes(look, 1, first=500).images[0]).expert == expert


def test_a_steady_stream_has_one_expert_and_none_has_more_than_the_most():
    assert len(follow(stream("suburb", "suburb"))) == 1
    assert len(follow(stream("suburb", "desert", "harbour"), most=2)) == 2


def test_an_expert_learns_nothing_from_the_frames_that_show_the_shift():
    alone, followed = follow(stream("suburb")), follow(stream("suburb", "desert"))
    torch.testing.assert_close(followed[0], alone[0], rtol=0, atol=0)


def test_it_resumes_exactly_before_within_and_after_a_shift():
    frames, checkpoints = stream("suburb", "desert"), rig.Kept()
    whole = follow(frames, checkpoints).tensors()
    for batch in (0, 13, 20):
        resumed = follow(frames, rig.Kept(checkpoints.written[batch], False), seed=9)
        torch.testing.assert_close(resumed.tensors(), whole, rtol=0, atol=0)
