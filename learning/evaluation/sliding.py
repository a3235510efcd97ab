"""Overlapping windows through a network, blended into one map of logits a few rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from domains.patches.grid import spans
from domains.readers.strips import Strips
from learning.evaluation.metrics import logit_of
from learning.models.network import Network, labels_of

_GPU_PIXELS, _PIXELS_A_THREAD, _MOST_THREADS = 2**21, 2**16, 8
_RESAMPLED_VALUES = 2**22
_OVERLAP = 0.25  # Stored scores depend on it: change it only with the version of `Evaluate`.


@dataclass(frozen=True)
class Axis:
    """Windows along one side of a scene. At each pixel, their weights add up to 1."""

    starts: NDArray[np.int64]
    weights: NDArray[np.float32]
    """One row a window. It is shorter than the window where the scene is."""
    side: int

    @classmethod
    def over(cls, length: int, side: int, overlap: float) -> Self:
        """Lay windows of `side` pixels over `length`, overlapping by the share `overlap`."""
        stride = max(1, side - round(side * overlap))
        starts = np.array([span.start for span in spans(length, side, stride)])
        offsets = np.arange(min(side, length))
        # A tent: a window counts least at its edges, where it has seen least.
        tent = np.minimum(offsets, offsets[::-1]) + 0.5
        pixels = starts[:, None] + offsets
        totals = np.bincount(pixels.ravel(), np.tile(tent, len(starts)))
        return cls(starts, (tent / totals[pixels]).astype(np.float32), side)

    @property
    def reach(self) -> int:
        """The pixels of the scene that one window covers: `side`, or fewer in a short scene."""
        return self.weights.shape[1]

    @property
    def extent(self) -> tuple[int, int]:
        """The first pixel that the windows cover, and the one after the last."""
        return int(self.starts[0]), int(self.starts[-1]) + self.reach

    def touching(self, start: int, stop: int) -> "Axis":
        """Only the windows that overlap the pixels from `start` up to `stop`."""
        kept = (self.starts < stop) & (self.starts + self.reach > start)
        return Axis(self.starts[kept], self.weights[kept], self.side)

    def from_start(self) -> "Axis":
        """The same windows, counted from the first one's start."""
        return Axis(self.starts - self.starts[0], self.weights, self.side)


@dataclass(frozen=True)
class Taps:
    """For each stored pixel along one side, the two scaled ones that it lies between."""

    low: NDArray[np.int64]
    high: NDArray[np.int64]
    share: NDArray[np.float32]

    @classmethod
    def between(cls, stored: int, scaled: int) -> Self:
        """The taps that interpolate `scaled` pixels linearly to `stored` pixels."""
        centres = np.clip((np.arange(stored) + 0.5) * scaled / stored - 0.5, 0, scaled - 1)
        low, high = np.floor(centres).astype(np.int64), np.ceil(centres).astype(np.int64)
        return cls(low, high, (centres - low).astype(np.float32))

    def __getitem__(self, part: slice) -> "Taps":
        return Taps(self.low[part], self.high[part], self.share[part])

    def less(self, origin: int) -> "Taps":
        """The same taps, with the scaled pixels counted from `origin`."""
        return Taps(self.low - origin, self.high - origin, self.share)

    def read(self, logits: Tensor, axis: int, origin: int) -> Tensor:
        """Interpolate along an axis whose first entry is scaled pixel `origin`."""
        first, count = int(self.low[0]) - origin, len(self.low)
        if not self.share.any() and self.low[-1] - self.low[0] == count - 1:
            return logits.narrow(axis, first, count)
        low, high, share = (
            torch.from_numpy(values).to(logits.device)
            for values in (self.low - origin, self.high - origin, self.share)
        )
        share = share[:, None] if axis == 1 else share
        return logits.index_select(axis, low).lerp_(logits.index_select(axis, high), share)


class Slider:
    """Slides a network in evaluation mode over a scene. `fill` pads short windows (`np.pad`).

    Each window is also seen mirrored along each of `flips`' sets of axes.
    """

    def __init__(
        self, network: Network, fill: Any = "constant", flips: Sequence[tuple[int, ...]] = ()
    ) -> None:
        self.network, self._fill, self._flips = network, fill, flips
        self.channels = 1 if network.classes == 2 else network.classes
        self._blanks: dict[tuple[int, ...], Tensor] = {}

    @torch.inference_mode()
    def blend(self, pixels: Strips, down: Axis, across: Axis) -> Iterator[Tensor]:
        """Yield the windows' blended logits from the top down, as channels × rows × columns."""
        device, (left, right) = self.network.device, across.extent
        height, width, lefts = down.reach, across.reach, (across.starts - left).tolist()
        ups, sides = (torch.from_numpy(axis.weights).to(device) for axis in (down, across))
        batch = max(1, _pixels_a_batch(device) // (down.side * across.side))
        group = max(1, batch // len(lefts))
        pending = torch.zeros(self.channels, 0, right - left, device=device)
        for first in range(0, len(down.starts), group):
            top = int(down.starts[first])
            tops = (down.starts[first : first + group] - top).tolist()
            rows = pixels.take(top, top + tops[-1] + height)
            total = pending.new_zeros(self.channels, len(rows), right - left)
            total[:, : pending.shape[1]] = pending
            cells = list(product(enumerate(tops, first), enumerate(lefts)))
            for start in range(0, len(cells), batch):
                some = cells[start : start + batch]
                windows = np.stack([rows[y : y + height, x : x + width] for (_, y), (_, x) in some])
                logits = self._logits(windows, down.side, across.side)
                for ((i, y), (j, x)), each in zip(some, logits, strict=True):
                    weight = torch.outer(ups[i], sides[j])
                    total[:, y : y + height, x : x + width].addcmul_(each, weight)
            following = down.starts[first + group :]
            final = int(following[0]) - top if len(following) else len(rows)
            pending = total[:, final:]
            yield total[:, :final]

    def logits_of(self, image: NDArray[Any]) -> Tensor:
        """The channels×H×W logits of a frame: whole if the network takes it, or by windows."""
        frame = image.shape[:2]
        down, across = map(Axis.over, frame, self.network.window_for(*frame), [_OVERLAP] * 2)
        return torch.cat(list(self.blend(Strips([image]), down, across)), 1)

    def _logits(self, windows: NDArray[Any], height: int, width: int) -> list[Tensor]:
        """Each window's logits. Windows of only zeros are alike, so the network sees just one."""

        def run(batch: NDArray[Any]) -> Tensor:
            rows, columns = batch.shape[1:3]
            if (rows, columns) != (height, width):
                extra = ((0, 0), (0, height - rows), (0, width - columns), (0, 0))
                batch = np.pad(batch, extra, self._fill)
            logits = self.network(images := self.network.standardise(batch))
            for axes in self._flips:
                logits = logits + self.network(images.flip(axes)).flip(axes)
            return (logits / (1 + len(self._flips)) if self._flips else logits)[
                ..., :rows, :columns
            ]

        filled = windows.reshape(len(windows), -1).max(1) > 0
        shape, blanks = windows.shape[1:], self._blanks  # which another thread may replace
        if not filled.all() and shape not in blanks:
            blanks = self._blanks = {shape: run(windows[~filled][:1])[0]}
        found = iter(run(windows[filled]) if filled.any() else ())
        return [next(found) if has_data else blanks[shape] for has_data in filled]


@torch.inference_mode()
def label_by_windows(network: Network, image: NDArray[Any]) -> Tensor:
    """Predict H×W classes for an H×W×bands frame, even of a size that the network refuses."""
    return labels_of(Slider(network, "symmetric").logits_of(image)[None])[0]


def decide(logits: Tensor, threshold: float = 0.5, probabilities: bool = False) -> NDArray[Any]:
    """H×W classes from channels×H×W logits. Of two, the second needs over `threshold`.

    With `probabilities` it is H×W×n floats: the class, and then each channel's probability.
    """
    line = logit_of(threshold)
    labels = labels_of((logits - line if line else logits)[None])
    if not probabilities:
        return labels[0].byte().cpu().numpy()
    chances = logits.sigmoid() if len(logits) == 1 else logits.softmax(0)
    return torch.cat([labels.float(), chances]).permute(1, 2, 0).cpu().numpy()


@torch.inference_mode()
def classify(
    strips: Iterable[Tensor],
    rows: Taps,
    columns: Taps,
    left: int,
    decision: Callable[[Tensor], NDArray[Any]] = decide,
) -> Iterator[NDArray[Any]]:
    """Resample strips of logits to the scene's stored size, and yield each pixel's class.

    The strips start at scaled column `left`.
    """
    bottom = done = 0
    above: list[Tensor] = []
    for strip in strips:
        logits, bottom = torch.cat([*above, strip], 1), bottom + strip.shape[1]
        channels, height, width = logits.shape
        ready = int(np.searchsorted(rows.high, bottom))
        step = max(1, _RESAMPLED_VALUES // (channels * max(width, len(columns.low))))
        for top in range(done, ready, step):
            part = rows[top : min(top + step, ready)].read(logits, 1, bottom - height)
            yield decision(columns.read(part, 2, left))
        done, above = ready, [logits[:, -1:].clone()]


def _pixels_a_batch(device: torch.device) -> int:
    if device.type == "cuda":
        return _GPU_PIXELS
    return _PIXELS_A_THREAD * min(torch.get_num_threads(), _MOST_THREADS)
