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
from learning.models import onnx
from learning.models.network import Network
from learning.settings import ModelSpec
from orchestrator import load_results
from orchestrator.bundles.exporting import export
from orchestrator.bundles.learned import open_learned
from orchestrator.bundles.runs import choose_run
from orchestrator.results.records import read_records
from orchestrator.store import Store
from orchestrator.store.bundle import Bundle
from tests.orchestrator.deploy.conftest import run_here
from tests.orchestrator.deploy.plain import contents, load_model
from tests.shared import ROOT, shared

CPU = torch.device("cpu")
FILES = ["README.md", "bundle.json", "model.onnx", "state", "weights.safetensors"]


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle.folder, tmp_path / "copy")


@pytest.fixture
def no_onnx(monkeypatch):
    """Tracing takes seconds, and says nothing of where files go."""

    def write(network, side, path):
        path.write_bytes(b"new")
        return onnx.Signature("image", "logits", True, 1)

    monkeypatch.setattr(onnx, "write_onnx", write)


def test_a_bundle_reads_back_as_its_run(project, bundle):
    assert listing(bundle.folder) == FILES
    assert Bundle.read(bundle.folder) == bundle
    with open_learned(project / "out", None) as run:
        assert vars(run) | {"folder": bundle.folder} == vars(bundle)
    deep, town = bundle.domains
    assert (deep.scale, deep.bands, deep.nodata, len(deep.range)) == (0.5, (3, 2, 1), 7, 3)
    assert (town.name, town.range) == ("town", None)


def test_reading_a_bundle_loads_no_torch(bundle):
    code = "import sys; from orchestrator.store.bundle import Bundle; Bundle.read(sys.argv[1]); "
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, bundle.folder], check=True)


def test_no_file_names_a_path(project, bundle):
    for path in bundle.folder.rglob("*.*"):
        for secret in (project.name, str(ROOT), "site-packages"):
            assert secret.encode() not in path.read_bytes(), path


def test_the_card_has_the_scores_and_code_that_runs(project, bundle, monkeypatch):
    card = (bundle.folder / "README.md").read_text()
    (first, _), (last, _) = load_results(project / "out")[0].matrix
    assert rf"| \<b\>{{deep}}\|\[x\] | {last:.1f} | {max(first, last):.1f} | {first:.1f} |" in card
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
    network = Network(ModelSpec(model=model, bands=1, classes=3, precision="fp32"), CPU)
    assert onnx.write_onnx(network, 48, tmp_path / "m.onnx").dynamic
    images = torch.randn(1, 1, 40, 104)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"image": images.numpy()}
    )
    np.testing.assert_allclose(logits, network.module.eval()(images).detach(), atol=1e-4)


def test_a_model_whose_trace_holds_at_one_size_says_so(tmp_path):
    class Fussy(torch.nn.Module):
        def forward(self, images):
            return images * 2 if images.shape[2] <= 8 else images * 3

    network = SimpleNamespace(module=Fussy(), bands=1, side_multiple=1, stride=1)
    signature = onnx.write_onnx(network, 8, tmp_path / "m.onnx")
    (image,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_inputs()
    assert (signature.dynamic, image.shape) == (False, ["batch", 1, 8, 8])


def test_exporting_again_replaces_only_the_bundles_own_files(project, copy, no_onnx):
    (copy / "notes.txt").write_text("mine")
    export(project / "out", copy, with_memory=True)
    assert listing(copy) == sorted({*FILES, "carry", "notes.txt"} - {"state"})
    assert "bundle holds training pixels" in (copy / "README.md").read_text()
    export(project / "out", copy, force=True)
    assert listing(copy) == sorted([*FILES, "notes.txt"])
    assert (copy / "model.onnx").read_bytes() == b"new"


@pytest.mark.parametrize("name", ["README.md", "bundle.json", "carry", "state"])
def test_a_users_file_is_never_replaced(project, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="would be lost"):
        export(project / "out", tmp_path)
    assert listing(tmp_path) == [name]


def test_a_bundles_memory_is_replaced_only_by_the_same(project, tmp_path, no_onnx):
    out, target = shutil.copytree(project / "out", tmp_path / "out"), tmp_path / "bundle"
    run_here(project / "experiment.yaml", out, "method=er")
    for _ in range(2):
        export(out, target, "er", with_memory=True)
    before = contents(target)
    for run, with_memory in [("er", False), ("finetune", True)]:
        with pytest.raises(InputError, match=r"carry would be lost.*--force"):
            export(out, target, run, with_memory)
    assert contents(target) == before
    (target / "carry/train-0/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt would be lost"):
        export(out, target, "er", with_memory=True)


@pytest.mark.parametrize("name", [*sorted({*FILES} - {"state"}), "state/carry.json"])
def test_an_edited_bundle_is_replaced_only_by_force(project, copy, no_onnx, name):
    with (copy / name).open("ab") as file:
        file.write(b"\n")
    before = contents(copy)
    with pytest.raises(InputError, match="would be lost"):
        export(project / "out", copy)
    assert contents(copy) == before
    export(project / "out", copy, force=True)
    export(project / "out", copy)
    assert (copy / "model.onnx").read_bytes() == b"new"


@pytest.mark.parametrize("place", [".", "runs", "stages/bundle"])
def test_no_bundle_goes_into_an_output_folder(project, tmp_path, no_onnx, place):
    other = shutil.copytree(project / "out", tmp_path / "other")
    before = contents(other)
    for source in (other, project / "out"):
        with pytest.raises(InputError, match="is an output folder"):
            export(source, other / place, force=True)
    assert contents(other) == before


def test_the_card_shows_what_was_forgotten_in_earlier_bundles_too(project, tmp_path, no_onnx):
    def rows(bundle):
        card = (bundle.folder / "README.md").read_text()
        table = card.partition("| Last | Best | When just learned |")[2].partition("##")[0]
        return [line.split(" | ")[1:3] for line in table.strip().splitlines()[1:]]

    def set_score(store, key, percent):
        marker = store.finished(key)
        marker["facts"]["confusion"] = [[0, 0], [100 - percent, percent]]
        store.volume.write_json(f"markers/{key}.json", marker)

    store = Store(shutil.copytree(project / "out", tmp_path / "out"))
    (record,) = read_records(store)
    for keys, row in zip(record["scores"], [(100, 5), (20, 70)], strict=True):
        for key, percent in zip(keys, row, strict=True):
            set_score(store, key, percent)
    first = export(tmp_path / "out", tmp_path / "first", with_memory=True)
    assert rows(first) == [["20.0", "100.0"], ["70.0", "70.0"]]

    later = {"start_from": "first", "domains": [{"name": "new", "path": str(project / "town")}]}
    (tmp_path / "next.yaml").write_text(json.dumps(later))
    run_here(tmp_path / "next.yaml", tmp_path / "next", "train.epochs=1")
    second = export(tmp_path / "next", tmp_path / "second")
    assert rows(second)[0] == [f"{load_results(tmp_path / 'next')[0].matrix[-1][0]:.1f}", "100.0"]
    assert second.domains[0] == first.domains[0]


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
