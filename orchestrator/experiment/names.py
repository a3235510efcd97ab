"""A method's name is short for its parts: `er-pass+lwf` is a memory and a regulariser."""

from pathlib import Path
from typing import Any

from domains.code import Code
from domains.errors import InputError, suggest
from learning.built_in import SIM
from learning.method import (
    ARCHITECTURES,
    BASELINES,
    MEMORIES,
    PARTS,
    REGULARIZERS,
    SIMULATORS,
    has_budget,
    usual_strength,
    with_usual_budget,
)

_SLOTS = {
    **dict.fromkeys(BASELINES, "baseline"),
    **dict.fromkeys(ARCHITECTURES, "architecture"),
    **dict.fromkeys(MEMORIES, "memory"),
    **dict.fromkeys(REGULARIZERS, "regularizer"),
    **dict.fromkeys([*SIMULATORS, "sim"], "simulator"),
}
# The method by which a user's class shows what kind of part it is.
_ROLES = {
    "rank": "memory",
    "offer": "memory",
    "penalty": "regularizer",
    "render": "simulator",
    "extends": "architecture",
    "locate": "architecture",
}


def spell_out(method: Any, folder: Path, online: bool) -> Any:
    """The method as a dictionary that holds its name and each of its parts."""
    method = {"name": method} if isinstance(method, str) else method
    if not isinstance(method, dict):
        raise InputError(
            "method: give one method. To compare several, list them under grid.method."
        )
    named = _parts_named(str(method["name"]), folder) if "name" in method else {}
    spelled = {"baseline": named.get("baseline"), **method}
    for slot in PARTS:
        part = method.get(slot, {} if slot in named else None)
        part = {"name": part} if isinstance(part, str) else part
        if isinstance(part, dict):
            name = part.get("name", named.get(slot, SIM if slot == "simulator" else None))
            if name is None or ("name" in method and slot not in named and "name" not in part):
                raise InputError(
                    f"method.{slot}: '{method.get('name', 'this method')}' has no {slot}. "
                    f"Remove the key, or give method.{slot}.name."
                )
            part = {**part, "name": SIM if name == "sim" else name}
            if not (online and slot == "memory"):  # a stream gives every memory the same size
                part = _with_inherited_defaults(part, slot, folder)
        spelled[slot] = part

    actual = {slot: spelled[slot]["name"] for slot in PARTS if isinstance(spelled[slot], dict)}
    if spelled["baseline"]:
        actual = {"baseline": spelled["baseline"], **actual}
    if "name" not in method or actual != named:
        words = ["sim" if name == SIM else str(name) for name in actual.values()]
        spelled["name"] = "+".join(
            ["finetune", *words] if actual.keys() <= {"simulator"} else words
        )
    return spelled


def only_tunes(method: Any) -> bool:
    """Whether a `method` value sets parts' options but names no part: {memory: {ratio: 0.3}}."""
    parts = method.values() if isinstance(method, dict) else []
    return bool(parts) and all(isinstance(part, dict) and "name" not in part for part in parts)


def built_in_base(name: str, folder: Path) -> str:
    """The nearest built-in part that a `module:Class` derives from. Any other name is returned."""
    if ":" not in name:
        return name
    names = {target: word for word, target in (MEMORIES | REGULARIZERS).items()}
    with Code.find(name, {}, folder).loaded() as part:
        bases = [f"{base.__module__}:{base.__name__}" for base in getattr(part, "__mro__", ())]
    return next((names[base] for base in bases if base in names), name)


def _with_inherited_defaults(part: dict[str, Any], slot: str, folder: Path) -> dict[str, Any]:
    """Give a subclass of a built-in part that part's budget or λ, so that the two compare."""
    name = str(part["name"])
    unset = {
        "memory": not has_budget(part),
        "regularizer": "lambda" not in part,
    }
    if not unset.get(slot) or (base := built_in_base(name, folder)) == name:
        return part
    if slot == "memory":
        return with_usual_budget(part, base)
    return part | {"lambda": usual_strength(base).default}


def _parts_named(name: str, folder: Path) -> dict[str, str]:
    parts: dict[str, str] = {}
    for word in map(str.strip, name.split("+")):
        if ":" in word:
            slot = _slot_of_class(word, folder)
        else:
            word = word.lower().replace("_", "-")
            if word not in _SLOTS:
                raise InputError(f"method: unknown method '{word}'. {suggest(word, _SLOTS)}")
            slot = _SLOTS[word]
        if slot in parts:
            kind = "an architecture" if slot == "architecture" else f"a {slot}"
            raise InputError(f"method: '{parts[slot]}' and '{word}' are each {kind}. Keep one.")
        if word != "finetune":
            parts[slot] = SIM if word == "sim" else word
    return parts


def _slot_of_class(target: str, folder: Path) -> str:
    with Code.find(target, {}, folder).loaded() as part:
        for method, slot in _ROLES.items():
            if hasattr(part, method):
                return slot
    raise InputError(
        f"method: {target} is not a memory, a regularizer, a simulator or an architecture: it "
        f"has none of the methods {', '.join(_ROLES)}."
    )
