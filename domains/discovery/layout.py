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
from domains.discovery.legends import labels_by, legend_for
from domains.discovery.lists import MOST_BYTES, follow_lists
from domains.discovery.own_folder import passed_over, read_folder
from domains.discovery.pairing import Entry, Groups, Pair, Pairing, pair
from domains.errors import InputError
from domains.readers.digests import describe
from domains.readers.headers import File
from domains.readers.own_datasets import WHOLE, OwnDataset
from domains.readers.side_files import side_files
from domains.settings import SPLITS, Domain
from domains.storage.files import list_files, locate, open_file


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
    kinds: folders.Kinds = field(default_factory=folders.Kinds)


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
        return _own_folder(root, [path for path in paths if path != domain.area], domain, classes)
    dataset = DATASETS[domain.format]
    variants = dataset.choose(domain.variant)
    name, bands = next(iter(variants)), None
    if match := match_dataset(_narrowed(paths, domain, variants), variants):
        name, bands, groups = match
    elif loose := [name for name, variant in variants.items() if _fits_loosely(paths, variant)]:
        name, (groups, _) = loose[0], read_folder(root, paths, domain)
        has_test = "test" in groups and groups["test"].pairs
        if (splits := variants[name].splits) and not has_test:
            groups = {splits.get(k or "", k): group for k, group in groups.items() if k != "test"}
    else:
        raise InputError(
            f"{root} has no image with a mask in the layout of '{domain.format}'. Set `path` to "
            "the folder above both, with the download's own file and folder names."
        )
    if dataset.partly_labelled:
        groups = {split: group._replace(lone_images=[]) for split, group in groups.items()}
    if listed := variants[name].test_list:
        groups = _with_listed_tests(root, paths, groups[None], listed)
    legend = variants[name].legend
    try:
        labels = map_legend(legend, domain.reads(classes), domain.labels)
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


def _with_listed_tests(root: str, paths: list[str], group: Pairing, pattern: str) -> Groups:
    if not (path := next(filter(_regex(pattern).search, paths), None)):
        name = pattern.replace("\\", "")
        raise InputError(f"{root} has no {name}, which names the held-out scenes. Restore it.")
    with open_file(f"{root}/{path}") as file:
        names = set(file.read(MOST_BYTES).decode("utf-8-sig", "replace").split())
    test = [each for each in group.pairs if PurePosixPath(each.image).stem in names]
    train = [each for each in group.pairs if PurePosixPath(each.image).stem not in names]
    return {"train": group._replace(pairs=train), "test": Pairing(test, [], [], [])}


def _own_folder(root: str, paths: list[str], domain: Domain, classes: Sequence[str]) -> FileLayout:
    groups, read = read_folder(root, paths, domain)
    notes = [] if domain.image_patterns or domain.masks else passed_over(paths, groups)
    if read.dates and not domain.dates:
        notes.append(f"Each scene is two dates: {' and then '.join(read.dates)}.")
    if groups.keys() == {None}:
        groups, listed = follow_lists(root, paths, groups[None], domain.splits)
        notes += listed
    elif domain.splits not in (None, "none"):
        raise InputError(f"{root} has split folders, which decide its splits. Remove `splits`.")
    legend, yolo = legend_for(root, paths, groups)
    read = read.model_copy(update={"labels": labels_by(legend, domain, classes, yolo)})
    kinds = folders.Kinds(placed=side_files(paths, paths).keys())
    return FileLayout(root, read, groups, notes, kinds=kinds)


def _own_dataset(domain: Domain, classes: Sequence[str], wanted: Collection[str]) -> FileLayout:
    dataset, groups = OwnDataset(domain), {}
    sizes = dataset.sizes(split for split in SPLITS if split != "test" or split in wanted)
    for split, size in sizes.items():
        pairs = [Pair(str(n), f"{split}/{n}/image", f"{split}/{n}/mask") for n in range(size)]
        groups[None if split == WHOLE else split] = Pairing(pairs, [], [], [])
    if not groups.keys() & {None, "train"} and "train" in wanted:
        raise InputError(f"domain '{domain.name}': {domain.format} gives no training pair.")
    if not domain.labels and len(read := domain.reads(classes)) > 2:
        # With the numbers that PyTorch's users ignore.
        labels = {str(number): name for number, name in enumerate(read)}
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


def _fits_loosely(paths: Sequence[str], variant: Variant) -> bool:
    named = (any(map(_regex(pattern).search, paths)) for pattern in variant.masks)
    return not variant.images and all(named)


def _narrowed(paths: list[str], domain: Domain, variants: Mapping[str, Variant]) -> list[str]:
    """Those of a dataset's images and masks that also match the user's glob patterns."""
    if not domain.images and not domain.masks:
        return paths
    mask_regexes = [_regex(pattern) for variant in variants.values() for pattern in variant.masks]
    images, masks = map(
        folders.glob_regex, ((*domain.image_patterns, "**")[0], domain.masks or "**")
    )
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
