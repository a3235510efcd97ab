"""Pairing pictures with a labelling tool's files: COCO's, labelme's or YOLO's."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from domains.discovery import folders
from domains.discovery.pairing import Entry, Pairing, pair, paired
from domains.errors import InputError
from domains.readers import annotations
from domains.readers.digests import describe
from domains.readers.headers import File
from domains.settings import Domain
from domains.storage.files import open_file

_YOLO_LINE = re.compile(rb"\W*\d+(?:\.0*)?(?:[ \t]+[-\d.e]+){4}")


def by_annotations(root: str, paths: Sequence[str], domain: Domain) -> dict[str | None, Pairing]:
    """Pair by a tool's files, for each split. Pictures that no JSON file labels are left out."""
    globs = (*domain.image_patterns, "**")[0], domain.masks or "**"
    images, masks = map(folders.glob_regex, globs)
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
    else:
        texts = [] if kinds[annotations.LABELME] else list(filter(masks.fullmatch, paths))
        labels = kinds[annotations.LABELME] or _yolo_files(root, texts, pictures)
        sides: dict[str | None, tuple[list[Entry], ...]] = defaultdict(lambda: ([], []))
        for side, some in enumerate((pictures, labels)):
            for split, _, entry in map(folders.locate, some):
                sides[split][side].append(entry)
        for split, (own, theirs) in ((key, both) for key, both in sides.items() if both[1]):
            found = pair(own, theirs)
            # YOLO gives a picture with no object no file.
            bare = set(found.lone_images if texts else ())
            empty = [paired(entry, "") for entry in own if entry.path in bare]
            groups[split] = found._replace(pairs=found.pairs + empty, lone_images=[])
    return dict(groups)


def _yolo_files(root: str, paths: Sequence[str], pictures: Sequence[str]) -> list[str]:
    """The text files that are named after a picture, if the first with any text is YOLO's."""
    stems = {folders.locate(path)[2].stem for path in pictures}
    texts = [p for p in paths if p.endswith(".txt") and folders.locate(p)[2].stem in stems]
    for path in texts:
        with open_file(f"{root}/{path}") as stream:
            if start := stream.read(256).strip():
                return texts if _YOLO_LINE.match(start) else []
    return []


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
