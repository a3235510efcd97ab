"""The plain U-Net (Ronneberger, Fischer and Brox, 2015), as ER-PASS uses it.

Five levels of two 3×3 convolutions, 64, 128, 256, 512 and 512 wide. Max pooling leads down, 2×2
up-convolutions lead back, and each level has a skip, the one at full size included. The last level
is 512 wide, as ER-PASS's features are. Convolutions are padded, and each has batch norm.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

_WIDTHS = (1, 2, 4, 8, 8)


class PlainUNet(nn.Module):
    """A U-Net with `classes` output channels. `width` is the first level's channel count."""

    requires_divisible_input_shape = True

    def __init__(self, in_channels: int, classes: int, width: int = 64) -> None:
        super().__init__()
        if not isinstance(width, int) or width < 1:
            raise ValueError("width must be a whole number above 0")
        widths = [width * factor for factor in _WIDTHS]
        self.encoder = _Encoder([in_channels, *widths])
        self.decoder = nn.ModuleList(_Up(*pair) for pair in pairwise(reversed(widths)))
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Compute N×classes×H×W logits from N×bands×H×W images, with sides divisible by 16."""
        *skips, maps = self.encoder(images)
        for up, skip in zip(self.decoder, reversed(skips), strict=True):
            maps = up(maps, skip)
        return self.head(maps)


class _Encoder(nn.Module):
    """Gives each level's maps, the finest first, as smp's encoders do."""

    output_stride = 2 ** (len(_WIDTHS) - 1)

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.out_channels = channels[1:]
        self.levels = nn.ModuleList(_two_convolutions(*pair) for pair in pairwise(channels))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        for level in self.levels:
            maps.append(level(nn.functional.max_pool2d(maps[-1], 2) if maps else images))
        return maps


class _Up(nn.Module):
    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(coarse, fine, 2, stride=2)
        self.merge = _two_convolutions(2 * fine, fine)

    def forward(self, maps: Tensor, skip: Tensor) -> Tensor:
        return self.merge(torch.cat([skip, self.enlarge(maps)], dim=1))


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)
