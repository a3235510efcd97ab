"""A user's model, loss and dataset, through whole runs."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from orchestrator import Experiment, InputError, Predictor, evaluate, plan, run, table
from orchestrator.experiment.document import to_yaml
from orchestrator.planning.planner import Planner
from tests import own_code, tiny
from tests.orchestrator.bundling import carry_on, export_quickly, last_weights
from tests.shared import ROOT


def document(model="team:Net", loss="team:Squared", dataset="team:Squares", **changes):
    domains = [{"name": name, "format": dataset, "variant": n} for n, name in enumerate("ab")]
    own = {"model": {"arch": model}, "train__loss": loss, "domains": domains, "train__epochs": 8}
    return tiny.document(**own | changes)


@pytest.fixture
def folder(tmp_path):
    shutil.copy(ROOT / "tests/own_code.py", tmp_path / "team.py")
    return tmp_path


@pytest.mark.long
def test_every_method_learns_with_them(folder, cluster):
    methods = ["er-pass+lwf", "keep+ewc", "experts+mas"]
    results = run(Experiment(document(grid={"method": methods}), folder), folder / "out")
    frame = pd.DataFrame(table(results))
    assert list(frame["method"]) == methods
    assert min(result.matrix[-1][-1] for result in results) > 60
    assert frame["method.regularizer.name"].tolist() == ["lwf", "ewc", "mas"]
    scores = pd.DataFrame(table(results, "scores")).query("stage == 1")
    assert scores.groupby("method", sort=False)["score"].mean().tolist() == pytest.approx(
        frame["final"].tolist()
    )

    (folder / "e.yaml").write_text(to_yaml(document()))
    scored = evaluate(folder / "out", folder / "e.yaml", run=methods[0], domain="b")
    assert scored.score == pytest.approx(results[0].matrix[-1][-1], abs=0.5)


@pytest.mark.long
def test_an_edit_trains_again_and_is_noticed_by_export(folder, cluster):
    short = document(order=["a"], train__epochs=1)
    run(Experiment(short, folder), folder / "out")
    bundle = export_quickly(folder / "out", folder / "bundle")
    assert "class Net" not in "".join(
        file.read_text("latin-1") for file in bundle.folder.rglob("*.*")
    )
    assert plan(Experiment(short, folder), folder / "out").train_stages_done == 1
    result = carry_on(bundle.folder, document()["domains"][1:], folder / "next", method="finetune")
    assert result.config["train"]["loss"] == {"cross-entropy": 1}

    (folder / "team.py").write_text((folder / "team.py").read_text().replace("nn.ReLU", "nn.GELU"))
    assert plan(Experiment(short, folder), folder / "out").train_stages_done == 0
    with pytest.raises(InputError, match="has moved or changed"):
        export_quickly(folder / "out", folder / "other")


@pytest.mark.parametrize("place", [".", "configs"])
def test_a_file_that_an_option_names_is_keyed_by_its_content(place, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "configs").mkdir()
    keys = set()
    for content in ("one", "two"):
        (folder / place / "encoder.pt").write_text(content)
        experiment = Experiment(document(model__options={"init": "encoder.pt"}), folder / "configs")
        keys.add(Planner(experiment).plan(experiment.config).trainings[0].key)
    assert len(keys) == 2


@pytest.mark.long
def test_objects_give_what_their_names_do(folder, cluster):
    def build(in_channels, classes):
        return own_code.Net(in_channels, classes)

    datasets = {split: own_code.Squares(split) for split in ("train", "val", "test")}
    named = document(order=["a"], train__epochs=2, method="finetune")
    passed = document(
        build, own_code.Squared(), datasets, order=["a"], train__epochs=2, method="finetune"
    )
    results = [run(Experiment(each, folder), folder / "out")[0] for each in (named, passed)]
    assert results[0].run != results[1].run
    assert len({last_weights(folder / "out", result) for result in results}) == 1
    image = datasets["test"][0][0]
    first, second = (Predictor(folder / "out", run=result.run)(image) for result in results)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": own_code.Net(3, 1)}, "give a function that builds the model"),
        ({"model": "tem:Net"}, "model.arch: cannot find the module 'tem'"),
        ({"model__weights": "imagenet"}, "loads any pretrained weights itself"),
        ({"model": "team:UNet", "train__freeze": "encoder"}, "Name the layer that is its encoder"),
        ({"loss": "team:Net"}, "train.loss: team:Net cannot be made"),
        ({"model__mean": [0.1, 0.2]}, "one for each of 3 bands"),
    ],
)
def test_a_mistake_is_found_before_training(changes, message, folder):
    with pytest.raises(InputError, match=message):
        plan(Experiment(document(**changes), folder), folder / "out")


SCRIPT = """
import torch, team
from orchestrator import Experiment, Predictor, export, plan, run

class Wide(team.Net):
    def __init__(self, in_channels, classes):
        super().__init__(in_channels, classes, width=WIDTH)

class Mine(torch.utils.data.Dataset):
    def __init__(self, split):
        self.pairs = [team.Squares(split)[n] for n in range(4)]
    def __len__(self):
        return len(self.pairs)
    def __getitem__(self, index):
        return self.pairs[index]

WIDTH = 12
experiment = Experiment({
    "classes": ["background", "building"],
    "domains": [{"name": "a", "format": {each: Mine(each) for each in ("train", "val", "test")}}],
    "model": {"arch": Wide},
    "patch": {"size": 32},
    "train": {"epochs": 20, "patience": None, "lr": 0.03, "loss": torch.nn.BCEWithLogitsLoss()},
})
done = plan(experiment, "out").train_stages_done
run(experiment, "out")
export("out", "bundle")
image, mask = Mine("test")[0]
print(done, (Predictor("bundle")(image) == mask.numpy()).mean() > 0.85)
"""


@pytest.mark.long
def test_a_script_passes_its_own_classes_and_is_not_trained_twice(folder):
    (folder / "script.py").write_text(SCRIPT)
    for expected in ("0 True\n", "1 True\n"):
        command, env = [sys.executable, "script.py"], tiny.users_environment()
        assert subprocess.check_output(command, cwd=folder, env=env, text=True) == expected
