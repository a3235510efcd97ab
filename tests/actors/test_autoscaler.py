"""Each kind of command on Ray's real autoscaler, from a head with no CPU and no worker."""

import json
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from actors import pool
from actors.capacity import Shape
from orchestrator import load_results, predict, run
from orchestrator.status import read_status
from orchestrator.store import Store
from tests import tiny
from tests.actors.autoscaled import ADDRESS, URL, Autoscaled
from tests.gate import Gate

TWO = ["suburb", "desert"]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def local(cluster, gate, tmp_path_factory):
    settings = {"order": TWO, "grid": {"seed": [0, 1]}, **gate.settings}
    file = tiny.write_experiment(gate.folder / "e.yaml", **settings)
    out = tmp_path_factory.mktemp("local")
    return file, out, [result.matrix for result in run(file, out)]


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(("runs", "nodes"), [(1, 0), (2, 0), (1, 1), (2, 1), (1, 3)])
def test_no_more_nodes_are_asked_for_than_there_are_runs(monkeypatch, runs, nodes):
    """However many stages are ready. Nodes that are up anyway are all used."""
    shape = Shape(999, 0)
    monkeypatch.setattr("actors.cluster.is_private", lambda: False)
    monkeypatch.setattr("actors.capacity.running", lambda: nodes * [shape])
    with closing(pool.Trainers(shape, runs)) as trainers:
        trainers.resize(9)
        assert len(trainers.members) == max(runs, nodes)


@pytest.mark.long
class TestCpuWorkers:
    """Ray may start more workers than are asked for, so these tests count trainers."""

    @pytest.fixture
    def head(self):
        """With no worker before each test, and none left soon after."""
        with Autoscaled({"worker": {"CPU": 1}}, most=3, jobs=True) as head:
            yield head
            tiny.end_started()
            tiny.wait_for(head.is_scaled_down)

    def test_a_submitted_grid_outlasts_an_outage_of_its_store(self, head, gate, local, tmp_path):
        file, _, matrices = local
        down, out = head.serve_s3()
        log = tmp_path / "log"
        with gate, log.open("w") as stream:
            arguments = "submit", file, "--out", out, "--address", URL
            job = head.start(*arguments, stdout=stream, stderr=stream)
            tiny.wait_for(lambda: len(gate.held()) == 2, job)
            assert len(set(map(head.worker_of, gate.held()))) == 2
            down.touch()
        tiny.wait_for(lambda: "is not answering" in log.read_text(), job)
        down.unlink()
        assert job.wait(600) == 0, log.read_text()
        assert "Waiting for a node with 1 CPU free." in log.read_text()
        assert "tried again" not in log.read_text()
        results = json.loads(head.keepseg("results", out, "--json").stdout)
        assert [result["matrix"] for result in results] == matrices

    def test_a_lost_worker_is_replaced_and_its_stage_goes_on(self, head, gate, local, tmp_path):
        file, _, matrices = local
        with gate:
            command = head.start("run", file, "--out", tmp_path, "--address", ADDRESS, "seed=0")
            (trainer,) = tiny.wait_for(gate.held, command)
            tiny.wait_for(lambda: any(tmp_path.glob("stages/train-*/checkpoint")), command)
            tiny.kill_tree(head.worker_of(trainer))
        printed = "".join(command.communicate(timeout=600))
        assert command.returncode == 0, printed
        assert [result.matrix for result in load_results(tmp_path)] == matrices[:1]
        markers = map(Store(tmp_path).finished, tiny.trained(tmp_path))
        assert sorted(marker["environment"]["resumed"] for marker in markers) == [False, True]
        assert not read_status(tmp_path).failed

    def test_a_search_sent_by_rays_own_command(self, head, gate, tmp_path):
        space = {"method.memory.ratio": {"uniform": [0.3, 0.7]}}
        search = {"trials": 2, "concurrency": 2, "space": space}
        tiny.write_experiment(gate.folder / "s.yaml", order=TWO, search=search, **gate.settings)
        entrypoint = [tiny.KEEPSEG, "search", "s.yaml", "--out", tmp_path / "out"]
        with gate:
            options = "--address", URL, "--working-dir", gate.folder
            job = head.ray("job", "submit", *options, "--", *entrypoint)
            tiny.wait_for(lambda: len(gate.held()) == 2, job)
            assert len(set(map(head.worker_of, gate.held()))) == 2
        printed = job.communicate(timeout=600)[0]
        assert job.returncode == 0, printed
        states = pq.read_table(tmp_path / "out/trials.parquet")["state"].to_pylist()
        assert states == ["complete"] * 2

    def test_predict_asks_for_a_gpu_and_then_takes_cpus(self, head, local, tmp_path):
        name = load_results(local[1])[0].run
        tiny.write_domain(tmp_path / "a", 0)
        scenes, options = tmp_path / "a/train/images", ["--run", name, "--address", ADDRESS]
        done = head.keepseg("predict", local[1], scenes, "--out", tmp_path / "spread", *options)
        assert done.returncode == 0, done.stderr
        assert "Waiting for a node with 1 CPU and 1 GPU free." in done.stderr
        assert "Each worker has 1 CPU." in done.stderr
        for mask in predict(local[1], scenes, tmp_path / "here", run=name):
            assert np.array_equal(Image.open(mask), Image.open(tmp_path / "spread" / mask.name))


@pytest.mark.skipif(torch.cuda.is_available(), reason="its GPUs must be only declared")
@pytest.mark.long
def test_by_default_a_run_goes_to_gpu_workers_and_never_to_their_cpus(tmp_path):
    file = tiny.write_experiment(tmp_path / "e.yaml", resources={"wait_seconds": 600})
    with Autoscaled({"plain": {"CPU": 1}, "gpu": {"CPU": 2, "GPU": 1}}) as head:
        done = head.keepseg("run", file, "--out", tmp_path / "out", "--address", ADDRESS)
        assert head.kinds_started() == {"gpu"}
    assert "Each trainer has 2 CPU and 1 GPU." in done.stderr
    assert (done.returncode, "a GPU that torch" in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr
    assert Store(tmp_path / "out").keys() == set()
