"""Splits that come as lists of names: `train.txt` and its like, or a CSV with a column for them."""

import csv
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from domains.discovery.folders import SPLIT_WORDS
from domains.discovery.pairing import Pairing
from domains.errors import InputError
from domains.readers.stacks import without_bands
from domains.storage.files import open_file

MOST_BYTES = 2**26
_LIST = re.compile(
    rf"({'|'.join(SPLIT_WORDS)})(?:[-_]?(?:list|ids|files|set))?\.(?:txt|lst|csv)", re.I
)
_MOST_TABLES = 16
_SHOWN = 5

Rows = list[tuple[str, list[str]]]
"""Each line's split, and the texts in it that may name a scene."""


def follow_lists(
    root: str, paths: Sequence[str], group: Pairing, chosen: str | None
) -> tuple[dict[str | None, Pairing], list[str]]:
    """Share out a folder's files as its lists say, or leave them as one group. Also gives notes.

    `chosen` is the domain's `splits`.
    """
    if not (chosen or any(path.lower().endswith((".txt", ".lst", ".csv")) for path in paths)):
        return {None: group}, []
    scenes = _Scenes(group)
    sources = _sources(root, paths, chosen, scenes) if chosen != "none" else {}
    fitting = {
        source: rows for source, rows in sources.items() if any(scenes.find(row) for _, row in rows)
    }
    # VOC has other lists for other tasks.
    fitting = {k: v for k, v in fitting.items() if k.endswith("/Segmentation")} or fitting
    if len(fitting) > 1 or (chosen not in (None, "none") and not fitting):
        found = (
            f"several sets of split lists: {', '.join(fitting)}"
            if fitting
            else f"no list of its scenes at {chosen}"
        )
        raise InputError(f"{root} has {found}. Name a folder or a CSV as `splits`, or say `none`.")
    if not fitting:
        return {None: group}, []
    ((source, rows),) = fitting.items()
    splits: dict[str, str] = {}
    for split, row in rows:
        images = scenes.find(row)
        if len(images) != 1:
            cause = (
                f"could be any of {', '.join(sorted(images)[:_SHOWN])}" if images else "is no scene"
            )
            raise InputError(
                f"{root}/{source}: '{row[0]}' in the {split} list {cause}. Mend the list."
            )
        if (other := splits.setdefault(min(images), split)) != split:
            raise InputError(
                f"{root}/{source} lists {min(images)} for {other} and {split}. Keep one."
            )
    groups: dict[str | None, Pairing] = {
        split: Pairing(
            [pair for pair in group.pairs if splits.get(pair.image) == split],
            [path for path in group.lone_images if splits.get(path) == split],
            [],
            [clash for clash in group.ambiguous if split in map(splits.get, clash)],
        )
        for split in dict.fromkeys(splits.values())
    }
    left = sum(pair.image not in splits for pair in group.pairs)
    more = f" They leave out {left:,} labelled scenes." if left else ""
    return groups, [f"The splits are those listed in {source}.{more}"]


class _Scenes:
    """Finds a scene by any end of its image's or its own mask's path, with or without a suffix."""

    def __init__(self, group: Pairing) -> None:
        self._images: dict[str, set[str]] = defaultdict(set)
        named = [(pair.image, pair.image) for pair in group.pairs]
        named += [
            (pair.mask, pair.image) for pair in group.pairs if pair.mask and not pair.by_place
        ]
        named += [(path, path) for path in (*group.lone_images, *(c[0] for c in group.ambiguous))]
        for path, image in named:
            for end in _ends(without_bands(path)):
                self._images[end].add(image)
                self._images[posixpath.splitext(end)[0]].add(image)

    def find(self, texts: list[str]) -> set[str]:
        ends = (end for text in texts for end in _ends(text.replace("\\", "/")))
        return next((self._images[end] for end in ends if end in self._images), set())


def _ends(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _sources(
    root: str, paths: Sequence[str], chosen: str | None, scenes: _Scenes
) -> dict[str, Rows]:
    """The rows of each folder of lists, and of each CSV that has a column of splits."""
    sources: dict[str, Rows] = defaultdict(list)
    tables = []
    for path in paths:
        folder, name = posixpath.split(path)
        if (found := _LIST.fullmatch(name)) and chosen in (None, folder or "."):
            rows, split = _rows(f"{root}/{path}"), SPLIT_WORDS[found[1].lower()]
            if name.lower().endswith(".csv"):
                rows = [_names_first(row, len(row)) for row in rows]
                rows = rows[1:] if rows and not scenes.find(rows[0]) else rows  # a heading
            sources[folder or "."] += [(split, row) for row in rows]
        elif name.lower().endswith(".csv") and (
            path == chosen or (not chosen and path.count("/") < 2)
        ):
            tables.append(path)
    for path in tables[:_MOST_TABLES]:
        heading, *rows = _rows(f"{root}/{path}") or [[]]
        for column in range(len(heading)):
            words = [row[column].lower() if column < len(row) else "" for row in rows]
            if any(words) and SPLIT_WORDS.keys() >= set(words) - {""}:
                listed = (heading, *rows) if heading[column].lower() in SPLIT_WORDS else rows
                sources[path] = [
                    (SPLIT_WORDS[row[column].lower()], _names_first(row, column))
                    for row in listed
                    if column < len(row) and row[column]
                ]
    return sources


def _names_first(row: list[str], skipped: int) -> list[str]:
    """A row's cells, with plain numbers last, since the first column is often a running index."""
    return sorted(row[:skipped] + row[skipped + 1 :], key=str.isdecimal)


def _rows(path: str) -> list[list[str]]:
    """A CSV's cells, or each line of text whole and then word by word."""
    with open_file(path) as stream:
        content = stream.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(
            f"{path} is too large for a list of splits. Set `splits` to another, or to none."
        )
    lines = content.decode("utf-8-sig", "surrogateescape").splitlines()
    if path.lower().endswith(".csv"):
        delimiter = max(",;\t", key="".join(lines[:1]).count)
        rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
        return [row for row in rows if any(row)]
    return [[line, *line.split()] for line in map(str.strip, lines) if line and line[0] != "#"]
