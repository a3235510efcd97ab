"""A contact sheet: scenes above the same scenes with their labels laid over them."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from domains import IGNORE
from domains.errors import InputError
from domains.outputs.masks import class_colours
from domains.readers.imagery import as_rgb
from domains.readers.reader import Reader, Request
from domains.readers.scenes import Scene, Split
from domains.readers.windows import Window
from domains.storage.overwriting import BLANK_SEAL, SEAL_KEY

_TILE, _GAP, _LINE = 192, 6, 22
_SCENES = {"train": 4, "val": 2, "test": 2}
_WIDTH = sum(_SCENES.values()) * (_TILE + _GAP) + _GAP
_WIDEST_VIEW = 2048  # stored pixels; of a larger scene the middle is shown
_LEGEND_COLUMNS = 8


def contact_sheet(
    domains: Mapping[str, Mapping[str, Split]], classes: Sequence[str]
) -> Image.Image:
    """Draw a few scenes of each split: for each domain, a row plain and a row with labels.

    Of two dates, the first row shows the earlier, and the second the later.
    """
    colours = class_colours(len(classes))
    legend = [*enumerate(classes), (IGNORE, "ignored")]
    top = _GAP + _LINE * -(-len(legend) // _LEGEND_COLUMNS)
    band = 2 * (_TILE + _GAP + _LINE)
    sheet = Image.new("RGB", (_WIDTH, top + band * len(domains)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for place, (number, name) in enumerate(legend):
        row, column = divmod(place, _LEGEND_COLUMNS)
        x, y = _GAP + column * (_TILE + _GAP), _GAP + row * _LINE
        tint = tuple(colours[number].tolist()) if number else None
        pen.rectangle((x, y, x + 14, y + 14), tint, "black")
        pen.text((x + 20, y), name, "black", font)
    for row, (name, splits) in enumerate(domains.items()):
        x, y = _GAP, top + row * band
        pen.text((x, y + 2), name, "black", ImageFont.load_default(17))
        for split in splits.values():
            for scene, picture, overlay in _views(split, colours):
                caption = scene.name.rpartition("/")[2][-18:]
                pen.text((x, y + _LINE), f"{split.name}: {caption}", "grey", font)
                sheet.paste(picture, (x, y + 2 * _LINE))
                sheet.paste(overlay, (x, y + 2 * _LINE + _TILE + _GAP))
                x += _TILE + _GAP
    return sheet


def encode_sheet(sheet: Image.Image, suffix: str) -> bytes:
    """Encode the sheet as PNG, or else JPEG, with a `BLANK_SEAL` in its metadata."""
    sink = io.BytesIO()
    if suffix.lower() == ".png":
        notes = PngImagePlugin.PngInfo()
        notes.add_text(SEAL_KEY, BLANK_SEAL)
        sheet.save(sink, "PNG", pnginfo=notes)
    else:
        sheet.save(sink, "JPEG", comment=BLANK_SEAL)
    return sink.getvalue()


def _views(split: Split, colours: np.ndarray) -> list[tuple[Scene, Image.Image, Image.Image]]:
    """A few scenes, each plain and with labels. The census reports those that cannot be read."""
    views = []
    count = min(_SCENES[split.name], len(split.scenes))
    with suppress(InputError):
        reader = Reader(split)
        for place in range(count):
            scene = split.scenes[place * len(split.scenes) // count]
            with suppress(InputError):
                views.append((scene, *_view(reader, scene, colours)))
    return views


def _view(reader: Reader, scene: Scene, colours: np.ndarray) -> tuple[Image.Image, Image.Image]:
    scene = scene._replace(stretch=1)
    reader = reader.at_scale(_TILE / min(max(scene.region.shape), _WIDEST_VIEW))
    height, width = reader.zoom(scene).shape
    window = Window(0, 0, min(height, _TILE), min(width, _TILE))
    window = window.shifted((height - window.bottom) // 2, (width - window.right) // 2)
    image, mask, *_ = reader.read(Request(scene, window, window))
    first, last = (as_rgb(image, reader.split.dates)[date] for date in (0, -1))
    overlay = np.where((mask == 0)[..., None], last, last // 2 + colours[mask] // 2)
    return Image.fromarray(first), Image.fromarray(overlay)
