"""The work that each tool is timed on: generated scenes in PNG files, and experiments on them."""

from pathlib import Path
from typing import Any

from PIL import Image

from domains.synthetic import draw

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


def experiment(row: str, data: Path, length: float, precision: str) -> dict[str, Any]:
    """`length` scales the epochs, or online the frames."""
    epochs = max(1, round((4 if row in _PATCHES else 3) * length))
    train = {"epochs": epochs, "patience": None, "batch_size": 8, "lr": 1e-3}
    grid = {"method": [row], "method.memory.ratio": [0.5], "seed": [0]}
    model, side, domains, patches = _UNET, 128, 3, _PATCHES.get(row, 0)
    if row == "online":
        train = {"steps_per_batch": 4, "batch_size": 4, "lr": 0.007}
        grid, model = {"method": ["finetune"], "seed": [0]}, _DEEPLAB
        patches = 4 * round(100 * length)
    elif row in ("grid", "fifth"):
        grid, model, side, domains, patches = _GRID, _SMALL, 64, 5 if row == "fifth" else 4, 160
    return {
        "classes": CLASSES,
        "domains": [write_domain(data, look, side, patches) for look in LOOKS[:domains]],
        "setting": "online" if row == "online" else "offline",
        "patch": {"size": side},
        "model": model,
        "train": {**train, "augment": ["flips"], "precision": precision},
        "grid": grid,
        "resources": {"gpus": 0},  # the peers train on the CPU
    }


def write_domain(data: Path, look: str, side: int, patches: int) -> dict[str, str]:
    """Each scene is one patch, so that no tool has to cut them."""
    folder = data / f"{look}-{side}-{patches}"
    if not folder.exists():
        for split, count in {"train": patches, "val": 1, "test": 32}.items():
            for number in range(count):
                scene = draw(look, f"{split}{number}", side, CLASSES)
                for kind, pixels in zip(("images", "masks"), scene, strict=True):
                    (folder / split / kind).mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels).save(folder / split / kind / f"{split}{number}.png")
    return {"name": look, "path": str(folder)}
