"""What the peers have in common. They read the experiment that keepseg does, as JSON."""

import itertools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from torch import Tensor, nn

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

Experiment = dict[str, Any]
Batches = Iterable[list[Tensor]]
Forward = Callable[[Tensor], Tensor]


class Run(NamedTuple):
    method: str
    ratio: float
    seed: int


def read_experiment(path: str) -> tuple[Experiment, list[Run]]:
    experiment = json.loads(Path(path).read_text())
    grid = experiment["grid"]
    runs = [
        Run(method, ratio, seed)
        for method, seed in itertools.product(grid["method"], grid["seed"])
        for ratio in (grid["method.memory.ratio"] if method in ("er", "er-pass") else [0])
    ]
    return experiment, runs


def files_of(domain: dict[str, str], split: str) -> list[Path]:
    return sorted(Path(domain["path"], split, "images").iterdir())


def read(file: Path) -> tuple[Tensor, Tensor]:
    image, mask = (np.array(Image.open(p)) for p in (file, file.parents[1] / "masks" / file.name))
    return torch.from_numpy(image).permute(2, 0, 1), torch.from_numpy(mask)


def standardise(images: Tensor) -> Tensor:
    return (images / 255 - MEAN) / DEVIATION


class Files(torch.utils.data.Dataset):
    def __init__(self, files: list[Path], flips: bool = False) -> None:
        self.files, self.flips = files, flips

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, mask = read(self.files[index])
        if self.flips and torch.rand(()) < 0.5:
            image, mask = image.flip(-1), mask.flip(-1)
        return standardise(image), mask.long()


def new_model(experiment: Experiment, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model, classes = experiment["model"], len(experiment["classes"])
    options = model.get("options", {})
    return smp.create_model(model["arch"], model["encoder"], None, classes=classes, **options)


def new_optimizer(model: nn.Module, experiment: Experiment, tuned: bool) -> torch.optim.Optimizer:
    lr = experiment["train"]["lr"]
    if experiment["setting"] == "online":
        return torch.optim.SGD(
            model.parameters(), lr, 0.9, weight_decay=1e-4, nesterov=True, fused=tuned or None
        )
    return torch.optim.NAdam(model.parameters(), lr)  # on a CPU, foreach=True is slower


def confusions(logits: Tensor, masks: Tensor) -> Tensor:
    classes = logits.shape[1]
    cells = (masks * classes + logits.argmax(1)).flatten(1)
    counts = [torch.bincount(row, minlength=classes**2) for row in cells]
    return torch.stack(counts).view(-1, classes, classes)


def mean_iou(counts: Tensor) -> Tensor:
    hits = counts.diagonal(dim1=-2, dim2=-1)
    return (hits / (counts.sum(-1) + counts.sum(-2) - hits)).nanmean(-1)


@torch.no_grad()
def evaluate(forward: Forward, batches: Batches) -> float:
    counts = [confusions(forward(images), masks).sum(0) for images, masks in batches]
    return 100 * mean_iou(torch.stack(counts).sum(0)).item()


@torch.no_grad()
def er_pass(model: nn.Module, forward: Forward, batches: Batches, budget: int) -> list[int]:
    features: list[Tensor] = []
    with model.encoder.register_forward_hook(
        lambda module, given, maps: features.append(maps[-1].float().mean((2, 3)))
    ):
        scores = torch.cat([mean_iou(confusions(forward(x), y)) for x, y in batches])
    z = nn.functional.normalize(torch.cat(features))
    rest, picks = z.sum(0), []
    for _ in range(budget):
        gains = (z @ rest) * (scores if picks else 1)
        gains[picks] = -torch.inf
        picks.append(int(gains.argmax()))
        rest -= z[picks[-1]]
    return picks


def report(run: Run, steps: int, scores: list[float]) -> None:
    print(json.dumps({**run._asdict(), "steps": steps, "final": np.mean(scores)}), flush=True)
