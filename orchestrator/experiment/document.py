"""An experiment file as plain dictionaries and lists: reading it, and setting dotted keys."""

import io
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tokens import Token

from domains.errors import InputError, suggest

Document = dict[str, Any]

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 200_000

_BARE_COLOUR = re.compile(r"(?:^|[{,])[ \t]*(#[0-9A-Fa-f]{6})[ \t]*:", re.MULTILINE)
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")  # as Python holds the bytes that it could not decode
_COMMENT = re.compile(r"(?:^|[ \t])#.*")
_SPACES = re.compile(r"[ \t\xa0]+")
# ruamel.yaml would leave these bare: a leading : or ? within brackets, unusual white space, a #.
_MISREAD = re.compile(r"^[:?]|[^\S ]|#")
# Under these, the rest of a dotted key is one key.
_KEYED_BY_PATH = ("grid.", "search.space.")


class _Constructor(SafeConstructor):
    """Keeps a name such as 2024-06-01 as text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _Scanner(Scanner):
    """Keeps the values that it has found in quotes, or in a block after `|` or `>`."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self.quoted: list[Token] = []

    def scan_flow_scalar(self, *given: Any) -> Token:
        self.quoted.append(token := super().scan_flow_scalar(*given))
        # JSON escapes an emoji as two halves, which ruamel.yaml leaves apart.
        token.value = token.value.encode("utf-16", "surrogatepass").decode(
            "utf-16", "surrogatepass"
        )
        return token

    def scan_block_scalar(self, *given: Any, **named: Any) -> Token:
        self.quoted.append(super().scan_block_scalar(*given, **named))
        return self.quoted[-1]


class _Representer(SafeRepresenter):
    """Puts in double quotes the text that would otherwise be read back as something else."""

    def represent_str(self, data: str) -> Any:
        style = '"' if _MISREAD.search(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Representer.add_representer(str, _Representer.represent_str)


def read_document(path: Path) -> Document:
    """Read an experiment file, without its top-level `x-` keys. Raises InputError for a bad one."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(
                f"{path}: an experiment file may hold {MAX_BYTES // 1024} KiB at most."
            )
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give the path of an experiment file."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
    document = parse(text, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of `key: value`, with `classes` and `domains`.")
    return {key: value for key, value in document.items() if not str(key).startswith("x-")}


def parse(text: str, source: str) -> Any:
    """Parse YAML text into plain values. `source` names the text in the messages of errors."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Constructor, yaml.max_depth = _Scanner, _Constructor, MAX_DEPTH
    scanned = text
    try:
        return _unshare(yaml.load(text), source)
    except ReaderError as error:
        scanned, line = "", text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{source}, line {line}: {text[error.position]!a} is a control character, or is not "
            "UTF-8. Retype it, or save the file as UTF-8."
        ) from None
    except YAMLError as error:
        if mark := getattr(error, "problem_mark", None):
            scanned = text[: mark.index] + text[mark.index :].partition("\n")[0]
        place = f"{source}, line {mark.line + 1}" if mark else source
        raise InputError(f"{place}: {_cause(error)}") from error
    except InputError:
        raise
    except (AssertionError, LookupError, TypeError, ValueError) as error:  # as for `!!bool x`
        raise InputError(f"{source}: this is not valid YAML: {error}.") from None
    finally:  # either slip may make the text invalid, or leave it valid with another meaning
        _refuse_slips(_blanked(scanned, yaml.scanner.quoted), source)


def _blanked(text: str, tokens: list[Token]) -> str:
    """The text with underscores in place of these tokens. Its lines stay where they were."""
    letters = list(text)
    for token in tokens:
        span = slice(token.start_mark.index, token.end_mark.index)
        letters[span] = re.sub(".", "_", text[span])
    return "".join(letters)


def _refuse_slips(text: str, source: str) -> None:
    for colour in _BARE_COLOUR.finditer(text):
        start = text.rfind("\n", 0, colour.start(1)) + 1
        if not re.search(r"(^|\s)#", text[start : colour.start(1)]):
            raise InputError(
                f"{source}, line {text.count(chr(10), 0, start) + 1}: YAML takes {colour[1]} for "
                f'a comment. Put the colour in quotes: "{colour[1]}".'
            )
    for number, line in enumerate(text.split("\n"), 1):
        if _has_hard_space(_COMMENT.sub("", line)):
            raise InputError(
                f"{source}, line {number}: this has a no-break space, as text copied from a web "
                "page does. Retype the line's spaces, or put a name that has one in quotes."
            )


def _has_hard_space(line: str) -> bool:
    """Whether one is beside punctuation or an end of the line. In a name it is only a character."""
    line = f"\n{line}\n"
    runs = (run for run in _SPACES.finditer(line) if "\xa0" in run[0])
    return any(line[run.start() - 1] in "\n-:,[{" or line[run.end()] in "\r\n#:,]}" for run in runs)


def _cause(error: YAMLError) -> str:
    problem = str(getattr(error, "problem", None) or error)
    if isinstance(error, DuplicateKeyError):
        return f"{problem.partition(' with value')[0]}. Keep one of the two."
    if isinstance(error, MaxDepthExceededError):
        return f"the file is nested more than {MAX_DEPTH} levels deep."
    if r"'\t'" in problem:
        return "YAML cannot be indented with tabs. Use spaces."
    return f"this is not valid YAML: {problem}."


def _unshare(document: Any, source: str) -> Any:
    """A copy with each alias spelled out, so that an override changes one place only."""
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{source}: its aliases expand to more than {MAX_VALUES:,} values, or more than "
                f"{MAX_DEPTH} levels."
            )
        if isinstance(value, dict):
            return {key: copy(item, depth + 1) for key, item in value.items()}
        return [copy(item, depth + 1) for item in value] if isinstance(value, list) else value

    return copy(document, 0)


def require_text(value: Any, key: str = "") -> None:
    """Raise InputError for text, anywhere in a document, that no record or path can hold."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            require_text(name, key)
            require_text(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            require_text(item, key)
    elif isinstance(value, str | Path) and "\0" in str(value):
        raise InputError(
            f"{key}: {str(value)!a} has a null character, which \\0 stands for in double quotes. "
            "Use single quotes."
        )
    elif isinstance(value, str) and _NOT_UTF8.search(value):
        raise InputError(f"{key}: {value!a} is not UTF-8. If it names a folder, rename that.")


def to_yaml(document: Document) -> str:
    """Return the document as YAML text, with its keys in their own order."""
    return _dump(document)


def in_quotes(text: str) -> str:
    """Return the text as one YAML value, in double quotes and on one line."""
    return _dump(text, style='"').rstrip("\n")


def _dump(value: Any, style: str | None = None) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_style = _Representer, style  # type: ignore[assignment]
    yaml.width = sys.maxsize  # where it breaks a line, it can lose a space or add one
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = None
    yaml.dump(value, text)
    return text.getvalue()


def parse_override(argument: str) -> tuple[str, Any]:
    """Split `KEY=VALUE` into the dotted key and the value, which is parsed as YAML."""
    key, equals, text = argument.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{argument}' is not an override. Write KEY=VALUE, as in train.lr=0.001.")
    return key.strip(), parse(text, f"the override of {key}")


def with_value(document: Document, key: str, value: Any) -> Document:
    """A copy with the dotted key set. A list is entered by position, or by an item's `name`."""
    prefix = next((p for p in _KEYED_BY_PATH if key.startswith(p)), None)
    steps = [*prefix.split(".")[:-1], key.removeprefix(prefix)] if prefix else key.split(".")

    def put(node: Any, depth: int) -> Any:
        if depth == len(steps):
            return value
        step = steps[depth]
        if isinstance(node, list):
            index = _index(node, step, key)
            return [*node[:index], put(node[index], depth + 1), *node[index + 1 :]]
        if isinstance(node, str) and steps[0] in ("method", "pretrain") and depth <= 2:
            node = {"name": node}
        if not isinstance(node, dict | None):
            raise InputError(f"{key}: {'.'.join(steps[:depth])} is a single value, with no keys.")
        node = node or {}
        known = next((name for name in node if str(name) == step), step)
        return {**node, known: put(node.get(known), depth + 1)}

    if len(steps) > MAX_DEPTH:
        raise InputError(f"{key[:40]}...: a key may have {MAX_DEPTH} parts at most.")
    return put(document, 0)


def _index(items: list[Any], step: str, key: str) -> int:
    names = [str(item.get("name")) if isinstance(item, dict) else "" for item in items]
    if step in names:
        return names.index(step)
    if step.isdecimal() and int(step) < len(items):
        return int(step)
    choices = [name or str(index) for index, name in enumerate(names)]
    raise InputError(f"{key}: the list has no item '{step}'. {suggest(step, choices)}")


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, with dotted keys."""
    if not isinstance(value, dict) or not value:
        return {prefix: value} if prefix else {}
    pairs = (
        flatten(item, f"{prefix}.{key}" if prefix else str(key)) for key, item in value.items()
    )
    return {key: item for pair in pairs for key, item in pair.items()}
