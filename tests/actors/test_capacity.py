import math

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray

from actors import crew
from actors.capacity import Machines, Shape, choose_shape
from actors.selector import Selector
from domains.errors import InputError
from selection import pick
from selection.pool import pool_table

LAPTOP = [Machines(8, 0)]
CLOUD = [Machines(0, 0), Machines(32, 4, count=math.inf)]


@pytest.mark.parametrize(
    ("cpus", "gpus", "runs", "machines", "expected"),
    [
        (None, None, 1, LAPTOP, Shape(8, 0)),
        (None, None, 3, LAPTOP, Shape(2, 0)),
        (None, None, 50, LAPTOP, Shape(1, 0)),
        (None, None, 1, [Machines(4, 0), Machines(8, 0)], Shape(4, 0)),
        (None, None, 1, CLOUD, Shape(8, 1)),
        (None, 0.25, 1, CLOUD, Shape(2, 0.25)),
        (3, 0, 1, CLOUD, Shape(3, 0)),
    ],
)
def test_trainers_fill_the_cluster_by_default(cpus, gpus, runs, machines, expected):
    assert choose_shape(cpus, gpus, runs, machines) == expected


def test_a_share_of_a_gpu_does_not_span_two():
    assert Shape(1, 0.4).room_on([Machines(16, 2), Machines(8, 0)]) == 4
    assert Shape(8, 1).room_on(CLOUD) == math.inf


def test_a_gpu_that_no_node_has_is_refused():
    with pytest.raises(InputError, match="needs 1 CPU and 1 GPU, and no node has that"):
        choose_shape(None, 1, 1, LAPTOP)


@pytest.mark.usefixtures("cluster")
def test_an_idle_trainer_is_released(monkeypatch):
    trainers = crew.trainers(Shape(1, 0), runs=1)
    trainers.staff(1)
    (member,) = trainers.members
    trainers.greet(member)
    trainers.staff(0)
    assert trainers.idle == [member]
    monkeypatch.setattr(crew, "IDLE_SECONDS", 0)
    trainers.staff(0)
    assert trainers.members == []


@pytest.mark.usefixtures("cluster")
def test_the_selector_takes_chunks_from_the_object_store_and_from_parquet(tmp_path):
    rng = np.random.default_rng(0)
    features, scores = rng.random((90, 8), np.float32), rng.random(90)
    first, second = (
        pool_table(rows, features[rows], scores[rows]) for rows in np.split(np.arange(90), [50])
    )
    pq.write_table(second, tmp_path / "second.parquet")
    picks = ray.get(
        Selector.remote().pick.remote([ray.put(first), tmp_path / "second.parquet"], 40)
    )
    expected = pick(features, scores, 40)
    assert picks.indices.tolist() == expected.indices.tolist()
    assert (picks.intra.tolist(), picks.inter.tolist()) == (
        expected.intra.tolist(),
        expected.inter.tolist(),
    )
