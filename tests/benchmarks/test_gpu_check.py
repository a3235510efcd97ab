"""`make gpu-check`, on whatever this machine has."""

import re
import subprocess

import pytest
import torch

from benchmarks.gpu_check.__main__ import STEPS
from tests import tiny
from tests.shared import ROOT


def check(*variables):
    command, env = ["make", "gpu-check", *variables], tiny.users_environment()
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.mark.long
def test_its_steps_pass_on_a_cpu():
    """But for two slow ones, which on a CPU repeat the tests of the command and of searches."""
    done = check("DEVICE=cpu", "OPTIONS=--skip search 'kill and resume'")
    assert done.returncode == 0, done.stdout + done.stderr
    steps = set(re.findall(r"^  (\w+).* ok *$", done.stdout, re.MULTILINE))
    assert steps == {step.split()[0] for step in STEPS} - {"search", "kill"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.long
def test_it_does_not_pass_without_a_gpu():
    done = check()
    assert done.returncode
    assert "a GPU that torch" in done.stderr
    assert "Traceback" not in done.stderr
