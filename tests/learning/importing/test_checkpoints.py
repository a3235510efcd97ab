"""Checkpoints as people save them give the weights, or a message that names the cause."""

import argparse
import os

import pytest
import safetensors.torch
import segmentation_models_pytorch as smp
import torch
from hypothesis import given
from hypothesis import strategies as st

from domains.errors import InputError
from learning.importing.files import groups_in, read_checkpoint, stated_model
from learning.importing.fitting import fit
from learning.importing.matching import match
from learning.settings import Model
from tests import own_code, tiny
from tests.learning import rig

torch.manual_seed(0)
STATE = own_code.Net(3, 1).state_dict()


def specs(classes=2, **settings):
    model = settings or {"arch": "tests.own_code:Net"}
    return lambda bands, logits: rig.blueprint(
        classes, bands=bands or 3, logits=logits or 1, **model
    )


def fitted(saved, prefix=None, classes=2):
    return fit(groups_in(saved, "it"), specs(classes), "it", prefix)


def under(prefix, state=STATE):
    return {prefix + name: value for name, value in state.items()}


def without(word):
    return {name: value for name, value in STATE.items() if word not in name}


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), atol=0, rtol=0)


OTHER = {name: value + 1 for name, value in STATE.items()}
SAVED = {
    "plain": STATE,
    "compiled inside": {n.replace("backbone.", "backbone._orig_mod."): v for n, v in STATE.items()},
    "with an optimiser": {
        "model": STATE,
        "epoch": 3,
        "optimizer": {"state": {0: {"m": torch.ones(1)}}},
    },
    "lightning": {
        "state_dict": under("model.") | {"loss_fn.pos_weight": torch.ones(1)},
        "callbacks": {"ModelCheckpoint{'monitor': 'val.iou'}": {"best": torch.tensor(0.5)}},
    },
    "twice the same": {"model": STATE, "best": STATE},
    "beside a tensor": {
        "net": under("module."),
        "loss": torch.tensor(0.1),
        "iou": torch.tensor(0.5),
    },
    "with smp's classifier": STATE | {"classification_head.3.bias": torch.ones(2)},
    "with no counters": without("num_batches_tracked"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_torch_file_gives_its_weights(name, tmp_path):
    torch.save(SAVED[name], tmp_path / "w")
    assert_same(fit(read_checkpoint(tmp_path / "w"), specs(), "w", None)[1], STATE)


@given(
    st.lists(st.sampled_from(["model.", "module.", "_orig_mod.", "net.", "head."]), max_size=3),
    st.booleans(),
)
def test_any_wrappers_are_seen_through(wrappers, nested):
    saved = under("".join(wrappers))
    found = match(groups_in({"state_dict": saved} if nested else saved, ""), own_code.Net(3, 1))
    assert not found.problems
    assert_same(found.weights, STATE)


def test_the_model_may_be_the_one_that_is_wrapped():
    found = match({"": STATE}, torch.nn.ModuleDict({"inner": own_code.Net(3, 1)}))
    assert_same(found.weights, under("inner."))


def test_half_precision_safetensors_are_widened(tmp_path):
    halved = {n: v.half() if v.is_floating_point() else v for n, v in STATE.items()}
    safetensors.torch.save_file(halved, tmp_path / "w.bin")
    _, found = fit(read_checkpoint(tmp_path / "w.bin"), specs(), "w", None)
    torch.testing.assert_close(dict(found), dict(STATE), atol=1e-3, rtol=0)


def test_the_weights_say_how_many_logits_and_bands():
    spec, _ = fitted(own_code.Net(5, 2).state_dict())
    assert (spec.bands, spec.logits, fitted(STATE)[0].logits) == (5, 2, 1)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (without("head.1"), r"lacks head.1.weight, head.1.bias\. Likely cause: only a part"),
        (without("running_"), "lacks backbone.0.1.running_mean.*only the parameters"),
        (
            STATE | {"aux_classifier.0.weight": torch.ones(1)},
            "no aux_classifier.0.weight.*auxiliary",
        ),
        (own_code.Net(3, 5).state_dict(), r"head.1.weight \(\[5, 4, 1, 1\].*gives 5 logits"),
        (own_code.Net(3, 1, width=9).state_dict(), "backbone.1.0.weight.*another width"),
        ({"fc.weight": torch.ones(1)}, r"None of its tensors \(fc.weight\)"),
        (STATE | {"head.1.bias": torch.tensor([torch.nan])}, "head.1.bias holds NaN"),
        ({"model": STATE, "ema": OTHER}, "several models: 'ema.', 'model.'"),
        (under("model.") | under("ema.module.", OTHER), "several models: 'model.', 'ema.module.'"),
        (under("model.") | {"mean": torch.ones(3)}, r"holds mean\..*model.mean.*--prefix model\."),
        (
            STATE | under("ema.", without("running_")) | {"ema.head.1.bias": torch.ones(1)},
            "'.', 'ema.'",
        ),
        ({"epoch": 3}, "holds no state dict"),
    ],
)
def test_a_misfit_is_named_with_its_likely_cause(saved, message):
    with pytest.raises(InputError, match=message):
        fitted(saved)


def test_a_prefix_chooses():
    saved = {"state_dict": under("model.") | under("ema.", OTHER) | {"mean": torch.ones(3)}}
    assert_same(fitted(saved, "ema")[1], OTHER)
    assert_same(fitted(saved, "state_dict.model.")[1], STATE)
    assert_same(fitted(under("model.") | under("ema.model.", OTHER), "model")[1], STATE)
    assert_same(fitted(STATE | under("ema.", OTHER), ".")[1], STATE)
    with pytest.raises(InputError, match="--prefix"):
        fitted(saved, "teacher")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pickles_code_is_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"state_dict": STATE, "args": Trap()}, "w.pt")
    with pytest.raises(InputError, match="holds Python objects"):
        read_checkpoint(tmp_path / "w.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("whole", [False, True])
def test_the_two_lines_convert_a_refused_file(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = own_code.Net(3, 1)
    saved = model if whole else {"state_dict": model.state_dict(), "args": argparse.Namespace()}
    torch.save(saved, "it's.pt")
    with pytest.raises(InputError) as refusal:
        read_checkpoint(tmp_path / "it's.pt")
    _, *lines = map(str.strip, str(refusal.value).splitlines())
    exec("\n".join(lines), {})
    assert len(lines) == 2
    assert_same(
        fit(read_checkpoint(tmp_path / "weights.pt"), specs(), "w", None)[1], model.state_dict()
    )


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\3\4cut short"])
def test_a_damaged_file_is_called_that(content, tmp_path):
    (tmp_path / "w.pt").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        read_checkpoint(tmp_path / "w.pt")


def test_smps_folder_says_what_its_model_is(tmp_path):
    model = smp.Unet(
        tiny.MODEL["encoder"], encoder_weights=None, classes=3, **tiny.MODEL["options"]
    )
    model.save_pretrained(tmp_path)
    stated = stated_model(tmp_path)
    assert Model(**stated) == Model(**tiny.MODEL)
    assert_same(
        fit(read_checkpoint(tmp_path), specs(3, **stated), tmp_path, None)[1], model.state_dict()
    )
