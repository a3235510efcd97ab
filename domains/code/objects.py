"""Objects from a script or a notebook: pickled for workers, and hashed for stage keys.

A pickle cannot serve as the hash. It holds file names, line numbers and identifiers that differ
each time that the same code is run.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from dis import get_instructions
from functools import partial
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

_NOT_BEHAVIOUR = {
    *("__dict__", "__doc__", "__firstlineno__", "__slotnames__", "__weakref__", "_abc_impl"),
    *("__annotate_func__", "__annotations__", "__annotations_cache__", "__dataclass_fields__"),
}


class Packed(NamedTuple):
    """An object, ready to be sent."""

    name: str
    """`module:name`, of itself or of its class."""
    content: bytes
    digest: str
    modules: set[str]
    """Those that it refers to, and that a worker must be able to import."""


def pack(given: Any) -> Packed:
    """Pickle and hash an object, with all the functions, classes and values that it uses."""
    content, hasher = cloudpickle.dumps(given), _Hasher()
    hasher.dump(given)
    named = given.func if isinstance(given, partial) else given
    named = named if hasattr(named, "__qualname__") else type(named)
    name = f"{named.__module__}:{named.__name__.strip('<>')}"
    return Packed(name, content, hasher.sha256.hexdigest(), hasher.modules)


def importable_name(given: Any) -> str | None:
    """`module:name`, for a function or a class that another process can import by it."""
    if not isinstance(given, type | FunctionType) or given.__module__ == "__main__":
        return None
    module, name = given.__module__, given.__qualname__
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is given else None


class _Hasher(pickle.Pickler):
    """Pickles into a hash. What cannot be imported is described by what it does."""

    def __init__(self) -> None:
        super().__init__(self, protocol=5)
        self.sha256 = hashlib.sha256()
        self.modules: set[str] = set()
        self._described: dict[int, tuple[int, Any]] = {}

    def write(self, content: Any) -> None:
        self.sha256.update(content)

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # so that it does not matter which equal strings are one object
            return f"'{value}"
        if type(value) in (set, frozenset):
            return sorted(pack(item).digest for item in value)
        if isinstance(value, ModuleType):
            self.modules.update(
                name for name in list(sys.modules) if f"{name}.".startswith(f"{value.__name__}.")
            )
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if hasattr(type(value), "cache_info"):  # which `functools.cache` made
            return [value.__wrapped__]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, staticmethod | classmethod):
            return [type(value).__name__, value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, MappingProxyType):
            return dict(value)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):  # whose pickle holds an address
            raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return [str(value.dtype), *value.shape, hashlib.sha256(raw).hexdigest()]
        return None

    def reducer_override(self, value: Any) -> Any:
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))  # for what pickle refuses
        return reduce(value) if reduce else NotImplemented

    def _definition(self, value: Any) -> Any:
        module = value.__module__ or ""
        if id(value) in self._described:
            return self._described[id(value)][0]
        self._described[id(value)] = len(self._described), value
        if module != "__main__" and module in sys.modules and "<" not in value.__qualname__:
            self.modules.add(module)
            return f"{module}:{value.__qualname__}"
        if isinstance(value, type):
            members = vars(value).items()
            return [value.__bases__, [pair for pair in members if pair[0] not in _NOT_BEHAVIOUR]]
        self.modules.update(_names(value.__code__, "IMPORT_NAME"))
        names = sorted(
            {*_names(value.__code__, "LOAD_GLOBAL"), *_names(value.__code__, "LOAD_NAME")}
        )
        used = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]


def _names(code: CodeType, operation: str) -> Iterator[str]:
    """The arguments of this operation, in a function and in those that it defines."""
    yield from (each.argval for each in get_instructions(code) if each.opname == operation)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, operation)
