import shutil

import optuna
import pyarrow.parquet as pq
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from domains.errors import InputError
from orchestrator import Experiment, RunError, cleaning, export, load_results, plan, run, search
from orchestrator.searches.outcome import Outcome, Trial
from orchestrator.searches.points import Space
from orchestrator.store import Store
from tests import tiny
from tests.s3 import s3_bucket

RATIO, LAMBDA = "method.memory.ratio", "method.regularizer.lambda"


def rows(out):
    return pq.read_table(out / "trials.parquet").drop_columns("seconds").to_pylist()


@pytest.fixture(scope="module")
def searched(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("search")
    domains = [tiny.write_domain(root / "data" / name, seed) for seed, name in enumerate("abc")]
    changes = {
        "domains": domains,
        "method": {"name": "er-pass+lwf", "regularizer": {"lambda": 2}},
        "search": {"trials": 8, "concurrency": 1},
    }
    return root, changes, search(tiny.experiment(**changes), root / "out")


def test_the_papers_setting_is_first_and_pruned_trials_never_win(searched):
    root, _, outcome = searched
    trials = rows(root / "out")
    assert (trials[0][RATIO], trials[0][LAMBDA]) == (0.5, 2)
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    for trial in trials:
        pruned = trial["state"] == "pruned"
        assert (trial["value"] is None, trial["domains_done"]) == (pruned, 2 if pruned else 3)
    assert outcome.best.value == max(trial["value"] or 0 for trial in trials)
    assert len(tiny.trained(root / "out")) == 1 + sum(t["domains_done"] - 1 for t in trials)
    assert (load_results(root / "out"), cleaning.clean(root / "out").stages) == ([], 0)

    storage = JournalStorage(JournalFileBackend(str(root / "out/study.log")))
    assert optuna.load_study(study_name=None, storage=storage).best_value == outcome.best.value


@pytest.mark.long
def test_the_winner_is_scored_without_being_trained_again(searched):
    root, _, outcome = searched
    before = tiny.trained(root / "out")
    winner = Experiment.load(root / "out/best.yaml", ["grid.score_on=[val, test]"])
    validation, test = run(winner, root / "out")
    assert tiny.trained(root / "out") == before
    assert validation.final == outcome.best.value != test.final
    assert max(test.memory) == outcome.best.memory


def test_a_changed_study_is_refused_with_the_way_out(searched):
    root, changes, _ = searched
    for change in (
        {"search__space": {RATIO: {"uniform": [0.1, 0.2]}}},
        {"train__lr": 0.5},
        {"order": ["a", "c"]},
    ):
        with pytest.raises(InputError, match="--restart"):
            search(tiny.experiment(**changes, **change), root / "out")


@pytest.mark.long
def test_a_killed_search_on_one_cpu_with_no_test_files_gives_the_same_trials(searched, tmp_path):
    root, changes, _ = searched
    shutil.copytree(root / "data", tmp_path / "data", ignore=shutil.ignore_patterns("test"))
    domains = [{"name": name, "path": f"data/{name}"} for name in "abc"]
    file, out = (
        tiny.write_experiment(tmp_path / "e.yaml", **changes | {"domains": domains}),
        tmp_path / "out",
    )
    assert plan(file, out).train_stages == 3

    first = tiny.start("search", file, "--out", out, "search.trials=6", under=tiny.ONE_CPU)
    tiny.wait_for((out / "trials/3.json").exists, first)
    tiny.kill_tree(first)
    again = tiny.keepseg("search", file, "--out", out, under=tiny.ONE_CPU)
    assert again.returncode == 0, again.stderr
    assert again.stdout.startswith("Trials: ")
    assert "Smallest memory within one point of the best: trial" in again.stdout
    assert rows(out) == rows(root / "out")


@pytest.mark.usefixtures("cluster")
@pytest.mark.long
def test_two_objectives_under_a_cap_and_a_diverged_trial(tmp_path):
    space = {RATIO: {"choice": [0.1, 0.3, 0.9]}, "train.lr": {"choice": [0.02, 1e30]}}
    settings = {"space": space, "objective": ["aia", "memory"], "max_memory": 10, "trials": 9}
    outcome = search(tiny.experiment(search=settings, train__optimizer="sgd"), tmp_path)
    states = {tuple(trial.point[key] for key in space): trial.state for trial in outcome.trials}
    assert len(outcome.trials) == 4
    assert states == {
        (r, lr): "failed" if lr > 1 else "complete" for r in (0.1, 0.3) for lr in (0.02, 1e30)
    }
    assert outcome.front[0].point[RATIO] == 0.1

    hopeless = tiny.experiment(search={"trials": 2}, train__optimizer="sgd", train__lr=1e30)
    with pytest.raises(RunError, match="diverged"):
        search(hopeless, tmp_path, restart=True)
    assert not (tmp_path / "best.yaml").exists()
    assert list(tmp_path.glob("earlier-searches/*/best.yaml"))


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("method", ["er-pass", {"name": "keep", "memory": {"size": 8}}])
@pytest.mark.long
def test_a_search_from_a_bundle_into_an_object_store(tmp_path, method):
    run(tiny.experiment(order=["suburb", "desert"], method=method), tmp_path / "out")
    export(tmp_path / "out", tmp_path / "bundle", with_memory=True)
    settings = {"start_from": "bundle", "domains": tiny.generated()[2:]}
    with s3_bucket() as (_, uri):
        out = uri(tmp_path.name)  # the stand-in keeps its objects from one test to the next
        outcome = search(
            Experiment({**settings, "search": {"trials": 2, "objective": "bwt"}}, tmp_path),
            out,
        )
        assert b"start_from" in Store(out).volume.read("best.yaml")
        (scored,) = run(Experiment({**settings, "score_on": "val"}, tmp_path), out)
    assert outcome.trials[0].value == scored.bwt != 0


def test_the_front_and_the_smallest_memory_near_the_best():
    figures = [(40.0, 10), (39.0, 20), (49.2, 100), (50.0, 400), (50.0, 500), (None, 5)]
    outcome = Outcome(
        [
            Trial(n, "complete" if v else "pruned", {}, v, m, [], 0, None)
            for n, (v, m) in enumerate(figures)
        ]
    )
    assert [trial.number for trial in outcome.front] == [0, 2, 3]
    assert (outcome.best.number, outcome.smallest_near_best.number) == (3, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "finetune"}, "no ratio or λ to search"),
        ({"search__space": {LAMBDA: {"loguniform": [1, 2]}}}, "changes nothing for 'er-pass'"),
        ({"search__space": {RATIO: {"uniform": [0.5, 2]}}}, "less than or equal to 1"),
        ({"search__space": {"train.epochs": {"uniform": [1, 9]}}}, "valid integer"),
        ({"search__space": {"train.rate": {"choice": [1]}}}, "unknown key 'rate'"),
        ({"search__space": {"score_on": {"choice": ["test"]}}}, "cannot be searched"),
        ({"search__objective": "bwt", "order": ["suburb"]}, "two stages or more"),
    ],
)
def test_a_bad_space_is_refused_before_any_training(changes, message):
    with pytest.raises(InputError, match=message):
        Space(tiny.experiment(**changes))
