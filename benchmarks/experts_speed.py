"""The bytes that an expert adds to U-Net/ResNet-34, and `predict`'s time beside one plain model's.

    python -m benchmarks.experts_speed [--rounds N]

There are four experts, with random weights, for four generated regions. Each time is the least of
its rounds, in which the two models take turns. It prints a Markdown table.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image

from domains.readers.synthetic import LOOKS, draw
from learning.batches.data import Arrays
from learning.experts.descriptors import describe_domain
from learning.experts.expert_set import ExpertSet
from learning.experts.router import Router
from learning.models.network import Network
from learning.settings import Model, ModelSpec
from learning.training.checkpoints import save_tensors
from orchestrator import predict
from orchestrator.store.bundle import Bundle, LearnedDomain, Scoring

CLASSES = ("background", "building")
BLUEPRINT = ModelSpec(model=Model(), bands=3, classes=2, precision="auto")
WORK = {
    "One scene of 512 px": (1, 512),
    "One scene of 3,072 px": (1, 3072),
    "48 scenes of 512 px, from all four": (48, 512),
}


def write_bundles(folder: Path) -> dict[str, Bundle]:
    experts = ExpertSet(Router.empty(3, 64))
    for number, look in enumerate(LOOKS):
        drawn = zip(*(draw(look, f"train{n}", 256, CLASSES) for n in range(32)), strict=True)
        experts.router.add_domain(describe_domain(Arrays(*map(np.stack, drawn)), 64), number, 32)
        experts[number] = Network(BLUEPRINT, torch.device("cpu")).weights()
    domains, bundles = tuple(LearnedDomain(name=look) for look in LOOKS), {}
    for name, tensors, count in (("plain", experts[0], 0), ("experts", experts.tensors(), 4)):
        (folder / name).mkdir()
        bundle = Bundle(
            folder / name, CLASSES, BLUEPRINT, 512, "offline", domains, Scoring(), count
        )
        save_tensors(tensors, bundle.weights)
        bundle.write()
        bundles[name] = bundle
    return bundles


def write_scenes(folder: Path, count: int, side: int) -> Path:
    folder.mkdir()
    for number in range(count):
        image, _ = draw(list(LOOKS)[number % len(LOOKS)], str(number), 512, CLASSES)
        Image.fromarray(np.tile(image, (side // 512, side // 512, 1))).save(
            folder / f"{number}.png"
        )
    return folder


def by_command(model: Path, scenes: Path, out: Path) -> None:
    command = [Path(sys.executable).with_name("keepseg"), "predict", model, scenes, "--out", out]
    subprocess.run(command, check=True, capture_output=True)


def seconds(work: Callable[[Path], object], out: Path) -> float:
    started = time.perf_counter()
    work(out)
    taken = time.perf_counter() - started
    shutil.rmtree(out)
    return taken


def main(rounds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), []
        bundles = write_bundles(folder)
        for title, (count, side) in WORK.items():
            scenes = write_scenes(folder / f"{count}-{side}", count, side)
            for interface, call in (("Command", by_command), ("Python", predict)):
                both = [partial(call, bundle.folder, scenes) for bundle in bundles.values()]
                times = [[seconds(work, folder / "masks") for work in both] for _ in range(rounds)]
                plain, routed = np.min(times, axis=0)
                rows.append(
                    f"{title} | {interface} | {plain:.1f} | {routed:.1f} | {routed / plain:.2f}"
                )
        one, four = (bundle.weights.stat().st_size for bundle in bundles.values())
    print(f"One model takes {one / 1e6:.1f} MB, and a domain adds {(four - one) / 3 / one:.1%}.\n")
    print("| Scenes | From | One model, s | Experts, s | Ratio |\n|---|---|---:|---:|---:|")
    print("".join(f"| {row} |\n" for row in rows))


if __name__ == "__main__":
    typer.run(main)
