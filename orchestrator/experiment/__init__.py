"""The experiment file: what the user wrote, and the runs that it stands for."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from domains.errors import InputError, suggest
from domains.schema import Settings
from learning.method import PARTS
from orchestrator.experiment.config import DEFAULT_METHOD, Config
from orchestrator.experiment.document import (
    Document,
    flatten,
    parse_override,
    read_document,
    with_value,
)
from orchestrator.experiment.names import spell_out
from orchestrator.experiment.space import Search

MAX_RUNS = 100_000
_NOT_OF_A_RUN = ("grid", "search", "modules")

S = TypeVar("S", bound=Settings)


class Experiment:
    """A checked experiment. Relative paths start from `folder`."""

    def __init__(self, document: Mapping[str, Any], folder: str | os.PathLike[str] = ".") -> None:
        self.folder = Path(folder).absolute()
        known = [*Config.model_fields, *_NOT_OF_A_RUN]
        for key in document:
            if key not in known:
                raise InputError(f"unknown key '{key}'. {suggest(str(key), known)}")
        # A heading with nothing under it is a section left at its defaults.
        self.document = {key: value for key, value in document.items() if value is not None}
        self.modules = (self.folder / str(self.document.get("modules", "."))).resolve()
        """Where the user's own parts are sought first."""
        self.search = validate(Search, self.document.get("search", {}), "search")
        self.grid = _axes(self.document.get("grid", {}))
        points = itertools.product(*self.grid.values())
        configs = (self.at(dict(zip(self.grid, point, strict=True))) for point in points)
        self.runs = list({config.model_dump_json(): config for config in configs}.values())

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> "Experiment":
        """Read a YAML file, and apply `KEY=VALUE` overrides to it."""
        path = Path(path)
        document = read_document(path)
        try:
            # The shortest keys first, so that `method=er` does not undo `method.memory.ratio=0.3`.
            for key, value in sorted(map(parse_override, overrides), key=lambda p: p[0].count(".")):
                document = _override(document, key, value)
            return cls(document, path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @cached_property
    def config(self) -> Config:
        """The first run's settings, which are the only ones where there is no grid."""
        return self.runs[0]

    def at(self, point: Mapping[str, Any]) -> Config:
        """The run with these dotted keys set."""
        return validate(Config, self._document_at(point))

    def document_at(self, point: Mapping[str, Any]) -> Document:
        """That run as a whole experiment file, which reads the same from any folder."""
        document = self._document_at(point)
        method = {key: part for key, part in document["method"].items() if part is not None}
        modules = {"modules": str(self.modules)} if ":" in method["name"] else {}
        return {**document, "method": method, **modules}

    def _document_at(self, point: Mapping[str, Any]) -> Document:
        document = {key: value for key, value in self.document.items() if key not in _NOT_OF_A_RUN}
        for key in sorted(point, key=lambda key: (key.count("."), not key.endswith(".name"))):
            if not self._lacks_part(document, key):
                document = with_value(document, key, point[key])
        return self._anchored({**document, "method": self._method(document)})

    def _method(self, document: Document) -> Any:
        default = DEFAULT_METHOD.get(str(document.get("setting")), DEFAULT_METHOD["offline"])
        method = document.get("method", default)
        if isinstance(method, dict) and not _names_anything(method):
            method = {"name": default, **method}
        return spell_out(method, self.modules)

    def _lacks_part(self, document: Document, key: str) -> bool:
        """Whether the key tunes a part that this document's method does not have."""
        section, slot, rest = [*key.split(".", 2), "", ""][:3]
        if section != "method" or slot not in PARTS or not rest:
            return False
        if self._method(document)[slot] is not None:
            return False
        # A part's name adds that part to a lone method, but not to each of a grid's methods.
        return rest != "name" or "method" in self.grid

    def _anchored(self, value: Any, key: str = "") -> Any:
        """The value with each `path` in it made absolute."""
        if isinstance(value, dict) and key not in ("labels", "classes", "model"):
            return {name: self._anchored(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._anchored(item) for item in value]
        if key == "path" and isinstance(value, str | int | Path) and "://" not in str(value):
            return os.path.realpath(self.folder / os.path.expanduser(str(value)))  # noqa: PTH111
        return value


def _names_anything(method: dict[str, Any]) -> bool:
    """False for a method that only tunes the default one, such as {memory: {ratio: 0.3}}."""
    tuning = [part for part in method.values() if isinstance(part, dict) and "name" not in part]
    return len(tuning) < len(method) or not method


def _override(document: Document, key: str, value: Any) -> Document:
    """Set a key, in such a way that the grid does not set it back."""
    grid = _axes(document.get("grid") or {})
    if not key.startswith("grid."):
        if any(key == axis or key.startswith(f"{axis}.") for axis in grid):
            return {**document, "grid": {**grid, key: [value]}}
        return with_value(document, key, value)
    return with_value({**document, "grid": grid}, key, value)


def _axes(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, dict):
        raise InputError("grid: give each key a list of values, as in {seed: [0, 1, 2]}.")
    axes = {key: values for key, values in flatten(grid).items() if values is not None}
    for key, values in axes.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"grid.{key}: give a list of one value or more, as in [{values}].")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"grid: it has {count:,} runs, and {MAX_RUNS:,} is the most. Split it.")
    return axes


def validate(settings: type[S], given: Any, section: str = "") -> S:
    try:
        return settings.model_validate(given)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(details, given, section) for details in error.errors())
        raise InputError("\n".join(list(problems)[:5])) from None


def _describe(error: ErrorDetails, given: Any, section: str) -> str:
    steps = list(map(str, error["loc"]))
    if steps[:1] == ["domains"] and len(steps) > 1:
        domain = given["domains"][int(steps[1])]
        steps[1] = str(domain.get("name", steps[1])) if isinstance(domain, dict) else steps[1]
    key = ".".join(filter(None, [section, *steps]))
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        message = "this key is required. Add it."
    elif error["type"] == "too_short" and error["input"]:
        message = f"give {error['ctx']['min_length']} items or more."
    else:
        wanted = error["msg"].replace("Input should", "should").replace("tuple", "list")
        wanted = wanted.partition(" or instance of")[0].partition(", unable to")[0]
        message = f"{wanted}, not {error['input']!r:.60}."
    return f"{key}: {message}" if key else message
