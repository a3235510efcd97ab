"""The work that each tool is timed on: generated scenes in PNG files, and experiments on them."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from PIL import Image

from domains.readers.synthetic import draw
from domains.simulators import CITYSCAPES

CLASSES = ["background", "building", "road"]
LOOKS = ["suburb", "desert", "harbour", "farmland", "upland"]

_UNET = {"arch": "unet", "encoder": "resnet18"}
_SMALL = {**_UNET, "options": {"encoder_depth": 3, "decoder_channels": [48, 24, 16]}}
_DEEPLAB = {"arch": "deeplabv3plus", "encoder": "tu-resnet18", "weights": None}
_GRID = {
    "method": ["finetune", "ewc", "lwf", "er", "er-pass"],
    "method.memory.ratio": [0.1, 0.3, 0.5],
    "seed": [0, 1],
}
# Enough that each single run takes Avalanche five minutes on two cores.
_PATCHES = {"finetune": 688, "er": 416, "ewc": 496, "lwf": 568}
ROWS = [*_PATCHES, "online", "grid", "fifth"]

GPU_MODELS = {
    "unet": {"arch": "unet", "encoder": "resnet34"},
    "deeplab": {"arch": "deeplabv3plus", "encoder": "resnet50", "weights": None},
}
GPU_ROWS = [
    *(f"{model}-{way}" for model in GPU_MODELS for way in ("finetune", "er-pass", "ewc", "lwf")),
    *("online", "grid", "unet-er"),
]


def experiment(
    row: str, data: Path, length: float, precision: str, patches: int | None = None
) -> dict[str, Any]:
    """One of `ROWS`. `length` scales the epochs, or online the frames."""
    if row == "online":
        domains = _domains(data, 3, 128, 4 * round(100 * length))
        return _document(domains, 128, _DEEPLAB, _online(4), _single("finetune"), precision)
    if row in ("grid", "fifth"):
        domains = _domains(data, 5 if row == "fifth" else 4, 64, patches or 160)
        return _document(domains, 64, _SMALL, _offline(3 * length), _GRID, precision)
    domains = _domains(data, 3, 128, patches or _PATCHES[row])
    return _document(domains, 128, _UNET, _offline(4 * length), _single(row), precision)


def gpu_experiment(
    row: str, data: Path, length: float, precision: str, side: int, patches: int | None
) -> dict[str, Any]:
    """One of `GPU_ROWS`. `patches` replaces a domain's usual count, for a rehearsal."""
    if row == "grid":
        return experiment(row, data, length, precision, patches)
    if row == "online":
        domains = _domains(data, 3, side + 64, patches or 8 * max(1, round(64 * length)))
        height = round(side * 1.125)  # keepseg's default, written out for the peers
        grid = {
            **_single("finetune+sim"),
            "method.simulator.frame": [[height, height * 4 // 3]],
            "method.simulator.classes": [{c: CLASSES[0] for c in CITYSCAPES if c not in CLASSES}],
        }
        train = {**_online(8), "augment": ["crop", "flips"]}
        return _document(domains, side, GPU_MODELS["deeplab"], train, grid, precision)
    model, method = row.split("-", 1)
    domains, train = _domains(data, 3, side, patches or 256), _offline(31 * length)
    return _document(domains, side, GPU_MODELS[model], train, _single(method), precision)


def write_domain(data: Path, look: str, side: int, patches: int) -> dict[str, str]:
    """Each scene is one patch, so that no tool has to cut them. A whole folder is reused."""
    folder = data / f"{look}-{side}-{patches}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("fork")) as pool:
            for split, count in {"train": patches, "val": 1, "test": 32}.items():
                list(pool.map(partial(_write_scene, draft / split, look, side), range(count)))
        draft.rename(folder)
    return {"name": look, "path": str(folder)}


def _write_scene(split: Path, look: str, side: int, number: int) -> None:
    name = f"{split.name}{number}"
    for kind, pixels in zip(("images", "masks"), draw(look, name, side, CLASSES), strict=True):
        (split / kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(split / kind / f"{name}.png")


def _domains(data: Path, count: int, side: int, patches: int) -> list[dict[str, str]]:
    return [write_domain(data, look, side, patches) for look in LOOKS[:count]]


def _offline(epochs: float) -> dict[str, Any]:
    return {"epochs": max(1, round(epochs)), "patience": None, "batch_size": 8, "lr": 1e-3}


def _online(batch_size: int) -> dict[str, Any]:
    return {"steps_per_batch": 4, "batch_size": batch_size, "lr": 0.007}


def _single(method: str) -> dict[str, list]:
    memory = {"method.memory.ratio": [0.5]} if method in ("er", "er-pass") else {}
    return {"method": [method], **memory, "seed": [0]}


def _document(
    domains: list, side: int, model: dict, train: dict, grid: dict, precision: str
) -> dict[str, Any]:
    return {
        "classes": CLASSES,
        "domains": domains,
        "setting": "offline" if "epochs" in train else "online",
        "patch": {"size": side},
        "model": model,
        "train": {"augment": ["flips"], **train, "precision": precision},
        "grid": grid,
    }
