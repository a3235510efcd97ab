"""Tiles for a labelling tool: their pixels as stored, and the model's guess for each.

images/NAME.tif       or .png; for two dates, A/ and B/
guesses/NAME.tif      a mask of the guess
guesses.json          all the guesses, as COCO's polygons
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin
from rasterio import features

from domains import IGNORE
from domains.errors import InputError
from domains.outputs.geotiffs import georeferencing, tiled_tiff
from domains.outputs.masks import write_mask
from domains.outputs.polygons import first_outlined
from domains.readers.headers import File
from domains.readers.imagery import Imagery
from domains.readers.rasters import read_header
from domains.readers.windows import Window
from domains.storage.overwriting import (
    BLANK_SEAL,
    SEAL_KEY,
    is_unedited,
    make_folders,
    refuse_losses,
    replacing,
    save,
)

_PICTURES, GUESSES, _COCO = (("images",), ("A", "B")), "guesses", "guesses.json"


class Tile(NamedTuple):
    """A window of a scene, with the scene's name and the guessed classes."""

    scene: File
    window: Window
    name: Path
    guess: np.ndarray
    nodata: float | None = None


def refuse_other_tiles(folder: Path, scenes: Iterable[File], force: bool) -> None:
    """Raise InputError unless the folder's pictures are earlier tiles, which nobody has labelled.

    `force` lets only corrected guesses go.
    """
    earlier, kinds = _earlier(folder), (*_PICTURES[0], *_PICTURES[1])
    pictures = sorted(
        path for path in earlier if path.parent.name in kinds and path.parent != folder
    )
    inputs = {Path(leaf.path).resolve() for scene in scenes for leaf in scene.leaves}
    labels = (p for p in sorted(folder.glob("[!.]*")) if p.name not in (*kinds, GUESSES, _COCO))
    foreign = (path for path in pictures if path.resolve() in inputs or not is_unedited(path))
    if pictures and (path := next(foreign, None) or next(labels, None)):
        raise InputError(
            f"--out {folder} holds more than earlier tiles: {path}. Give a new folder."
        )
    refuse_losses(earlier, force)
    make_folders([folder / _COCO])


def write_tiles(
    folder: Path, tiles: Iterable[Tile], classes: Sequence[str], dates: int, force: bool
) -> list[Path]:
    """Write the tiles in place of any earlier ones, and return each one's first picture."""
    earlier, written, firsts = _earlier(folder), {folder / _COCO}, []
    coco: dict[str, Any] = {"images": [], "annotations": []}
    for number, (scene, window, name, guess, nodata) in enumerate(tiles, 1):
        stem = "_".join([*name.with_suffix("").parts, str(window.top), str(window.left)])
        values, missing = Imagery(nodata=nodata).read_stored(scene, window)
        place = _place_of(scene, window)
        is_plain = not place and values.dtype == np.uint8 and values.shape[2] // dates in (1, 3)
        suffix = ".png" if is_plain and missing is None else ".tif"
        stem += f"_{number}" * (folder / GUESSES / f"{stem}{suffix}" in written)
        paths = [folder / kind / f"{stem}{suffix}" for kind in (*_PICTURES[dates - 1], GUESSES)]
        make_folders(paths)
        for path, bands in zip(paths, np.split(values, dates, 2), strict=False):
            with replacing(path, force) as draft:
                if suffix == ".png":
                    _write_png(draft, bands)
                else:
                    _write_tiff(draft, bands, missing, scene, place)
        own = File(str(paths[0]), 0, "", read_header(str(paths[0])))
        write_mask(paths[-1], own, classes, [(own.header.whole, guess)], force)
        firsts.append(paths[0])
        written.update(paths)
        _add_to_coco(coco, number, paths[0].relative_to(folder), guess, first_outlined(classes))
    coco["categories"] = [{"id": n, "name": c} for n, c in enumerate(classes)][
        first_outlined(classes) :
    ]
    save(folder / _COCO, json.dumps(coco | {"info": {SEAL_KEY: BLANK_SEAL}}).encode(), force)
    refuse_losses(stale := earlier - written, force)
    for path in stale:
        path.unlink(missing_ok=True)
    return firsts


def _earlier(folder: Path) -> set[Path]:
    kinds = (*_PICTURES[0], *_PICTURES[1], GUESSES)
    found = {path for kind in kinds for path in (folder / kind).glob("[!.]*")}
    return {path for path in found if not path.name.endswith(".aux.xml")} | {folder / _COCO}


def _place_of(scene: File, window: Window) -> dict[str, Any]:
    from rasterio.transform import Affine

    place = georeferencing(scene)
    if "transform" not in place:
        return {}
    a, b, c, d, e, f = tuple(place["transform"])[:6]
    top, left = window[:2]
    grid = Affine(a, b, c + a * left + b * top, d, e, f + d * left + e * top)
    return {"crs": place.get("crs"), "transform": grid}


def _write_png(path: Path, values: np.ndarray) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text(SEAL_KEY, BLANK_SEAL)
    Image.fromarray(values.squeeze(2) if values.shape[2] == 1 else values).save(
        path, "PNG", pnginfo=notes
    )


def _write_tiff(
    path: Path, values: np.ndarray, missing: np.ndarray | None, scene: File, place: dict[str, Any]
) -> None:
    header, (height, width, bands) = scene.header, values.shape
    is_rgb = header.colours[:3] == ("red", "green", "blue") and values.dtype == np.uint8
    profile = {"count": bands, "dtype": values.dtype.name, "compress": "deflate", "alpha": "no"}
    profile |= {"photometric": "rgb" if is_rgb else "minisblack"} | place
    with tiled_tiff(path, (height, width), **profile) as (dataset, _):
        dataset.write(values.transpose(2, 0, 1))
        dataset.update_tags(**{SEAL_KEY: BLANK_SEAL})
        names = zip(
            *(own + ("",) * bands for own in (header.descriptions, header.colours)), strict=False
        )
        for band, (description, colour) in zip(range(1, bands + 1), names, strict=False):
            dataset.set_band_description(
                band, description or "" if is_rgb else description or colour
            )
        if missing is not None:
            dataset.write_mask(~missing)


def _add_to_coco(
    coco: dict[str, Any], image: int, name: Path, guess: np.ndarray, first: int
) -> None:
    """COCO's polygons have no holes, so a region that has any is given as run lengths."""
    import shapely
    from pycocotools import mask as runs

    height, width = guess.shape
    coco["images"].append(
        {"id": image, "file_name": name.as_posix(), "height": height, "width": width}
    )
    for outline, number in features.shapes(guess, (guess >= first) & (guess != IGNORE)):
        shape = shapely.geometry.shape(outline)
        left, top, right, bottom = shape.bounds
        drawn: Any = [shapely.get_coordinates(shape.simplify(0.7).exterior)[:-1].ravel().tolist()]
        if shape.interiors:
            encoded = runs.encode(
                np.asfortranarray(features.rasterize([shape], guess.shape, dtype="uint8"))
            )
            drawn = {"size": encoded["size"], "counts": encoded["counts"].decode()}
        coco["annotations"].append(
            {
                "id": len(coco["annotations"]) + 1,
                "image_id": image,
                "category_id": int(number),
                "segmentation": drawn,
                "area": shape.area,
                "bbox": [left, top, right - left, bottom - top],
                "iscrowd": int(isinstance(drawn, dict)),
            }
        )
