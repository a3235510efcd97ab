"""All the files that `predict` writes for a scene: its mask, probabilities and polygons."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from domains import IGNORE
from domains.outputs.geotiffs import cog, tiled_tiff
from domains.outputs.masks import Block, write_mask
from domains.outputs.polygons import Outlining, write_polygons
from domains.readers.headers import File
from domains.schema import Settings
from domains.storage.overwriting import BLANK_SEAL, SEAL_KEY, replacing

ORIGIN_KEY = "KEEPSEG_MADE_FROM"


class Outputs(Settings):
    """What is written beside each mask."""

    probabilities: bool = False
    polygons: Literal["geojson", "gpkg"] | None = None
    simplify: NonNegativeFloat = 1.0
    min_area: NonNegativeFloat = 0.0

    @property
    def need_probabilities(self) -> bool:
        """Whether blocks must have each pixel's probabilities after its class."""
        return self.probabilities or bool(self.polygons)

    def names(self, mask: Path) -> list[Path]:
        """The files of the scene with this mask."""
        ends = [".probabilities.tif"] * self.probabilities + [f".{self.polygons}"] * bool(
            self.polygons
        )
        return [mask, *map(mask.with_suffix, ends)]


def write_prediction(
    mask: Path,
    scene: File,
    classes: Sequence[str],
    blocks: Iterable[Block],
    outputs: Outputs,
    origin: str,
    force: bool,
) -> None:
    """Write a scene's files, each marked with `origin`, a hash of all that decided them."""
    tags = {ORIGIN_KEY: origin}
    if not outputs.need_probabilities:
        write_mask(mask, scene, classes, blocks, force, tags)
        return
    names = outputs.names(mask)
    with tempfile.TemporaryDirectory(prefix=".", dir=mask.parent) as folder:
        sureness = Path(folder, "confidence.tif")
        with ExitStack() as stack:
            _, write_sureness = stack.enter_context(tiled_tiff(sureness, scene.header.whole.shape))
            if outputs.probabilities:
                draft, shown = (
                    stack.enter_context(replacing(names[1], force)),
                    classes[len(classes) == 2 :],
                )
                profile = {"count": len(shown), "dtype": "float32", "nodata": np.nan}
                dataset, write = stack.enter_context(
                    cog(draft, scene, {SEAL_KEY: BLANK_SEAL} | tags, **profile)
                )
                dataset.descriptions = shown

            def labels() -> Iterator[Block]:
                for window, block in blocks:
                    label, chances = block[..., 0].astype(np.uint8), block[..., 1:]
                    if outputs.probabilities:
                        write(window, np.where((label == IGNORE)[..., None], np.nan, chances))
                    write_sureness(window, np.rint(255 * chances.max(2)).astype(np.uint8))
                    yield window, label

            write_mask(mask, scene, classes, labels(), force, tags)
        if outputs.polygons:
            how = Outlining(outputs.simplify, outputs.min_area, sureness)
            write_polygons(names[-1], mask, classes, force, how, tags)
