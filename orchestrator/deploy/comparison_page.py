"""The page that `compare` writes: its table, and the scenes that changed most."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from domains import IGNORE
from domains.outputs.masks import class_colours
from domains.readers.imagery import as_rgb
from domains.storage.overwriting import BLANK_SEAL
from learning.batches.data import Example
from orchestrator.console import plain

_SIDE = 256
# Right in both or in neither, only in the old model, and only in the new.
_CHANGE_COLOURS = np.array([(245, 247, 250), (213, 94, 0), (0, 114, 178)], np.uint8)


class Shown(NamedTuple):
    """A scene, by one of its examples."""

    domain: str
    scene: str
    share: float
    """Of its pixels, by which the count of right ones changed."""
    scores: list[float | None]
    example: Example
    guesses: list[np.ndarray]


def render(found: Any, shown: Sequence[Shown], classes: Sequence[str], dates: int) -> str:
    """The page of a `Comparison`, with a `BLANK_SEAL`."""
    colours = class_colours(len(classes))
    colours[IGNORE] = 255

    def pictures(each: Shown) -> dict[str, str]:
        (image, truth), (old, new) = each.example, each.guesses
        changed = ((old == truth) != (new == truth)) * (1 + (new == truth))
        photographs = zip(
            ["earlier", "later"] if dates > 1 else ["image"], as_rgb(image, dates), strict=True
        )
        masks = {"truth": colours[truth], "old": colours[old], "new": colours[new]}
        tiles = dict(photographs) | masks | {"change": _CHANGE_COLOURS[changed]}
        return {title: _encoded(pixels) for title, pixels in tiles.items()}

    here = Path(__file__).parent
    environment = Environment(
        loader=FileSystemLoader([here, here.parent / "report"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("comparison.html").render(
        seal=BLANK_SEAL,
        found=found,
        scenes=[(each, pictures(each)) for each in shown],
        legend=[(name, "#" + colours[n].tobytes().hex()) for n, name in enumerate(classes)],
    )
    return plain(page)


def _encoded(pixels: np.ndarray) -> str:
    picture, sink = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE), Image.Resampling.NEAREST)
    picture.save(sink, "PNG")
    return base64.b64encode(sink.getvalue()).decode()
