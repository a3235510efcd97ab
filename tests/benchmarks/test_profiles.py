import pytest
import torch

from benchmarks.training.profiles import GROUPS, step
from benchmarks.training.work import experiment


def test_a_steps_profile_finds_its_convolutions(tmp_path):
    document = experiment("grid", tmp_path, 1, "fp32", patches=1) | {"patch": {"size": 16}}
    cells = step(document, torch.get_num_threads())
    shares = [int(cells[group].removesuffix("%")) for group in set(GROUPS.values())]
    assert sum(shares) == pytest.approx(100, abs=3)
    assert cells["Convolutions"] != "0%"
