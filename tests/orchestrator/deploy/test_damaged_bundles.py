"""A damaged file that is needed gives a message, and one that is not needed changes nothing."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from domains.errors import InputError
from orchestrator.bundles.carry import write_carry_over
from orchestrator.bundles.learned import open_learned
from orchestrator.deploy.evaluating import evaluate
from orchestrator.deploy.predicting import predict
from orchestrator.results.records import read_records
from orchestrator.store import Store
from orchestrator.store.bundle import LearnedDomain

DAMAGE = {
    "cut short": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "noise": lambda content: np.random.default_rng(0).bytes(len(content)),
    "a web page": lambda content: b"<html>404</html>",
    "other JSON": lambda content: b'{"format": 1, "domains": [[]], "files": 3}',
    "a JSON list": lambda content: b"[]",
}


@pytest.fixture
def older(project, bundle, tmp_path):
    """With a memory and no profiles, as from keepseg 0.1, so that `carry/` is read too."""
    folder, store = shutil.copytree(bundle.folder, tmp_path / "bundle"), Store(project / "out")
    write_carry_over(
        store, read_records(store)[0], replace(bundle, folder=folder), with_pixels=True
    )
    kept = {"name", "scale", "bands", "nodata", "range"}
    domains = tuple(LearnedDomain(**each.model_dump(include=kept)) for each in bundle.domains)
    replace(bundle, folder=folder, domains=domains).write()
    return folder


def refusals(project, folder):
    with pytest.raises(InputError) as predicting:
        predict(folder, project / "town/test/images", folder.parent / "masks")
    with pytest.raises(InputError) as evaluating:
        evaluate(folder, project / "town")
    return str(predicting.value), str(evaluating.value)


def test_an_older_bundles_values_come_from_its_samples(older, bundle):
    with open_learned(older, None) as model:
        np.testing.assert_allclose(model.domains[0].values, bundle.domains[0].values, rtol=0.3)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["bundle.json", "weights.safetensors"])
def test_a_damaged_manifest_or_weights_file_is_named(project, older, name, damage):
    (older / name).write_bytes(DAMAGE[damage]((older / name).read_bytes()))
    for message in refusals(project, older):
        assert name in message
        assert "export the bundle again" in message


@pytest.mark.parametrize("damage", ["cut short", "emptied", "noise"])
def test_no_other_file_is_needed(project, older, tmp_path, damage):
    def outcome():
        (mask,) = predict(older, project / "deep/val/images", tmp_path / "masks")
        return mask.read_bytes(), evaluate(older, project / "deep")

    sound, needed = outcome(), ("bundle.json", "weights.safetensors", "carry.json")
    others = [path for path in older.rglob("*") if path.is_file() and path.name not in needed]
    for paths in (others, [older / "carry/carry.json"]):
        for path in paths:
            path.write_bytes(DAMAGE[damage](path.read_bytes()))
        assert outcome() == sound


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["blueprint", "model", "encoder"], "resnet34"),
        (["blueprint", "model", "arch"], "nonet"),
        (["blueprint", "model", "options", "decoder_interpolation"], "x"),
        (["blueprint", "bands"], 4),
        (["domains", 1, "values"], [[0, 1, 2]]),
        (["domains", 1, "colours"], ["red"]),
        (["domains", 1, "range"], [[0, 1], [0, 1]]),
        (["domains", 1, "resolution"], [0, 0]),
    ],
)
def test_a_manifest_that_contradicts_itself_is_refused(project, older, keys, value):
    manifest = place = json.loads((older / "bundle.json").read_text())
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    (older / "bundle.json").write_text(json.dumps(manifest))
    assert all("xport the bundle again" in message for message in refusals(project, older))
