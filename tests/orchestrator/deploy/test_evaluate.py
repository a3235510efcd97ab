import json
import shutil

import pytest
import typer
from typer.testing import CliRunner

from domains.errors import InputError
from orchestrator import load_results, predict
from orchestrator.cli import deploy
from orchestrator.deploy.evaluating import evaluate
from tests.orchestrator.deploy.conftest import ODD_NAME, run_here


@pytest.fixture(scope="module")
def result(project):
    return load_results(project / "out")[0]


@pytest.mark.parametrize(("column", "name"), [(0, ODD_NAME), (1, "town")])
def test_a_files_domain_scores_as_its_matrix_cell(project, bundle, result, column, name):
    scored = evaluate(bundle.folder, project / "experiment.yaml", domain=name)
    assert scored.score == result.matrix[-1][column] > 0
    assert list(scored.class_iou.values()) == result.class_iou[-1][column]


def test_a_folder_scores_as_its_matrix_cell(project, result):
    spelled = evaluate(project / "out", project / "deep", ["bands=[3,2,1]", "scale=0.5"])
    borrowed = evaluate(project / "out", project / "deep", domain=ODD_NAME)
    assert spelled.score == borrowed.score == result.matrix[-1][0]


def test_an_online_run_scores_as_its_matrix_cell(project, tmp_path):
    online = ["setting=online", "model.arch=unet", "model.weights=null", "order=[town]"]
    run_here(project / "experiment.yaml", tmp_path, *online)
    scored = evaluate(tmp_path, project / "town")
    assert (scored.score, scored.patches) == (load_results(tmp_path)[0].final, 2)


def test_a_folder_with_no_splits_is_scored_whole(project, bundle):
    flat = evaluate(bundle.folder, project / "town" / "test", limit=False)
    assert (flat.split, sum(map(sum, flat.confusion))) == ("all", 2 * 140 * 150)
    assert flat.confusion == evaluate(bundle.folder, project / "town", limit=False).confusion


@pytest.mark.parametrize(
    ("data", "overrides", "options", "message"),
    [
        ("nowhere", [], {}, "does not exist"),
        ("experiment.yaml", [], {}, "--domain must name"),
        (
            "experiment.yaml",
            ["classes=[roof, ground]"],
            {"domain": "town"},
            "must start with the model's",
        ),
        ("town", ["scael=2"], {}, "Did you mean 'scale'"),
        ("town", ["labels={0: ground, 1: rof}"], {}, "Did you mean 'roof'"),
        ("town", ["bands=[1]"], {}, "takes 3"),
        ("town", [], {"split": "tset"}, "Did you mean 'test'"),
    ],
)
def test_mistakes_are_named(project, bundle, data, overrides, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(bundle.folder, project / data, overrides, **options)


def test_a_missing_split_is_named(project, bundle, tmp_path):
    shutil.copytree(project / "town" / "val", tmp_path / "val")
    with pytest.raises(InputError, match="no labelled test split"):
        evaluate(bundle.folder, tmp_path)
    assert evaluate(bundle.folder, tmp_path, split="val").scenes == 1


def test_the_commands(project, bundle, result, tmp_path):
    app = typer.Typer()
    for command in (deploy.predict, deploy.evaluate, deploy.export):
        app.command()(command)

    def call(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    printed = call("evaluate", bundle.folder, project / "town", "scale=1", "--json")
    assert json.loads(printed)["score"] == result.matrix[-1][1]
    assert f"{result.matrix[-1][1]:.1f}" in call("evaluate", project / "out", project / "town")
    scenes = project / "town" / "test" / "images"
    assert "2 masks" in call("predict", bundle.folder, scenes, "--out", tmp_path, "--polygons")
    assert (tmp_path / "d.geojson").exists()

    (tmp_path / "d.png").write_text("mine")
    options = ["--force", "--scale", "0.5", "--bands", "3,2,1", "--accept-values"]
    call("predict", bundle.folder, scenes, "--out", tmp_path, *options)
    (expected, _) = predict(bundle.folder, scenes, tmp_path / "py", scale=0.5, bands=[3, 2, 1])
    assert (tmp_path / "d.png").read_bytes() == expected.read_bytes()
    for option, value in [("--bands", "rgb"), ("--bands", "0,1,2"), ("--scale", "0")]:
        with pytest.raises(InputError, match=option.lstrip("-")):
            call("predict", bundle.folder, scenes, "--out", tmp_path, option, value)
