"""A domain's files, paired and grouped by the splits that they came with."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from domains.code import is_own
from domains.datasets import DATASETS
from domains.datasets.declaration import Variant, map_legend
from domains.discovery import folders
from domains.discovery.annotated import by_annotations
from domains.discovery.lists import follow_lists
from domains.discovery.pairing import Entry, Pair, Pairing, pair
from domains.errors import InputError
from domains.readers.digests import FOOTPRINT_SUFFIXES, describe
from domains.readers.own_datasets import WHOLE, OwnDataset
from domains.readers.rasters import File, Header
from domains.readers.stacks import band_files, stacked
from domains.settings import SPLITS, Domain
from domains.storage.files import list_files, locate

Groups = Mapping[str | None, Pairing]

_FORMATS = {
    ".json": "JSON that is neither COCO's, labelme's nor GeoJSON",
    ".txt": "text, such as YOLO's",
    ".xml": "XML, such as CVAT's or VOC's",
}


@dataclass(frozen=True)
class FileLayout:
    """A domain's paired files by split, with paths relative to `root`.

    `domain` has the labels and bands that its format implies.
    """

    root: str
    domain: Domain
    groups: Groups
    notes: list[str] = field(default_factory=list)
    describe: Callable[[Iterable[str]], tuple[dict[str, File], list[str]]] = describe


def find_layout(
    domain: Domain, classes: Sequence[str], wanted: Collection[str] = SPLITS
) -> FileLayout:
    """List a domain's files and pair them, by its dataset's patterns or as a user's folder."""
    if is_own(domain.format):
        return _own_dataset(domain, classes, wanted)
    assert domain.path is not None
    root = locate(domain.path)
    paths = list_files(root)
    if domain.format not in DATASETS:
        paths = [path for path in paths if path != domain.area]
        groups = own_groups(root, paths, domain)
        notes = [] if domain.images or domain.masks else _passed_over(paths, groups)
        if groups.keys() == {None}:
            groups, listed = follow_lists(root, paths, groups[None], domain.splits)
            notes += listed
        elif domain.splits not in (None, "none"):
            raise InputError(f"{root} has split folders, which decide its splits. Remove `splits`.")
        return FileLayout(root, domain, groups, notes)
    dataset = DATASETS[domain.format]
    variants = dataset.choose(domain.variant)
    name, bands = next(iter(variants)), None
    if not variants[name].images:
        groups = own_groups(root, paths, domain)
    elif match := match_dataset(_narrowed(paths, domain, variants), variants):
        name, bands, groups = match
    else:
        raise InputError(
            f"{root} has no image with a mask in the layout of '{domain.format}'. Set `path` to "
            "the folder above both, with the download's own file and folder names."
        )
    if dataset.partly_labelled:
        groups = {split: group._replace(lone_images=[]) for split, group in groups.items()}
    legend = variants[name].legend
    try:
        labels = map_legend(legend, classes, domain.labels)
    except InputError as error:
        raise InputError(f"domain '{domain.name}': {error}") from error
    notes = [f"Read as variant '{name}'."] if len(variants) > 1 else []
    lacking = [
        chain.split(" > ")[0]
        for value, chain in legend.items()
        if labels[str(value)] == "ignore" and not chain.endswith("ignore")
    ]
    if lacking:
        notes.append(f"Left out of training and scores: {', '.join(dict.fromkeys(lacking))}.")
    implied = {"labels": labels, "bands": domain.bands or bands, "variant": name}
    return FileLayout(root, domain.model_copy(update=implied), groups, notes)


def _own_dataset(domain: Domain, classes: Sequence[str], wanted: Collection[str]) -> FileLayout:
    dataset, groups = OwnDataset(domain), {}
    sizes = dataset.sizes(split for split in SPLITS if split != "test" or split in wanted)
    for split, size in sizes.items():
        pairs = [Pair(str(n), f"{split}/{n}/image", f"{split}/{n}/mask") for n in range(size)]
        groups[None if split == WHOLE else split] = Pairing(pairs, [], [], [])
    if not groups.keys() & {None, "train"} and "train" in wanted:
        raise InputError(f"domain '{domain.name}': {domain.format} gives no training pair.")
    if not domain.labels and len(classes) > 2:  # with the numbers that PyTorch's users ignore
        labels = {str(number): name for number, name in enumerate(classes)}
        ignored = dict.fromkeys(("255", "-1", "-100"), "ignore")
        domain = domain.model_copy(update={"labels": labels | ignored})
    return FileLayout(domain.name, domain, groups, describe=dataset.describe)


def match_dataset(
    paths: Sequence[str], variants: Mapping[str, Variant]
) -> tuple[str, tuple[int, ...] | None, Groups] | None:
    """The first variant that pairs any files: its name, its images' bands, and the files."""
    for name, variant in variants.items():
        masks = _entries(paths, variant.masks, variant.splits)
        for pattern, bands in variant.images.items() if masks else ():
            images = _entries(paths, [pattern], variant.splits)
            groups = {split: pair(images[split], masks[split]) for split in {**images, **masks}}
            if any(group.pairs or group.ambiguous for group in groups.values()):
                return name, bands, groups
    return None


def own_groups(root: str, paths: list[str], domain: Domain) -> Groups:
    """Pair a user's folder: as pictures, or failing that as arrays, or by a tool's annotations."""

    def read(names: list[str], suffixes: tuple[str, ...]) -> Groups:
        if domain.images or domain.masks:
            patterns = domain.images or "**", domain.masks or "**/masks/**"
            return folders.by_patterns(names, *patterns, suffixes)
        return folders.by_names(names, suffixes)

    def headers(names: list[str]) -> dict[str, Header]:
        files, _ = describe(f"{root}/{name}" for name in names)
        return {path.removeprefix(f"{root}/"): file.header for path, file in files.items()}

    groups = read(paths, folders.PICTURE_SUFFIXES)
    if (names := stacked(paths, headers)) != paths:
        stacks = read(names, folders.PICTURE_SUFFIXES)
        groups = stacks if _pairs(stacks) and _unpaired(stacks) <= _unpaired(groups) else groups
    if not _pairs(groups):
        others = read(paths, folders.PICTURE_SUFFIXES + folders.ARRAY_SUFFIXES)
        others = others if _pairs(others) else by_annotations(root, paths, domain)
        groups = others or groups
    if not any(group.pairs or group.ambiguous or group.lone_masks for group in groups.values()):
        _refuse_other_format(root, paths, domain)
        pictures = [path for group in groups.values() for path in group.lone_images]
        found = f"no masks for pictures such as {pictures[0]}" if pictures else "no images"
        raise InputError(
            f"{root} has {found}. Put the files in `images/` and `masks/`, give glob patterns "
            "as `images` and `masks`, or name a public dataset as `format`."
        )
    return groups


def _pairs(groups: Groups) -> bool:
    return any(group.pairs or group.ambiguous for group in groups.values())


def _unpaired(groups: Groups) -> int:
    return sum(len(each) for group in groups.values() for each in group[1:])


def _refuse_other_format(root: str, paths: list[str], domain: Domain) -> None:
    """Name a file that `masks` matches, or that looks like labels, but that cannot be read."""
    regex = folders.glob_regex(domain.masks or "**")
    for path in filter(regex.fullmatch, paths):
        suffix = PurePosixPath(path).suffix.lower()
        is_mask = domain.masks or folders.locate(path)[1] == "mask"
        if is_mask and suffix not in folders.PICTURE_SUFFIXES + FOOTPRINT_SUFFIXES:
            raise InputError(
                f"{root}/{path} is {_FORMATS.get(suffix, f'a {suffix} file')}, which keepseg "
                "cannot read as labels. Export them as PNG masks, COCO's JSON, or a GeoPackage."
            )


def _passed_over(paths: list[str], groups: Groups) -> list[str]:
    """A note that names pictures taken for neither images nor masks, outside the test split."""
    seen = {path for group in groups.values() for path in group.paths()}
    seen |= {part for path in seen for part in band_files(path)}
    others = [p for p in paths if p not in seen and p.lower().endswith(folders.PICTURE_SUFFIXES)]
    others = [p for p in others if folders.place_of(p.rpartition("/")[0]).split != "test"]
    if not others:
        return []
    first = others[0] + (f" and {len(others) - 1:,} more" if others[1:] else "")
    return [f"Pictures outside the image and mask folders are not read: {first}."]


def _narrowed(paths: list[str], domain: Domain, variants: Mapping[str, Variant]) -> list[str]:
    """Those of a dataset's images and masks that also match the user's glob patterns."""
    if not domain.images and not domain.masks:
        return paths
    mask_regexes = [_regex(pattern) for variant in variants.values() for pattern in variant.masks]
    images, masks = (folders.glob_regex(glob or "**") for glob in (domain.images, domain.masks))
    return [
        path
        for path in paths
        if (masks if any(regex.search(path) for regex in mask_regexes) else images).fullmatch(path)
    ]


def _entries(
    paths: Sequence[str], patterns: Sequence[str], splits: Mapping[str, str]
) -> dict[str | None, list[Entry]]:
    """The files that match, by split, less those that the official splits leave out."""
    entries: dict[str | None, list[Entry]] = defaultdict(list)
    for regex in map(_regex, patterns):
        taken = {(split, entry.stem) for split, group in entries.items() for entry in group}
        for match in filter(None, map(regex.search, paths)):
            names = match.groupdict("")
            folder = names.pop("split", "").lower()
            key = "/".join(names[group] for group in sorted(names))
            split = splits.get(folder or key)
            if (split or not (folder or splits)) and (split, key) not in taken:
                entries[split].append(Entry(match.string, "", key))
    return entries


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:^|/)(?:{pattern})$", re.IGNORECASE)
