"""Three workers beside one. Batches of 4, 7 and 2 give them uneven parts, and too few images.

All is in float64, in which a mistake cannot hide behind rounding.
"""

import runpy
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from learning.batches.data import Chain, Seeds
from learning.evaluation.inference import confusion, scan
from learning.gpu.trials import relative_error
from learning.memories import Memory, Reservoir
from learning.memories.keep import Keep
from learning.memories.refreshing import Refreshing
from learning.models import network as networks
from learning.parallel import Place
from learning.parallel.group import from_first, join
from learning.regularizers.ewc import EWC
from learning.regularizers.lwf import LwF
from learning.settings import Train
from learning.training.offline import OfflineLoop, train_offline
from learning.training.online import OnlineLoop, Position, train_online
from learning.training.step import Learner
from tests.learning import rig
from tests.shared import ROOT

WORKERS = 3
DROPOUT = {"arch": "deeplabv3plus", "encoder": "tu-test_resnet", "options": {"drop_path_rate": 0.3}}
BLOCKS = {
    "encoder": "efficientnet-b0",
    "options": {"encoder_depth": 2, "decoder_channels": [8, 8]},
}
DATES = {**BLOCKS, "bands": 6, "dates": "shared"}
SIDE = 32


class Settling(Memory):
    finish = Refreshing.finish


@contextmanager
def in_float64():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "float", torch.Tensor.double)
        patch.setitem(networks._DTYPES, "fp32", torch.float64)
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(torch.float32)


def features():
    return runpy.run_path(ROOT / "examples/parts/features.py")["KeepFeatures"]()


def patches(network, count, seed):
    return rig.patches(count, 3, SIDE, seed, network.bands)


def offline(network, regularizer=None, memory=None, **train):
    train = Train(**{"epochs": 2, "optimizer": "sgd", "lr": 0.001, "weight_decay": 0.01} | train)
    learner, old = Learner(network, train, regularizer, 2.0), patches(network, 4, 1)
    learner.consolidate(old, np.random.default_rng(0))
    loop = OfflineLoop(
        learner=learner,
        examples=Chain([old, patches(network, 8, 0)]),
        epoch=lambda rng: [np.split(rng.permutation(12)[:7], [4]), [np.arange(2, 6)]],
        validation=[patches(network, 2, 2)],
        size=SIDE,
        seeds=Seeds(0, 1),
        checkpoints=rig.Kept(every_step=False),
        **({"memory": memory} if memory else {}),
    )
    return learner, train_offline(loop).losses


def online(network, regularizer):
    train = Train(batch_size=2, steps_per_batch=2, optimizer="sgd", lr=0.001)
    loop = OnlineLoop(
        learner=Learner(network, train, regularizer, 2.0),
        examples=Chain([rig.patches(8, 3, SIDE)]),
        start=Position(Reservoir(3)),
        memory=Keep(),
        refresh_every=2,
        size=SIDE,
        seeds=Seeds(0, 1),
        checkpoints=rig.Kept(every_step=False),
    )
    return loop.learner, train_online(loop)[0].losses


CASES = {
    "dropout and dice": (DROPOUT, lambda network: offline(network, loss="cross-entropy+dice")),
    "dropped blocks": (BLOCKS, lambda network: offline(network, epochs=1, lr=1e-6)),
    "two dates": (DATES, lambda network: offline(network, epochs=1, lr=1e-6)),
    "settled statistics": ({}, lambda network: offline(network, memory=Settling())),
    "ewc": ({}, lambda network: offline(network, EWC())),
    "lwf": ({}, lambda network: offline(network, LwF())),
    "a trained penalty": ({}, lambda network: offline(network, features())),
    "online ewc": ({}, lambda network: online(network, EWC())),
    "online, a trained penalty": ({}, lambda network: online(network, features())),
}


@in_float64()
def outcome(case, device, divided):
    model, train = CASES[case]
    network, seen = rig.network(3, device=device, **model), []
    if divided:
        network.divide_passes()
    start = network.weights()
    stem = next(layer for layer in network.module.modules() if isinstance(layer, torch.nn.Conv2d))
    stem.register_forward_pre_hook(lambda layer, given: seen.append(len(*given) * layer.training))
    learner, losses = train(network)
    data = patches(network, 5, 3)
    return {
        "moved": [(value - start[name]).cpu() for name, value in network.weights().items()],
        "weights": [
            (value - start[name]).cpu() for name, value in network.module.named_parameters()
        ],
        "state": [value.cpu() for name, value in learner.state().items() if "penalty/" in name],
        "losses": losses,
        "passes": dict(network.passes),
        "images": sum(seen),
        "pixels": torch.tensor(confusion(network, data)),
        "features": torch.tensor(scan(network, data, np.arange(5))[0]),
    }


def work(rank, folder, device):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=rank, world_size=WORKERS
    )
    torch.save({case: outcome(case, device, True) for case in CASES}, folder / f"{rank}.pt")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def together(request, tmp_path_factory):
    """The device, and each worker's outcomes. On a GPU all use one card, which NCCL refuses."""
    folder, device = tmp_path_factory.mktemp("workers"), torch.device(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.multiprocessing.spawn(work, (folder, device), WORKERS)
    return device, [torch.load(folder / f"{rank}.pt") for rank in range(WORKERS)]


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_the_workers_end_where_one_would(together, case):
    device, (first, *others) = together[0], [each[case] for each in together[1]]
    alone = outcome(case, device, divided=False)
    assert first["losses"] == pytest.approx(alone["losses"], rel=1e-9)
    assert first["passes"] == alone["passes"]
    for name in ("moved", "weights", "state"):
        assert relative_error(first[name], alone[name]) < 1e-9, name
    assert relative_error([first["features"]], [alone["features"]]) < 1e-6
    assert torch.equal(first["pixels"], alone["pixels"])
    assert first["images"] < alone["images"]
    for other in others:
        assert all(map(torch.equal, other["weights"], first["weights"]))
        assert other["losses"] == pytest.approx(first["losses"])


def work_through_nccl(rank, folder):
    device = torch.device("cuda")
    join(Place(rank, 1, 0, "127.0.0.1", f"{folder}/store", lambda value: value), device)
    backend = from_first(str(torch.distributed.get_backend()))
    torch.save((backend, outcome("lwf", device, True)["moved"]), folder / "found.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.gpu
def test_a_group_of_one_card_talks_through_nccl(tmp_path):
    torch.multiprocessing.spawn(work_through_nccl, (tmp_path,))
    backend, moved = torch.load(tmp_path / "found.pt")
    assert backend == "nccl"
    assert relative_error(moved, outcome("lwf", torch.device("cuda"), False)["moved"]) < 1e-9
