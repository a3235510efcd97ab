"""Patches compressed for a memory with a budget in bytes.

8-bit images are lossy WebP: three bands as one picture, and any other count as a grey picture each.
16-bit images are a lossless PNG for each band, since their faint differences may be the signal.
Masks are lossless WebP.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

COMPRESSED = "compressed.parquet"
_QUALITY = 75
_BYTES_A_PICTURE = 8  # that a file spends on its length and its row's number
_SCHEMA = pa.schema({"image": pa.large_list(pa.large_binary()), "mask": pa.large_binary()})


class Compressed(NamedTuple):
    """One patch, as the files of its pictures."""

    image: list[bytes]
    mask: bytes

    @property
    def size(self) -> int:
        """The bytes that it takes when stored."""
        return sum(len(file) + _BYTES_A_PICTURE for file in (*self.image, self.mask))

    def decode(self) -> tuple[np.ndarray, np.ndarray]:
        """Its H×W×bands image and H×W mask."""
        *pictures, mask = map(_read, (*self.image, self.mask))
        return np.dstack(pictures), mask


def compress(image: np.ndarray, mask: np.ndarray) -> Compressed:
    """Compress an H×W×bands image, uint8 or uint16, and its mask."""
    bands = [image] if image.shape[2] == 3 and image.dtype == np.uint8 else np.moveaxis(image, 2, 0)
    how: dict[str, Any] = {"format": "WEBP", "quality": _QUALITY}
    how = how if image.dtype == np.uint8 else {"format": "PNG"}
    pictures = [_written(band, **how) for band in bands]
    return Compressed(pictures, _written(mask, format="WEBP", lossless=True))


def _written(pixels: np.ndarray, **how: Any) -> bytes:
    """A picture's file. WebP has no grey mode, so a first byte says which it was."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, **how)
    return bytes([pixels.ndim]) + file.getvalue()


def _read(stored: bytes) -> np.ndarray:
    pixels = np.asarray(Image.open(io.BytesIO(stored[1:]), formats=["WEBP", "PNG"]))
    return pixels[..., 1] if pixels.ndim > stored[0] else pixels


def write_compressed(patches: Sequence[Compressed], folder: Path) -> None:
    """Write these patches to `COMPRESSED` in `folder`, for `CompressedPatches`."""
    table = pa.Table.from_pylist([patch._asdict() for patch in patches], _SCHEMA)
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, folder / COMPRESSED, **options)


class CompressedPatches:
    """A file of compressed patches, each of which is decoded when it is asked for."""

    def __init__(self, file: Path | io.BytesIO) -> None:
        self._table = pq.ParquetFile(file).read()

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        return self.compressed(number).decode()

    def compressed(self, number: int) -> Compressed:
        """A patch as it is stored."""
        return Compressed(*(self._table[name][number].as_py() for name in Compressed._fields))
