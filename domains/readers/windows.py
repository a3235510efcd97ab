"""Rectangles of pixels, and resampling one window of a scene at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

ALIKE = 1.05
"""Resolutions or scales within this factor count as one."""


def stretch_between(own: float, wanted: float) -> float:
    """The scale that takes pixels of one size on the ground to another, or 1 if they are alike."""
    return 1.0 if max(own / wanted, wanted / own) <= ALIKE else float(f"{own / wanted:.3g}")


class Window(NamedTuple):
    """Rows `top` up to `bottom`, and columns `left` up to `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width."""
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices that cut this window out of an array."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def extent(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The rows and the columns, as rasterio takes them."""
        return (self.top, self.bottom), (self.left, self.right)

    @classmethod
    def around(cls, windows: Sequence["Window"]) -> "Window":
        """The least window that covers all of these."""
        tops, lefts, bottoms, rights = zip(*windows, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    def within(self, other: "Window") -> "Window":
        """The part that it shares with one that it overlaps."""
        return Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def overlaps(self, other: "Window") -> bool:
        """Whether the two have a pixel in common."""
        rows = max(self.top, other.top) < min(self.bottom, other.bottom)
        return rows and max(self.left, other.left) < min(self.right, other.right)

    def shifted(self, down: int, right: int) -> "Window":
        """The window moved down and to the right by so many pixels."""
        return Window(self.top + down, self.left + right, self.bottom + down, self.right + right)


@dataclass(frozen=True)
class Zoom:
    """A region of a file seen at a scale. Its windows count scaled pixels from its own corner."""

    region: Window
    scale: float

    @property
    def shape(self) -> tuple[int, int]:
        """The region's height and width after scaling, each at least 1."""
        height, width = self.region.shape
        return max(1, round(height * self.scale)), max(1, round(width * self.scale))

    @property
    def whole(self) -> Window:
        """The window that covers the whole scaled region."""
        return Window(0, 0, *self.shape)

    def stored(self, window: Window) -> Window:
        """The file's pixels under a window. Windows that tile the zoom tile the region."""
        return Window(*(math.floor(edge) for edge in self._edges(window)))

    def source(self, window: Window) -> Window:
        """The file's pixels that `smooth` and `nearest` need to make a window."""
        reach = 0 if self.scale == 1 else math.ceil(1 / self.scale) + 2
        top, left, bottom, right = self.stored(window)
        return Window(
            max(top - reach, self.region.top),
            max(left - reach, self.region.left),
            min(bottom + reach, self.region.bottom),
            min(right + reach, self.region.right),
        )

    def smooth(self, pixels: np.ndarray, window: Window) -> np.ndarray:
        """Resample the window's source bilinearly, with antialiasing."""
        if self.scale == 1:
            return pixels
        source = self.source(window)
        top, left, bottom, right = self._edges(window)
        box = (left - source.left, top - source.top, right - source.left, bottom - source.top)
        bands = [
            Image.fromarray(band).resize(window.shape[::-1], Image.Resampling.BILINEAR, box)
            for band in np.moveaxis(pixels, 2, 0)
        ]
        return np.dstack([np.asarray(band) for band in bands])

    def nearest(self, values: np.ndarray, window: Window) -> np.ndarray:
        """Give each pixel of the window the source's value under its centre."""
        if self.scale == 1:
            return values
        source = self.source(window)
        for axis in (0, 1):
            centres = 2 * np.arange(window[axis], window[axis + 2]) + 1
            under = centres * self.region.shape[axis] // (2 * self.shape[axis])
            values = values.take(under + self.region[axis] - source[axis], axis)
        return values

    def _edges(self, window: Window) -> list[float]:
        sides = zip(window, self.region[:2] * 2, self.region.shape * 2, self.shape * 2, strict=True)
        return [origin + edge * stored / scaled for edge, origin, stored, scaled in sides]
