import os
from contextlib import closing
from typing import NamedTuple

from actors import pool
from actors.capacity import Shape
from orchestrator.deploy.spreading import _work_through
from orchestrator.execution.waiting import NodeWatch


def test_a_lost_worker_costs_one_retry(cluster, tmp_path):
    class Scene(NamedTuple):
        pixels: int

    class Fragile:
        task = Scene(5)

        def __call__(self, worker):
            if not (tmp_path / "tried").exists():
                (tmp_path / "tried").touch()
                os._exit(1)

    done = []
    with closing(pool.Trainers(Shape(1, 0), 1)) as workers:
        assert _work_through(workers, [Fragile()], done.append, NodeWatch(Shape(1, 0), 60)) == [
            None
        ]
    assert done == [5]
