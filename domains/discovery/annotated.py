"""Pairing pictures with a labelling tool's JSON files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from domains.discovery import folders
from domains.discovery.pairing import Entry, Pairing, pair, paired
from domains.errors import InputError
from domains.readers import annotations
from domains.readers.digests import describe
from domains.readers.rasters import File
from domains.settings import Domain


def by_annotations(root: str, paths: Sequence[str], domain: Domain) -> dict[str | None, Pairing]:
    """Pair by COCO's or labelme's files, for each split. Pictures that none labels are left out."""
    images, masks = (folders.glob_regex(glob or "**") for glob in (domain.images, domain.masks))
    pictures = [
        p for p in paths if p.lower().endswith(folders.PICTURE_SUFFIXES) and images.fullmatch(p)
    ]
    names = [path for path in paths if path.endswith(".json") and masks.fullmatch(path)]
    files, problems = describe(f"{root}/{name}" for name in names if pictures)
    kinds: dict[str, dict[str, File]] = defaultdict(dict)
    for path, file in files.items():
        kinds[file.header.driver][path.removeprefix(f"{root}/")] = file
    if problems and (domain.masks or kinds.keys() - {"json"}):
        raise InputError("\n".join(problems[:10]))
    groups: dict[str | None, Pairing] = defaultdict(lambda: Pairing([], [], [], []))
    if kinds[annotations.COCO]:
        _add_coco(groups, kinds[annotations.COCO], pictures)
    elif len(kinds["footprints"]) == 1 and not kinds[annotations.LABELME]:  # GeoJSON
        for split, _, entry in map(folders.locate, pictures):
            groups[split].pairs.append(paired(entry, min(kinds["footprints"]), by_place=True))
    else:
        sides: dict[str | None, tuple[list[Entry], ...]] = defaultdict(lambda: ([], []))
        for side, some in enumerate((pictures, kinds[annotations.LABELME])):
            for split, _, entry in map(folders.locate, some):
                sides[split][side].append(entry)
        groups |= {k: pair(*both)._replace(lone_images=[]) for k, both in sides.items() if both[1]}
    return dict(groups)


def _add_coco(
    groups: dict[str | None, Pairing], files: dict[str, File], pictures: list[str]
) -> None:
    by_name, known, owners = defaultdict(list), set(pictures), dict[str, str]()
    for path in pictures:
        by_name[posixpath.basename(path)].append(path)
    for path, file in files.items():
        folder = posixpath.dirname(path)
        split = folders.place_of(folder).split or split_named(path)
        for name in annotations.entries(file):
            plain = name.replace("\\", "/")
            # Tools write a name from the file's folder, from the top, or from somewhere else.
            near = (posixpath.normpath(posixpath.join(start, plain)) for start in (folder, ""))
            found = [each for each in near if each in known][:1] or by_name[
                posixpath.basename(plain)
            ]
            if len(found) > 1:
                closer = [
                    p for p in found if p.endswith(f"/{plain}") and split_named(p, True) == split
                ]
                found = closer or found
            label = f"{path}#{name}"
            if not found:
                groups[split].lone_masks.append(label)
            elif len(found) > 1:
                groups[split].ambiguous.append([label, *found])
            elif (other := owners.setdefault(found[0], label)) != label:
                groups[split].ambiguous.append([other, label])
            else:
                own, _, entry = folders.locate(found[0])
                groups[split or own].pairs.append(paired(entry, label))


def split_named(path: str, by_folder: bool = False) -> str | None:
    """The split that a file's name or its folders say, as in `instances_train2017.json`."""
    text = posixpath.dirname(path) if by_folder else posixpath.basename(path)
    splits = {folders.SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", text.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None
