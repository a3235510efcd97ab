"""A class or function that an experiment names, with any code that the user wrote for it.

The text is hashed into the stage key and is also what the worker executes, so a key and the code
behind its result cannot drift apart, and no worker needs the user's files.
"""

import hashlib
import json
import os
import pickle
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any
from weakref import WeakValueDictionary

from pydantic import InstanceOf, PlainSerializer

from domains.code.modules import OURS, CapturedModules, capture, library_record
from domains.errors import InputError, redact
from domains.storage.files import list_files, open_file

_UNKEYED = {"key": False}


@dataclass(frozen=True)
class Code:
    """A class or function and its options, with the text of the user's modules that it needs."""

    target: str
    """`module:name`. An object that was passed from Python has `#` and its hash after that."""
    options: Mapping[str, Any]
    sources: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict, metadata=_UNKEYED)
    content: str | None = field(default=None, metadata={"key": "when set"})
    """The hash of the file or folder that is its option `path`."""
    named: Mapping[str, str | None] = field(default_factory=dict, metadata=_UNKEYED)
    """The hash of each file that its other options name, and None for each folder or URI."""
    library: str | None = field(default=None, metadata={"key": "when set"})
    """The hash of the installed library that it is from."""
    pickled: bytes | None = field(default=None, repr=False, metadata=_UNKEYED)
    """An object that was passed from Python. It goes to workers, and is never stored."""
    folder: Path | None = field(default=None, metadata=_UNKEYED)
    """Where it was sought first."""
    setting: str = field(default="method", metadata=_UNKEYED)
    """Where the experiment names it, for messages."""

    @classmethod
    def find(
        cls, target: str, options: Mapping[str, Any], folder: Path, setting: str = "method"
    ) -> "Code":
        """Capture the target's module, and each of the user's own modules that it imports.

        A method's part is captured even from an installed package. Any other target that is
        installed may be from a library as large as torch, and is left where it is.
        """
        module = target.partition(":")[0]
        package = module.partition(".")[0]
        if passed := _PASSED.get(target):
            code = replace(passed, options=options, setting=setting)
        elif package == "__main__" or "#" in target:
            fix = "Move it to a module beside the script, and name that."
            raise InputError(
                f"{setting}: {target} is in a script or a notebook, which workers cannot import. "
                + (fix if setting == "method" else "From Python, pass the object itself.")
            )
        else:
            sources, files = capture([module], folder)
            record = None if module in files or setting == "method" else library_record(package)
            if package in OURS or record:
                return cls(target, options, library=record and _sha256(record), setting=setting)
            sources, files = capture([module], folder, installed=package)
            if module not in files:
                raise InputError(
                    f"{setting}: cannot find the module '{module}'. Put it beside the experiment "
                    "file, or install it."
                )
            code = cls(target, options, sources, files, folder=folder, setting=setting)
        content = _content(options.get("path"))
        others = [value for name, value in options.items() if name != "path" or not content]
        # Code that opens a relative name finds it in the working folder.
        named = {**dict(_named(others, folder)), **dict(_named(others, Path.cwd()))}
        return replace(code, content=content, named=named)

    @classmethod
    def of(cls, given: Any, folder: Path, setting: str) -> "Code":
        """Capture an object. While the result is in use, `find` knows it by its `target`."""
        from domains.code.objects import pack

        try:
            packed = pack(given)
        except (pickle.PicklingError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{setting}: this object cannot be sent to workers ({error}). Pass a function "
                "that makes it."
            ) from error
        sources, files = capture(packed.modules, folder)
        target = f"{packed.name}#{_sha256([packed.digest, sources])[:16]}"
        code = cls(target, {}, sources, files, pickled=packed.content, setting=setting)
        return _PASSED.setdefault(target, code)

    @cached_property
    def digest(self) -> str:
        """A hash of its code, and of the files that its options name."""
        named = sorted({each for each in self.named.values() if each})
        return _sha256([self.target, self.sources, self.library, self.content, named])

    @contextmanager
    def loaded(self) -> Iterator[Any]:
        """Import and yield the target, while its modules are `importable`."""
        with self.importable():
            target = self._import()
            self._note_imported()
            yield target

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Have the captured modules replace any of their names. Each `Code` runs them only once."""
        finder = CapturedModules(self.sources, self.files)
        imported: dict[str, ModuleType] = vars(self).setdefault("_imported", {})
        displaced = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}
        sys.modules.update(imported)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            self._note_imported()
            for name in self.sources:
                sys.modules.pop(name, None)
            sys.modules.update(displaced)

    def _note_imported(self) -> None:
        vars(self)["_imported"] |= {n: sys.modules[n] for n in self.sources if n in sys.modules}

    def _import(self) -> Any:
        try:
            return pickle.loads(self.pickled) if self.pickled else pkgutil.resolve_name(self.target)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.setting}: cannot import {self.target}. {cause}") from error

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_imported"}


_PASSED: WeakValueDictionary[str, Code] = WeakValueDictionary()

Captured = Annotated[
    InstanceOf[Code] | str, PlainSerializer(lambda code: getattr(code, "digest", code))
]
"""Code among settings. Only its digest is written, so what is read from a file can never run."""


def was_passed(target: str) -> bool:
    """Whether this process holds an object that was passed from Python under this name."""
    return target in _PASSED


def is_own(name: str) -> bool:
    """Whether a setting names the user's code, and not something that is built in."""
    return ":" in name


def _sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _content(path: object) -> str | None:
    if not isinstance(path, str) or not (root := Path(path)).exists():
        return None
    digest = hashlib.sha256()
    for name in list_files(root) if root.is_dir() else [""]:
        with open_file(str(root / name)) as file:
            digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _named(value: Any, folder: Path) -> Iterator[tuple[str, str | None]]:
    """Yield each file, folder or URI that an option names, with the hash of a file.

    A folder is not hashed, since it may be where the part writes.
    """
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _named(item, folder)
    elif isinstance(value, str):
        path = folder / os.path.expanduser(value)  # noqa: PTH111  (pathlib's raises for "~word")
        # Before Python 3.14, pathlib's tests raise for text that is too long to be a name.
        if os.path.isfile(path):  # noqa: PTH113
            yield str(path), _content(str(path))
        elif "://" in value or ("/" in value and os.path.isdir(path)):  # noqa: PTH112
            yield redact(value), None
