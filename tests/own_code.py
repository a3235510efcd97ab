"""A team's own models, losses and datasets. Nothing here knows of keepseg."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def _block(inputs, outputs, stride):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Net(nn.Module):
    """Gives logits at half the resolution, wrapped as `returns` says."""

    def __init__(self, in_channels, classes, returns="dict", width=8):
        super().__init__()
        self.backbone = nn.Sequential(_block(in_channels, 6, 1), _block(6, width, 2))
        self.head = nn.Sequential(_block(width, 4, 1), nn.Conv2d(4, classes, 1))
        self.returns = returns

    def forward(self, images):
        maps = self.backbone(images)
        logits = self.head(maps)
        if self.returns == "view":
            logits = logits + maps.view(len(maps), -1).mean(1)[:, None, None, None]
        return {
            "dict": {"aux": maps, "out": logits},
            "object": SimpleNamespace(logits=logits),
            "tuple": (logits, maps),
            "sigmoid": logits.sigmoid().squeeze(1),
            "nothing": {"a": logits, "b": maps},
        }.get(self.returns, logits)


class UNet(nn.Module):
    """Has no layer called an encoder, and takes only multiples of 4."""

    def __init__(self, in_channels, classes):
        super().__init__()
        self.one, self.two = _block(in_channels, 4, 1), _block(4, 8, 1)
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 16, 1))
        self.out = nn.Conv2d(12, classes, 1)

    def forward(self, images):
        fine = self.one(images)
        coarse = self.two(functional.max_pool2d(fine, 4))
        coarse = coarse * self.pooled(coarse)[:, :8].sigmoid()
        return self.out(torch.cat([fine, functional.interpolate(coarse, scale_factor=4)], 1))


class Temporal(nn.Module):
    """Takes its bands as moments in time."""

    def __init__(self, in_channels, classes):
        super().__init__()
        self.mix = nn.Conv3d(1, classes, (in_channels, 1, 1))

    def forward(self, images):
        return self.mix(images[:, None])[:, :, 0]


def masks_of(model, images, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    """What the team's own script predicts for N×H×W×bands images."""
    pixels = torch.tensor((images / 255 - np.array(mean)) / np.array(std)).float()
    output = model.eval()(pixels.permute(0, 3, 1, 2))
    logits = output["out"] if isinstance(output, dict) else getattr(output, "logits", output)
    logits = functional.interpolate(logits, images.shape[1:3], mode="bilinear")
    return (logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(1)).byte().numpy()


class Squared(nn.Module):
    """Knows nothing of ignored pixels."""

    def forward(self, logits, labels):
        return (logits[:, 0].sigmoid() - labels).square().mean()


class Squares(torch.utils.data.Dataset):
    """Pairs as torchvision's transforms leave them: float bands×H×W, and long H×W."""

    def __init__(self, split, variant="0"):
        self.first = {"train": 0, "val": 100, "test": 200}[split] + 1000 * int(variant)
        self.count, self.ground = 8 if split == "train" else 2, 30 + 50 * int(variant)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        rng = np.random.default_rng(self.first + index)
        mask = np.kron(rng.random((4, 4)) < 0.4, np.ones((8, 8), int))
        image = self.ground + rng.integers(0, 40, (3, 32, 32)) + 80 * mask
        return torch.tensor(image / 255).float(), torch.tensor(mask)
