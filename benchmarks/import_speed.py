"""An imported model beside the original. Prints the table in docs/speed.md.

    python -m benchmarks.import_speed [--sides 256 1024] [--rounds 3]

The model is torchvision's DeepLabV3 on ResNet-50. Each time is the least of its rounds.
"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.models.segmentation import deeplabv3_resnet50

from benchmarks.measuring import KEEPSEG, measure
from orchestrator import Predictor

FILE = "classes: [a, b, c]\nmodel: {arch: 'team:build', mean: 0, std: 1}\n"
MODULE = """
from torchvision.models.segmentation import deeplabv3_resnet50
def build(in_channels, classes):
    return deeplabv3_resnet50(num_classes=classes, weights_backbone=None)
"""


@torch.inference_mode()
def original(model: torch.nn.Module, image: np.ndarray) -> np.ndarray:
    pixels = torch.from_numpy(image).permute(2, 0, 1)[None].contiguous() / 255
    return model(pixels)["out"][0].argmax(0).numpy()


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", type=int, default=[256, 1024])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    model = deeplabv3_resnet50(num_classes=3, weights_backbone=None).eval()
    torch.save(model.state_dict(), folder / "w.pt")
    (folder / "team.py").write_text(MODULE)
    (folder / "model.yaml").write_text(FILE)
    command = [
        KEEPSEG,
        "import",
        folder / "model.yaml",
        folder / "w.pt",
        "--out",
        folder / "bundle",
    ]
    print(f"`keepseg import` took {measure(command, memory=False).seconds:.0f} s.\n")

    load = partial(Predictor, folder / "bundle", modules=folder)
    tools = [partial(original, model), load(), load(precision="auto")]
    print('| Side | The original, s | `Predictor`, s | With `precision="auto"`, s |')
    print("|---|---:|---:|---:|")
    for side in given.sides:
        image = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
        times = (
            timeit.repeat(partial(tool, image), number=1, repeat=given.rounds) for tool in tools
        )
        print(f"| {side} | {' | '.join(f'{min(each):.2f}' for each in times)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
