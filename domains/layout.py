"""A domain's files, paired and grouped by the splits that they came with."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from domains import folders
from domains.datasets import DATASETS
from domains.datasets.declaration import Dataset, Variant, map_legend
from domains.errors import InputError
from domains.files import list_files
from domains.pairing import Entry, Pairing, pair
from domains.settings import Domain


@dataclass(frozen=True)
class Layout:
    """Paths are relative to `root`. `domain` has the labels and bands that its format implies."""

    root: Path
    domain: Domain
    groups: Mapping[str | None, Pairing]
    notes: list[str] = field(default_factory=list)


def find_layout(domain: Domain, classes: Sequence[str]) -> Layout:
    assert domain.path is not None
    root = domain.path.absolute()
    paths = list_files(root)
    if domain.format in DATASETS:
        return _dataset_layout(root, paths, domain, classes)
    if domain.images or domain.masks:
        groups = folders.by_patterns(paths, domain.images or "**", domain.masks or "masks")
    else:
        groups = folders.by_names(paths)
    if not any(group.pairs or group.ambiguous or group.lone_masks for group in groups.values()):
        pictures = [path for group in groups.values() for path in group.lone_images]
        found = f"no masks for pictures such as {pictures[0]}" if pictures else "no images"
        raise InputError(
            f"{root} has {found}. Put the files in `images/` and `masks/`, give glob patterns "
            "as `images` and `masks`, or name a public dataset as `format`."
        )
    return Layout(root, domain, groups)


def match_dataset(
    paths: Sequence[str], dataset: Dataset, variants: Mapping[str, Variant]
) -> tuple[str, str] | None:
    """The first variant whose masks are there, and the first of its image patterns that pairs."""
    for name, variant in variants.items():
        if masks := _entries(paths, variant.masks, dataset):
            for pattern in variant.images:
                if any(group.pairs for group in _pair_all(paths, pattern, masks, dataset).values()):
                    return name, pattern
    return None


def _dataset_layout(root: Path, paths: list[str], domain: Domain, classes: Sequence[str]) -> Layout:
    dataset = DATASETS[domain.format]
    variants = dataset.choose(domain.variant)
    if domain.images or domain.masks:
        paths = _narrowed(paths, domain, variants)
    if not (match := match_dataset(paths, dataset, variants)):
        raise InputError(
            f"{root} has no image with a mask in the layout of '{domain.format}'. Set `path` to "
            "the folder above both, with the download's own file and folder names."
        )
    name, pattern = match
    variant = variants[name]
    try:
        labels = map_legend(variant.legend, classes, domain.labels)
    except InputError as error:
        raise InputError(f"domain '{domain.name}': {error}") from error
    bands = domain.bands or variant.images[pattern]
    groups = _pair_all(paths, pattern, _entries(paths, variant.masks, dataset), dataset)
    if dataset.partly_labelled:
        groups = {split: group._replace(lone_images=[]) for split, group in groups.items()}
    notes = [f"Read as variant '{name}'."] if len(variants) > 1 else []
    lacking = [
        chain.split(" > ")[0]
        for value, chain in variant.legend.items()
        if labels[str(value)] == "ignore" and not chain.endswith("ignore")
    ]
    if lacking:
        notes.append(f"Ignored, as `classes` lacks them: {', '.join(dict.fromkeys(lacking))}.")
    resolved = domain.model_copy(update={"labels": labels, "bands": bands, "variant": name})
    return Layout(root, resolved, groups, notes)


def _narrowed(paths: list[str], domain: Domain, variants: Mapping[str, Variant]) -> list[str]:
    """The files that the user's patterns leave of a dataset's images and masks."""
    mask_regexes = [_regex(variant.masks) for variant in variants.values()]
    images, masks = (folders.glob_regex(glob or "**") for glob in (domain.images, domain.masks))
    return [
        path
        for path in paths
        if (masks if any(regex.search(path) for regex in mask_regexes) else images).fullmatch(path)
    ]


def _pair_all(
    paths: Sequence[str], images: str, masks: dict[str | None, list[Entry]], dataset: Dataset
) -> dict[str | None, Pairing]:
    found = _entries(paths, images, dataset)
    return {split: pair(found[split], masks.get(split, [])) for split in {**found, **masks}}


def _entries(paths: Sequence[str], pattern: str, dataset: Dataset) -> dict[str | None, list[Entry]]:
    """The files that match, by split. Those of no official split, if there are any, are left."""
    regex = _regex(pattern)
    entries = defaultdict(list)
    for path in paths:
        if match := regex.search(path):
            names = match.groupdict("")
            folder = names.pop("split", "").lower()
            key = "/".join(names[group] for group in sorted(names))
            split = dataset.splits.get(folder or key, dataset.splits.get("*"))
            if split or not dataset.splits:
                entries[split].append(Entry(path, "", key))
    return entries


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:^|/)(?:{pattern})$", re.IGNORECASE)
