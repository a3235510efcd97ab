"""keepseg on clusters that it did not start: jobs, several nodes, object storage and GPUs."""

import json
import os
import signal
from collections import Counter
from itertools import pairwise

import pyarrow.parquet as pq
import pytest
import timm
import torch
from safetensors.torch import load_file

from orchestrator import load_results, run
from orchestrator.status import read_status
from orchestrator.store import Store
from tests import tiny
from tests.actors.nodes import Nodes
from tests.gate import Gate
from tests.s3 import s3_bucket, upload

NO_HUB = {"HF_HUB_OFFLINE": "1", "HF_HOME": "/nonexistent"}
TWO = ["suburb", "desert"]


@pytest.fixture(scope="class")
def head():
    with Nodes(
        {"KEEPSEG_PRETEND_GPU": "1", **NO_HUB}, num_cpus=2, num_gpus=1, include_dashboard=True
    ) as nodes:
        yield nodes


@pytest.mark.long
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
        assert "trainers that hold a GPU use the CPU" in done.stdout
        assert Counter(result.method for result in load_results(tmp_path / "out")) == {
            "er-pass": 2,
            "mine:Mine": 2,
        }
        assert len({each["environment"]["process"] for each in trainings(tmp_path / "out")}) > 1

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
        in_turn = pairwise(trainings(tmp_path / "out"))
        assert all(one["started"] + one["seconds"] <= other["started"] for one, other in in_turn)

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

    def test_a_request_that_a_fixed_cluster_cannot_meet_is_refused(self, head, tmp_path):
        file = tiny.write_experiment(tmp_path / "e.yaml", resources={"cpus": 3, "wait_seconds": 1})
        done = tiny.keepseg("run", file, "--out", tmp_path, "--address", head.address, env=head.env)
        assert done.returncode == 2
        assert "Waiting for a node with 3 CPU free." in done.stderr
        assert "needs 3 CPU, and no node has that" in done.stderr

    def test_a_machine_that_is_no_node_is_pointed_to_submit(self, head, tmp_path):
        # In a namespace where the head's processes are out of sight, and only its port is not.
        elsewhere = tiny.isolated("--pid", "--fork", "--mount-proc", setup="true")
        file = tiny.write_experiment(tmp_path / "e.yaml")
        arguments = "run", file, "--out", tmp_path, "--address", head.address
        done = tiny.keepseg(*arguments, env=head.env, under=elsewhere)
        assert done.returncode == 2
        assert "not one of that cluster's nodes" in done.stderr
        assert "keepseg submit" in done.stderr

    def test_workers_need_no_hub_for_pretrained_weights(self, head, tmp_path):
        """Its nodes are offline, and have an empty cache."""
        model = {**tiny.MODEL, "encoder": "tu-resnet18", "weights": "imagenet"}
        train = {"epochs": 1, "patience": None, "lr": 1e-12}
        settings = {"order": ["suburb"], "grid": {"seed": [0, 1]}, "method": "finetune"}
        file = tiny.write_experiment(tmp_path / "e.yaml", model=model, train=train, **settings)
        out, env = tmp_path / "out", {k: v for k, v in head.env.items() if k not in NO_HUB}
        done = tiny.keepseg("run", file, "--out", out, "--address", head.address, env=env)
        assert done.returncode == 0, done.stderr
        assert len(list(out.glob("markers/pretrained-*"))) == 1
        published = timm.create_model("resnet18", pretrained=True).conv1.weight
        first, second = out.glob("stages/train-*/*/weights.safetensors")
        for weights in map(load_file, (first, second)):
            assert torch.allclose(weights["encoder.model.conv1.weight"], published, atol=1e-9)

    def test_doctor_describes_each_node(self, head):
        (node,) = json.loads(
            tiny.keepseg("doctor", "--address", head.address, "--json", env=head.env).stdout
        )
        assert (node["cpus"], node["gpus"]) == (2, 1)
        assert node["precision"] in ("fp32", "bf16", "fp16")
        assert node["selection_backend"].startswith("faiss")


def trainings(out):
    return sorted(map(Store(out).finished, tiny.trained(out)), key=lambda marker: marker["started"])


@pytest.mark.usefixtures("cluster")
@pytest.mark.long
def test_three_nodes_on_s3_lose_a_node_and_an_actor(tmp_path):
    gate = Gate(tmp_path)
    settings = {"grid": {"seed": [0, 1]}, **gate.settings}
    domains = [tiny.write_domain(tmp_path / "data" / name, seed) for seed, name in enumerate("abc")]
    undisturbed = run(tiny.experiment(tmp_path, domains=domains, **settings), tmp_path / "local")

    with (
        s3_bucket() as (client, uri),
        Nodes({"KEEPSEG_CACHE": str(tmp_path / "cache")}, num_cpus=0) as nodes,
    ):
        upload(client, tmp_path / "data", tmp_path)
        remote = [{"name": name, "path": uri(f"data/{name}")} for name in "abc"]
        file, out = (
            tiny.write_experiment(tmp_path / "e.yaml", domains=remote, **settings),
            uri("out"),
        )
        for _ in range(2):
            nodes.add(num_cpus=1)

        def two_held(besides=()):
            """The node of each trainer at the gate, by its process, once there are two."""
            if len(held := gate.held().difference(besides)) < 2:
                return None
            found = {entry["process"]: entry["node"] for entry in read_status(out).running}
            return found.keys() == held and found

        with gate:
            arguments = "run", file, "--out", out, "--address", nodes.address
            process = tiny.start(*arguments, env=nodes.env)
            lost, killed = first = tiny.wait_for(two_held, process)
            nodes.remove(first[lost])
            os.kill(killed, signal.SIGKILL)
            joined = nodes.add(num_cpus=1)
            second = tiny.wait_for(lambda: two_held(besides=first), process)
            assert set(second.values()) == {first[killed], joined}
        printed = "".join(process.communicate(timeout=600))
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
