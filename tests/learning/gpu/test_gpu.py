"""The GPU's fast routes against the plain ones. What needs no graph also runs on a CPU."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learning.batches.crops import HostCrops
from learning.batches.data import Batch, Chain, Seeds
from learning.cpu.shortcuts import drop_shortcuts
from learning.evaluation.inference import confusion, scan
from learning.gpu import compiling, memory, shortcuts
from learning.gpu.resident import DeviceCrops
from learning.gpu.stepping import Compiling
from learning.gpu.trials import relative_error, undone
from learning.memories import Reservoir
from learning.memories.keep import Keep
from learning.models.network import section
from learning.regularizers import Capturable
from learning.regularizers.ewc import EWC
from learning.regularizers.lwf import LwF
from learning.regularizers.mas import MAS
from learning.settings import Train
from learning.training.online import OnlineLoop, Position, train_online
from learning.training.step import Learner
from tests.learning import rig

RNG = np.random.default_rng
CUDA = torch.device("cuda")
DEEPLAB = {"arch": "deeplabv3plus", "encoder": "tu-test_resnet"}  # which has dropout
DEVICES = [rig.CPU, pytest.param(CUDA, marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module", params=DEVICES, ids=["cpu", "cuda"])
def network(request):
    if request.param == CUDA and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return rig.network(3, device=request.param)


def frames(shapes, kinds):
    rng = RNG(0)
    return [
        (
            rng.integers(np.iinfo(kind).max, size=(*shape, 3), dtype=kind),
            rng.integers(3, size=shape, dtype=np.uint8),
        )
        for shape, kind in zip(shapes, kinds, strict=False)
    ]


@given(
    shapes=st.lists(st.tuples(*2 * [st.sampled_from([5, 16, 23, 40])]), min_size=3, max_size=3),
    kinds=st.lists(st.sampled_from([np.uint8, np.uint16]), min_size=3, max_size=3),
    names=st.sets(st.sampled_from(["scale", "crop"])),
    again=st.booleans(),
)
def test_crops_on_the_device_are_the_hosts(network, shapes, kinds, names, again):
    examples, rows = frames(shapes, kinds), np.array([2, 0, 1, 2])
    host, device = HostCrops(examples, 16, names), DeviceCrops(network, examples, 16, names)
    for seed in range(2):
        expected, found = host(rows, RNG(seed)), device(rows, RNG(seed), again)
        images, masks = found.images.cpu().numpy(), found.masks.cpu().numpy()
        assert (images.dtype, masks.dtype) == (expected.images.dtype, np.uint8)
        level = 257 if len(set(kinds)) > 1 else 1
        assert np.abs(images - expected.images.astype(int)).max() <= level * ("scale" in names)
        # A pixel whose centre falls exactly between two takes either's label.
        assert (masks != expected.masks).mean() <= 0.1 * ("scale" in names)


def test_an_example_is_read_once_while_there_is_room(network, monkeypatch):
    class Counted(list):
        reads = 0

        def __getitem__(self, row):
            self.reads += 1
            return super().__getitem__(row)

    examples = Counted(frames(4 * [(16, 16)], 4 * [np.uint8]))
    crops = DeviceCrops(network, examples, 16, ())
    crops(np.array([0, 1, 0]), RNG(0))
    monkeypatch.setattr(memory, "has_room", lambda device: False)
    for _ in range(3):
        batch = crops(np.array([1, 2]), RNG(0))
    assert examples.reads == 2 + 3
    assert np.array_equal(batch.images[1].cpu(), examples[2][0])


def test_a_trial_leaves_no_trace(network):
    images = network.standardise(rig.patches().images)
    before, passes = network.weights(), dict(network.passes)
    torch.manual_seed(1)
    with undone(network):
        network.module.train()
        network(images)
        drawn = torch.rand(3, device=network.device)
    assert torch.equal(torch.rand(3, device=network.device), drawn)
    assert relative_error([*network.weights().values()], [*before.values()]) == 0
    assert network.passes == passes


def test_the_teacher_answers_each_new_batch(network):
    """An untrained teacher's answers are so alike that the weights would not show a stale one."""
    learner = Learner(network, Train(), LwF(), 1.0)
    learner.consolidate(rig.patches(8, 3), RNG(0))
    eager, last = LwF().penalty(network, learner.held, 1.0).targets, None
    for seed in range(8):
        images = network.standardise(rig.patches(4, 3, seed=seed).images)
        found, expected = learner._targets(images), eager(images)
        if last is not None:
            assert relative_error([found], [expected]) < relative_error([last], [expected]) / 20
        last = expected


@pytest.mark.parametrize("model", [{}, DEEPLAB], ids=["unet", "deeplab"])
def test_a_model_is_traced_with_no_break(model):
    module = rig.network(3, **model).module
    drop_shortcuts(module)
    images = torch.randn(2, 3, 32, 32)
    traced = torch.compile(module.eval(), fullgraph=True, backend="eager")
    assert torch.equal(traced(images), module(images))


def test_a_model_that_cannot_be_traced_trains_uncompiled(capsys, monkeypatch):
    monkeypatch.setattr(compiling, "_failed", set())
    network = rig.network()
    network.module.encoder.register_forward_pre_hook(lambda *_: print(end=""))
    before = network.weights()
    assert not compiling.compile_training(network, torch.randn(2, 3, 16, 16))
    assert "The model runs uncompiled: " in capsys.readouterr().err
    assert not network.compiled
    assert relative_error([*network.weights().values()], [*before.values()]) == 0


def test_compiled_code_that_is_cached_repays_sooner(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "_loaded", set())
    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    network, images = rig.network(), torch.randn(2, 3, 16, 16)
    assert compiling.repays(network, images.shape, 600)
    assert not compiling.repays(network, images.shape, 60)
    assert compiling.compile_training(network, images)
    assert compiling.repays(network, images.shape, 60)
    assert not compiling.repays(network, images.shape, 5)
    assert not compiling.repays(network, images[:1].shape, 60)


def trained(plain, regularizer=None, compile=False, model=DEEPLAB, precision="fp32", **train):
    """Sixteen steps on two batches each, after a domain that the regulariser has taken in.

    At 128 px, rounding changes the steps by 1% or so at most. At 32 px one ReLU counts for so much
    that two eager runs, whose gradients differ in the last bit, often end 2% apart.
    """
    network = rig.network(3, device=CUDA, precision=precision, **model)
    data = rig.patches(48, 3, 128)
    train = Train(**{"optimizer": "sgd", "lr": 1e-3} | train)
    learner = Learner(network, train, regularizer, 2.0, Compiling(compile))
    if plain:
        learner._fast, network.graphs = None, False
    learner.consolidate(rig.patches(8, 3, 128, seed=1), RNG(0))
    start = network.weights()
    for step in range(16):
        rows = RNG(step).permutation(48)
        parts = (rows[:4], 1.0), (rows[4:6], 0.5)
        batches = [Batch(data.images[own], data.masks[own], weight) for own, weight in parts]
        learner.optimizer.set_rate(train.lr / (1 + step))
        learner.step([learner.prepare(batch, RNG(step)) for batch in batches])
    moved = {name: value - start[name] for name, value in network.weights().items()}
    return learner, moved


def assert_alike(found, expected):
    assert found[0].network.passes == expected[0].network.passes
    assert found[0].mean_loss() == pytest.approx(expected[0].mean_loss(), rel=0.002)
    for kind in ("weight", "running_mean", "num_batches_tracked"):
        ours, theirs = (
            [v for k, v in run[1].items() if k.endswith(kind)] for run in (found, expected)
        )
        assert relative_error(ours, theirs) < 0.02, kind


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"regularizer": EWC()},
        {"regularizer": MAS()},
        {"regularizer": LwF()},
        {"loss": "cross-entropy+dice", "optimizer": "nadam", "lr": 1e-4},
        {"precision": "bf16", "model": {}},
        {"precision": "fp16", "model": {}},
        {"freeze": "batch-norm", "encoder_lr": 1e-4, "clip_norm": 0.5, "accumulate": 2},
        {"model": {"arch": "tests.own_code:Net"}},
    ],
    ids=["plain", "ewc", "mas", "lwf", "nadam-dice", "bf16", "fp16", "fine-tuning", "own"],
)
def test_replayed_steps_are_the_eager_ones(settings, capsys):
    found, expected = trained(False, **settings), trained(True, **settings)
    assert (found[0].route, capsys.readouterr().err) == ("graph", "")
    assert_alike(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_steps_replayed_with_our_kernels_are_the_eager_ones(precision, capsys, monkeypatch):
    monkeypatch.setattr(shortcuts, "_SIZES", range(2**30))
    found, expected = (trained(plain, model={}, precision=precision) for plain in (False, True))
    assert (found[0].route, capsys.readouterr().err) == ("graph", "")
    assert found[0]._fast._graphed._shortcuts
    assert_alike(found, expected)


@pytest.mark.gpu
def test_compiled_steps_are_the_eager_ones_and_the_code_is_used_again(capsys):
    expected, found = trained(True), trained(False, compile=True)
    assert found[0].route == "compiled graph", capsys.readouterr().err
    assert_alike(found, expected)
    with torch.compiler.set_stance("fail_on_recompile"):
        again = trained(False, compile=None)
    assert again[0].route == "compiled graph", capsys.readouterr().err
    assert_alike(again, trained(True))


class Counting:
    """A user's penalty, which grows from step to step."""

    def __init__(self, wrap):
        self.wrap = wrap

    def consolidate(self, *_):
        return {"nothing": torch.zeros(1)}

    def penalty(self, *_):
        steps = iter(range(1, 100))
        return self.wrap(lambda images, logits: next(steps) ** 2 * logits.square().mean())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regularizer": Counting(lambda penalty: lambda *given: penalty(*given) / 256)}, ""),
        ({"loss": "lovasz"}, "it reads a value back from the GPU"),
    ],
    ids=["a user's penalty", "a loss that waits"],
)
def test_a_step_that_cannot_be_captured_stays_eager(settings, message, capsys):
    found = trained(False, **settings)
    assert found[0].route == "eager"
    assert message in capsys.readouterr().err
    assert_alike(found, trained(True, **settings))


@pytest.mark.gpu
def test_a_graph_that_froze_a_count_is_found_out(capsys):
    assert trained(False, Counting(Capturable))[0].route == "eager"
    assert "a replay differed from the eager pass" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [EWC, MAS])
def test_importances_and_their_penalty_are_the_cpus(kind):
    found = []
    for device in (CUDA, rig.CPU):
        learner = Learner(rig.network(3, device=device), Train(), kind(), 1.0)
        learner.consolidate(rig.patches(40, 3), RNG(0))
        with torch.no_grad():
            for weight in learner.network.module.parameters():
                weight += 0.1
        values = [
            *section(learner.held, "importance").values(),
            learner._penalty(None, None).detach() * 1e3,
        ]
        found.append([value.cpu() for value in values])
    assert relative_error(found[0][:-1], found[1][:-1]) < 1e-3
    assert relative_error(found[0][-1:], found[1][-1:]) < 1e-3


@pytest.mark.gpu
def test_scores_and_scans_are_the_cpus():
    data = rig.patches(12, 3)
    data.masks[:, 0] = 255
    ours, theirs = rig.network(3, device=CUDA), rig.network(3)
    assert np.abs(confusion(ours, data) - confusion(theirs, data)).sum() <= 4
    for found, expected in zip(
        *(scan(n, data, np.arange(12)) for n in (ours, theirs)), strict=True
    ):
        assert found == pytest.approx(expected, abs=1e-2)


@pytest.mark.gpu
def test_a_stream_with_replay_and_a_teacher_never_waits_between_refreshes():
    network = rig.network(3, device=CUDA, precision="bf16")
    train = Train(batch_size=2, augment=["scale", "crop", "flips", "color"])
    learner = Learner(network, train, LwF(), 1.0, Compiling(False))

    def forbid_waits(done, total):
        torch.cuda.set_sync_debug_mode("error" if 14 <= done < 17 else "default")

    loop = OnlineLoop(
        learner=learner,
        examples=Chain([rig.patches(38, 3, 24)]),
        start=Position(Reservoir(6)),
        size=16,
        memory=Keep(),
        served=network.weights(),
        refresh_every=9,
        seeds=Seeds(0, 1),
        checkpoints=rig.Kept(every_step=False),
        progress=forbid_waits,
    )
    try:
        done, _ = train_online(loop)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (done.steps, learner.route) == (76, "graph")


@pytest.mark.gpu
def test_kept_patches_do_not_count_as_the_methods_memory():
    network, data = rig.network(device=CUDA), rig.patches(64, side=512)
    memory.release()
    memory.reset_peak()
    before, crops = memory.peak(), DeviceCrops(network, data, 512, ())
    for row in range(64):
        crops(np.array([row]), RNG(0))
    assert torch.cuda.memory_allocated() - before >= 64 * 2**20
    assert memory.peak() - before < 4 * 2**20
