"""keepseg on clusters that it did not start: jobs, several nodes, object storage and GPUs."""

import json
import os
import signal
import subprocess
from collections import Counter

import pyarrow.parquet as pq
import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from orchestrator import load_results, run, upkeep
from orchestrator.experiment.document import read_document
from orchestrator.store import Store
from tests import tiny
from tests.actors.nodes import Nodes, s3_bucket
from tests.shared import ROOT

TWO = ["suburb", "desert"]


def test_the_cluster_file_is_valid_and_opens_no_port():
    config = prepare_config(read_document(ROOT / "cluster.yaml"))
    validate_config(config)
    head, gpu = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert (head["resources"], gpu["min_workers"]) == ({"CPU": 0}, 0)
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert "[gpu]" in " ".join(config["worker_setup_commands"])
    assert config["provider"]["use_internal_ips"]
    assert all(node["node_config"]["SecurityGroupIds"] for node in (head, gpu))
    assert not any(word in json.dumps(config) for word in ("0.0.0.0", "dev0"))


def test_the_other_launchers_parse():
    assert read_document(ROOT / "examples/clusters/rayjob.yaml")["spec"]["entrypoint"].startswith(
        "keepseg run"
    )
    assert subprocess.run(["bash", "-n", ROOT / "examples/clusters/slurm.sh"]).returncode == 0


@pytest.fixture(scope="class")
def head():
    with Nodes(num_cpus=2, num_gpus=1, include_dashboard=True) as nodes:
        yield nodes


class TestJobs:
    @staticmethod
    def submit(head, file, out, *more, **env):
        env = {"RAY_AUTH_TOKEN": head.env["RAY_AUTH_TOKEN"]} | env
        return tiny.keepseg("submit", file, "--out", out, "--address", head.url, *more, env=env)

    def test_a_grid_with_the_users_code_on_shares_of_one_gpu(self, head, tmp_path):
        (tmp_path / "mine.py").write_text("from learning.memories.score import Score as Mine\n")
        grid = {"method": ["er-pass", "mine:Mine"], "seed": [0, 1]}
        file = tiny.write_experiment(
            tmp_path / "e.yaml", order=TWO, grid=grid, resources={"gpus": 0.5}
        )
        done = self.submit(head, file, tmp_path / "out")
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Each trainer has 1 CPU and 0.5 GPU." in done.stdout
        assert Counter(result.method for result in load_results(tmp_path / "out")) == {
            "er-pass": 2,
            "mine:Mine": 2,
        }
        assert len(trainers_used(tmp_path / "out")) == 2

    def test_a_detached_search_whose_trainer_holds_every_gpu(self, head, tmp_path):
        file = tiny.write_experiment(
            tmp_path / "e.yaml", order=TWO, search={"trials": 2}, resources={}
        )
        done = self.submit(head, file, tmp_path / "out", "--search", "--detach")
        assert done.stdout.startswith("raysubmit_"), done.stderr
        tiny.wait_for((tmp_path / "out/best.yaml").exists)
        assert (
            pq.read_table(tmp_path / "out/trials.parquet")["state"].to_pylist() == ["complete"] * 2
        )
        assert len(trainers_used(tmp_path / "out")) == 1

    def test_the_jobs_status_is_the_commands(self, head, tmp_path):
        file = tiny.write_experiment(tmp_path / "e.yaml", domains=[{"name": "a", "path": "absent"}])
        done = self.submit(head, file, tmp_path / "out")
        assert done.returncode == 2
        assert "absent does not exist" in done.stdout

    def test_what_would_be_lost_or_leak_is_refused(self, head, tmp_path):
        file = tiny.write_experiment(tmp_path / "e.yaml")
        refusals = {
            "be lost with it": self.submit(head, file, "runs/a"),
            "holds credentials": self.submit(head, file, "s3://name:hush@bucket/a"),
            "Set RAY_AUTH_TOKEN": self.submit(head, file, tmp_path, RAY_AUTH_TOKEN="wrong"),
        }
        for message, done in refusals.items():
            assert (done.returncode, message in done.stderr) == (2, True), done.stderr

    def test_doctor_describes_each_node(self, head):
        (node,) = json.loads(
            tiny.keepseg("doctor", "--address", head.address, "--json", env=head.env).stdout
        )
        assert (node["cpus"], node["gpus"]) == (2, 1)
        assert node["precision"] in ("fp32", "bf16", "fp16")
        assert node["selection_backend"].startswith("faiss")


def trainers_used(out):
    return {Store(out).finished(key)["environment"]["process"] for key in tiny.trained(out)}


@pytest.mark.usefixtures("cluster")
def test_three_nodes_on_s3_lose_a_node_and_an_actor(tmp_path):
    settings = {"grid": {"seed": [0, 1]}, "train__epochs": 25, "resources__checkpoint_seconds": 0.5}
    domains = [tiny.write_domain(tmp_path / "data" / name, seed) for seed, name in enumerate("abc")]
    undisturbed = run(tiny.experiment(domains=domains, **settings), tmp_path / "local")

    with (
        s3_bucket() as (client, uri),
        Nodes({"KEEPSEG_CACHE": str(tmp_path / "cache")}, num_cpus=0) as nodes,
    ):
        for file in (tmp_path / "data").rglob("*.png"):
            client.put_object(
                Bucket="bucket", Key=str(file.relative_to(tmp_path)), Body=file.read_bytes()
            )
        remote = [{"name": name, "path": uri(f"data/{name}")} for name in "abc"]
        file, out = (
            tiny.write_experiment(tmp_path / "e.yaml", domains=remote, **settings),
            uri("out"),
        )
        for _ in range(2):
            nodes.add(num_cpus=1)
        process = tiny.start("run", file, "--out", out, "--address", nodes.address, env=nodes.env)
        tiny.wait_for(lambda: Store(out).exists, process)

        def training(unlike=None):
            running = upkeep.status(out).running
            return [
                e
                for e in running
                if e["key"].startswith("train") and e["fraction"] and e["node"] != unlike
            ]

        lost = tiny.wait_for(training, process)[0]["node"]
        nodes.remove(lost)
        os.kill(tiny.wait_for(lambda: training(unlike=lost), process)[0]["process"], signal.SIGKILL)
        joined = nodes.add(num_cpus=1)
        tiny.wait_for(
            lambda: any(entry["node"] == joined for entry in upkeep.status(out).running), process
        )
        printed = "".join(process.communicate())
        assert process.returncode == 0, printed
        assert [result.matrix for result in load_results(out)] == [
            result.matrix for result in undisturbed
        ]
        assert tiny.trained(out).keys() == tiny.trained(tmp_path / "local").keys()

        volume = Store(out).volume
        texts = (volume.read(f"runs/{name}") for name in volume.files("runs"))
        assert not any(
            b"hush" in text for text in [*texts, volume.read("report.html"), printed.encode()]
        )
        assert len(list(tmp_path.glob("cache/stages/prepare-*/"))) == 6

        # Each process has a working folder of its own, so this path is one that no other can see.
        (tmp_path / "here").mkdir()
        arguments = ["--out", "/proc/self/cwd/out", "--address", nodes.address]
        done = tiny.keepseg("run", file, *arguments, env=nodes.env, cwd=tmp_path / "here")
        assert (done.returncode, "cannot see /proc/self/cwd/out" in done.stderr) == (2, True), (
            done.stderr
        )
