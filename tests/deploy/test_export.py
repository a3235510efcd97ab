import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from domains.errors import InputError
from learning import onnx
from learning.network import Network
from learning.settings import Blueprint
from orchestrator import load_results
from orchestrator.deploy.bundle import Bundle
from orchestrator.deploy.exporting import export
from orchestrator.deploy.runs import choose_run, open_model
from orchestrator.records import read_records
from orchestrator.store import Store
from tests.deploy.plain import load_model
from tests.shared import ROOT, shared

CPU = torch.device("cpu")
FILES = ["README.md", "bundle.json", "model.onnx", "weights.safetensors"]


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle.folder, tmp_path / "copy")


@pytest.fixture
def no_onnx(monkeypatch):
    """Tracing takes seconds, and says nothing of where files go."""

    def write(network, bands, side, path):
        path.write_bytes(b"new")
        return onnx.Signature("image", "logits", True, 1)

    monkeypatch.setattr(onnx, "write_onnx", write)


def test_a_bundle_reads_back_as_its_run(project, bundle):
    assert listing(bundle.folder) == FILES
    assert Bundle.read(bundle.folder) == bundle
    with open_model(project / "out") as run:
        assert vars(run) | {"folder": bundle.folder} == vars(bundle)
    deep, town = bundle.domains
    assert (deep.scale, deep.bands, deep.nodata, len(deep.range)) == (0.5, (3, 2, 1), 7, 3)
    assert (town.name, town.range) == ("town", None)


def test_reading_a_bundle_loads_no_torch(bundle):
    code = "import sys; from orchestrator.deploy.bundle import Bundle; Bundle.read(sys.argv[1]); "
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, bundle.folder], check=True)


def test_no_file_names_a_path(project, bundle):
    for path in bundle.folder.iterdir():
        for secret in (project.name, str(ROOT), "site-packages"):
            assert secret.encode() not in path.read_bytes(), path


def test_the_card_has_the_scores_and_code_that_runs(project, bundle, monkeypatch):
    card = (bundle.folder / "README.md").read_text()
    (first, _), (last, _) = load_results(project / "out")[0].matrix
    assert rf"| \<b\>{{deep}}\|\[x\] | {last:.1f} | {first:.1f} |" in card
    assert "holds no training pixels" in card
    monkeypatch.chdir(bundle.folder)
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})


@pytest.mark.parametrize("domain", ["dubai", "massachusetts", "zanzibar", "banepa"])
def test_onnx_runtime_agrees_with_torch_on_real_scenes(bundle, domain):
    model, standardise = load_model(bundle.folder)
    session = onnxruntime.InferenceSession(bundle.folder / "model.onnx")
    with Image.open(min((shared("data/aerial") / domain / "test/images").iterdir())) as scene:
        image = standardise(np.asarray(scene.convert("RGB"))[:331, :250] / 255)
    images = torch.cat([image, image.flip(2), image.flip(3)]) if domain == "dubai" else image
    (logits,) = session.run(["logits"], {"image": images.numpy()})
    with torch.no_grad():
        expected = model(images).numpy()
    np.testing.assert_allclose(logits, expected, atol=1e-3, rtol=1e-3)
    assert np.mean((logits > 0) == (expected > 0)) >= 0.999


def test_onnx_pools_to_a_grid_at_any_size(tmp_path):
    model = {"arch": "pspnet", "encoder": "resnet18"}
    network = Network(Blueprint(model=model, bands=1, classes=3, precision="fp32"), CPU)
    assert onnx.write_onnx(network, 1, 48, tmp_path / "m.onnx").dynamic
    images = torch.randn(1, 1, 40, 104)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"image": images.numpy()}
    )
    np.testing.assert_allclose(logits, network.module.eval()(images).detach(), atol=1e-4)


def test_a_model_whose_trace_holds_at_one_size_says_so(tmp_path):
    class Fussy(torch.nn.Module):
        encoder = SimpleNamespace(output_stride=1)

        def forward(self, images):
            return images * 2 if images.shape[2] <= 8 else images * 3

    signature = onnx.write_onnx(
        SimpleNamespace(module=Fussy(), side_multiple=1), 1, 8, tmp_path / "m.onnx"
    )
    (image,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_inputs()
    assert (signature.dynamic, image.shape) == (False, ["batch", 1, 8, 8])


def test_exporting_again_replaces_only_the_bundles_own_files(project, copy, no_onnx):
    (copy / "notes.txt").write_text("mine")
    export(project / "out", copy, with_memory=True)
    assert listing(copy) == sorted([*FILES, "carry", "notes.txt"])
    assert "bundle holds training pixels" in (copy / "README.md").read_text()
    export(project / "out", copy)
    assert listing(copy) == sorted([*FILES, "notes.txt"])
    assert (copy / "model.onnx").read_bytes() == b"new"


@pytest.mark.parametrize("name", ["README.md", "bundle.json", "carry"])
def test_a_users_file_is_never_replaced(project, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="would be lost"):
        export(project / "out", tmp_path)
    assert listing(tmp_path) == [name]


def test_a_failed_export_leaves_what_was_there(project, bundle, copy, monkeypatch):
    monkeypatch.setattr(onnx, "write_onnx", lambda *arguments: 1 / 0)
    for target in (copy, copy.with_name("new")):
        with pytest.raises(ZeroDivisionError):
            export(project / "out", target)
    assert (listing(copy.parent), listing(copy)) == (["copy"], FILES)
    assert Bundle.read(copy).domains == bundle.domains


def with_options(manifest, **options):
    manifest["blueprint"]["model"]["options"] = options
    return manifest


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest | {"format": 2}, "Upgrade keepseg"),
        (lambda manifest: [manifest], "does not describe"),
        (lambda manifest: manifest | {"domains": [{"name": "a", "scale": 0}]}, "domains.a.scale"),
        (lambda manifest: manifest | {"domains": {"a": 1}}, "domains"),
        (lambda manifest: manifest | {"classes": ["a", "b", "c"]}, "number of classes"),
        (lambda manifest: manifest | {"sha256": "0"}, "missing or damaged"),
        (lambda manifest: with_options(manifest, checkpoint_path="x.pt"), "outside the bundle"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(copy, edit, message):
    path = copy / "bundle.json"
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))
    with pytest.raises(InputError, match=message):
        Bundle.read(copy)


def test_a_run_is_chosen_only_by_what_names_it_alone(project, tmp_path):
    store = Store(shutil.copytree(project / "out", tmp_path / "out"))
    (record,) = read_records(store)
    for name, method in [
        ("er-s0-aa", "er"),
        ("er-pass-s0-bb", "er-pass"),
        ("er-pass-s1-c", "er-pass"),
    ]:
        record["config"]["method"]["name"] = method
        store.volume.write_json(f"runs/{name}.json", record)
    store.volume.write_json("runs/late.json", record | {"trainings": ["train-missing"]})

    assert choose_run(store, "er")["run"] == "er-s0-aa"
    assert choose_run(store, "er-pass-s1")["run"] == "er-pass-s1-c"
    refusals = {
        None: "5 runs(.|\n)*er-s0-aa",
        "er-pass": "3 runs",
        "x": "no runs",
        "late": "not fin",
    }
    for run, message in refusals.items():
        with pytest.raises(InputError, match=message):
            choose_run(store, run)
