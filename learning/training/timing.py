"""Timing a few training steps, for an estimate."""

import time

import numpy as np
import torch

from learning.batches.data import Batch
from learning.models.network import Network
from learning.settings import ModelSpec, Train
from learning.training.step import Learner

_SECONDS, _MOST_STEPS = 1.0, 16
_CPU_PIXELS = 2**18  # in a batch, past which a CPU gains nothing from more patches


def seconds_a_patch(spec: ModelSpec, train: Train, size: int, gpu: bool) -> float:
    """The time of the fastest of some steps on this machine, for each patch of its batch."""
    device = torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")
    count = train.batch_size
    if device.type == "cpu":
        count = min(count, max(2, _CPU_PIXELS // size**2))
    rng, seconds = np.random.default_rng(0), list[float]()
    images = rng.integers(256, size=(count, size, size, spec.bands), dtype=np.uint8)
    batch = Batch(images, (images[..., 0] % spec.classes).astype(np.uint8))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        learner = Learner(Network(spec, device), train)
        while sum(seconds[1:]) < _SECONDS and len(seconds) < _MOST_STEPS:
            started = time.perf_counter()
            learner.step([learner.prepare(batch, rng)])
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
    return min(seconds) / count
