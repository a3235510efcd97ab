"""What `init` writes for some data on some machine, and what `plan` says it will take."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from domains.inspection.survey import Survey
from domains.settings import Domain
from orchestrator import Experiment
from orchestrator.experiment.advice import Machine, advise
from orchestrator.experiment.document import parse
from orchestrator.experiment.template import template_text
from orchestrator.planning import estimate
from orchestrator.planning.planner import Planner
from tests import tiny


def survey(scenes, side, name="a"):
    counts, domain = {"train": scenes, "test": 1}, Domain(name=name, path=Path(name))
    return Survey(domain, counts, side, [(side, side)] * scenes, values={"0": 1, "1": 1})


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (Machine(2, 0), ("tu-resnet18", 128, [None, 64], 800, 8, 8)),
        (Machine(8, 8), ("tu-resnet34", 256, [None, 128], None, 8, 30)),
        (Machine(8, 80), ("tu-resnet34", 512, [None, None], None, 8, 60)),
    ],
)
def test_the_advice_fits_the_machine(machine, expected):
    advice = advise([survey(100, 1024), survey(1, 512, "b")], machine)
    assert tuple(vars(advice).values())[:-1] == expected


@given(st.integers(1, 300), st.integers(8, 2000), st.integers(1, 64), st.sampled_from([0, 6, 40]))
def test_any_file_that_it_writes_is_valid(scenes, side, cores, gpu_gib):
    text = template_text([survey(scenes, side)], Path("e.yaml"), Machine(cores, gpu_gib))
    config = Experiment(parse(text, "")).config
    assert config.model.weights == "imagenet"
    assert config.patch.size % 32 == 0
    assert config.patch.size <= max(64, side)


def test_an_estimate_counts_the_patches_that_each_stage_will_see(monkeypatch, tmp_path):
    monkeypatch.setenv("KEEPSEG_CACHE", str(tmp_path))
    import torch  # noqa: F401  (without it, the timing is done in a process of its own)

    monkeypatch.setattr(estimate, "_seconds_a_patch", lambda stage, gpu: 0.5)
    experiment = tiny.experiment(method="er-pass")
    trainings = Planner(experiment).plan(experiment.config).trainings
    assert estimate.estimate(trainings, False) == 10 + 0.5 * 2 * (16 + 24 + 28)
    assert estimate.estimate([], False) == 0
