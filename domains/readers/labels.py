"""From the values in a mask file to class numbers. A value that nothing declares is an error."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from domains import IGNORE
from domains.errors import InputError
from domains.readers.headers import File
from domains.readers.rasters import Pixels
from domains.settings import COLOUR, NUMBER

TRANSPARENT = 1 << 24  # the code after the last colour
GREY = 0x010101  # a grey level times this is its colour

_UNDECLARED = 254
_JPEG_NOISE = 40  # how far compression can move a whole 8 × 8 block, in levels of one channel
_JPEG_GAP = 16  # values closer than this cannot be told apart after compression


class Decoded(NamedTuple):
    """A window of a mask, as H×W class numbers."""

    classes: np.ndarray
    moved: np.ndarray | None = None  # true where noise was snapped to a declared value
    targets: frozenset[int] = frozenset()  # 255 if it stood for a sole class, and any other but 0


class LabelMap:
    """A domain's `labels`, or the default ones, as look-up tables.

    `later` are classes that came after the domain, and so are its background. `sole` is the number
    of its only other class, if it has just one: that is also what 255, or a bare polygon, means.
    """

    def __init__(
        self,
        labels: Mapping[str, str],
        classes: Sequence[str],
        *,
        threshold: bool = False,
        later: Sequence[str] = (),
        sole: int | None = None,
    ) -> None:
        index = {name: number for number, name in enumerate(classes)} | dict.fromkeys(later, 0)
        default = {str(number): own for number, own in enumerate(index.values())}
        index["ignore"] = IGNORE
        self.declared = {key: index[name] for key, name in labels.items()} or default
        self._sole = sole or int(len(classes) == 2)
        implied = {} if labels else index | ({"inside": self._sole} if self._sole else {})
        self.for_polygons = implied | self.declared
        self._threshold = threshold
        self._guess_target = not labels and bool(self._sole)
        keys = self.declared | ({"255": self._sole} if self._guess_target else {})
        numbers = {int(key): c for key, c in keys.items() if NUMBER.fullmatch(key)}
        colours = {int(key[1:], 16): c for key, c in keys.items() if COLOUR.fullmatch(key)}
        self._by_index, self._by_colour = numbers, colours
        self._numbers = {c // GREY: n for c, n in colours.items() if c % GREY == 0} | numbers
        self._colours = {n * GREY: c for n, c in numbers.items() if 0 <= n <= 255} | colours
        if "transparent" in keys:
            self._colours[TRANSPARENT] = keys["transparent"]

    def decode(self, file: File, pixels: Pixels) -> Decoded:
        """Turn a mask's pixels into class numbers. Raises `InputError` for undeclared values."""
        values, coloured = mask_values(file, pixels)
        if pixels.palette is not None:
            values, coloured = self._through_palette(file, values, pixels.palette)
        classes = self._look_up(values, coloured)
        if self._guess_target and file.header.lossy:
            pure = (values == 0) | (values == 255 * (GREY if coloured else 1))
            classes[~pure] = _UNDECLARED  # noise around 0, which is no class's number
        self._ignore_gaps(file, pixels, classes)
        moved = None
        if (undeclared := classes == _UNDECLARED).any() or file.header.lossy:
            if file.header.lossy:
                classes[undeclared] = self._snap(file, values, coloured, undeclared)
            elif self._threshold and coloured:
                classes[undeclared] = self._colour_table[(values[undeclared] >> 7 & GREY) * 255]
            _refuse_undeclared(file, values[classes == _UNDECLARED], coloured)
            moved = undeclared
        if not self._guess_target or file.header.lossy:
            return Decoded(classes, moved)
        unit, labelled = GREY if coloured else 1, classes != IGNORE
        white = labelled & (values == 255 * unit)
        others = values[labelled & ~white & (values != 0)][:1].tolist()
        seen = frozenset([255] * bool(white.any()) + [int(value) // unit for value in others])
        return Decoded(classes, moved, seen)

    @cached_property
    def _colour_table(self) -> np.ndarray:
        table = np.full(TRANSPARENT + 1, _UNDECLARED, np.uint8)
        table[list(self._colours)] = list(self._colours.values())
        return table

    def _look_up(self, values: np.ndarray, coloured: bool) -> np.ndarray:
        if coloured:
            return self._colour_table[values]
        if values.dtype == np.uint8:  # Pillow's look-up is several times as fast as indexing
            table = [self._numbers.get(value, _UNDECLARED) for value in range(256)]
            return np.array(Image.fromarray(values).point(table))
        classes = np.full(values.shape, _UNDECLARED, np.uint8)
        for value, number in self._numbers.items():
            classes[values == value] = number
        return classes

    def _through_palette(
        self, file: File, indices: np.ndarray, palette: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Read a palette mask by colour if `labels` has colours, and otherwise by index.

        PNG optimisers turn grey masks into palettes in any order, so a grey palette may mean its
        levels. Where both readings work and they differ, the user has to choose.
        """
        colours = np.zeros(max(len(palette), int(indices.max()) + 1), np.uint32)
        colours[: len(palette)] = pack(palette)
        used = np.flatnonzero(count_values(indices)).tolist()
        by_index = [self._by_index.get(index) for index in used]
        by_colour = [self._colours.get(int(colours[index])) for index in used]
        if self._by_colour:
            use_index = None in by_colour and None not in by_index
        elif (colours % GREY).any() or None in by_colour:
            use_index = True
        elif None in by_index or by_index == by_colour:
            use_index = False
        else:
            raise InputError(
                f"{file.path} has a grey palette whose indices and levels give different classes. "
                'Key `labels` by colour, as in "#000000" and "#FFFFFF".'
            )
        return (indices, False) if use_index else (colours[indices], True)

    def _ignore_gaps(self, file: File, pixels: Pixels, classes: np.ndarray) -> None:
        """A mask's own nodata value is ignored unless it is declared: often it is just 0."""
        nodata, values = file.header.nodata, pixels.values
        if nodata is not None and f"{nodata:.0f}" not in self.declared:
            unclaimed = (classes == _UNDECLARED) | self._guess_target
            classes[unclaimed & (values == nodata).all(axis=2)] = IGNORE
        if values.dtype.kind == "f":
            classes[np.isnan(values[..., 0])] = IGNORE
        if pixels.present is not None:
            classes[~pixels.present] = IGNORE

    def _snap(
        self, file: File, values: np.ndarray, coloured: bool, undeclared: np.ndarray
    ) -> np.ndarray:
        """For a JPEG's undeclared values, the classes of the nearest declared ones."""
        declared = {c: n for c, n in self._colours.items() if c != TRANSPARENT}
        if self._guess_target:
            declared = {colour: declared[colour] for colour in (0, 255 * GREY)}
        known, classes = unpack(np.array(list(declared))), np.array(list(declared.values()))
        close = np.abs(known[:, None] - known).max(axis=2) < _JPEG_GAP
        if not declared or (close & (classes[:, None] != classes)).any():
            raise InputError(
                f"{file.path} is a JPEG, whose noise is larger than the gaps between the values "
                "in `labels`. Export the masks again as PNG."
            )
        found, where = np.unique(values[undeclared], return_inverse=True)
        offsets = unpack(found if coloured else found.astype(np.uint32) * GREY)[:, None] - known
        far = np.zeros_like(undeclared)
        far[undeclared] = (np.abs(offsets).max(axis=2).min(axis=1) > _JPEG_NOISE)[where]
        rows, columns = far.shape[0] // 8, far.shape[1] // 8
        solid = far[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).all(axis=(1, 3))
        _refuse_undeclared(file, values[4::8, 4::8][:rows, :columns][solid][:1], coloured)
        return classes[(offsets**2).sum(axis=2).argmin(axis=1)][where]


def mask_values(file: File, pixels: Pixels) -> tuple[np.ndarray, bool]:
    """One number for each pixel of a mask, and whether the numbers are packed colours."""
    values, alpha = pixels.values, file.header.alpha
    bands = values.shape[2] - alpha
    if bands not in (1, 3) or (values.shape[2] > 1 and values.dtype != np.uint8):
        raise InputError(
            f"{file.path} has {values.shape[2]} bands of {values.dtype}. Save masks with one band, "
            "or as 8-bit colour."
        )
    if values.shape[2] == 1:
        return values[..., 0], False
    colours = pack(values) if bands == 3 else values[..., 0] * np.uint32(GREY)
    if alpha:
        colours[values[..., -1] == 0] = TRANSPARENT
    return colours, True


def count_values(values: np.ndarray) -> np.ndarray:
    """How often each value from 0 up occurs in a plane of unsigned integers."""
    if values.dtype == np.uint8:
        return np.array(Image.fromarray(values).histogram())
    return np.bincount(values.ravel())


def pack(rgb: np.ndarray) -> np.ndarray:
    """Pack RGB along the last axis into one 0xRRGGBB integer."""
    colours = rgb[..., 0].astype(np.uint32)
    for channel in (1, 2):
        colours <<= 8
        colours |= rgb[..., channel]
    return colours


def unpack(colours: np.ndarray) -> np.ndarray:
    """Split 0xRRGGBB integers into RGB, along a new last axis."""
    return colours.astype(np.int32)[..., None] >> np.array([16, 8, 0], np.int32) & 255


def spell(value: float, coloured: bool) -> str:
    """A mask value as a key of `labels` in an experiment file."""
    if not coloured:
        return f"{value:.10g}"
    return "transparent" if value == TRANSPARENT else f'"#{int(value):06X}"'


def _refuse_undeclared(file: File, undeclared: np.ndarray, coloured: bool) -> None:
    if not undeclared.size:
        return
    values, counts = np.unique(undeclared, return_counts=True)
    keys = [spell(value, coloured) for value in values[np.argsort(-counts, kind="stable")[:8]]]
    listed = ", ".join(keys)
    fix = f"List every value in `labels`, as in `{keys[0]}: ignore` or with a class's name."
    if len(values) > len(keys):
        listed += f" and {len(values) - len(keys)} more"
        fix += " If the mask was resized or smoothed, export it again with nearest neighbour."
    raise InputError(f"{file.path} holds mask values that no class declares: {listed}. {fix}")


def class_table(classes: Sequence[int]) -> np.ndarray:
    """A lookup that sends mask value i to `classes[i]`, and every other value to `IGNORE`."""
    table = np.full(IGNORE + 1, IGNORE, np.uint8)
    table[: len(classes)] = classes
    return table
