"""The encoder, patches and schedule that `init` proposes, for some data on this machine."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from domains.inspection.survey import Survey
from domains.patches.grid import count_patches

_FEW_PATCHES = 256  # below which a domain's patches overlap by half
_PATCHES_A_CORE = 400
_EPOCHS = (4, 60)
_LARGE_GIB = 11  # that hold U-Net/ResNet-34's steps on 16 patches of 512 px


class Machine(NamedTuple):
    """Its cores, and its first GPU's GiB, or 0."""

    cores: int
    gpu_gib: float

    @classmethod
    def here(cls) -> "Machine":
        """This one. The driver is asked, since torch is slow to load."""
        query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        gib = 0.0
        with suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
            gib = float(subprocess.check_output(query, text=True, timeout=20).split()[0]) / 1024
        return cls(os.cpu_count() or 1, gib)


@dataclass(frozen=True)
class Advice:
    """Settings for a first run."""

    encoder: str
    size: int
    strides: list[int | None]
    """For each domain, if its patches should overlap."""
    limit: int | None
    """The most training patches of a domain, if any has more."""
    batch_size: int
    epochs: int
    warmup: int


def advise(surveys: Sequence[Survey], machine: Machine) -> Advice:
    """Choose so that the typical domain gets some thousand steps on a GPU, or hundreds on a CPU."""
    gpu, side = machine.gpu_gib > 0, min(found.short_side for found in surveys)
    largest = 512 if machine.gpu_gib >= _LARGE_GIB else 256 if gpu else 128
    size = min(largest, max(64, side // 32 * 32))
    apart = [count_patches(found.shapes, size, size) for found in surveys]
    counts = [
        count if count >= _FEW_PATCHES else count_patches(found.shapes, size, size // 2)
        for found, count in zip(surveys, apart, strict=True)
    ]
    strides = [size // 2 if count > few else None for count, few in zip(counts, apart, strict=True)]
    room = _PATCHES_A_CORE * machine.cores
    limit = room if not gpu and max(counts) > room else None
    usual = median(min(count, limit or count) for count in counts)
    batch_size = 16 if gpu and usual >= 4 * _FEW_PATCHES else 8
    steps = max(1, usual / batch_size)
    epochs = min(max(round((3000 if gpu else 400) / steps), _EPOCHS[0]), _EPOCHS[1])
    encoder = "tu-resnet34" if gpu else "tu-resnet18"
    return Advice(encoder, size, strides, limit, batch_size, epochs, round(epochs * steps / 20))
