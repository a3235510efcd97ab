"""The trainer actor, which holds a GPU, a share of one, or CPU cores."""

import ray

from actors.worker import Worker


@ray.remote(concurrency_groups={"watch": 1})  # type: ignore[call-overload]
class Trainer(Worker):
    """Imports torch once, and keeps its model and its simulators from one stage to the next."""
