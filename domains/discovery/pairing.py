"""Which mask belongs to which image. Only names are looked at."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

IMAGE_WORDS = ("image", "images", "img", "imgs", "imagery", "jpegimages", "rgb", "sat", "input")
MASK_WORDS = (
    *("mask", "masks", "label", "labels", "lbl", "gt", "groundtruth", "truth", "seg", "target"),
    *("ann", "annot", "annotation", "annotations", "segmentation", "segmentationclass"),
    *("semantic", "semseg", "gts", "footprints"),
)

_IMAGE_AFFIX, _MASK_AFFIX = (
    re.compile(rf"(?:^|[-_. ])(?:{words})$|^(?:{words})(?:[-_. ]|(?=\d))", re.IGNORECASE)
    for words in ("|".join(IMAGE_WORDS), "|".join(MASK_WORDS))
)


class Entry(NamedTuple):
    """A file, with the folder and the stem by which it is paired."""

    path: str
    folder: str
    stem: str


class Pair(NamedTuple):
    """An image and its mask. `key` decides the split of a scene that comes without one."""

    key: str
    image: str
    mask: str
    by_place: frozenset[str] = frozenset()
    """If no name ties it to a mask, all the files of labels that its georeferencing may."""
    others: tuple[str, ...] = ()
    """The scene's further pictures, with '' for one that was not found."""


class Pairing(NamedTuple):
    """One split's files: the pairs, those with no partner, and groups that pair several ways."""

    pairs: list[Pair]
    lone_images: list[str]
    lone_masks: list[str]
    ambiguous: list[list[str]]

    def paths(self) -> list[str]:
        """Every file's path, whether it was paired or not."""
        sets = [
            *((p.image, p.mask, *p.others) for p in self.pairs),
            self.lone_images,
            self.lone_masks,
        ]
        shared = {pair.by_place for pair in self.pairs}
        return [path for paths in (*sets, *self.ambiguous, *shared) for path in paths if path]


Groups = Mapping[str | None, Pairing]
"""A folder's files by their split, which is None if they came with none."""


def pairs_in(groups: Groups) -> Iterator[Pair]:
    """The pairs of every split."""
    return (pair for group in groups.values() for pair in group.pairs)


def has_mask_affix(stem: str) -> bool:
    """Whether a file's stem starts or ends with a word such as `mask` or `gt`."""
    return _MASK_AFFIX.search(stem) is not None


def pair(images: Iterable[Entry], masks: Iterable[Entry]) -> Pairing:
    """Pair on the folder and the whole stem; failing that, without a known prefix or suffix."""
    pairs, ambiguous = [], []
    left = [list(images), list(masks)]
    for stripped in ((False, False), (False, True), (True, True), (True, False)):
        groups: dict[tuple[str, str], tuple[list[Entry], ...]] = defaultdict(lambda: ([], []))
        for side, affix in enumerate((_IMAGE_AFFIX, _MASK_AFFIX)):
            for entry in left[side]:
                stem = affix.sub("", entry.stem, count=1) if stripped[side] else entry.stem
                groups[entry.folder, stem][side].append(entry)
        left = [[], []]
        for its_images, its_masks in groups.values():
            if not its_images or not its_masks:
                left[0] += its_images
                left[1] += its_masks
            elif len(its_images) == len(its_masks) == 1:
                pairs.append(paired(its_images[0], its_masks[0].path))
            else:
                ambiguous.append([entry.path for entry in its_images + its_masks])
    lone_images, lone_masks = (sorted(entry.path for entry in side) for side in left)
    return Pairing(pairs, lone_images, lone_masks, ambiguous)


def paired(image: Entry, mask: str, by_place: frozenset[str] = frozenset()) -> Pair:
    """The pair of an image and a mask's path, keyed by the image's folder and stem."""
    return Pair(f"{image.folder}/{image.stem}", image.path, mask, by_place)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts frame 9 before frame 10."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
