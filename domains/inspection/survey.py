"""What a domain that `init` found holds: its scenes, and its mask values or class names."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from statistics import median_low
from typing import Any

import numpy as np

from domains.datasets import DATASETS
from domains.discovery.legends import legend_for
from domains.discovery.own_folder import read_folder
from domains.discovery.pairing import natural_order
from domains.discovery.splits import search_splits
from domains.errors import InputError
from domains.inspection.finding import Found
from domains.parallel import in_order
from domains.patches.grid import batches
from domains.readers import annotations
from domains.readers.headers import File
from domains.readers.labels import GREY, TRANSPARENT, count_values, mask_values, pack, spell, unpack
from domains.readers.rasters import Pixels, read_pixels
from domains.readers.scenes import Scene
from domains.settings import Cut, Domain
from domains.storage.files import list_files, locate

MAX_VALUES = 200  # Masks with more were smoothed, or are not masks.
_JPEG_SPREAD = 64
_USUAL_WIDTH = 5.0
# The words of a field's name that say it holds classes, the surest first.
_CLASS_WORDS = ("class", "classname", "label", "category", "landcover", "landuse", "lulc", "cover")
_KIND_WORDS = ("crop", "use", "kind", "type")
_MOST_NAMES, _MOST_FILES = 40, 12

# Pixels by their number and their colour, of which a mask may have one or both.
Tally = Counter[tuple[float | None, int | None]]


@dataclass
class Survey:
    """One domain, as far as its files can describe it."""

    domain: Domain
    scenes: dict[str, int]
    short_side: int  # of the typical scene
    shapes: list[tuple[int, int]]  # of the training scenes
    own_classes: list[str] = field(default_factory=list)  # of a public dataset
    values: dict[str, int] = field(default_factory=dict)  # key for `labels` -> pixels
    names: list[str] = field(default_factory=list)  # of the classes of annotations or shapes
    problems: list[str] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)  # a labelling tool's name for each value
    others: tuple[dict[str, Any], ...] = ()  # the keys of less likely readings
    unpaired: tuple[str, ...] = ()


def survey(found: Found, threads: int) -> Survey:
    """Count a domain's scenes and list its mask values. A public dataset's masks are not read."""
    domain = found.domain
    own_classes = DATASETS[domain.format].own_classes() if domain.format in DATASETS else []
    legend = {} if own_classes else _legend(domain)
    # With every name declared, none is refused while the files are listed.
    listed = domain.model_copy(update={"labels": dict.fromkeys(legend.values(), "second")})
    splits, problems = search_splits(listed, own_classes or ("first", "second"), data_seed=0)
    scenes = [scene for split in splits.values() for scene in split.scenes]
    if not scenes:
        raise InputError("\n".join(problems))
    sizes = {name: len(split.scenes) for name, split in splits.items()}
    side = median_low(min(scene.region.shape) for scene in scenes)
    shapes = [scene.region.shape for scene in (splits["train"].scenes if "train" in splits else ())]
    result = Survey(domain, sizes, side, shapes, own_classes, problems=problems, legend=legend)
    result.others, result.unpaired = found.others, found.unpaired
    masks = list({scene.mask.path: scene.mask for scene in scenes if scene.mask}.values())
    if masks[0].header.driver == "footprints":
        with suppress(InputError):  # which `inspect` names
            _name_shapes(result, masks)
        result.values = dict.fromkeys(["outside"] + ["inside"] * (not result.names), 0)
    elif masks[0].header.driver in annotations.DRIVERS:
        names = {name for mask in masks for name in annotations.names_in(mask)}
        result.names = list(legend.values()) or sorted(names, key=natural_order)
        result.values = {"outside": 0}
    elif not own_classes:
        result.values = _values(scenes, threads)
    return result


def _legend(domain: Domain) -> dict[str, str]:
    assert domain.path
    root = locate(domain.path)
    paths = list_files(root)
    groups, _ = read_folder(root, [path for path in paths if path != domain.area], domain)
    return legend_for(root, paths, groups)[0]


def _name_shapes(found: Survey, masks: list[File]) -> None:
    """Take classes from a field that is named for them, or from the names of files or layers."""
    import shapely

    from domains.readers.footprints import are_tiles, class_fields, tables_of

    layers = [each for mask in masks for each in tables_of(mask, None)]
    tables, keys = [table for _, table in layers if len(table.shapes)], dict[str, object]()
    names, has_layers = (
        list(dict.fromkeys(t.name for _, t in layers)),
        len(dict(layers)) < len(layers),
    )
    is_merged = len(layers) > len(masks) and len(names) <= _MOST_FILES
    found.names = names if has_layers or (is_merged and not are_tiles(names)) else []
    fields = [class_fields(table, _MOST_NAMES) for table in tables if not has_layers]
    shared = [name for name in fields[0] if all(name in each for each in fields)] if fields else []
    for word, name in product((*_CLASS_WORDS, *_KIND_WORDS), shared):
        values = sorted({value for each in fields for value in each[name]}, key=natural_order)
        if word not in re.findall("[a-z]+", name.lower()) or not 1 < len(values) <= _MOST_NAMES:
            continue
        if keys or (found.names and word in _KIND_WORDS):
            found.others += ({"attribute": name},) * (name != keys.get("attribute"))
        else:
            keys["attribute"], found.names = name, values
    if any((shapely.get_dimensions(table.shapes) == n).any() for table in tables for n in (0, 1)):
        keys["width"] = _USUAL_WIDTH
    found.domain = found.domain.model_copy(update=keys)


def _values(scenes: list[Scene], threads: int) -> dict[str, int]:
    """The keys that `labels` needs, with the pixels of each where those can be counted."""
    totals: Tally = Counter()
    for counts in in_order(_count, scenes, threads):
        totals.update(counts)
    if any(scene.mask and scene.mask.header.lossy for scene in scenes):
        totals = _without_noise(totals)
    by_number = _numbers_suffice(list(totals))
    values: Counter[str] = Counter()
    for number, colour in sorted(totals, key=lambda key: (key[0] or 0, key[1] or 0)):
        if colour is None or by_number:
            key = spell((colour or 0) // GREY if number is None else number, coloured=False)
        else:
            key = spell(colour, coloured=True)
        values[key] += totals[number, colour]
    if len(values) > MAX_VALUES:
        raise InputError(
            f"{scenes[0].files[-1].path} and the other masks hold {len(values):,} different "
            "values, so they were smoothed. Export them again as PNG, with nearest neighbour."
        )
    return values


def _numbers_suffice(found: list[tuple[float | None, int | None]]) -> bool:
    """Whether numbers can stand for these mask values, so that no colours are needed.

    They can for grey masks unless a palette reorders the levels, and for colour masks if every
    colour has an index.
    """
    if all((colour or 0) % GREY == 0 for _, colour in found):
        return all(n is None or colour in (None, n * GREY) for n, colour in found)
    return all(number is not None for number, _ in found)


def _count(scene: Scene) -> Tally:
    counts: Tally = Counter()
    with suppress(InputError):  # `inspect` names damaged files
        for mask, pixels in _mask_pixels(scene):
            values, coloured = mask_values(mask, pixels)
            if mask.header.lossy:
                values = _flat_blocks(values, coloured)
            for value, count in _histogram(values).items():
                if coloured:
                    counts[None, int(value)] += count
                elif pixels.palette is not None and value < len(pixels.palette):
                    counts[value, int(pack(pixels.palette)[int(value)])] += count
                elif value == value and (value == 0 or value != mask.header.nodata):
                    counts[value, int(value) * GREY if value in range(256) else None] += count
    return counts


def _mask_pixels(scene: Scene) -> Iterator[tuple[File, Pixels]]:
    assert scene.image
    assert scene.mask
    for batch in batches([scene], 1, Cut(size=512, stride=512)):
        window = batch.request.fresh.shifted(*scene.region[:2])
        if scene.warped:
            from domains.readers.placing import read_warped

            yield from (found[:2] for found in read_warped(scene.mask, scene.image, window))
        else:
            yield scene.mask, read_pixels(scene.mask, window)


def _histogram(values: np.ndarray) -> dict[float, int]:
    if values.dtype == np.uint8:
        return {value: n for value, n in enumerate(count_values(values).tolist()) if n}
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _flat_blocks(values: np.ndarray, coloured: bool) -> np.ndarray:
    """The pixels of a JPEG's 8 × 8 blocks that hold no edge, and so almost no noise."""
    rows, columns = values.shape[0] // 8, values.shape[1] // 8
    blocks = values[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).swapaxes(1, 2)
    levels = unpack(blocks) if coloured else blocks[..., None]
    return blocks[np.ptp(levels, axis=(2, 3)).max(axis=2) <= 8].reshape(-1, 64)


def _without_noise(totals: Tally) -> Tally:
    """Keep only the values that have no commoner value near them.

    Their counts are set to 0, since flat blocks are no fair sample.
    """
    peaks: Tally = Counter()
    for key, _ in totals.most_common():
        near = (
            peak
            for peak in peaks
            if TRANSPARENT not in (key[1], peak[1])
            and np.ptp(unpack(np.array([key[1] or 0, peak[1] or 0])), axis=0).max() < _JPEG_SPREAD
        )
        peaks[next(near, key)] = 0
    if all(not colour for _, colour in peaks):  # The targets are too thin to fill a block.
        peaks.update({(0, 0): 0, (255, 255 * GREY): 0})
    return peaks
