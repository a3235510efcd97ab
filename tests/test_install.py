"""The distribution, installed away from the checkout."""

import os
import site
import subprocess
import sys

import pytest

from orchestrator import load_results
from tests import tiny
from tests.shared import ROOT

SHORT = ["train.epochs=1", "patch.limit=8", "order=[suburb, desert]"]


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_the_demo_runs_once_installed(source, tmp_path):
    """With this environment's libraries, less FAISS, and without the checkout."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for entry in os.scandir(site.getsitepackages()[0]):
        if "faiss" not in entry.name and "keepseg" not in entry.name:
            (libraries / entry.name).symlink_to(entry.path)
    (packages / "libraries.pth").write_text(str(libraries))

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run(
        [tmp_path / "env/bin/python", "-m", "pip", "install", "--no-deps", requirement], check=True
    )

    demo = [tmp_path / "env/bin/keepseg", "demo", *SHORT]
    done = subprocess.run(
        demo, cwd=tmp_path, env=tiny.users_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    finetune, er_pass, experts = load_results(tmp_path / "runs/demo")
    assert experts.routing
    assert (finetune.method, er_pass.environment["selection_backend"][:5]) == ("finetune", "torch")
    assert (tmp_path / "runs/demo/report.html").exists()
