"""The `keepseg` command in a process of its own, with the Ray that it starts."""

import csv
import io
import ipaddress
import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
from PIL import Image

from orchestrator import load_results, run
from orchestrator.status import read_status
from orchestrator.store import Store
from tests import tiny
from tests.gate import Gate

DEEPLAB = {"arch": "deeplabv3plus", "encoder": "tu-test_resnet"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epocs=3", "unknown key 'epocs'. Did you mean 'epochs'?"),
        ("domains.a.path=nowhere", "nowhere does not exist. Set `path`"),
        ("patch.size=30", "cannot take 30 px patches. Use 16 or 32."),
        pytest.param("seed=0", "val0.png", marks=pytest.mark.long),
    ],
)
def test_a_mistake_exits_with_2_before_training(tmp_path, override, message):
    domain = tiny.write_domain(tmp_path / "a", 0)
    Image.fromarray(np.full((64, 64), 7, np.uint8)).save(tmp_path / "a/val/masks/val0.png")
    file = tiny.write_experiment(tmp_path / "e.yaml", domains=[domain], model=DEEPLAB)
    done = tiny.keepseg("run", file, "--out", tmp_path / "out", override)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert tiny.trained(tmp_path / "out") == {}


def test_help_and_a_bad_file_load_no_heavy_library(tmp_path):
    file = tiny.write_experiment(tmp_path / "e.yaml")
    for arguments in (["--help"], ["run", file, "--out", tmp_path, "train.lr=x"]):
        done = tiny.keepseg(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
        assert "typer" in loaded
        assert not loaded & {"torch", "ray", "pyarrow", "rasterio", "matplotlib"}


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("undisturbed"))


@pytest.fixture(scope="module")
def undisturbed(cluster, gate):
    root, settings = gate.folder, {**gate.settings, "method__regularizer": "lwf"}
    file = tiny.write_experiment(root / "e.yaml", grid={"seed": [0, 1]}, **settings)
    return file, root / "out", [result.matrix for result in run(file, root / "out")]


@pytest.mark.long
def test_killed_at_five_moments_it_ends_as_if_never_killed(undisturbed, gate, tmp_path):
    file, _, matrices = undisturbed

    def made(pattern, count=1):
        return lambda: len(list(tmp_path.glob(pattern))) >= count

    finished = {}

    def kill_at(moment):
        """The moment must last, since a fast machine may be past it at the first look."""
        process = tiny.start("run", file, "--out", tmp_path)
        tiny.wait_for(moment, process)
        tiny.kill_tree(process)
        finished.update(tiny.trained(tmp_path) | finished)

    with gate:
        kill_at(made("markers/prepare-*"))
        kill_at(made("stages/train-*/checkpoint"))
        kill_at(made("markers/scan-*"))
    with gate:
        kill_at(lambda: gate.held() and made("stages/train-*/checkpoint")())
    kill_at(made("markers/train-*", 5))
    assert not read_status(tmp_path).active

    done = tiny.keepseg("run", file, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert [result.matrix for result in load_results(tmp_path)] == matrices
    assert finished.items() <= tiny.trained(tmp_path).items()
    assert any(
        Store(tmp_path).finished(key)["environment"]["resumed"] for key in tiny.trained(tmp_path)
    )
    assert not list(tmp_path.glob("stages/*/checkpoint"))


@pytest.mark.usefixtures("cluster")
@pytest.mark.long
def test_a_killed_online_run_resumes_to_the_same_matrix(tmp_path):
    changes = tiny.online(
        method="er+lwf+sim", method__regularizer__every=2, train__steps_per_batch=12
    )
    file = tiny.write_experiment(tmp_path / "e.yaml", **changes, resources__checkpoint_seconds=0)
    out = tmp_path / "killed"
    process = tiny.start("run", file, "--out", out)
    tiny.wait_for(lambda: tiny.trained(out) and any(out.glob("stages/*/checkpoint")), process)
    tiny.kill_tree(process)
    assert run(file, out)[0].matrix == run(file, tmp_path / "whole")[0].matrix


@pytest.mark.long
def test_two_commands_share_one_folder(undisturbed, tmp_path):
    file, _, matrices = undisturbed
    processes = [tiny.start("run", file, "--out", tmp_path) for _ in range(2)]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert [result.matrix for result in load_results(tmp_path)] == matrices
    assert len(list(tmp_path.glob("stages/train-*/*/weights.safetensors"))) == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.long
def test_no_process_outlives_the_command(tmp_path, number):
    file = tiny.write_experiment(tmp_path / "e.yaml", train__epochs=100_000)
    # A shell starts background jobs deaf to Ctrl-C, and the tests may be one.
    process = tiny.start(
        "run",
        file,
        "--out",
        tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def training():
        now = read_status(tmp_path) if (tmp_path / "store.json").exists() else None
        return now and now.seconds_left and any(entry["fraction"] for entry in now.running)

    tiny.wait_for(training, process)
    assert re.search(
        r"1 running.*train suburb.*Time left", tiny.keepseg("status", tmp_path).stdout, re.DOTALL
    )
    assert tiny.keepseg("clean", tmp_path).returncode == 2
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) > 3
    process.send_signal(number)
    process.wait()
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    if number == signal.SIGKILL:  # Ray's two idle agents take a minute to notice that
        for member in family:
            with suppress(psutil.Error):
                if "".join(member.cmdline()[:1]).endswith("Agent"):
                    member.kill()
    tiny.wait_for(lambda: not any(map(tiny.is_alive, family)), seconds=50)
    assert "Traceback" not in process.communicate()[1]


@pytest.mark.parametrize("gpus", [0, pytest.param(2, marks=pytest.mark.long)])
def test_a_local_run_stays_on_loopback(tmp_path, gpus):
    if not shutil.which("strace"):
        tiny.skip_outside_ci("needs strace")
    # In a namespace with loopback alone, so that a broken guard reaches nothing.
    network = "ip link set lo up"
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,listen,sendto",
        "-e",
        "signal=none",
    ]
    under = [*tiny.isolated("--net", setup=network), *trace, "-o", tmp_path / "trace"]
    order = ["suburb"] if gpus else ["suburb", "desert"]
    file = tiny.write_experiment(tmp_path / "e.yaml", order=order, resources__gpus=gpus)
    declared = {"KEEPSEG_PRETEND_GPU": "1", "RAY_OVERRIDE_RESOURCES": '{"GPU": 2, "CPU": 2}'}
    (tmp_path / "selection.py").write_text("raise SystemExit('a module of the user's own')")
    options = {"under": under, "cwd": tmp_path, "env": declared if gpus else {}}
    done = tiny.keepseg("run", file, "--out", tmp_path / "out", **options)
    assert done.returncode == 0, done.stderr
    assert not re.search("Failed to query|leaked|Warning", done.stderr)

    calls = re.findall(
        r'(\w+)\(\d+, .*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"',
        (tmp_path / "trace").read_text(),
    )
    assert {call for call, _ in calls} >= {"bind", "connect"}
    outside = {
        (call, host)
        for call, host in calls
        if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    }
    assert outside == set()


@pytest.mark.long
def test_a_full_disk_is_named_and_leaves_finished_stages_whole(undisturbed, tmp_path):
    file, _, matrices = undisturbed
    small, copy = tmp_path / "small", tmp_path / "copy"
    small.mkdir()
    then_copy = ["sh", "-c", f'"$@"; status=$?; cp -r {small} {copy}; exit $status', "sh"]
    under = [
        *tiny.isolated("--mount", setup=f"mount -t tmpfs -o size=900k tmpfs {small}"),
        *then_copy,
    ]
    done = tiny.keepseg("run", file, "--out", small, under=under)
    assert done.returncode == 1
    assert "No space is left" in done.stderr
    assert "Traceback" not in done.stderr
    assert Store(copy).keys()
    assert [result.matrix for result in run(file, copy)] == matrices


def test_a_finished_folder_through_every_reading_command(undisturbed):
    file, out, matrices = undisturbed
    again = tiny.keepseg("run", file, "--out", out, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert not re.search(r"\| +(ray|torch)$", again.stderr, re.MULTILINE)
    assert re.search(r"gate:Held\+lwf +2 +[\d.]+ ± [\d.]+", again.stdout)

    planned = json.loads(tiny.keepseg("plan", file, "--out", out, "--json").stdout)
    assert (planned["runs"], planned["train_stages"], planned["train_stages_done"]) == (2, 6, 6)
    results = json.loads(tiny.keepseg("results", out, "--json").stdout)
    assert [result["matrix"] for result in results] == matrices
    (row,) = csv.DictReader(io.StringIO(tiny.keepseg("results", out, "--format", "csv").stdout))
    finals = [np.mean(matrix[-1]) for matrix in matrices]
    assert (float(row["final"]), float(row["final_sd"])) == pytest.approx(
        (np.mean(finals), np.std(finals, ddof=1))
    )
    assert "Runs: 2 of 2 done" in tiny.keepseg("status", out).stdout
    assert tiny.keepseg("results", out / "absent").returncode == 2


@pytest.mark.long
def test_python_can_start_a_private_ray_twice_after_importing_it():
    script = (
        "import os, ray\n"
        "from actors.cluster import connect\n"
        "home = os.environ['HOME']\n"
        "for _ in range(2):\n"
        "    with connect():\n"
        "        assert ray.util.get_node_ip_address() == '127.0.0.1'\n"
        "        assert ray.get(ray.remote(lambda: os.environ['HOME']).remote()) == home\n"
        "print(os.environ['HOME'] == home, 'RAY_AUTH_TOKEN' in os.environ)"
    )
    under = tiny.isolated("--net", setup="ip link set lo up")
    done = subprocess.run(
        [*under, sys.executable, "-c", script],
        capture_output=True,
        text=True,
        env=tiny.users_environment(),
        timeout=300,
    )
    assert done.stdout == "True False\n", done.stderr
