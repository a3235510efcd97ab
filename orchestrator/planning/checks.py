"""Trying out models and parts before Ray starts, so that no training begins on a bad setting."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from typing import Any

from actors.sharing import Load
from domains.errors import InputError
from domains.storage.cache import cache_folder
from learning.code import Code
from orchestrator.planning.planner import Planner
from orchestrator.stages import Carried, Stage, Training, digest
from orchestrator.store.bundle import check_file
from orchestrator.store.reader import WEIGHTS
from orchestrator.subprocesses import call_with_torch

_NEEDS = {
    "architecture": ("extends", "epoch_size"),
    "online architecture": ("locate",),
    "memory": ("scans", "rank", "epoch"),
    "online memory": ("offer",),
    "regularizer": ("consolidate", "penalty"),
    "simulator": ("classes", "render", "close"),
}
_LIBRARIES = ("keepseg", "segmentation-models-pytorch", "timm", "torch")


def check(planner: Planner, stages: Iterable[Stage]) -> Callable[[], Load | None]:
    """Begin to try the bundles, models and parts that these stages use.

    Returns a function that waits for that, and gives the heaviest model's load, or None if no stage
    trains. Either raises InputError for what is bad.
    """
    checks: dict[str, Callable[[], Any]] = {}
    images: dict[str, float] = {}
    for stage in stages:
        if isinstance(stage, Carried):
            for name, expected in stage.files.items():
                check_file(stage.bundle / name, expected)
        if isinstance(stage, Training) and isinstance(start := stage.start, Carried):
            checks[repr((start.key, stage.blueprint))] = partial(_check_weights, stage, start)
        if isinstance(stage, Training):
            batch = stage.train.batch_size
            name = repr((stage.blueprint.model_dump_json(), stage.size, min(batch, 2)))
            checks[name] = partial(_check_model, stage)
            images[name] = max(images.get(name, 0), batch * (1 + stage.simulated_ratio))
    for (slot, _), code in planner.parts.found.items() if checks else ():
        checks[repr((slot, code))] = partial(_check_part, slot, code)

    outcomes = _begin(checks)

    @cache
    def heaviest() -> Load | None:
        found = outcomes()
        loads = (Load(2 * n * found[name][0], 4 * found[name][1]) for name, n in images.items())
        return min(loads, key=lambda load: load.trainers_a_gpu, default=None)

    return heaviest


def _begin(checks: dict[str, Callable[[], Any]]) -> Callable[[], dict[str, Any]]:
    """Return what waits for each check's result. They are kept on disk: torch is slow to load."""
    versions = list(map(metadata.version, _LIBRARIES)) if checks else []
    files = {name: cache_folder() / "checked" / digest([name, versions]) for name in checks}
    found = {}
    for name, file in files.items():
        with suppress(OSError, ValueError):
            found[name] = json.loads(file.read_bytes())
    untried = [name for name in checks if name not in found]
    results = call_with_torch([checks[name] for name in untried])

    def outcomes() -> dict[str, Any]:
        found.update(zip(untried, results(), strict=True))
        with suppress(OSError):
            for name in untried:
                files[name].parent.mkdir(parents=True, exist_ok=True)
                files[name].write_text(json.dumps(found[name]))
        return found

    return outcomes


def _check_weights(stage: Training, start: Carried) -> None:
    from learning.experts.loading import load_network

    try:
        load_network(stage.blueprint, (start.bundle / WEIGHTS).read_bytes(), gpu=False)
    except InputError as error:
        raise InputError(f"start_from: {error}") from None


def _check_model(stage: Training) -> tuple[int, int]:
    from learning.models.check import check_model

    return check_model(stage.blueprint, stage.size, stage.train.batch_size)


def _check_part(slot: str, code: Code) -> None:
    make: Any
    key = f"method.{slot.split()[-1]}"
    with code.loaded() as make:
        for name in _NEEDS[slot]:
            if not hasattr(make, name):
                raise InputError(f"{key}: {code.target} has no `{name}`. Add it.")
        try:
            if slot != "simulator":  # which may hold a device or a connection
                make(**code.options)
        except (TypeError, ValueError) as error:
            raise InputError(f"{key}.options: {error}") from error
