"""Output folders that are damaged, misplaced or someone else's: a message, or the work again."""

import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from typer.testing import CliRunner

from domains.errors import InputError, RunError
from orchestrator import Experiment, export, load_results, plan, run, search
from orchestrator.cli import app
from orchestrator.planning.planner import Planner
from orchestrator.results.records import read_records
from orchestrator.store import Store
from tests import tiny

SETTINGS = {"order": ["suburb", "desert"], "method": "er-pass+ewc", "search": {"trials": 1}}
DAMAGES = {
    "cut short": lambda content: content[: len(content) // 2],
    "other JSON": lambda content: b"[1]",
    "an empty object": lambda content: b"{}",
    "changed in place": lambda content: content[:-9] + bytes(b ^ 1 for b in content[-9:]),
}


@pytest.fixture(scope="module")
def sound(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    file = tiny.write_experiment(root / "e.yaml", **SETTINGS)
    search(file, root / "out")
    (result,) = run(file, root / "out")
    return file, root / "out", result


@pytest.fixture
def out(sound, tmp_path):
    return shutil.copytree(sound[1], tmp_path / "out")


def damage(files, how):
    for file in files:
        file.write_bytes(DAMAGES[how](file.read_bytes()))


def command(*arguments):
    """The error that `main` would print as a message, or None. Any other is raised."""
    error = CliRunner().invoke(app, list(map(str, arguments))).exception
    if error and not isinstance(error, InputError | RunError):
        raise error
    return error


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize(
    "pattern",
    [
        "store.json",
        "runs/*",
        "trials/*",
        "markers/*",
        "search.json",
        "study.log",
        "*.parquet",
        "commands/*",
        "failures/*",
        "stages/*/*/*",
    ],
)
@pytest.mark.long
def test_no_damaged_file_gives_a_traceback(sound, out, tmp_path, monkeypatch, pattern, how):
    def no_cluster(*arguments):
        raise RunError("it would train")

    monkeypatch.setattr("orchestrator.execution.engine.engine", no_cluster)
    key = read_records(Store(out))[0]["trainings"][-1]
    if pattern in ("commands/*", "failures/*"):
        (out / pattern).parent.mkdir(exist_ok=True)
        (out / pattern).with_name(f"{key}.json").write_text('{"stage": "a stage of some length"}')
        (out / f"markers/{key}.json").unlink()
    (out / "report.html").unlink()
    damage(out.glob(pattern), how)
    scenes = tiny.write_domain(tmp_path / "a", 0, splits=[("test", 1)])["path"] + "/test"
    commands = [
        ["status", out],
        ["results", out],
        ["plan", sound[0], "--out", out],
        ["predict", out, f"{scenes}/images", "--out", tmp_path / "masks"],
        ["evaluate", out, scenes],
        ["report", out],
        ["search", sound[0], "--out", out],
        ["run", sound[0], "--out", out],
        ["clean", out],
    ]
    if pattern in ("markers/*", "stages/*/*/*", "store.json"):  # else it writes ONNX, slowly
        commands.insert(0, ["export", out, "--out", tmp_path / "bundle", "--with-memory"])
    messages = [str(error) for error in (command(*each) for each in commands) if error]
    assert all(len(message) < 600 for message in messages)
    if pattern == "store.json":
        assert len(messages) == len(commands)


@pytest.mark.parametrize("name", ["settings", "environment", "seconds"])
@pytest.mark.long
def test_a_stage_whose_marker_lacks_a_part_is_unfinished(sound, out, name):
    key = read_records(Store(out))[0]["trainings"][-1]
    marker = Store(out).finished(key)
    del marker[name]
    Store(out).volume.write_json(f"markers/{key}.json", marker)
    assert [command(verb, out) for verb in ("status", "results")] == [None, None]
    assert (load_results(out), plan(sound[0], out).train_stages_done) == ([], 1)


@pytest.mark.long
def test_damaged_inputs_are_made_again_to_the_same_result(sound, out, tmp_path, capfd):
    longer = tiny.experiment(**SETTINGS | {"order": ["suburb", "desert", "harbour"]})
    patterns = ["train-*/*/weights*", "prepare-*/*/images.bin", "select-*/*/*", "consolidate-*/*/*"]
    damage((file for each in patterns for file in out.glob(f"stages/{each}")), "changed in place")
    (found,) = run(longer, out)
    assert "has changed since it was written" in capfd.readouterr().err
    assert [row[:2] for row in found.matrix[:2]] == sound[2].matrix
    assert found.matrix == run(longer, shutil.copytree(sound[1], tmp_path / "whole"))[0].matrix


@pytest.mark.long
def test_a_stage_with_a_damaged_marker_or_checkpoint_is_made_again(sound, out):
    key = read_records(Store(out))[0]["trainings"][-1]
    damage([out / f"markers/{key}.json"], "cut short")
    (out / f"stages/{key}/checkpoint").write_bytes(b"\x10\0\0\0\0\0\0\0{")
    assert run(sound[0], out)[0].matrix == sound[2].matrix


@pytest.mark.long
def test_plan_refuses_the_bundles_that_run_refuses(sound, tmp_path):
    export(sound[1], tmp_path / "whole", with_memory=True)
    for number, pattern in enumerate(["weights.safetensors", "carry/train-0/*", "carry/state*"]):
        bundle = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        damage(bundle.glob(pattern), "cut short")
        document = {"start_from": str(bundle), "domains": tiny.generated(3)[2:]}
        for call in (plan, run):
            with pytest.raises(InputError, match=r"(?i)export the bundle again"):
                call(Experiment(document), tmp_path / "next")
    assert not (tmp_path / "next").exists()


@pytest.mark.parametrize("name", ["report.html", "best.yaml", "runs/mine.json", "stages/notes"])
@pytest.mark.long
def test_a_users_files_are_not_taken_for_an_output_folders(sound, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    for call in (plan, run, search):
        with pytest.raises(InputError, match="which keepseg did not write"):
            call(sound[0], tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["mine"]


@pytest.mark.long
def test_one_output_folder_inside_another(sound, out):
    with pytest.raises(InputError, match="lies in a part of the output folder"):
        run(sound[0], out / "runs/inner")
    for place in ("inner", "runs/moved here"):
        shutil.copytree(sound[1], out / place)
        assert command("clean", out) is None
        assert len(load_results(out)) == len(load_results(out / place)) == 1


@pytest.mark.long
def test_a_read_only_folder_is_named(sound, out):
    under = tiny.isolated("--mount", setup=f"mount --bind -o ro {out} {out}")
    for arguments in (["run", sound[0], "--out", out], ["clean", out]):
        done = tiny.keepseg(*arguments, under=under)
        assert (done.returncode, "cannot be written (Read-only" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("files", "method", "message"),
    [
        ({}, "__main__:Mine", "Move it to a module"),
        ({"learning.py": "class Mine: ..."}, "learning:Mine", "learning.py has the name of"),
        ({"actors/mine.py": ""}, "actors.mine:Mine", "actors/mine.py has the name of"),
        (
            {"mine.py": "from selection import select", "selection.py": "def select(): ..."},
            "mine:Mine",
            "selection.py has the name of",
        ),
    ],
)
def test_a_part_whose_module_cannot_be_used_is_named(tmp_path, files, method, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        plan(tiny.experiment(tmp_path, method=method), tmp_path / "out")


def test_a_module_that_hides_one_of_our_packages_is_named(tmp_path):
    (tmp_path / "learning").mkdir()  # a plain folder hides nothing
    env = {"PYTHONPATH": str(tmp_path)}
    done = tiny.keepseg("--version", env=env, cwd=tmp_path)
    assert done.stdout == f"keepseg {metadata.version('keepseg')}\n"
    (tmp_path / "domains.py").touch()
    done = tiny.keepseg("--version", env=env)
    assert (done.returncode, "domains.py hides keepseg's own" in done.stderr) == (2, True)
    script = [sys.executable, "-c", "from orchestrator import run"]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert "domains.py hides keepseg's own" in done.stderr


@pytest.mark.parametrize("path", ["table", "table/a.csv"])
def test_a_file_that_a_users_part_is_given_is_keyed_by_its_content(tmp_path, path):
    def key():
        method = {"memory": {"name": "mine:Mine", "options": {"path": path}}}
        experiment = tiny.experiment(tmp_path, method=method)
        return Planner(experiment).plan(experiment.config).trainings[-1].key

    (tmp_path / "mine.py").write_text("from learning.memories.score import Score as Mine\n")
    (tmp_path / "table").mkdir()
    keys = []
    for text in ("1", "2", "1"):
        (tmp_path / "table/a.csv").write_text(text)
        keys.append(key())
    assert keys[0] == keys[2] != keys[1]
