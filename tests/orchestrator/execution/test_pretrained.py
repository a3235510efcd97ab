"""Encoder weights from a file of the user's, or from the hub."""

import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from benchmarks.report_speed import invent_runs
from domains.errors import InputError
from orchestrator import cleaning, plan, run
from orchestrator.execution.pretrained import fetch_pretrained
from orchestrator.planning.planner import Planner
from orchestrator.store import Store
from tests import tiny

STILL = {"epochs": 1, "patience": None, "lr": 1e-12}


def write_weights(path, seed):
    torch.manual_seed(seed)
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, path)
    return weights["conv1.0.weight"]


def experiment(folder, file="w.safetensors", **model):
    options = tiny.MODEL["options"] | {"pretrained_cfg_overlay": {"file": file}}
    model = tiny.MODEL | {"weights": "imagenet", "options": options} | model
    return tiny.experiment(folder, model=model, train=STILL, order=["suburb"], method="finetune")


@pytest.mark.usefixtures("cluster")
@pytest.mark.long
def test_a_weights_file_is_keyed_by_its_content_and_not_its_path(tmp_path):
    out, known = tmp_path / "out", set()
    for seed in (0, 1):
        stem = write_weights(tmp_path / "w.safetensors", seed)
        run(experiment(tmp_path), out)
        (key,) = tiny.trained(out).keys() - known
        known.add(key)
        with Store(out).open(key) as folder:
            trained = load_file(folder / "weights.safetensors")
        assert torch.allclose(trained["encoder.model.conv1.0.weight"], stem, atol=1e-9)
    shutil.move(tmp_path / "w.safetensors", tmp_path / "moved.safetensors")
    assert plan(experiment(tmp_path, "moved.safetensors"), out).train_stages_done == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"file": "absent.pth"}, "absent.pth: No such file"),
        ({"weights": None}, "timm would pass over"),
        ({"encoder": "resnet18"}, "only a tu- encoder"),
        ({"file": "text.safetensors"}, "text.safetensors holds no weights"),
    ],
)
def test_weights_that_would_not_be_loaded_are_refused_before_ray(
    tmp_path, monkeypatch, changes, message
):
    monkeypatch.setattr("orchestrator.execution.engine.connect", None)
    write_weights(tmp_path / "w.safetensors", 0)
    (tmp_path / "text.safetensors").write_text("no weights")
    with pytest.raises(InputError, match=message):
        run(experiment(tmp_path, **changes), tmp_path / "out")


@pytest.mark.long
def test_a_hub_that_cannot_be_reached_is_named(tmp_path):
    file = tiny.write_experiment(tmp_path / "e.yaml", model=tiny.MODEL | {"weights": "imagenet"})
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    done = tiny.keepseg("run", file, "--out", tmp_path / "out", env=env)
    assert (done.returncode, "needs to reach huggingface.co" in done.stderr) == (2, True)
    assert "Traceback" not in done.stderr


def test_a_folder_keeps_its_hub_weights_or_says_that_it_has_not(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("orchestrator.execution.pretrained.call_with_torch", lambda jobs: list)
    store, model = Store(tmp_path), tiny.MODEL | {"weights": "imagenet"}
    settings = {"model": model, "order": ["suburb"], "method": "finetune"}
    another = tiny.experiment(**settings, seed=1)
    (training,) = Planner(another).plan(another.config).trainings

    def said():
        fetch_pretrained(Store(tmp_path), [training])
        return capsys.readouterr().err

    assert said() == ""
    (record,) = invent_runs(store, tiny.document(**settings))
    assert "Assuming that the hub's are the same" in said()

    fetched = training.pretrained
    with store.attempt(fetched.key) as folder:
        store.commit(fetched.key, folder, tiny.manifest() | {"settings": fetched.settings()})
    assert (cleaning.clean(tmp_path).stages, said()) == (0, "")
    cleaning.clean(tmp_path, forget=[record["run"]])
    assert Store(tmp_path).keys() == set()
