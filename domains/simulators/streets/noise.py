"""Fractal noise: the grain of every surface, and the shape of clouds and crowns."""

from functools import cache
from random import Random

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

SIZE = 512


@cache
def field(smoothness: float) -> Floats:
    """A seamless square of unit variance, whose amplitude falls as frequency ** -smoothness."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE))
    # Without the longest waves, any window of the field has about the same mean and variance.
    amplitude = np.maximum(frequency, 1 / 64) ** -smoothness
    white = np.random.default_rng(round(100 * smoothness)).standard_normal((SIZE, SIZE))
    noise = np.fft.irfft2(np.fft.rfft2(white) * amplitude)
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def window(rng: Random, smoothness: float, size: int) -> Floats:
    """A random square of the field."""
    top, left = rng.randrange(SIZE - size), rng.randrange(SIZE - size)
    return field(smoothness)[top : top + size, left : left + size]


def sample(rng: Random, smoothness: float, u: Floats, v: Floats) -> Floats:
    """The field at (u, v) from a random origin. Its largest features are some 30 units across."""
    column = (u.astype(np.int32) + rng.randrange(SIZE)) & (SIZE - 1)
    row = (v.astype(np.int32) + rng.randrange(SIZE)) & (SIZE - 1)
    return field(smoothness).take(row * SIZE + column)
