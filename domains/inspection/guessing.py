"""How a folder may be read, judged by what its files hold and by how their names pair.

Files that share rare words, such as a tile's number, belong together. What differs between their
paths gives a glob for each, and their pixels say which is the image and which the mask.
"""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache
from itertools import combinations, permutations
from pathlib import Path
from typing import Any, NamedTuple

from domains.discovery import folders
from domains.discovery.overlaps import same_ground
from domains.discovery.own_folder import read_folder, with_stacks
from domains.discovery.pairing import MASK_WORDS, Groups, pairs_in
from domains.errors import InputError
from domains.inspection.looks import Look, look_at
from domains.readers import vector_files
from domains.readers.side_files import side_files
from domains.readers.stacks import without_bands
from domains.settings import Domain

_SEEDS, _SIBLINGS, _RELATIONS, _EXAMPLES, _SERIES, _OFFERED = 24, 8, 24, 3, 8, 4
_AS_MANY = 0.75  # of the most pairs that any reading gives
_TOKEN = re.compile(r"[^\W\d_]+|\d+|.")
_NO_CLASSES = re.compile(
    r"inst|object|panopt|bound|edge|contour|dist|weight|valid_|cloud|pred|guess", re.I
)
_FOR_THE_EYE = re.compile(r"preview|overlay|thumb|vis|viz|quick|blend", re.I)
_DATES = {"pre", "post", "before", "after"}


class Reading(NamedTuple):
    """A domain's keys, and what they make of the folder."""

    keys: dict[str, Any]
    pairs: int
    unpaired: list[str]
    by_name: bool
    """Whether names pair the files, which is better evidence than their lying in one place."""
    examples: list[tuple[str, str]]


def readings_of(folder: Path, paths: list[str]) -> list[Reading]:
    """The ways in which a folder can be read, the likeliest first."""
    return _Guesser(folder, paths).readings()


class _Guesser:
    def __init__(self, folder: Path, paths: list[str]) -> None:
        self.folder, self.root, self.paths = folder, str(folder.absolute()), paths
        self.kinds = folders.Kinds(placed=side_files(paths, paths).keys())
        self.look = cache(lambda path: look_at(f"{self.root}/{path}"))
        areas = [path for path in paths if _is_area(path, self.kinds)]
        self.area = {"area": areas[0]} if len(areas) == 1 else {}

    def readings(self) -> list[Reading]:
        if self.area and not (found := self._readings()):  # the only shapes are the labels
            self.area = {}
        return found if self.area else self._readings()

    def _readings(self) -> list[Reading]:
        usual = self._try({})
        names = with_stacks(self.root, self.paths)
        pictures = list(filter(self.kinds.is_picture, names))
        pictures += [name for name in names if name.lower().endswith(folders.ARRAY_SUFFIXES)]
        if usual and not self.kinds.is_picture(labels := usual.examples[0][1]):
            series = self._series(pictures) if self.kinds.is_vector(labels) else {}
            has_own = len({labels for _, labels in usual.examples}) > 1 and self._are_alike(usual)
            if has_own or "dates" in usual.keys or not self._are_rivals(series, usual):
                return [usual]
            narrowed = (self._try({"images": glob}) for glob in series)
            return self._with_dates(self._ranked(list(filter(None, narrowed)))) or [usual]
        globs = list(self._by_names(pictures)) or list(self._by_place(pictures))
        tried = (self._try({"images": images, "masks": masks}) for images, masks in globs)
        found = self._with_dates(self._ranked(list(filter(None, tried))))
        if usual is None or (found and self._is_worse(usual, found[0])):
            return found
        return [usual, *(each for each in found if self._differs(each, usual))]

    def _try(self, keys: dict[str, Any]) -> Reading | None:
        keys, paths = keys | self.area, [p for p in self.paths if p != self.area.get("area")]
        with suppress(InputError):
            groups, read = read_folder(
                self.root, paths, Domain(name="any", path=self.folder, **keys)
            )
            if pairs := [pair for pair in pairs_in(groups) if all(pair.others)]:
                keys |= {"dates": read.dates} if read.dates else {}
                examples = [(pair.image, pair.mask) for pair in _spread(pairs, 2 * _EXAMPLES)]
                examples.sort(key=lambda example: not example[1])
                return Reading(keys, len(pairs), _unpaired(groups), not pairs[0].by_place, examples)
        return None

    def _by_names(self, pictures: list[str]) -> Iterator[tuple[str, str]]:
        """Globs of images and of their masks, among those of files whose names pair."""
        by_word = _by_word(pictures)
        for globs, examples in _relations(pictures, by_word).items():
            for step in (1, -1):
                pairs = [(example[::step][0], example[::step][1]) for example in examples]
                if self._labels(pairs) and not self._has_closer(*pairs[0], by_word):
                    yield globs[::step][0], globs[::step][1]

    def _has_closer(self, image: str, mask: str, by_word: dict[str, list[str]]) -> bool:
        """Whether another photograph's name has more of the mask's, as that of its own city."""
        own, shared = (set(_words(_stem(path), True)) for path in (mask, image))
        shared &= own
        near = min((by_word[word] for word in shared), key=len, default=[])
        for other in (path for path in near if path != mask and not _FOR_THE_EYE.search(path)):
            more = set(_words(_stem(other), True)) & own
            is_closer = more > shared and more - shared - _DATES
            if is_closer and (look := self.look(other)) and not look.is_flat:
                return True
        return False

    def _are_rivals(self, series: dict[str, str], usual: Reading) -> bool:
        """Whether pictures that shapes would all label are of different kinds, or of one ground."""
        looks = list(filter(None, map(self.look, series.values())))
        is_shared = len(set(same_ground([look.header for look in looks]))) < len(looks)
        return bool(looks[1:]) and (is_shared or not self._are_alike(usual))

    def _by_place(self, pictures: list[str]) -> Iterator[tuple[str, str]]:
        series = self._series(pictures)
        for (images, image), (masks, mask) in permutations(series.items(), 2):
            if self._labels([(image, mask)]):
                yield images, masks

    def _series(self, pictures: list[str]) -> dict[str, str]:
        """A glob for each folder of georeferenced pictures, or each of a few, with an example."""
        pictures = list(filter(self.kinds.is_placeable, pictures))
        found = {f"{posixpath.dirname(path)}/*".lstrip("/"): path for path in pictures}
        if len(pictures) <= _SERIES and len(found) == 1:
            found = {path: path for path in pictures}
        looks = ((glob, path, self.look(path)) for glob, path in list(found.items())[:_SERIES])
        return {glob: path for glob, path, look in looks if look and look.header.transform}

    def _looks(self, examples: Sequence[tuple[str, str]]) -> list[tuple[Look, Look]]:
        looks = ((self.look(image), self.look(mask)) for image, mask in examples[:_EXAMPLES])
        return [(image, mask) for image, mask in looks if image and mask]

    def _labels(self, examples: Sequence[tuple[str, str]]) -> bool:
        """Whether the second file of each example looks like a mask of the first."""
        looks = self._looks(examples)
        fit = any(mask.could_label(image) for image, mask in looks)
        varied = [
            max((each.values for each in side), default=0) for side in zip(*looks, strict=True)
        ]
        is_picture = not all(image.is_flat for image, _ in looks)
        return fit and is_picture and all(m.is_flat for _, m in looks) and varied[0] > varied[1]

    def _are_alike(self, reading: Reading) -> bool:
        looks = filter(None, (self.look(image) for image, _ in reading.examples))
        return len({(look.header.data_bands, look.header.value_type) for look in looks}) < 2

    def _is_worse(self, usual: Reading, other: Reading) -> bool:
        """Whether the reading by the usual names gives way to one by content."""
        looks = self._looks(usual.examples)
        return (
            other.by_name > usual.by_name
            or _says_no_classes(usual) > _says_no_classes(other)
            or not (self._are_alike(usual) and any(mask.is_flat for _, mask in looks))
            or (other.pairs >= usual.pairs and len(other.unpaired) < len(usual.unpaired))
        )

    def _differs(self, other: Reading, usual: Reading) -> bool:
        return other.examples != usual.examples or other.keys.keys() > {"images", "masks"}

    def _ranked(self, found: list[Reading]) -> list[Reading]:
        def doubt(reading: Reading) -> tuple[Any, ...]:
            images, masks = (reading.keys.get(key, "") for key in ("images", "masks"))
            image, mask = (self.look(path) for path in reading.examples[0])
            return (
                bool(_NO_CLASSES.search(masks)),
                bool(_FOR_THE_EYE.search(images)),
                bool(image and image.is_flat),
                bool(mask and mask.header.lossy),
                bool(_FOR_THE_EYE.search(masks)),
                not set(_words(masks)) & set(MASK_WORDS),
                mask.header.bands if mask else 0,
                bool(image and image.header.data_bands != 3),
                max((mask.values for _, mask in self._looks(reading.examples)), default=0),
                len(reading.unpaired),
            )

        most = max((reading.pairs for reading in found), default=0)
        distinct = {tuple(r.examples): r for r in found[::-1] if r.pairs >= _AS_MANY * most}
        return sorted(distinct.values(), key=doubt)[:_OFFERED]

    def _with_dates(self, ranked: list[Reading]) -> list[Reading]:
        """Add the reading in which two kinds of picture, with the same masks, are one scene."""
        masks = ranked[0].keys.get("masks") if ranked else None
        alike = [r for r in ranked if r.keys.get("masks") == masks]
        alike = [r for r in alike if not _FOR_THE_EYE.search(r.keys["images"])]
        alike = [r for r in alike if (look := self.look(r.examples[0][0])) and not look.is_flat]
        for one, other in combinations(alike, 2):
            globs = one.keys["images"], other.keys["images"]
            looks = filter(None, (self.look(each.examples[0][0]) for each in (one, other)))
            same = len({(look.header.data_bands, look.header.value_type) for look in looks}) == 1
            dates = _in_time_order(globs, "change" in one.examples[0][1].lower()) if same else None
            keys = {"dates": dates or tuple(sorted(globs))} if same else {"images": globs}
            if joined := self._try(keys | ({"masks": masks} if masks else {})):
                return [joined, *ranked] if dates else [*ranked, joined]
        return ranked


def _is_area(path: str, kinds: folders.Kinds) -> bool:
    has_shapes = kinds.is_vector(path) or path.lower().endswith((".kml", ".kmz", ".zip", ".gml"))
    return has_shapes and bool(vector_files.AREA.fullmatch(_stem(path)))


def _says_no_classes(reading: Reading) -> bool:
    return bool(_NO_CLASSES.search(posixpath.dirname(reading.examples[0][1])))


def _by_word(pictures: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in pictures:
        for word in set(_words(_stem(path), True)):
            found[word].append(path)
    return found


def _relations(
    pictures: list[str], by_word: dict[str, list[str]]
) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """The pairs of globs that most often match files which belong together, with examples."""
    words = {
        path: set(_words(posixpath.splitext(without_bands(path))[0], True)) for path in pictures
    }
    counts = Counter(word for own in words.values() for word in own)
    by_folder, names = defaultdict(list), Counter(map(posixpath.basename, pictures))
    for path in pictures:
        by_folder[posixpath.dirname(path)].append(path)

    def weight(some: set[str]) -> float:
        return sum(math.log(2 * len(pictures) / counts[word]) for word in some)

    found = defaultdict(list)
    for seed in _spread(pictures, _SEEDS):
        shared = [by_word[word] for word in _words(_stem(seed), True) if len(by_word[word]) > 1]
        near = sorted(
            (path for path in min(shared, key=len, default=[]) if path != seed),
            key=lambda path: -weight(words[path] & words[seed]),
        )
        kinds = {(posixpath.dirname(p), re.sub(r"\d+", "", p)): p for p in near[:_SIBLINGS][::-1]}
        for example in (sorted((seed, other)) for other in kinds.values()):
            if globs := _globs(*example):
                found[globs].append((example[0], example[1]))
        # A folder for each scene, whose files have the same names in each.
        beside = [p for p in by_folder[posixpath.dirname(seed)] if names[posixpath.basename(p)] > 2]
        for one, other in combinations(beside, 2) if len(beside) <= _SIBLINGS else ():
            if not (_stem(one).isdecimal() or _stem(other).isdecimal()):
                found[f"**/{posixpath.basename(one)}", f"**/{posixpath.basename(other)}"] += [
                    (one, other)
                ]
    return dict(sorted(found.items(), key=lambda item: -len(item[1]))[:_RELATIONS])


def _globs(one: str, other: str) -> tuple[str, str] | None:
    """Globs whose wildcards stand for what these two paths share."""
    tokens = [_TOKEN.findall(_stem(path)) for path in (one, other)]
    *starts, size = SequenceMatcher(None, tokens[0], tokens[1], False).find_longest_match()
    core = tokens[0][starts[0] : starts[0] + size]
    words = [place for place, token in enumerate(core) if token.isalnum()]
    if not words:
        return None
    names = [
        f"{''.join(own[: start + words[0]])}*{''.join(own[start + words[-1] + 1 :])}"
        for own, start in zip(tokens, starts, strict=True)
    ]
    parents = [without_bands(path).split("/")[:-1] for path in (one, other)]
    above = len(posixpath.commonprefix(parents))
    parents = [parts[above:] for parts in parents]
    below = len(posixpath.commonprefix([parts[::-1] for parts in parents]))
    places = ["/".join(map(_any_split, parts[: len(parts) - below])) for parts in parents]
    if names[0] != names[1] and len({re.sub(r"\d+", "", name) for name in names}) == 1:
        return None  # two tiles of one scene
    apart = places[0] != places[1] and all(places)
    globs = [
        "**/" * bool(above or (below and not place))
        + (f"{place}/**" if place else "")
        + ("" if apart and name == "*" else "/" * bool(place) + name + posixpath.splitext(path)[1])
        for place, name, path in zip(places, names, (one, other), strict=True)
    ]
    return (globs[0], globs[1]) if globs[0] != globs[1] else None


def _any_split(folder: str) -> str:
    """`*_sar` for `train_sar`, so that one glob serves every split."""
    words = "|".join(sorted(folders.SPLIT_WORDS, key=len, reverse=True))
    return re.sub(rf"(?i)^(?:{words})(?=[-_])|(?<=[-_])(?:{words})$", "*", folder)


def _in_time_order(globs: tuple[str, str], of_change: bool) -> tuple[str, str] | None:
    """The globs, the earlier first, if they are named as dates are."""
    for first, last in (globs, globs[::-1]):
        early, late = set(_words(first)) - set(_words(last)), set(_words(last)) - set(_words(first))
        years = [max(filter(folders.YEAR.fullmatch, words), default="") for words in (early, late)]
        named = any(one in early and other in late for one, other in folders.DATE_WORDS)
        if named or (of_change and "" < years[0] < years[1]):
            return first, last
    return None


def _words(text: str, apart: bool = False) -> list[str]:
    """Its words in lower case. With `apart`, digits are no part of the word before them."""
    return re.findall(r"[^\W\d_]+|\d+" if apart else r"[^\W\d_]+\d*|\d+", text.lower())


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(without_bands(path)))[0]


def _spread[T](items: list[T], count: int) -> list[T]:
    """Up to so many, from all over the list, in no step that a series' length could share."""
    places = {int(len(items) * (n * 0.618034 % 1)) for n in range(count)}
    return items if len(items) <= count else [items[place] for place in sorted(places)]


def _unpaired(groups: Groups) -> list[str]:
    """Test images often come with no masks, and are then no split."""
    labelled = (group for split, group in groups.items() if split != "test" or group.pairs)
    partial = [pair.image for pair in pairs_in(groups) if not all(pair.others)]
    return [path for g in labelled for path in (*g.lone_images, *g.lone_masks)] + partial
