"""Finding the user's own modules, and importing them from their text."""

import ast
import importlib.util
import re
import sys
import sysconfig
import tokenize
from collections.abc import Iterable, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import distribution, distributions, packages_distributions
from pathlib import Path
from types import ModuleType
from typing import Any

from domains.errors import InputError

OURS = {"orchestrator", "actors", "learning", "selection", "domains"}
_INSTALLED = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


def capture(
    modules: Iterable[str], folder: Path, installed: str | None = None
) -> tuple[dict[str, str], dict[str, Path]]:
    """The text and the file of each of these modules, and of all that they import.

    Only the user's own are taken, which are sought in `folder` first. So is the package that
    `installed` names, wherever it is.
    """
    roots = [folder, Path.cwd(), *(p for p in map(Path, sys.path) if not _is_installed(p))]
    libraries = {root: _libraries_in(root) for root in roots}
    files: dict[str, Path] = {}
    sources: dict[str, str] = {}
    wanted = [parent for module in modules for parent in _with_parents(module)]
    while wanted:
        name = wanted.pop()
        top = name.partition(".")[0]
        if top in OURS:
            _refuse_clash(name, folder)
        if name in files or top in OURS or top in sys.stdlib_module_names:
            continue
        own = [root for root in roots if top not in libraries[root]]
        if file := locate(name, own) or locate(name, _roots(top) if top == installed else []):
            files[name], sources[name] = file, _read(file)
            wanted += _imports(name, file, sources[name])
    return sources, files


def defines_factory(source: str, name: str) -> bool:
    """Whether a module's text has a class of this name, or such a function that takes `classes`."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            if isinstance(node, ast.ClassDef):
                return True
            named = [each.arg for each in node.args.args + node.args.kwonlyargs]
            return "classes" in named or bool(node.args.kwarg)
    return False


def library_record(package: str) -> str | None:
    """The installer's list of a package's files with their hashes, or None if it lists none."""
    records = (
        distribution(n).read_text("RECORD") for n in packages_distributions().get(package, ())
    )
    lines = (line for record in records for line in (record or "").splitlines())
    return "".join(sorted(filter(re.compile(rf"{package}\b.*\.py,").match, lines))) or None


class CapturedModules(MetaPathFinder, Loader):
    """Imports modules from their text, as if from their files."""

    def __init__(self, sources: Mapping[str, str], files: Mapping[str, Path]) -> None:
        self.sources, self.files = sources, files

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """The spec of a captured module, and None for any other."""
        if name not in self.sources:
            return None
        file = self.files[name]
        folders = [str(file.parent)] if file.name == "__init__.py" else None
        return importlib.util.spec_from_file_location(
            name, file, loader=self, submodule_search_locations=folders
        )

    def exec_module(self, module: ModuleType) -> None:
        """Run the module's text."""
        name = module.__name__
        exec(compile(self.sources[name], self.files[name], "exec"), module.__dict__)


def _refuse_clash(name: str, folder: Path) -> None:
    """Refuse a user's module that is named like one of our packages, which would hide it."""
    roots = [root for root in (folder, Path.cwd()) if not (root / "domains/code").exists()]
    if (file := locate(name, roots)) and file.exists():
        raise InputError(
            f"{file} has the name of keepseg's own package '{name.partition('.')[0]}', which would "
            "be imported in its place. Rename it."
        )


def _is_installed(path: Path) -> bool:
    return path.name == "site-packages" or any(map(path.is_relative_to, _INSTALLED))


def _libraries_in(folder: Path) -> set[str]:
    """The top-level names that an installer has put in a folder, as `pip --target` does."""
    records = (each.read_text("RECORD") for each in distributions(path=[str(folder)]))
    return {name for record in records for name in re.findall(r"(?m)^\w+", record or "")}


def _roots(package: str) -> list[Path]:
    """The folder that holds an installed package."""
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return [Path(place).parent for place in places or []]


def locate(name: str, roots: Sequence[Path]) -> Path | None:
    """The file of the module of this name, in the first of these folders that has it."""
    stems = [root.joinpath(*name.split(".")).absolute() for root in roots]
    for stem in stems:
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return file
    # A folder is a package even with no __init__.py, unless an installed one has its name.
    for stem in stems:
        if stem.is_dir() and ("." in name or not any(map(_is_installed, _roots(name)))):
            return stem / "__init__.py"
    return None


def _read(file: Path) -> str:
    if not file.exists():
        return ""
    with tokenize.open(file) as source:
        return source.read()


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def _imports(name: str, file: Path, source: str) -> list[str]:
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    names = []
    try:
        for node in ast.walk(ast.parse(source, file)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    except (SyntaxError, ImportError) as error:
        raise InputError(f"{file}: {error}") from error
    return [parent for imported in names for parent in _with_parents(imported)]
