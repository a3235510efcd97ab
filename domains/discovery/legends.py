"""The class names that a labelling tool saves beside its masks."""

import csv
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress

from domains.datasets.declaration import plain
from domains.datasets.photographs import VOC_CLASSES
from domains.discovery.folders import Kinds
from domains.discovery.pairing import Groups, pairs_in
from domains.errors import InputError
from domains.settings import COLOUR, NUMBER, Domain
from domains.storage.files import open_file

_VOC_FILE = re.compile(
    r"(?:^|/)(?:SegmentationClass\w*/20\d\d_\d{6}\.png|ImageSets/Main/aeroplane)"
)
_LEGEND = re.compile(
    r"(?i)(?:labelmap|_?class(?:es|_names|_dict|_map)|label(?:s|_colou?rs))\.(?:txt|csv)"
    r"|\w*\.names|[\w.-]+\.ya?ml"
)
_NOTHING = {"background", "bg"}
_UNLABELLED = {"void", "ignore", "unlabeled", "unlabelled", "nodata"}
_NAME_COLUMNS = ("name", "classname", "clas", "label")  # as `plain` spells them
_VALUE_COLUMNS = ("pixelvalue", "value", "id", "classid", "labelid", "index")
_MOST_BYTES, _MOST_FILES, _MOST_DEPTH = 2**20, 16, 2


def legend_for(root: str, paths: Sequence[str], groups: Groups) -> tuple[dict[str, str], bool]:
    """The name of each of these masks' values or colours, if any. Also whether they are YOLO's."""
    mask = next((pair.mask for pair in pairs_in(groups) if pair.mask), "")
    yolo = mask.endswith(".txt")
    return _first_legend(root, paths, yolo) if yolo or Kinds().is_picture(mask) else {}, yolo


def _first_legend(root: str, paths: Sequence[str], yolo: bool) -> dict[str, str]:
    near = (path for path in paths if path.count("/") <= _MOST_DEPTH)
    named = [path for path in near if _LEGEND.fullmatch(posixpath.basename(path))]
    for path in sorted(named, key=lambda path: path.count("/"))[:_MOST_FILES]:
        is_yaml = path.lower().endswith(("yaml", "yml"))
        with open_file(f"{root}/{path}") as stream:
            text = stream.read(_MOST_BYTES).decode("utf-8-sig", "replace")
        if found := (_in_yaml(text) if yolo else {}) if is_yaml else _in_lines(text, yolo):
            return found
    if any(map(_VOC_FILE.search, paths)):
        return {
            **{str(number): name for number, name in enumerate(VOC_CLASSES.split())},
            "255": "void",
        }
    return {}


def class_for(name: str) -> str:
    """What `init` makes of a tool's name: `background`, `ignore`, or a class of that name."""
    return "background" if _is(name, _NOTHING) else "ignore" if _is(name, _UNLABELLED) else name


def labels_by(
    legend: dict[str, str], domain: Domain, classes: Sequence[str], yolo: bool
) -> dict[str, str]:
    """The domain's `labels`, with each name of the legend turned into its values."""
    given, read = domain.labels, domain.reads(classes)
    values = {
        key: name for key, name in given.items() if key not in legend.values() or _is_value(key)
    }
    if yolo and not (legend or given):  # its class 0 is the first thing, and not the background
        return {str(n): classes[own] for n, own in enumerate(domain.covers(classes)[1:])}
    if given and values == given and not yolo:
        return given
    ours = {plain(name): name for name in (*classes, "ignore")} | {"background": classes[0]}
    ours |= {plain(name): name for name in classes}
    found = {
        key: given.get(name) or ours.get(plain(name)) or ours.get(class_for(name))
        for key, name in legend.items()
    }
    labels = {key: name for key, name in found.items() if name} | values
    if yolo and (lacking := [legend[key] for key in legend if key not in labels]):
        raise InputError(
            f"domain '{domain.name}' has annotations that no class declares: {', '.join(lacking)}. "
            f"List each in `labels`, as in `{lacking[0]}: ignore` or with a class's name."
        )
    is_default = labels == {str(number): name for number, name in enumerate(classes)}
    labels = {
        key: name if name in (*read, "ignore") else classes[0] for key, name in labels.items()
    }
    is_default |= labels == {str(number): name for number, name in enumerate(read)}
    says_nothing = set(labels.values()) <= {classes[0], "ignore"}
    return {} if not (given or yolo) and (is_default or says_nothing) else labels


def _is(name: str, words: set[str]) -> bool:
    return plain(name) in words


def _is_value(key: str) -> bool:
    return bool(NUMBER.fullmatch(key) or COLOUR.fullmatch(key))


def _in_yaml(text: str) -> dict[str, str]:
    """YOLO's `names`, as a list or by number."""
    from ruamel.yaml import YAML, YAMLError

    with suppress(YAMLError, LookupError, TypeError, RecursionError):
        names = YAML(typ="safe").load(text)["names"]
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {str(key): str(name) for key, name in pairs if isinstance(name, str | int)}
    return {}


def _in_lines(text: str, yolo: bool) -> dict[str, str]:
    """Lines of a name with a colour or a value, or of names alone, which count from 0."""
    lines = [line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    if lines and all(re.search(r":\d+,\d+,\d+:", line) for line in lines):  # CVAT's
        named = [line.split(":")[:2] for line in lines]
        by_colour = {_colour(colour.split(",")): name for name, colour in named}
        return by_colour | {str(number): name for number, (name, _) in enumerate(named)}
    lines = [line for line in lines if line != "__ignore__"]
    # For masks, a bare list is sure to start at 0 only if it names the background.
    if yolo or (lines and _is(lines[0], _NOTHING)):
        return {str(number): name for number, name in enumerate(lines)}
    return _in_table(lines)


def _in_table(lines: list[str]) -> dict[str, str]:
    """Rows of a name with a value or a colour. A heading says which columns those are."""
    delimiter = next((mark for mark in ",;\t" if mark in "".join(lines[:1])), " ")
    rows = [
        [c.strip() for c in row]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    ]
    heading = (
        [] if not rows or any(map(str.isdecimal, rows[0])) else [plain(c) for c in rows.pop(0)]
    )
    found: dict[str, str] = {}
    for row in rows:
        cells = dict(zip(heading, row, strict=False))
        texts = [
            cell for cell in row if cell and not cell.isdecimal() and not COLOUR.fullmatch(cell)
        ]
        numbers = [cell for cell in row if cell.isdecimal()]
        first = " ".join(texts) if delimiter == " " else "".join(texts[:1])
        name = next((cells[key] for key in _NAME_COLUMNS if cells.get(key) in texts), first)
        value = next((cells[key] for key in _VALUE_COLUMNS if cells.get(key) in numbers), None)
        keys = [cell.upper() for cell in row if COLOUR.fullmatch(cell)]
        keys += [_colour(numbers[-3:])] if len(numbers) >= 3 else []
        keys += [str(int(value or numbers[-1]))] if value or 0 < len(numbers) < 3 else []
        if not (name and keys):
            return {}
        found |= dict.fromkeys(keys, name)
    return found


def _colour(levels: Sequence[str]) -> str:
    return "#" + "".join(f"{int(level):02X}" for level in levels)
