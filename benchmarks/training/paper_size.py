"""keepseg's offline loop beside a plain script's, at the paper's size on a GPU. Needs no Ray.

    python -m benchmarks.training.paper_size [--patches 800] [--side 512] [--device cuda]

Each takes a first epoch, in which cuDNN chooses its kernels, and is timed on the next. The script
decodes PNG files on every core. keepseg holds them decoded, as its patch store would.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from benchmarks.training.peers import shared
from benchmarks.training.work import CLASSES, write_domain
from learning.data import Arrays, Dice
from learning.memories import Merged
from learning.network import Network
from learning.offline import train_offline
from learning.settings import Blueprint, Model, Train
from learning.step import Learner

BATCH = 8
MODELS = [Model(arch="unet"), Model(arch="deeplabv3plus")]
NO_CHECKPOINTS = SimpleNamespace(due=lambda: False, read=lambda: None)


def plain_epoch(model: Model, files: list[Path], device: torch.device) -> Callable[[], object]:
    module = shared.new_model({"model": model.model_dump(), "classes": CLASSES}, 0).to(device)
    optimizer = torch.optim.NAdam(module.parameters(), 2e-4)
    loader = torch.utils.data.DataLoader(
        shared.Files(files, flips=True),
        BATCH,
        shuffle=True,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=device.type == "cuda",
        persistent_workers=True,
    )

    def epoch() -> float:
        for images, masks in loader:
            loss = torch.nn.functional.cross_entropy(module(images.to(device)), masks.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def our_epoch(model: Model, files: list[Path], device: torch.device) -> Callable[[], object]:
    pairs = [(file, file.parents[1] / "masks" / file.name) for file in files]
    data = Arrays(*(np.stack([Image.open(p) for p in part]) for part in zip(*pairs, strict=True)))
    blueprint = Blueprint(model=model, bands=3, classes=len(CLASSES), precision="auto")
    return partial(
        train_offline,
        Learner(Network(blueprint, device), Train(epochs=1, augment=["flips"])),
        data,
        partial(Merged().epoch, np.arange(len(data)), np.arange(0), BATCH),
        size=data.masks.shape[1],
        validation=[],
        simulated=None,
        dice=Dice(0, 1),
        checkpoints=NO_CHECKPOINTS,
        observe=lambda *_: None,
        progress=lambda *_: None,
    )


def seconds(epoch: Callable[[], object]) -> float:
    """Both kinds of epoch end by reading a loss, which waits for the device."""
    started = time.perf_counter()
    epoch()
    return time.perf_counter() - started


def kernel_seconds(epoch: Callable[[], object]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        epoch()
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=800)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--device", type=torch.device, default="cuda")
    given = parser.parse_args()
    files = shared.files_of(write_domain(scratch, "suburb", given.side, given.patches), "train")
    torch.backends.cudnn.benchmark = True

    print("| Model | Plain, s | keepseg, s | Ratio | GPU busy |\n|---|---:|---:|---:|---:|")
    for model in MODELS:
        times = []
        for make in (plain_epoch, our_epoch):
            epoch = make(model, files, given.device)
            epoch()
            times.append(seconds(epoch))
        plain, ours = times
        busy = f"{kernel_seconds(epoch) / ours:.0%}" if given.device.type == "cuda" else ""
        name = f"{model.arch}/{model.encoder}"
        print(f"| {name} | {plain:.1f} | {ours:.1f} | {plain / ours:.2f} | {busy} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
