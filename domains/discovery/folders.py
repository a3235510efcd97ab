"""The layout of a user's own folder: by the usual names, or by glob patterns."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from domains.discovery.pairing import (
    IMAGE_WORDS,
    MASK_WORDS,
    Entry,
    Groups,
    Pairing,
    has_mask_affix,
    pair,
    paired,
)
from domains.readers import vector_files
from domains.readers.stacks import without_bands

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2", ".bmp", ".webp", ".gif")
ARRAY_SUFFIXES = (".npy", ".npz")
RARER_SUFFIXES = (*ARRAY_SUFFIXES, ".vrt")
"""Of the scenes that are sought only where pictures will not do."""
GEO_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")
DATE_WORDS = (
    *(("a", "b"), ("before", "after"), ("pre", "post"), ("t0", "t1")),
    *((f"{word}1", f"{word}2") for word in ("t", "time", "date", "im", "img", "image", "images")),
)
YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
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


class Kinds(NamedTuple):
    """Which files are pictures, which hold shapes, and which may be georeferenced."""

    pictures: tuple[str, ...] = PICTURE_SUFFIXES
    vectors: Collection[str] = ()
    """Besides those that have the suffix of one."""
    placed: Collection[str] = ()
    """Pictures with side files."""

    def is_picture(self, path: str) -> bool:
        """Whether the file has one of the suffixes."""
        return path.lower().endswith(self.pictures)

    def is_vector(self, path: str) -> bool:
        """Whether the file holds shapes."""
        return path.lower().endswith(vector_files.SUFFIXES) or path in self.vectors

    def is_placeable(self, path: str) -> bool:
        """Whether the picture can have a place on the ground."""
        return path.lower().endswith(GEO_SUFFIXES) or path in self.placed


_USUAL = Kinds()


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


def by_names(paths: Sequence[str], kinds: Kinds = _USUAL) -> dict[str | None, Pairing]:
    """Pair images with masks by the usual names, for each split (None if there is no split)."""
    groups: dict[str | None, list[tuple[str | None, Entry]]] = defaultdict(list)
    for path in paths:
        if kinds.is_picture(path):
            split, role, entry = locate(path)
            groups[split].append((role, entry))
    if len(groups) > 1 and not any(role or has_mask_affix(e.stem) for role, e in groups[None]):
        del groups[None]  # previews and logos beside the split folders
    footprints = [locate(path) for path in paths if kinds.is_vector(path)]
    found = {}
    for split, group in groups.items():
        images, masks = _images_and_masks(group)
        if not masks:
            masks = [entry for its_split, _, entry in footprints if its_split == split]
            masks = masks or [entry for its_split, _, entry in footprints if its_split is None]
        found[split] = _pair(images, masks, kinds)
    return found


def by_patterns(
    paths: Sequence[str], images: str, masks: str | None, kinds: Kinds = _USUAL
) -> dict[str | None, Pairing]:
    """Pair images with masks by what the wildcards of two globs match, for each split.

    With no `masks`, they are those in a folder of a usual name, or else any shapes.
    """
    masks = masks or _mask_folder(paths, kinds)
    possible = [p for p in paths if kinds.is_vector(p) or (masks and kinds.is_picture(p))]
    mask_entries = _matches(possible, masks or "**")
    labels = [entry for group in mask_entries.values() for entry in group]
    taken = {entry.path for entry in labels}
    image_entries = _matches([p for p in paths if kinds.is_picture(p) and p not in taken], images)
    found = {
        split: _pair(image_entries.get(split, []), mask_entries.get(split, []), kinds)
        for split in {**image_entries, **mask_entries}
    }
    if (len(labels) == 1 or mask_entries.keys() == {None}) and found.keys() - mask_entries.keys():
        shared = {split: _pair(own, labels, kinds) for split, own in image_entries.items()}
        if shared and all(group.pairs and group.pairs[0].by_place for group in shared.values()):
            return shared
    return found


def with_others(
    groups: Groups, paths: Sequence[str], patterns: Sequence[str], kinds: Kinds
) -> Groups:
    """Give each pair the pictures that the patterns after the first match with its image."""
    if len(patterns) < 2:
        return groups
    masks = {pair.mask for group in groups.values() for pair in group.pairs}
    pictures = [path for path in paths if kinds.is_picture(path) and path not in masks]
    firsts, *later = (_matches(pictures, pattern) for pattern in patterns)
    partners: list[dict[str, str]] = [{} for _ in later]
    for found, entries in zip(partners, later, strict=True):
        every = [entry for group in entries.values() for entry in group]
        for split, own in firsts.items():
            theirs = every if len(every) == 1 else entries.get(split, [])
            found |= {
                p.image: p.mask for p in _pair(own, theirs, kinds).pairs if len(p.by_place) < 2
            }
    return {
        split: group._replace(
            pairs=[
                p._replace(others=tuple(f.get(p.image, "") for f in partners)) for p in group.pairs
            ]
        )
        for split, group in groups.items()
    }


def dates_in(paths: Sequence[str]) -> tuple[str, str] | None:
    """The patterns of two folders side by side that are named as dates are, such as A and B."""
    names: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for parts in (folder.split("/") for folder in sorted({p.rpartition("/")[0] for p in paths})):
        for depth, part in enumerate(parts):
            names[tuple(parts[:depth])][part.lower()] = part
    for first, last in DATE_WORDS:
        for some in (some for some in names.values() if first in some and last in some):
            return f"**/{some[first]}/**", f"**/{some[last]}/**"
    return None


def _mask_folder(paths: Sequence[str], kinds: Kinds) -> str | None:
    holding = {path.rpartition("/")[0] for path in paths if kinds.is_picture(path)}
    names = {part.lower() for folder in holding for part in folder.split("/")}
    named = sorted((name != "masks", name) for name in names if place_of(name).role == "mask")
    return f"**/{named[0][1]}/**" if named else None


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


def _pair(images: list[Entry], masks: list[Entry], kinds: Kinds) -> Pairing:
    """Shapes and label rasters that are named after no image label all of them, by place."""
    pairing, labels = pair(images, masks), frozenset(entry.path for entry in masks)
    placeable = images and all(kinds.is_placeable(entry.path) for entry in [*images, *masks])
    is_shared = masks and (placeable or all(map(kinds.is_vector, labels)))
    if is_shared and not (pairing.pairs or pairing.ambiguous):
        own = _by_year(images, labels) or dict.fromkeys(images, labels)
        firsts = {some: min(some) for some in set(own.values())}
        return Pairing(
            [paired(image, firsts[own[image]], own[image]) for image in images], [], [], []
        )
    return pairing


def _by_year(images: list[Entry], labels: frozenset[str]) -> dict[Entry, frozenset[str]]:
    """Each image's labels, if all are named by year. Those of other years are not its own."""
    years = defaultdict(set)
    for path in labels:
        years[frozenset(YEAR.findall(path))].add(path)
    own = {image: frozenset(YEAR.findall(image.path)) for image in images}
    if len(years) < 2 or not (all(years) and years.keys() >= set(own.values())):
        return {}
    shared = {year: frozenset(paths) for year, paths in years.items()}
    return {image: shared[year] for image, year in own.items()}


def _matches(paths: Sequence[str], pattern: str) -> dict[str | None, list[Entry]]:
    regex = glob_regex(pattern)
    entries = defaultdict(list)
    for path in paths:
        name = without_bands(path)
        is_named = path.lower().endswith(vector_files.GEODATABASE) and regex.fullmatch(name[:-4])
        if match := is_named or regex.fullmatch(name):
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
