"""Timing a few training steps, for an estimate."""

import time

import numpy as np
import torch

from learning.batches.data import Batch
from learning.models.network import Network
from learning.settings import ModelSpec, Train
from learning.training.step import Learner

_SECONDS, _MOST_STEPS = 1.0, 16
# A CPU's time grows with the pixels, so a small batch of small patches stands for a large one.
_CPU_SIDE, _CPU_PIXELS = 128, 2**16


def seconds_a_patch(spec: ModelSpec, train: Train, size: int, gpu: bool) -> float:
    """The time of the fastest of some steps on this machine, for each patch of its batch."""
    device = torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")
    count, side, seconds = train.batch_size, size, list[float]()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        network = Network(spec, device)
        if device.type == "cpu":
            if not spec.side:
                side = min(size, _CPU_SIDE + -_CPU_SIDE % network.side_multiple)
            count = min(count, max(2, _CPU_PIXELS // side**2))
        learner, rng = Learner(network, train), np.random.default_rng(0)
        images = rng.integers(256, size=(count, side, side, spec.bands), dtype=np.uint8)
        batch = Batch(images, (images[..., 0] % spec.classes).astype(np.uint8))
        while sum(seconds[1:]) < _SECONDS and len(seconds) < _MOST_STEPS:
            started = time.perf_counter()
            learner.step([learner.prepare(batch, rng)])
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
    return min(seconds) / count * (size / side) ** 2
