"""What an unknown folder holds: its domains, their formats and their mask values."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low

import numpy as np

from domains.datasets import DATASETS
from domains.discovery import folders
from domains.discovery.layout import match_dataset, own_groups
from domains.discovery.splits import search_splits
from domains.errors import InputError
from domains.parallel import in_order
from domains.patches.grid import batches
from domains.readers import annotations
from domains.readers.labels import GREY, TRANSPARENT, count_values, mask_values, pack, spell, unpack
from domains.readers.rasters import File, Pixels, read_pixels
from domains.readers.scenes import Scene
from domains.readers.windows import Window
from domains.settings import Cut, Domain
from domains.storage.files import list_files

MAX_VALUES = 200  # Masks with more were smoothed, or are not masks.
_JPEG_SPREAD = 64
_CLASS_FIELD, _MOST_NAMES = re.compile("class|kind|type|label|categ|cover|use|crop", re.I), 40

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


def find_domains(root: Path) -> tuple[list[Domain], list[str]]:
    """Find the domains under a folder: its subfolders, or else the folder itself.

    Also returns the names of the subfolders that hold pictures but are no domain.
    """
    paths = list_files(root)
    children: dict[str, list[str]] = {}
    for child, _, rest in (path.partition("/") for path in paths if "/" in path):
        children.setdefault(child, []).append(rest)
    found = [
        Domain(name=child, path=root / child, format=kind)
        for child, inside in children.items()
        if folders.place_of(child).rest and (kind := _format_of(root / child, inside))
    ]
    name = root.resolve().name or "data"
    own = _format_of(root, paths)
    has_own_parts = any(not folders.place_of(child).rest for child in children)
    if own and (not found or has_own_parts or (own != "folder" and len(found) == 1)):
        return [Domain(name=name, path=root, format=own)], []
    if not found:
        raise InputError(
            f"{root} has no images with masks. Put them in `images/` and `masks/` under the same "
            "names, with a folder for each domain."
        )
    others = children.keys() - {domain.name for domain in found}
    return found, sorted(child for child in others if folders.by_names(children[child]))


def survey(domain: Domain, threads: int) -> Survey:
    """Count a domain's scenes and list its mask values. A public dataset's masks are not read."""
    own_classes = DATASETS[domain.format].own_classes() if domain.format in DATASETS else []
    splits, problems = search_splits(domain, own_classes or ("first", "second"), data_seed=0)
    scenes = [scene for split in splits.values() for scene in split.scenes]
    if not scenes:
        raise InputError("\n".join(problems))
    sizes = {name: len(split.scenes) for name, split in splits.items()}
    side = median_low(min(scene.region.shape) for scene in scenes)
    shapes = [scene.region.shape for scene in (splits["train"].scenes if "train" in splits else ())]
    found = Survey(domain, sizes, side, shapes, own_classes, problems=problems)
    if not own_classes and not _with_names(found, list({s.mask: None for s in scenes if s.mask})):
        found.values = _values(scenes, threads)
    return found


def _format_of(folder: Path, paths: list[str]) -> str | None:
    for kind, dataset in DATASETS.items():
        # Anyone may number files as GTA5 does, so its folder has to say so.
        plausible = kind != "gta5" or "gta" in folder.resolve().name.lower()
        if plausible and match_dataset(paths, dataset.variants):
            return kind
    with suppress(InputError):
        groups = own_groups(str(folder.absolute()), paths, Domain(name="any", path=folder))
        return "folder" if any(group.pairs for group in groups.values()) else None
    return None


def _with_names(found: Survey, masks: list[File]) -> bool:
    """Fill in the class names that annotations or shapes hold, if the masks are such."""
    kind, names = masks[0].header.driver, list[str]()
    if kind == "footprints":
        from domains.readers.footprints import text_fields

        with suppress(InputError):  # which `inspect` names
            fields = [text_fields(mask) for mask in masks]
            for field_name in filter(_CLASS_FIELD.search, fields[0]):
                values = sorted({value for each in fields for value in each.get(field_name, ())})
                if 1 < len(values) <= _MOST_NAMES and not names:
                    found.domain = found.domain.model_copy(update={"attribute": field_name})
                    names = values
    elif kind in (annotations.COCO, annotations.LABELME):
        names = sorted({name for mask in masks for name in annotations.names_in(mask)})
    else:
        return False
    found.names, found.values = names, dict.fromkeys(["outside"] + ["inside"] * (not names), 0)
    return True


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
    assert scene.mask is not None
    counts: Tally = Counter()
    with suppress(InputError):  # `inspect` names damaged files
        for batch in batches([scene], 1, Cut(size=512, stride=512)):
            if (
                pixels := _mask_pixels(scene, batch.request.fresh.shifted(*scene.region[:2]))
            ) is None:
                continue
            values, coloured = mask_values(scene.mask, pixels)
            if scene.mask.header.lossy:
                values = _flat_blocks(values, coloured)
            for value, count in _histogram(values).items():
                if coloured:
                    counts[None, int(value)] += count
                elif pixels.palette is not None and value < len(pixels.palette):
                    counts[value, int(pack(pixels.palette)[int(value)])] += count
                elif value == value and (value == 0 or value != scene.mask.header.nodata):
                    counts[value, int(value) * GREY if value in range(256) else None] += count
    return counts


def _mask_pixels(scene: Scene, window: Window) -> Pixels | None:
    assert scene.image
    assert scene.mask
    if not scene.warped:
        return read_pixels(scene.mask, window)
    from domains.readers.placing import read_warped

    found = read_warped(scene.mask, scene.image, window)
    return found[0] if found else None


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
