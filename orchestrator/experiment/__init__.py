"""The experiment file: what the user wrote, and the runs that it stands for."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from domains.code import Code, is_own
from domains.errors import InputError, require_utf8, suggest
from domains.settings import Domain
from learning.method import PARTS
from orchestrator.experiment.config import DEFAULT_METHOD, Config, Tracking
from orchestrator.experiment.document import (
    Document,
    flatten,
    parse_override,
    read_document,
    require_text,
    with_value,
)
from orchestrator.experiment.names import only_tunes, spell_out
from orchestrator.experiment.objects import with_names
from orchestrator.experiment.space import Search
from orchestrator.validation import validate

if TYPE_CHECKING:
    from orchestrator.experiment.origin import Origin
    from orchestrator.store.bundle import LearnedDomain

MAX_RUNS = 100_000
_NOT_OF_A_RUN = ("grid", "search", "modules", "tracking")
_INHERITED = {"scale", "resolution", "bands", "range", "nodata"}
_PATHS = (
    *(".path", ".start_from"),
    *(".checkpoint_path", ".pretrained_cfg.file", ".pretrained_cfg_overlay.file"),
)


class Experiment:
    """A checked experiment. Relative paths start from `folder`."""

    def __init__(self, document: Mapping[str, Any], folder: str | os.PathLike[str] = ".") -> None:
        self.folder = Path(folder).absolute()
        known = [*Config.model_fields, *_NOT_OF_A_RUN]
        for key in document:
            if key not in known:
                raise InputError(f"unknown key '{key}'. {suggest(str(key), known)}")
        require_text(document)
        # A heading with nothing under it is a section left at its defaults.
        self.document = {key: value for key, value in document.items() if value is not None}
        self.modules = (self.folder / str(self.document.get("modules", "."))).resolve()
        """Where the user's own code is sought first."""
        self._objects: list[Code] = []
        self.document = with_names(self.document, self.modules, self._objects)
        self._datasets: dict[str, Code] = {}
        self._origins: dict[str, Origin] = {}
        self.search = validate(Search, self.document.get("search", {}), "search")
        self.tracking = validate(Tracking, self.document.get("tracking", {}), "tracking")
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
            return cls(overridden(document, overrides), path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @cached_property
    def config(self) -> Config:
        """The first run's settings, which are the only ones where there is no grid."""
        return self.runs[0]

    def at(self, point: Mapping[str, Any]) -> Config:
        """Return the checked settings of the run that has these dotted keys set to these values."""
        config = validate(Config, self._document_at(point))
        if config.start_from:
            origin = self.origin(config.start_from)
            origin.check(config)
            if config.model.is_own:
                named = any(k.endswith("model.arch") for k in flatten({**self.document, **point}))
                origin.check_code(config.model, self.modules, named)
        domains = tuple(map(self._with_dataset, config.domains))
        return config.model_copy(update={"domains": domains})

    def _with_dataset(self, domain: Domain) -> Domain:
        if not is_own(name := domain.format):
            return domain
        if name not in self._datasets:
            self._datasets[name] = Code.find(name, {}, self.modules, "domains.format")
        return domain.model_copy(update={"code": self._datasets[name]})

    def origin(self, start_from: object) -> "Origin":
        """Read the bundle that a `start_from` value names. Each bundle is read only once."""
        from orchestrator.experiment.origin import Origin

        folder = str(self._anchored(str(start_from), "start_from"))
        if folder not in self._origins:
            self._origins[folder] = Origin.read(folder)
        return self._origins[folder]

    def portable(self) -> Document:
        """The whole experiment, grid and all, with its paths made absolute."""
        return self._anchored({**self.document, "grid": self.grid})

    def document_at(self, point: Mapping[str, Any]) -> Document:
        """The run at this point as a whole experiment file that works from any folder."""
        document = self._document_at(point)
        method = {key: part for key, part in document["method"].items() if part is not None}
        config = validate(Config, document)
        modules = (
            {"modules": str(self.modules)} if is_own(method["name"]) or config.own_code else {}
        )
        return {**document, "method": method, **modules}

    def _document_at(self, point: Mapping[str, Any]) -> Document:
        document = {key: value for key, value in self.document.items() if key not in _NOT_OF_A_RUN}
        if start_from := point.get("start_from", document.get("start_from")):
            document = self.origin(start_from).under(document)
        for key in sorted(point, key=lambda key: (key.count("."), not key.endswith(".name"))):
            if not self._lacks_part(document, key):
                document = with_value(document, key, point[key])
        if isinstance(domains := document.get("domains"), list):
            learned = self.origin(start_from).bundle.domains if start_from else ()
            document = document | {"domains": _as_their_parents(domains, learned)}
        return self._anchored({**document, "method": self._method(document)})

    def _method(self, document: Document) -> Any:
        default = DEFAULT_METHOD.get(str(document.get("setting")), DEFAULT_METHOD["offline"])
        method = document.get("method", default)
        if only_tunes(method):
            method = {"name": default, **method}
        return spell_out(method, self.modules, document.get("setting") == "online")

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
        if isinstance(value, dict) and not key.endswith((".labels", ".classes")):
            return {name: self._anchored(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._anchored(item, key) for item in value]
        is_path = f".{key}".endswith(_PATHS)
        if is_path and isinstance(value, str | int | Path) and "://" not in str(value):
            value = os.path.realpath(self.folder / os.path.expanduser(str(value)))  # noqa: PTH111
            require_utf8(value)
        return value


def _as_their_parents(domains: list[Any], learned: Iterable["LearnedDomain"]) -> list[Any]:
    """The domains, where one that adds to another is read as that is, unless it says otherwise."""
    parents = {each.name: each.reading() for each in learned}
    parents |= {str(each.get("name")): each for each in domains if isinstance(each, dict)}

    def filled(domain: Document) -> Document:
        parent = parents.get(str(domain["adds_to"]), {})
        keys = _INHERITED - (
            {"scale", "resolution"} if {"scale", "resolution"} & domain.keys() else set()
        )
        return {
            key: parent[key] for key in keys & parent.keys() if parent[key] is not None
        } | domain

    return [
        filled(each) if isinstance(each, dict) and each.get("adds_to") else each for each in domains
    ]


def overridden(document: Document, overrides: Iterable[str]) -> Document:
    """A copy of the document with `KEY=VALUE` overrides applied."""
    # The shortest keys first, so that `method=er` does not undo `method.memory.ratio=0.3`.
    for key, value in sorted(map(parse_override, overrides), key=lambda pair: pair[0].count(".")):
        document = _override(document, key, value)
    return document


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
        if key.partition(".")[0] in ("resources", *_NOT_OF_A_RUN):
            raise InputError(f"grid.{key}: all the runs share this. Set it outside the grid.")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"grid: it has {count:,} runs, and {MAX_RUNS:,} is the most. Split it.")
    return axes
