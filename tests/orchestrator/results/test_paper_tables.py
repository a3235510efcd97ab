import json
import os
import socket
import subprocess
import urllib.request
from contextlib import suppress
from statistics import fmean, stdev

import pytest

from domains.errors import InputError
from orchestrator import run
from orchestrator.results import paper_tables, tables
from tests import tiny
from tests.shared import ROOT

GRID = {"domains": tiny.generated(2), "grid": {"method": ["finetune", "er"], "seed": [0, 1]}}


pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def out(cluster, tmp_path_factory):
    return tmp_path_factory.mktemp("paper") / "out"


@pytest.fixture(scope="module")
def results(out):
    return run(tiny.experiment(**GRID), out)


def test_each_domain_has_a_column_from_the_stage_that_learned_it(results):
    table, own = paper_tables.by_domain(results), [each for each in results if each.method == "er"]
    first, last = (row[1:] for row in table.rows if row[0] == "er")
    assert (table.columns, first[2]) == (["method", "after", "suburb", "desert", "mean"], None)
    assert last[1].mean == fmean(each.matrix[1][0] for each in own)
    assert last[3].deviation == pytest.approx(stdev(each.final for each in own))
    by_class = paper_tables.by_class(results)
    assert by_class.columns[2:] == ["background", "building", "score"]
    assert all(row[3] == row[4] for row in by_class.rows)
    assert tables.to_latex(table).count(r"\\") == 5


def test_differences_pair_the_seeds(results):
    final = {(each.method, each.seed): each.final for each in results}
    gaps = [final["er", seed] - final["finetune", seed] for seed in (0, 1)]
    ((method, against, ahead, gap, *_),) = paper_tables.differences(results).rows
    assert (method, against, ahead) == ("er", "finetune", f"{sum(g > 0 for g in gaps)} of 2")
    assert (gap.mean, gap.deviation) == pytest.approx((fmean(gaps), stdev(gaps)))
    with pytest.raises(InputError, match="no run has the method 'ewc'"):
        paper_tables.differences(results, "ewc")


def test_a_trackers_outage_fails_no_run_and_the_runs_are_logged_once_it_is_back(
    results, out, tmp_path, capsys
):
    if not (program := ROOT / ".mlflow/bin/mlflow").exists():
        tiny.skip_outside_ci("needs MLflow's server: make .mlflow/installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    experiment = tiny.experiment(tracking={"mlflow": (uri := f"http://127.0.0.1:{port}")}, **GRID)
    assert run(experiment, out) == results
    assert "could not be logged" in capsys.readouterr().err

    def ask(path, **body):
        request = urllib.request.Request(
            f"{uri}/api/2.0/mlflow/{path}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/json"},
        )
        with suppress(OSError), urllib.request.urlopen(request) as answer:
            return json.load(answer)

    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        "--backend-store-uri",
        "sqlite:///m.db",
    ]
    server = subprocess.Popen([program, "server", *options], cwd=tmp_path, env=os.environ | quiet)
    try:
        tiny.wait_for(lambda: ask("experiments/get?experiment_id=0"), server)
        for _ in range(2):
            run(experiment, out)
        assert "could not be logged" not in capsys.readouterr().err
        logged = {
            each["info"]["run_name"]: each
            for each in ask("runs/search", experiment_ids=["1"])["runs"]
        }
        assert len(ask("runs/search", experiment_ids=["1"])["runs"]) == len(logged) == 4
        own, result = logged[results[0].run], results[0]
        name = own["info"]["run_id"]
        assert {"key": "train.lr", "value": "0.02"} in own["data"]["params"]
        curves = {
            key: [
                m["value"]
                for m in ask(f"metrics/get-history?run_id={name}&metric_key={key}")["metrics"]
            ]
            for key in ("loss", "score/suburb")
        }
        assert (len(curves["loss"]), curves["score/suburb"]) == (
            4,
            [row[0] for row in result.matrix],
        )
        assert {each["path"] for each in ask(f"artifacts/list?run_id={name}")["files"]} == {
            "matrix.csv",
            "report.html",
        }
    finally:
        tiny.kill_tree(server)
