import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from domains.errors import InputError
from learning.batches.augment import DeviceBatch, augment
from learning.batches.crops import crop
from learning.batches.data import Batch, shuffled_batches, stack
from learning.evaluation.inference import confusion
from learning.evaluation.metrics import score
from learning.losses import make_loss
from learning.models.check import check_model
from learning.models.network import Network
from learning.settings import LOSSES, Train
from learning.training.step import DivergedError, Learner
from tests.learning import rig

RNG = np.random.default_rng


def fit(network, data, steps, **train):
    learner = Learner(network, Train(lr=0.02, **train))
    for step in range(steps):
        learner.step([learner.prepare(Batch(data.images, data.masks), RNG(step))])
    return learner


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_network_learns(classes, precision):
    network, data = rig.network(classes, precision=precision), rig.patches(classes=classes)
    fit(network, data, 50)
    assert score(confusion(network, data)) > 75


@pytest.mark.parametrize("arch", ["unet", "deeplabv3plus"])
@pytest.mark.parametrize("optimizer", ["nadam", "adamw", "sgd"])
def test_the_step_matches_a_plain_one(arch, optimizer):
    model = {"arch": arch, "encoder": "tu-test_resnet"}
    ours, plain = rig.network(3, **model), rig.network(3, **model).module
    data = rig.patches(4, 3, side=32)
    torch.manual_seed(1)
    learner = fit(ours, data, 1, optimizer=optimizer, augment=[])

    torch.manual_seed(1)
    pixels = (data.images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    logits = plain(torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(data.masks).long())
    loss.backward()
    assert learner.mean_loss() == pytest.approx(loss.item(), rel=1e-4)
    head, expected = ours.module.segmentation_head[0], plain.segmentation_head[0]
    assert torch.allclose(head.weight.grad, expected.weight.grad, atol=1e-4)
    assert not torch.equal(head.weight, expected.weight)


def test_half_precision_scales_its_loss_and_still_learns():
    network, data = rig.network(precision="fp16"), rig.patches(2)
    learner = fit(network, data, 1)
    first = learner.mean_loss()
    assert fit(network, data, 25).mean_loss() < first
    assert learner.state()["scaler/scale"] > 1


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "nadam"])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_first_step_that_the_scaler_skips_leaves_no_trace(optimizer, resumed):
    def weights_after(overflows):
        network, data = rig.network(precision="fp16"), rig.patches(2)
        train = Train(optimizer=optimizer, augment=[])
        learner = Learner(network, train)
        images, labels, *_ = learner.prepare(Batch(data.images, data.masks), RNG(0))
        scale = torch.tensor(64.0 * 2**overflows)  # which each overflow halves
        learner.restore(learner.state() | {"scaler/scale": scale})
        for _ in range(overflows):
            learner.step([DeviceBatch(images, labels, 1e30)])
        if resumed:
            state, learner = learner.state(), Learner(network, train)
            learner.restore(state)
        learner.step([DeviceBatch(images, labels, 1.0)])
        return torch.cat([weight.flatten() for weight in network.module.parameters()])

    # Torch then fills memory that nothing has written with NaN.
    torch.use_deterministic_algorithms(True)
    try:
        skipped, plain = weights_after(1), weights_after(0)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(skipped, plain)
    assert not torch.equal(plain[:9], next(rig.network().module.parameters()).flatten()[:9])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_the_cuda_step_learns(precision):
    network, data = rig.network(device=torch.device("cuda"), precision=precision), rig.patches()
    fit(network, data, 60)
    assert score(confusion(network, data)) > 75


@pytest.mark.gpu
def test_the_cuda_step_never_waits_for_the_device():
    network, data = rig.network(device=torch.device("cuda"), precision="bf16"), rig.patches()
    learner = fit(network, data, 2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step([learner.prepare(Batch(data.images, data.masks), RNG(0))])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.mean_loss() > 0


def test_divergence_is_an_error():
    learner = Learner(rig.network(), Train(lr=1e30, optimizer="sgd"))
    for _ in range(4):
        learner.step([learner.prepare(Batch(*vars(rig.patches()).values()), RNG(0))])
    with pytest.raises(DivergedError, match=r"lower train\.lr"):
        learner.mean_loss()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", LOSSES)
def test_no_loss_reads_ignored_pixels(name, classes):
    loss = make_loss(rig.only_loss(name), classes, rig.CPU)
    torch.manual_seed(0)
    logits = torch.randn(2, 1 if classes == 2 else classes, 6, 6, requires_grad=True)
    labels = torch.randint(classes, (2, 6, 6))
    labels[:, :2] = 255
    (gradient,) = torch.autograd.grad(loss(logits, labels), logits)
    assert not gradient[:, :, :2].any()
    assert gradient[:, :, 2:].any()

    nothing = loss(logits, torch.full_like(labels, 255))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, logits)[0].any()


@pytest.mark.parametrize("weights", [[1.0, 3.0], [0.5, 2.0, 1.0]])
def test_class_weights(weights):
    torch.manual_seed(0)
    logits, labels = torch.randn(2, len(weights), 5, 5), torch.randint(len(weights), (2, 5, 5))
    expected = torch.nn.functional.cross_entropy(logits, labels, torch.tensor(weights))
    if len(weights) == 2:
        logits = logits[:, 1:] - logits[:, :1]
    got = make_loss(Train(class_weights=weights), len(weights), rig.CPU)(logits, labels)
    assert got.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("names", "count"), [([], 1), (["flips"], 2), (["turns"], 4), (["flips", "turns"], 8)]
)
def test_images_and_labels_turn_together(names, count):
    square = np.arange(9).reshape(3, 3)
    labels = torch.tensor(square).expand(200, 3, 3)
    images, labels = augment(rig.network(), labels[:, None].float(), labels, names, RNG(0))
    assert torch.equal(images[:, 0].long(), labels)
    turned = [np.rot90(square, k) for k in range(4 if "turns" in names else 1)]
    expected = turned + ([np.fliplr(each) for each in turned] if "flips" in names else [])
    assert {each.numpy().tobytes() for each in labels} == {each.tobytes() for each in expected}
    assert len(expected) == count


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([np.uint8, np.uint16]),
    st.integers(0, 99),
)
def test_a_crop_keeps_pixels_on_their_labels(height, width, dtype, seed):
    mask = (np.arange(width) >= width / 2).astype(np.uint8) * np.ones((height, 1), np.uint8)
    image = np.repeat(mask[..., None] * dtype(200), 2, axis=2)
    image, mask = crop((image, mask), 24, ["scale", "crop"], RNG(seed))
    assert (image.shape, image.dtype, mask.shape) == ((24, 24, 2), dtype, (24, 24))
    assert (mask != 255).any()
    assert (image[mask == 1] > 60).all()
    assert (image[mask == 0] < 140).all()


@given(st.integers(1, 50), st.integers(1, 9))
def test_an_epoch_has_every_row_and_only_full_batches(count, size):
    batches = shuffled_batches(np.arange(count), size, RNG(0))
    assert batches.shape == (-(-count // size), size)
    assert sorted(batches.ravel()[:count]) == list(range(count))


def test_eight_and_sixteen_bit_domains_share_a_batch():
    image, mask = rig.patches()[0]
    both = rig.network().standardise(stack([(image, mask), (image * np.uint16(257), mask)]).images)
    assert torch.allclose(both, rig.network().standardise(image[None]), atol=1e-6)


def test_pretrained_weights_are_loaded_only_when_asked_for():
    def stem(weights, seed):
        torch.manual_seed(seed)
        blueprint = rig.blueprint(encoder="tu-resnet18", weights=weights)
        return Network(blueprint, rig.CPU, pretrained=True).module.encoder.model.conv1.weight

    assert torch.equal(stem("imagenet", 0), stem(True, 1))
    assert not torch.equal(stem(False, 0), stem(None, 1))


@pytest.mark.parametrize(
    ("model", "size", "batch", "message"),
    [
        ({"arch": "deeplabv3+", "encoder": "resnet18"}, 70, 8, "patch.size: .* Use 64 or 80"),
        ({"arch": "deeplabv3plus", "encoder": "resnet18"}, 64, 1, "train.batch_size: .* Use 2"),
        ({"arch": "unett"}, 64, 8, "Did you mean 'unet'"),
        ({"encoder": "resnet19"}, 64, 8, "Did you mean 'resnet18'"),
        ({"encoder": "resnet18", "weights": "imagnet"}, 64, 8, "Did you mean 'imagenet'"),
        ({"options": {"decoder_chanels": [8]}}, 64, 8, "Did you mean 'decoder_channels'"),
        ({"encoder": "resnet18", "options": {"encoder_depth": 3}}, 64, 8, "decoder_channels"),
    ],
)
def test_a_model_that_cannot_train_is_refused_with_the_fix(model, size, batch, message):
    with pytest.raises(InputError, match=message):
        check_model(rig.blueprint(**model), size, batch)


def test_an_adapted_model_trains_and_loads_the_layers_that_were_added():
    def with_a_second_head(module):
        module.segmentation_head.append(torch.nn.Conv2d(1, 1, 1))
        return module

    trained, loaded = (Network(rig.blueprint(), rig.CPU, adapt=with_a_second_head) for _ in "ab")
    before = trained.weights()["segmentation_head.3.weight"]
    fit(trained, rig.patches(), 2)
    assert not torch.equal(trained.weights()["segmentation_head.3.weight"], before)
    assert rig.same_weights(loaded.load(trained.weights()), trained)


def test_with_no_regulariser_an_earlier_ones_state_is_dropped():
    """It may hold pixels, which a bundle of the new method would hand out."""
    learner = Learner(rig.network(), Train())
    learner.restore(learner.state() | {"held/patch": torch.ones(3)})
    assert not any(name.startswith("held/") for name in learner.state())
