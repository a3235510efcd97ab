"""`experts` through the whole product, on a real Ray."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from domains.errors import InputError
from domains.readers.synthetic import draw
from learning.experts.expert_set import ExpertSet
from learning.training.checkpoints import load_tensors
from orchestrator import Experiment, evaluate, export, predict, run, search
from orchestrator.store.reader import USUAL
from tests import tiny
from tests.orchestrator.bundling import carry_on, export_quickly, last_weights

pytestmark = pytest.mark.usefixtures("cluster")

NAMES = list(tiny.LOOKS[:3])
TRAIN = {"epochs": 2, "patience": None, "lr": 0.02, "batch_size": 4, "precision": "fp32"}


def write_domains(folder):
    """The second domain's scenes are twice as fine as the model sees them."""
    domains = []
    for look, zoom in zip(NAMES, (1, 2, 1), strict=True):
        for split, count in (("train", 6), ("val", 1), ("test", 3)):
            for number in range(count):
                drawn = draw(look, f"{split}{number}", 96, ["background", "building"])
                for kind, pixels in zip(("images", "masks"), drawn, strict=True):
                    path = folder / look / split / kind / f"{look}-{split}{number}.png"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1)).save(path)
        domains.append({"name": look, "path": str(folder / look), "scale": 1 / zoom})
    return domains


@pytest.fixture(scope="module")
def project(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    domains = write_domains(folder / "data")
    settings = {"domains": domains, "train": TRAIN, "method": "experts"}
    tiny.write_experiment(folder / "e.yaml", **settings)
    grid = {"order": [NAMES, NAMES[:2]]}
    whole, first = run(tiny.experiment(**settings, grid=grid), folder / "out")
    export_quickly(folder / "out", folder / "whole", whole.run)
    return folder, domains, whole, first


def masks_in(folder):
    return {path.name: np.asarray(Image.open(path)).tolist() for path in folder.rglob("*.png")}


def test_nothing_is_forgotten_and_no_pixel_is_kept(project):
    _, _, result, _ = project
    assert result.matrix[-1] == result.told == [result.matrix[j][j] for j in range(3)]
    assert min(result.told) > 20
    assert result.routing == [[3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 3, 0]]
    assert (result.experts, result.memory, result.memory_bytes) == ([1, 2, 3], [0] * 3, [0] * 3)
    assert sorted(result.expert_bytes) == result.expert_bytes


def test_the_report_shows_the_router(project):
    page = (project[0] / "out/report.html").read_text()
    assert "told the domain" in page
    assert "took 100% of scenes for their own domain" in page


def test_predict_chooses_each_scenes_expert_and_scale(project, tmp_path, capfd):
    folder = project[0]
    scenes = [folder / "data" / name / "test/images" for name in NAMES]
    predict(folder / "whole", scenes, tmp_path / "routed")
    assert "Reading 3 scenes as 'desert' was read, at scale 0.5" in capfd.readouterr().err
    for name, own in zip(NAMES, scenes, strict=True):
        predict(folder / "whole", own, tmp_path / "told", domain=name)
    assert masks_in(tmp_path / "routed") == masks_in(tmp_path / "told")
    predict(folder / "whole", scenes[0], tmp_path / "wrong", domain=NAMES[2])
    assert all(masks_in(tmp_path / "told")[n] != m for n, m in masks_in(tmp_path / "wrong").items())


def test_predict_says_when_a_scene_is_like_no_domain(project, tmp_path, capfd):
    noise = np.random.default_rng(0).integers(256, size=(192, 192, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    predict(project[0] / "whole", tmp_path / "noise.png", tmp_path / "masks")
    assert "No learned domain is like 1 scene" in capfd.readouterr().err


def test_evaluate_gives_the_runs_scores(project, tmp_path):
    folder, _, result, _ = project
    for name, score in zip(NAMES, result.matrix[-1], strict=True):
        assert evaluate(folder / "whole", folder / "data" / name).score == score
    assert evaluate(folder / "whole", folder / "e.yaml", domain="desert").score == result.told[1]
    # Scenes that it has never seen, in a folder that it does not know.
    for path in (folder / "data/desert/test").rglob("*.png"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).save(tmp_path / path.parent.name / path.name, compress_level=1)
    assert evaluate(folder / "whole", tmp_path).score == result.told[1]


@pytest.mark.long
def test_a_bundle_with_no_pixel_carries_on_as_the_whole_run_did(project, tmp_path):
    folder, domains, whole, first = project
    export_quickly(folder / "out", tmp_path / "bundle", first.run)
    assert {path.name for path in (tmp_path / "bundle/state").iterdir()} == {"carry.json", USUAL}
    carried = carry_on(tmp_path / "bundle", domains[2:], tmp_path / "next")
    assert last_weights(tmp_path / "next", carried) == last_weights(folder / "out", whole)
    assert carried.matrix == [[None, None, whole.told[2]]]


@pytest.mark.long
@pytest.mark.parametrize("method", ["ewc", "mas", "lwf"])
def test_so_does_a_regularisers(method, tmp_path):
    domains = tiny.generated(2)
    grid = {"order": [NAMES[:2], NAMES[:1]]}
    whole, first = run(tiny.experiment(domains=domains, method=method, grid=grid), tmp_path / "out")
    export_quickly(tmp_path / "out", tmp_path / "bundle", first.run)
    assert not list((tmp_path / "bundle").rglob("*.bin"))
    carried = carry_on(tmp_path / "bundle", domains[1:], tmp_path / "next")
    assert last_weights(tmp_path / "next", carried) == last_weights(tmp_path / "out", whole)


@pytest.mark.long
def test_experts_and_lwf_carry_on_from_any_plain_bundle(project, tmp_path):
    folder, domains, *_ = project
    common = {"train": TRAIN, "patch": {"size": 32}}
    (plain,) = run(tiny.experiment(domains=domains[:1], method="ewc", **common), tmp_path / "a")
    export_quickly(tmp_path / "a", tmp_path / "first")
    carry_on(tmp_path / "first", domains[1:2], tmp_path / "b", method="lwf")
    export_quickly(tmp_path / "b", tmp_path / "second")
    before = evaluate(tmp_path / "second", folder / "data/desert").score
    carried = carry_on(tmp_path / "second", domains[2:], tmp_path / "c", method="experts")
    assert (plain.experts, carried.experts, carried.routing[2]) == ([1], [2], [0, 0, 3, 0])
    assert evaluate(tmp_path / "c", folder / "data/desert").score == before
    with pytest.raises(InputError, match="needs the state of mas"):
        carry_on(tmp_path / "second", domains[2:], tmp_path / "d", method="mas")


@pytest.mark.long
def test_online_a_bundle_carries_on_as_the_whole_stream_did(tmp_path):
    domains = [{**domain, "scenes": 64} for domain in tiny.generated()]
    train = {"batch_size": 4, "steps_per_batch": 1, "lr": 0.05}
    settings = tiny.online(domains=domains, train=train, method="experts")
    grid = {"order": [NAMES, NAMES[:2]]}
    whole, first = run(tiny.experiment(**settings, grid=grid), tmp_path / "out")
    assert whole.experts == [1, 2, 3]
    assert np.trace(whole.routing) > 0.8 * np.sum(whole.routing)
    export_quickly(tmp_path / "out", tmp_path / "bundle", first.run)
    carried = carry_on(tmp_path / "bundle", domains[2:], tmp_path / "next")
    assert last_weights(tmp_path / "next", carried) == last_weights(tmp_path / "out", whole)


OWN_PARTS = """
import torch
from learning.architectures.experts import Experts

class First(Experts):
    def extends(self, router, cells):
        return 0 if len(router) > 1 else None

class Hoarding:
    def consolidate(self, network, loss, examples, state, rng):
        return {"patch": torch.tensor(examples[0][0]), **network.weights()}

    def penalty(self, network, state, most_curvature):
        weights = dict(network.module.named_parameters())
        return lambda images, logits: sum((w - state[n]).square().sum() for n, w in weights.items())
"""


@pytest.mark.long
def test_an_extended_expert_is_held_to_itself_and_a_users_state_is_not_handed_out(tmp_path):
    (tmp_path / "own.py").write_text(OWN_PARTS)
    method = {"architecture": "own:First", "regularizer": {"name": "own:Hoarding", "lambda": 0.3}}
    (result,) = run(tiny.experiment(tmp_path, method=method), tmp_path / "out")
    assert result.experts == [1, 2, 2]
    bundle = export_quickly(tmp_path / "out", tmp_path / "bundle")
    assert {path.name for path in (tmp_path / "bundle/state").iterdir()} == {"carry.json", USUAL}
    experts = ExpertSet.read(load_tensors(bundle.weights))
    kernels = [name for name, value in experts.base.items() if value.dim() == 4]
    was, now, other = (
        torch.cat([weights[name].flatten() for name in kernels])
        for weights in (experts.base, experts[0], experts[1])
    )
    assert torch.dist(now, was) < torch.dist(now, other)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("experts+joint", "trains one model"),
        ("experts+experts", "each an architecture"),
        ({"name": "experts", "architecture": {"options": {"most": 0}}}, "most must be"),
    ],
)
def test_mistakes_are_refused(method, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(tiny.experiment(method=method), tmp_path)


@pytest.mark.long
def test_the_onnx_file_and_the_cards_code_give_predicts_mask(project, tmp_path, monkeypatch):
    folder, _, whole, _ = project
    export(folder / "out", tmp_path / "bundle", whole.run)
    manifest = json.loads((tmp_path / "bundle/bundle.json").read_text())
    session = onnxruntime.InferenceSession(tmp_path / "bundle/model.onnx")
    for domain in (0, 2):
        scene = next((folder / "data" / NAMES[domain] / "test/images").iterdir())
        (mask,) = predict(tmp_path / "bundle", scene, tmp_path / "masks", window=96)
        image = (np.asarray(Image.open(scene)) / 255 - manifest["mean"]) / manifest["std"]
        (logits,) = session.run(None, {"image": image.transpose(2, 0, 1)[None].astype("f")})
        assert ((logits[0, 0] > 0) == np.asarray(Image.open(mask))).mean() > 0.999
    monkeypatch.chdir(tmp_path / "bundle")
    code = (tmp_path / "bundle/README.md").read_text().split("```python")[1].split("```")[0]
    exec(code, names := {})
    assert not names["model"].training
    run(tiny.experiment(domains=tiny.generated(1), method="finetune"), tmp_path / "plain")
    export_quickly(tmp_path / "plain", tmp_path / "bundle")
    assert not (tmp_path / "bundle/router.onnx").exists()


@pytest.mark.long
def test_it_combines_with_a_memory_and_is_searched(tmp_path):
    settings = {"method": "experts+keep", "method__memory__bytes": "20kB"}
    outcome = search(tiny.experiment(**settings, search={"trials": 3}), tmp_path / "out")
    assert len(outcome.trials) == 3
    (result,) = run(tiny.experiment(**settings), tmp_path / "other")
    assert result.experts == [1, 2, 3]
    assert 0 < result.memory_bytes[-1] <= 20_000
    export_quickly(tmp_path / "other", tmp_path / "bundle", with_memory=True)
    carried = carry_on(tmp_path / "bundle", tiny.generated(4)[3:], tmp_path / "next")
    assert carried.experts == [4]
    assert None not in carried.before[:3]


@pytest.mark.long
def test_thirty_domains_score_as_if_the_domain_were_told(tmp_path):
    domains = [{"name": f"look{n}", "format": "synthetic", "scene_size": 96} for n in range(30)]
    document = tiny.document(domains=domains, method="experts", train__epochs=1)
    (result,) = run(Experiment(document, tmp_path), tmp_path / "out")
    routing = np.array(result.routing)
    assert result.experts[-1] == 30
    # Eight small scenes a domain leave some looks confused, but those have like experts.
    assert routing.trace() > 0.6 * routing.sum()
    assert result.final > np.mean(result.told) - 3 > 60
