"""Inputs that are modelled on public bug reports come out as their `expected.json` says."""

import json
import runpy

import pytest
import rasterio

from orchestrator import Experiment, InputError, predict, run
from tests.orchestrator.cli.test_data_commands import keepseg, output
from tests.shared import shared


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    runpy.run_path(shared("formats/make_reported_inputs.py"))["main"](folder)
    return {each: json.loads((each / "expected.json").read_text()) for each in folder.iterdir()}


def test_inspect_reads_refuses_or_warns_as_it_should(cases):
    for folder, expected in cases.items():
        result = keepseg("inspect", folder / "experiment.yaml", "--json")
        found = json.loads(result.stdout)
        splits, problems = found["domains"][0]["splits"], " ".join(found["problems"])
        if expected["outcome"] == "warn":
            assert expected["must_mention"] in " ".join(found["domains"][0]["notes"])
        elif problems:
            assert expected["or_refuse"] in problems.replace(str(folder), ""), folder.name
        elif expected["outcome"] == "read":
            counts = splits.values()
            pixels = {
                name: sum(each["pixels"][name] for each in counts) for name in expected["pixels"]
            }
            sums = {key: sum(each[key] for each in counts) for key in ("ignored", "scenes")}
            sums |= {"pixels": pixels, "bands": splits["train"]["bands"]}
            sums["splits"] = {name: each["scenes"] for name, each in splits.items()}
            assert sums == {key: expected.get(key, sums[key]) for key in sums}, folder.name


@pytest.mark.parametrize("name", ["shapefile_labels", "coco_polygons", "labelme_polygons"])
def test_init_takes_the_classes_from_the_labels(name, cases, tmp_path):
    folder, expected = next(each for each in cases.items() if each[0].name == name)
    output("init", folder / "data", "--out", tmp_path / "e.yaml")
    splits = json.loads(output("inspect", tmp_path / "e.yaml", "--json"))["domains"][0]["splits"]
    found = {
        name: sum(each["pixels"][name] for each in splits.values())
        for name in splits["train"]["pixels"]
    }
    assert found == expected["pixels"]


@pytest.mark.long
def test_predictions_keep_their_place_or_are_refused(cases, cluster):
    for folder, expected in cases.items():
        if expected["outcome"] != "predict":
            continue
        run(Experiment.load(folder / "experiment.yaml"), folder / "out")
        if "must_refuse" in expected:
            with pytest.raises(InputError, match=expected["must_refuse"]):
                predict(folder / "out", folder / "new", folder / "masks")
            continue
        (mask,) = predict(folder / "out", folder / "new", folder / "masks")
        with rasterio.open(mask) as written:
            assert (written.crs, list(written.transform)[:6]) == (
                expected["crs"],
                expected["transform"],
            )
