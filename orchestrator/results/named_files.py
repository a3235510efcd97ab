"""Files that a user's part names in an option other than `path`.

A stage's key holds only the name of such a file. So records hold its hash, and a command refuses
to mix stages that read one content with stages that would read another.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from domains.code import Code
from domains.errors import InputError
from orchestrator.console import say
from orchestrator.results.record_format import Record
from orchestrator.stages import Simulation, Stage
from orchestrator.store import Store

_RULE = "Only a local file or folder in a part's option `path` is keyed by its content"
_say_once = cache(say)


def named_files(stages: Iterable[Stage]) -> dict[str, dict[str, Any]]:
    """Map each file that these stages' parts name to its `sha256`, if any, and those `stages`."""
    found: dict[str, dict[str, Any]] = {}
    for stage in stages:
        parts = (v.code if isinstance(v, Simulation) else v for v in vars(stage).values())
        for code in [part for part in parts if isinstance(part, Code)]:
            for name, sha256 in code.named.items():
                found.setdefault(name, {"sha256": sha256, "stages": []})["stages"].append(stage.key)
    return found


def check_unchanged(store: Store, records: Sequence[Record], stored: Sequence[Record]) -> None:
    """Compare the files that `records` name with what `stored` ones say their stages read.

    Where that cannot be done, say what is assumed.

    Raises:
        InputError: If a finished stage read another content under the same name.
    """
    read: dict[str, dict[str, str | None]] = {}
    for record in sorted(stored, key=lambda record: record["recorded"]):
        for name, file in record.get("named", {}).items():
            read.setdefault(name, {}).update(dict.fromkeys(file["stages"], file["sha256"]))
    for name, file in (item for record in records for item in record.get("named", {}).items()):
        known, sha256 = read.get(name, {}), file["sha256"]
        if sha256 is None:
            _say_once(f"Assuming that nothing read from {name} changes. {_RULE}.")
        elif any(then != sha256 and store.marker(key) for key, then in known.items()):
            raise InputError(
                f"method: {name} has changed since stages in {store.volume} read it, and they know "
                f"it only by its name. {_RULE}: use that, or rename the file."
            )
        elif any(key not in known and store.marker(key) for key in file["stages"]):
            _say_once(f"Assuming that {name} is as it was when the stored stages read it.")
