"""What is known of a file before its pixels are decoded, and the limits on its size."""

import hashlib
import posixpath
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from domains.errors import InputError
from domains.readers.windows import Window

MAX_SIDE = 100_000
MAX_WHOLE_PIXELS = 16_384**2  # of a file that cannot be read by windows
MAX_BANDS = 512
JOINED = "joined whole", "joined"
MOSAIC = "mosaic whole", "mosaic"
"""The drivers of several pictures' bands, and of label rasters side by side. The second of each is
for parts that can all be read by windows."""
NO_CRS = "unknown"
"""The CRS of a picture that has only a world file. It can be laid only on another such."""
TILES = "tiles"
"""The driver of adjacent scenes that are read as one."""
_WINDOWED = (
    "GTiff",
    "JP2OpenJPEG",
    "VRT",
    "footprints",
    "stack",
    JOINED[True],
    MOSAIC[True],
    TILES,
)
# Tools differ by half of one over whether a place is a pixel's corner or centre.
_SAME_PIXEL = 0.51


class Header(NamedTuple):
    """What a file says about its pixels. The size is that of the upright picture."""

    driver: str
    height: int = 0
    width: int = 0
    bands: int = 1
    dtype: str = "uint8"
    palette: bool = False
    alpha: bool = False  # the last band is transparency
    nodata: float | None = None
    masked: bool = False  # a TIFF's inner mask marks pixels as missing
    lossy: bool = False
    orientation: int | None = None
    raw: bool = False  # tagged CMYK, which GDAL would turn into RGBA
    transform: tuple[float, ...] | None = None
    resolution: float | None = None  # metres on the ground to a pixel
    colours: tuple[str, ...] = ()  # of the first bands, with '' for one that is not known
    descriptions: tuple[str, ...] = ()
    crs: str | None = None
    sides: tuple[str, ...] = ()  # the names of its side files
    side_digest: str = ""  # of what those add, if anything
    dates: int = 1

    @property
    def data_bands(self) -> int:
        """How many bands hold the picture: a palette's three, or all but transparency."""
        return 3 if self.palette else self.bands - self.alpha

    @property
    def value_type(self) -> str:
        """The type of the values that are read, which for a palette are its colours."""
        return "uint8" if self.palette else self.dtype

    @property
    def windowed(self) -> bool:
        """Whether a window can be read without decoding the whole file."""
        return self.driver in _WINDOWED

    @property
    def is_mosaic(self) -> bool:
        """Whether it stands for several label rasters."""
        return self.driver in MOSAIC

    @property
    def whole(self) -> Window:
        """The window that covers the whole picture."""
        return Window(0, 0, self.height, self.width)

    def lies_off(self, other: "Header") -> bool:
        """Whether both are georeferenced, to grids that differ by over half a pixel."""
        if not (self.transform and other.transform):
            return False
        pairs = zip(self.transform, other.transform, (self.width, self.height, 1) * 2, strict=True)
        drift = max(abs(a - b) * n for a, b, n in pairs)
        pixel = abs(self.transform[0]) + abs(self.transform[1])
        return self.whole != other.whole or drift > _SAME_PIXEL * pixel


class File(NamedTuple):
    """A file, with the digest and the header of its content."""

    path: str
    size: int
    digest: str
    header: Header
    array: Callable[[], np.ndarray] | None = None
    """Gives the H×W×bands values, if they are on no disk. `path` is then only a name."""
    parts: tuple["File", ...] = ()
    """The files that it is made of: one for each band or date, a VRT's, or a shapefile's."""

    @property
    def side_paths(self) -> list[str]:
        """The paths of its side files."""
        return [f"{posixpath.dirname(self.path)}/{name}" for name in self.header.sides]

    @property
    def leaves(self) -> list["File"]:
        """The files on a disk or in a store that it is made of."""
        return [leaf for part in self.parts for leaf in part.leaves] or [self]


def digest_of_parts(parts: Iterable[File]) -> str:
    """The digest of a file that is made of these, in this order."""
    return hashlib.sha256(" ".join(part.digest for part in parts).encode()).hexdigest()


def within_limits(path: str, header: Header) -> Header:
    """Return the header, or raise `InputError` if the file is too large or has too many bands."""
    size = f"{path} is {header.width:,} × {header.height:,} pixels"
    if max(header.height, header.width) > MAX_SIDE:
        raise InputError(f"{size}, past the limit of {MAX_SIDE:,} a side. Cut it into tiles.")
    if not header.windowed and header.height * header.width > MAX_WHOLE_PIXELS:
        raise InputError(
            f"{size}, past the limit of {MAX_WHOLE_PIXELS:,} for a file that must be decoded "
            "whole. Save it as a TIFF, which is read by windows."
        )
    if header.bands > MAX_BANDS:
        raise InputError(f"{path} has {header.bands} bands. Save it with at most {MAX_BANDS}.")
    return header
