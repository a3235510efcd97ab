"""Models, losses and datasets that an experiment is given as Python objects, and not by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from domains.code import Code
from domains.errors import InputError

_MODELS: list[Code] = []  # so that `export` and `predict` find them once the experiment has gone


def with_names(value: Any, folder: Path, held: list[Code], key: str = "") -> Any:
    """A document in which a name stands for each object. `held` gains their code."""

    def name(given: Any) -> Any:
        if given is None or isinstance(given, str | int | float):
            return given
        return name_of(given, folder, key.lstrip("."), held)

    if key.startswith(".domains") and key.endswith(".format"):
        return name(value)
    if isinstance(value, list | tuple):
        return [with_names(item, folder, held, key) for item in value]
    if isinstance(value, Mapping) and key.endswith(".train.loss"):
        return {name(term): weight for term, weight in value.items()}
    if isinstance(value, Mapping):
        return {k: with_names(item, folder, held, f"{key}.{k}") for k, item in value.items()}
    return name(value) if key.endswith((".model.arch", ".train.loss")) else value


def name_of(given: Any, folder: Path, setting: str, held: list[Code]) -> str:
    """`module:name` if workers can import the object by that, and else a name for its `Code`."""
    from domains.code.objects import importable_name

    is_model = setting.endswith("arch")
    if is_model and not isinstance(given, type) and hasattr(given, "state_dict"):
        raise InputError(
            f"{setting}: give a function that builds the model from `in_channels` and `classes`. "
            "To start from this one's weights, use `import_model`."
        )
    if name := importable_name(given):
        return name
    code = Code.of(given, folder, setting)
    (_MODELS if is_model else held).append(code)
    return code.target
