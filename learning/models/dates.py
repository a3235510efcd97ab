"""One encoder for both dates of a pair. Hooks do it, so that its weights keep their names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def share_encoder[M: nn.Module](module: M) -> M:
    """Make a model that was built for one date's bands take two dates', the earlier first."""
    encoder: Any = module.encoder
    module.comparison = comparison = Comparison(encoder.out_channels)
    encoder.register_forward_pre_hook(_date_by_date)
    encoder.register_forward_hook(comparison.hook)
    return module


class Comparison(nn.Module):
    """At each level, the absolute difference of the dates' maps, plus a learned mix of the two.

    The mix starts at zero. With the difference alone, a model could not tell built from demolished.
    """

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        mixes = {str(n): nn.Conv2d(2 * c, c, 1, bias=False) for n, c in enumerate(channels) if c}
        self.mixes = nn.ModuleDict(mixes)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def hook(self, encoder: nn.Module, inputs: Any, output: Any) -> Any:
        """The encoder's output for each pair. DPT's has class tokens beside its maps."""
        if isinstance(output, tuple):
            maps, tokens = output
            return self(maps), [t if t is None else (t[1::2] - t[::2]).abs() for t in tokens]
        return self(output)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """From each level's 2N maps, with a pair's side by side, to N."""
        compared = []
        for level, maps in enumerate(levels):
            earlier, later = maps[::2], maps[1::2]
            change = (later - earlier).abs()
            if str(level) in self.mixes:
                change = change + self.mixes[str(level)](torch.cat([earlier, later], 1))
            compared.append(change)
        return compared


def _date_by_date(encoder: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    images = inputs[0].unflatten(1, (2, -1)).flatten(0, 1)
    return images.contiguous(memory_format=torch.channels_last)
