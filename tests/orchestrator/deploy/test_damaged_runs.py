"""Commands that read a damaged output folder need only the files that they use, and delete none."""

import pkgutil
import shutil
from functools import partial

import pytest

from domains.errors import InputError
from orchestrator import evaluate, export, load_results, predict
from orchestrator.bundles import exporting
from orchestrator.bundles.learned import open_source
from orchestrator.bundles.usual import usual_of
from orchestrator.cleaning import clean
from orchestrator.experiment.document import to_yaml
from orchestrator.store import DamagedError
from tests import tiny
from tests.orchestrator.deploy.conftest import run_here

DAMAGES = {
    "changed": lambda file: file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes())),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:9]),
    "gone": lambda file: file.unlink(),
}


@pytest.fixture(scope="module")
def online(tmp_path_factory):
    root = tmp_path_factory.mktemp("online")
    town = tiny.write_domain(root / "town", 0, side=32)
    changes = tiny.online(method="er", classes=["ground", "roof"], domains=[town])
    (root / "e.yaml").write_text(to_yaml(tiny.document(**changes)))
    run_here(root / "e.yaml", root / "out")
    return root


@pytest.fixture
def out(online, tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.bundles.exporting._write_model", lambda _: {})
    monkeypatch.setattr("orchestrator.bundles.exporting.model_card", lambda *_: "")
    return shutil.copytree(online / "out", tmp_path / "out")


def damage(out, how, *patterns):
    for pattern in patterns:
        files = list(out.glob(f"stages/*/*/{pattern}"))
        assert files
        for file in files:
            DAMAGES[how](file)


def stored(out):
    return {file.relative_to(out): file.read_bytes() for file in out.rglob("*") if file.is_file()}


def commands(online, out):
    return [
        lambda: predict(out, online / "town/test/images", out.with_name("masks")),
        lambda: evaluate(out, online / "town/test"),
        lambda: export(out, out.with_name("bundle")),
    ]


@pytest.mark.parametrize("how", DAMAGES)
def test_a_model_is_used_whatever_became_of_the_other_files(online, out, how):
    damage(out, how, "state.safetensors", "images.bin", "preview.png")
    before = stored(out)
    for command in commands(online, out):
        command()
    assert stored(out) == before


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_weights_are_named_and_left_as_they_are(online, out, how):
    damage(out, how, "weights.safetensors")
    before = stored(out)
    for command in commands(online, out):
        with pytest.raises(InputError, match=r"weights\.safetensors .* makes that stage again"):
            command()
    assert stored(out) == before


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_pixels_are_neither_exported_nor_deleted(out, tmp_path, how):
    damage(out, how, "images.bin")
    before = stored(out)
    with pytest.raises(DamagedError, match=r"images\.bin"):
        export(out, tmp_path / "bundle", with_memory=True)
    assert (stored(out), (tmp_path / "bundle").exists()) == (before, False)


def forgetting_before(step, out, monkeypatch, and_then=lambda: None):
    """Have `clean` forget the folder's run when this function is first called."""
    (result,), original = load_results(out), pkgutil.resolve_name(step)

    def after_a_clean(*arguments):
        monkeypatch.setattr(step, original)
        clean(out, forget=[result.run])
        and_then()
        return original(*arguments)

    monkeypatch.setattr("orchestrator.cleaning.write_report", lambda _: None)
    monkeypatch.setattr(step, after_a_clean)


@pytest.mark.parametrize(
    ("command", "step"),
    [
        (0, "orchestrator.bundles.runs.results_of"),
        (0, "orchestrator.bundles.learned.with_profiles"),
        (1, "orchestrator.deploy.evaluating.decode"),
        (2, "orchestrator.bundles.exporting.result_of"),
        (2, "orchestrator.bundles.exporting.with_profiles"),
        (2, "orchestrator.bundles.routers.write_router"),  # which would count the domain as unseen
    ],
)
def test_a_run_that_is_forgotten_while_it_is_read_is_named_and_nothing_is_written(
    online, out, monkeypatch, command, step
):
    forgetting_before(step, out, monkeypatch)
    with pytest.raises(InputError, match="another command deleted"):
        commands(online, out)[command]()
    assert list(out.parent.iterdir()) == [out]


def test_a_run_that_is_forgotten_and_made_again_is_not_exported_in_part(online, out, monkeypatch):
    again = partial(run_here, online / "e.yaml", out)
    forgetting_before("orchestrator.bundles.routers.write_router", out, monkeypatch, again)
    with pytest.raises(InputError, match="another command deleted"):
        export(out, out.with_name("bundle"))


def test_a_run_whose_record_alone_goes_is_exported_whole(out, tmp_path, monkeypatch):
    """That is what becomes of a superseded run, when it is run again."""
    export(out, tmp_path / "undisturbed")
    records = partial(shutil.rmtree, out / "runs")
    monkeypatch.setattr(exporting, "refuse_bundle_losses", lambda *_: records())
    export(out, tmp_path / "bundle")
    assert stored(tmp_path / "bundle") == stored(tmp_path / "undisturbed")


def test_results_leave_out_a_run_that_is_forgotten_while_they_are_read(out, monkeypatch):
    forgetting_before("orchestrator.results.result.scores_of", out, monkeypatch)
    assert load_results(out) == []


def test_statistics_that_damage_left_out_are_not_remembered(online, out, tmp_path, monkeypatch):
    def places(folder):
        with open_source(folder, None) as opened:
            return list(usual_of(opened))

    monkeypatch.setenv("KEEPSEG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("orchestrator.bundles.usual.splits_as_learned", lambda *_: {})
    damage(out, "gone", "images.bin")
    assert (places(out), places(online / "out")) == ([], [0])
