"""Ways to a flattering score, or to pixels that should have gone, that look like ordinary use."""

import shutil
from dataclasses import replace

import pytest

from domains.errors import InputError
from domains.readers.headers import Header
from orchestrator import Experiment, evaluate, export, predict, run, search
from orchestrator.deploy.fit import Misfit, follow_tags
from orchestrator.store.bundle import LearnedDomain
from tests import tiny
from tests.orchestrator.deploy.conftest import run_here

SETTINGS = {"method": "er", "search": {"trials": 1}, "train__epochs": 1}
ONCE = {"method": "finetune", "train__epochs": 1}


@pytest.fixture(scope="module")
def trained(cluster, tmp_path_factory):
    """A flat folder, whose splits are drawn by name."""
    root = tmp_path_factory.mktemp("flat")
    tiny.write_domain(root / "made", 0, splits=[("train", 20)], side=32)
    shutil.move(root / "made/train", root / "a")
    file = tiny.write_experiment(root / "e.yaml", domains=[{"name": "a", "path": "a"}], **SETTINGS)
    run(file, root / "out")
    return root


def test_training_scenes_are_never_scored_as_held_out(trained, tmp_path):
    held_out = sum(
        evaluate(trained / "out", trained / "a", split=s).scenes for s in ("val", "test")
    )
    for seed in (1, 2, 3):
        try:
            found = evaluate(trained / "out", trained / "e.yaml", [f"data_seed={seed}"]).scenes
        except InputError as error:
            found = 0 if "was trained on every one" in str(error) else None
        redrawn = evaluate(trained / "out", trained / "e.yaml", [f"data_seed={seed}"], split="all")
        assert found < redrawn.scenes * 0.2
    mixed = shutil.copytree(trained / "a", tmp_path / "mixed")
    for file in sorted(mixed.glob("*/*.png")):
        if int(file.stem.removeprefix("train")) % 3:
            file.unlink()
    left = len(list(mixed.glob("images/*")))
    assert evaluate(trained / "out", mixed, split="all").scenes == left
    assert evaluate(trained / "out", mixed).scenes <= min(held_out, left - 1)


def test_only_the_held_out_blocks_of_a_trained_scene_are_scored(tmp_path, capsys):
    folder, out = tmp_path / "a/train", tmp_path / "out"
    tiny.write_domain(folder.parent, 0, splits=[("train", 1)])
    domains = [{"name": "a", "path": "a/train"}]
    run_here(file := tiny.write_experiment(tmp_path / "e.yaml", domains=domains, **ONCE), out)
    assert (evaluate(out, folder).split, evaluate(out, file).scenes) == ("test", 1)
    with pytest.raises(InputError, match="was trained on every one"):
        evaluate(out, file, ["data_seed=2"])
    for original in (renamed := shutil.copytree(folder, tmp_path / "renamed")).glob("*/train0.png"):
        original.rename(original.with_stem("other"))
    with pytest.raises(InputError, match="was trained on every one"):
        evaluate(out, renamed)
    evaluate(out, folder, split="all")
    assert "some that the model was trained on" in capsys.readouterr().err
    tiny.write_domain(folder.parent, 0, splits=[("train", 3)])  # the same scene, and two more
    grown = evaluate(out, folder)
    assert (grown.split, grown.scenes) == ("all", 2)
    assert "Leaving out 1 " in capsys.readouterr().err
    with (folder / "images/train0.png").open("ab") as saved_again:
        saved_again.write(b"\0")
    assert evaluate(out, folder).split == "test"


def test_a_scene_that_any_domain_trained_on_is_not_held_out(project, bundle, tmp_path):
    deep, town = bundle.domains
    leaky = deep.model_copy(update={"digests": {"train": town.digests["test"][:1]}})
    copy = shutil.copytree(bundle.folder, tmp_path / "copy")
    replace(bundle, folder=copy, domains=(leaky, town)).write()
    assert evaluate(copy, project / "town", domain="town").scenes == 1


def test_its_own_predictions_are_not_the_truth(trained, tmp_path):
    tiny.write_domain(tmp_path / "new", 1, splits=[("test", 3)], side=32)
    folder = tmp_path / "new/test"
    shutil.rmtree(folder / "masks")
    predict(trained / "out", folder / "images", folder / "masks")
    for split in (None, "train"):
        with pytest.raises(InputError, match="is keepseg's own prediction"):
            evaluate(trained / "out", folder, split=split)


@pytest.mark.long
def test_a_removed_scene_is_not_exported_even_if_the_data_has_moved(trained, tmp_path):
    out = shutil.copytree(trained / "out", tmp_path / "out")
    moved = shutil.copytree(trained / "a", tmp_path / "moved")
    for file in moved.glob("*/train[0-5].png"):
        file.unlink()
    changes = ["seed=1", f"domains.a.path={moved}"]
    run(Experiment.load(trained / "e.yaml", changes), out)
    with pytest.raises(InputError, match="6 of its scenes have since left 'a'"):
        export(out, tmp_path / "bundle", "er-s0", with_memory=True)
    for file in moved.glob("*/train[67].png"):
        file.unlink()
    with pytest.raises(InputError, match="2 of its scenes have since left 'a'"):
        export(out, tmp_path / "bundle", "er-s1", with_memory=True)


@pytest.mark.long
def test_edited_summaries_are_kept_and_unedited_ones_replaced(trained, tmp_path):
    out = shutil.copytree(trained / "out", tmp_path / "out")
    names = ["best.yaml", "runs.parquet", "trials.parquet"]
    for name in names:
        (out / name).write_text("mine")
    for _ in range(2):
        search(trained / "e.yaml", out)
        run(trained / "e.yaml", out)
    kept = sorted((file.name, file.read_text()) for file in out.glob("replaced/*/*"))
    assert kept == [(name, "mine") for name in names]
    assert Experiment.load(out / "best.yaml").config.method.name == "er"


def test_a_bundle_is_not_made_an_output_folder(trained, tmp_path):
    (tmp_path / "bundle.json").write_text("{}")
    with pytest.raises(InputError, match="is a bundle"):
        run(trained / "e.yaml", tmp_path)


def test_bands_of_other_names_are_refused():
    def bands(*descriptions):
        learned = LearnedDomain.model_construct(name="radar", descriptions=("VV", "VH"), bands=None)
        return follow_tags(Header("GTiff", bands=2, descriptions=descriptions), learned, 2)

    assert (bands("VH", "VV"), bands("Band 1", "Band 2"), bands()) == ((2, 1), None, None)
    for names in (("VH", "angle"), ("HH", "HV"), ("Sigma0_VH", "Sigma0_VV")):
        with pytest.raises(Misfit, match="was learned from VV, VH"):
            bands(*names)
