"""Facts that take torch to find out, kept on disk because torch is slow to load."""

import json
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any

from domains.storage.cache import cache_folder
from orchestrator.stages import digest
from orchestrator.subprocesses import call_with_torch

_LIBRARIES = ("keepseg", "segmentation-models-pytorch", "timm", "torch")


def begin(calls: dict[str, Callable[[], Any]]) -> Callable[[], dict[str, Any]]:
    """Return what waits for each call's result, a JSON value. Its name must tell it from others."""
    versions = list(map(metadata.version, _LIBRARIES)) if calls else []
    files = {name: cache_folder() / "checked" / digest([name, versions]) for name in calls}
    found = {}
    for name, file in files.items():
        with suppress(OSError, ValueError):
            found[name] = json.loads(file.read_bytes())
    untried = [name for name in calls if name not in found]
    results = call_with_torch([calls[name] for name in untried])

    def outcomes() -> dict[str, Any]:
        found.update(zip(untried, results(), strict=True))
        with suppress(OSError):
            for name in untried:
                files[name].parent.mkdir(parents=True, exist_ok=True)
                files[name].write_text(json.dumps(found[name]))
        return found

    return outcomes
