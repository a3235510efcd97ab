"""The files of a patch or frame store: raw pixels, raw masks, and an index in JSON."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1


@contextmanager
def appending(folder: Path) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
    """A function that appends an image and its mask. Unlike a memory map, it holds no pages."""
    folder.mkdir(parents=True, exist_ok=True)
    with (
        (folder / "images.bin").open("wb", buffering=2**20) as images,
        (folder / "masks.bin").open("wb", buffering=2**20) as masks,
    ):

        def append(image: np.ndarray, mask: np.ndarray) -> None:
            images.write(np.ascontiguousarray(image).data)
            masks.write(np.ascontiguousarray(mask).data)

        yield append


def write_index(folder: Path, **index: Any) -> None:
    (folder / "index.json").write_text(json.dumps({"version": FORMAT_VERSION, **index}))


def open_store(folder: Path) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The index, and read-only maps of all pixels (one a row) and of their labels."""
    index = json.loads((folder / "index.json").read_text())
    images = np.memmap(folder / "images.bin", index["dtype"], "r").reshape(-1, index["bands"])
    return index, images, np.memmap(folder / "masks.bin", np.uint8, "r")
