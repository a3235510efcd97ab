"""The layout of a user's own folder: by the usual names, or by glob patterns."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from domains.discovery.pairing import (
    IMAGE_WORDS,
    MASK_WORDS,
    Entry,
    Pairing,
    has_mask_affix,
    pair,
    paired,
)
from domains.readers.digests import FOOTPRINT_SUFFIXES
from domains.readers.stacks import without_bands

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2", ".bmp", ".webp", ".gif")
ARRAY_SUFFIXES = (".npy", ".npz")
GEO_SUFFIXES = (".tif", ".tiff", ".jp2")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ROLE_WORDS = dict.fromkeys(IMAGE_WORDS, "image") | dict.fromkeys(MASK_WORDS, "mask")
_FILLERS = ("dir", "set", "data", "ground", "png", "jpg", "tif", "camera")
_WORD = re.compile("|".join(sorted([*SPLIT_WORDS, *_ROLE_WORDS, *_FILLERS], key=len, reverse=True)))


class Place(NamedTuple):
    """The split and the role (image or mask) that a folder's path names, and its other parts."""

    split: str | None
    role: str | None
    rest: str


@lru_cache(maxsize=4096)
def place_of(folder: str) -> Place:
    """Parse a path such as `train/images`, `ann_dir/val` or `train_masks`. The deepest wins."""
    split, role, rest = None, None, []
    for part in filter(None, folder.split("/")):
        letters = re.sub(r"[-_ ]", "", part.lower())
        words = _WORD.findall(letters)
        if "".join(words) != letters or set(words) <= set(_FILLERS):
            rest.append(part)
            continue
        split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), split)
        roles = [_ROLE_WORDS[word] for word in words if word in _ROLE_WORDS]
        role = max(roles, default=role)  # `image_masks` holds masks
    return Place(split, role, _composed("/".join(rest)))


def by_names(
    paths: Sequence[str], pictures: tuple[str, ...] = PICTURE_SUFFIXES
) -> dict[str | None, Pairing]:
    """Pair images with masks by the usual names, for each split (None if there is no split)."""
    groups: dict[str | None, list[tuple[str | None, Entry]]] = defaultdict(list)
    for path in paths:
        if path.lower().endswith(pictures):
            split, role, entry = locate(path)
            groups[split].append((role, entry))
    if len(groups) > 1 and not any(role or has_mask_affix(e.stem) for role, e in groups[None]):
        del groups[None]  # previews and logos beside the split folders
    footprints = [locate(path) for path in paths if path.lower().endswith(FOOTPRINT_SUFFIXES)]
    found = {}
    for split, group in groups.items():
        images, masks = _images_and_masks(group)
        if not masks:
            masks = [entry for its_split, _, entry in footprints if its_split == split]
            masks = masks or [entry for its_split, _, entry in footprints if its_split is None]
        found[split] = _pair(images, masks)
    return found


def by_patterns(
    paths: Sequence[str], images: str, masks: str, pictures: tuple[str, ...] = PICTURE_SUFFIXES
) -> dict[str | None, Pairing]:
    """Pair images with masks by what the wildcards of two globs match, for each split."""
    mask_entries = _matches(paths, masks, pictures + FOOTPRINT_SUFFIXES)
    taken = {entry.path for group in mask_entries.values() for entry in group}
    image_entries = _matches([p for p in paths if p not in taken], images, pictures)
    if len(taken) == 1 and min(taken).lower().endswith(FOOTPRINT_SUFFIXES + GEO_SUFFIXES):
        mask_entries = dict.fromkeys(image_entries, *mask_entries.values())
    return {
        split: _pair(image_entries.get(split, []), mask_entries.get(split, []))
        for split in {**image_entries, **mask_entries}
    }


def glob_regex(pattern: str) -> re.Pattern[str]:
    """A glob as a regular expression with a group for each wildcard. A folder means its files."""
    if not re.search(r"[*?.]", pattern.rpartition("/")[2]):
        pattern += "/**"
    wildcards = {"**/": "((?:.*/)?)", "**": "(.*)", "*": "([^/]*)", "?": "([^/])"}
    pieces = re.split(r"(\*\*/|\*\*|\*|\?)", pattern)
    return re.compile("".join(wildcards.get(p) or re.escape(p) for p in pieces), re.IGNORECASE)


def locate(path: str) -> tuple[str | None, str | None, Entry]:
    """The split and the role that a file's folder names, and the file as it is paired."""
    folder, _, name = without_bands(path).rpartition("/")
    split, role, rest = place_of(folder)
    return split, role, Entry(path, rest, _composed(name.rpartition(".")[0]))


def _images_and_masks(group: list[tuple[str | None, Entry]]) -> tuple[list[Entry], list[Entry]]:
    """Images and masks: by their folders, or by prefix or suffix where masks have no folder."""
    roles = {role for role, _ in group}
    image_role = "image" if "image" in roles else None
    images = [entry for role, entry in group if role == image_role]
    if "mask" in roles:
        return images, [entry for role, entry in group if role == "mask"]
    masks = [entry for _, entry in group if has_mask_affix(entry.stem)]
    return [entry for entry in images if not has_mask_affix(entry.stem)], masks


def _pair(images: list[Entry], masks: list[Entry]) -> Pairing:
    """A lone file of shapes, or label raster, labels every image unless it is named after one."""
    pairing, last = pair(images, masks), masks[-1].path if masks else ""
    placeable = all(entry.path.lower().endswith(GEO_SUFFIXES) for entry in [*images, *masks])
    is_shared = last.lower().endswith(FOOTPRINT_SUFFIXES) or (placeable and bool(images))
    if len(masks) == 1 and is_shared and not (pairing.pairs or pairing.ambiguous):
        return Pairing([paired(image, last, by_place=True) for image in images], [], [], [])
    return pairing


def _matches(
    paths: Sequence[str], pattern: str, suffixes: tuple[str, ...]
) -> dict[str | None, list[Entry]]:
    regex = glob_regex(pattern)
    entries = defaultdict(list)
    for path in paths:
        name = without_bands(path)
        if path.lower().endswith(suffixes) and (match := regex.fullmatch(name)):
            slash, dot = name.rfind("/"), name.rfind(".")
            spans = [match.span(group + 1) for group in range(regex.groups)]
            folder = "/".join(name[start : min(stop, max(slash, 0))] for start, stop in spans)
            stem = "".join(name[max(start, slash + 1) : min(stop, dot)] for start, stop in spans)
            entry = Entry(path, place_of(folder).rest, _composed(stem))
            entries[locate(path)[0]].append(entry)
    return entries


def _composed(name: str) -> str:
    """The name in Unicode's composed form, since macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", name)
