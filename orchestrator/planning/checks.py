"""Trying out models and parts before Ray starts, so that no training begins on a bad setting."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from actors.sharing import Load
from domains.code import Code
from domains.errors import InputError
from learning.settings import ModelSpec
from orchestrator.planning.planner import Planner
from orchestrator.planning.remembered import begin
from orchestrator.stages import Carried, Stage, Training
from orchestrator.store.bundle import check_file
from orchestrator.store.reader import WEIGHTS

_NEEDS = {
    "architecture": ("extends", "epoch_size"),
    "online architecture": ("locate",),
    "memory": ("scans", "rank", "epoch"),
    "online memory": ("offer",),
    "regularizer": ("consolidate", "penalty"),
    "growing regularizer": ("grow",),
    "simulator": ("classes", "render", "close"),
}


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
            checks[repr((start.key, stage.blueprint.model_dump_json()))] = partial(
                _check_weights, stage, start
            )
        if isinstance(stage, Training) and stage.grows_from and stage.blueprint.model.is_own:
            checks[f"growth to {stage.blueprint.model_dump_json()}"] = partial(_check_growth, stage)
        if isinstance(stage, Training):
            batch = stage.train.batch_size
            name = repr((stage.blueprint.model_dump_json(), stage.size, min(batch, 2)))
            checks[name] = partial(_check_model, stage)
            images[name] = max(images.get(name, 0), batch * (1 + stage.simulated_ratio))
            train, blueprint = stage.train, stage.blueprint
            if blueprint.model.is_own and (train.freeze or train.encoder_lr):
                checks[f"encoder of {name}"] = partial(_check_encoder, stage)
            for code in (train.code or {}).values():
                checks[repr((code, blueprint.classes))] = partial(
                    _check_loss, code, blueprint.classes
                )
    for (slot, _), code in planner.parts.found.items() if checks else ():
        checks[repr((slot, code))] = partial(_check_part, slot, code)

    outcomes = begin(checks)

    @cache
    def heaviest() -> Load | None:
        found = outcomes()
        loads = (Load(2 * n * found[name][0], 4 * found[name][1]) for name, n in images.items())
        return min(loads, key=lambda load: load.trainers_a_gpu, default=None)

    return heaviest


def _check_weights(stage: Training, start: Carried) -> None:
    from learning.experts.loading import load_network

    try:
        load_network(_at_its_start(stage), (start.bundle / WEIGHTS).read_bytes(), gpu=False)
    except InputError as error:
        raise InputError(f"start_from: {error}") from None


def _at_its_start(stage: Training) -> ModelSpec:
    return stage.blueprint.model_copy(
        update={"classes": stage.grows_from or stage.blueprint.classes}
    )


def _check_growth(stage: Training) -> None:
    from learning.models.check import trial_network
    from learning.models.growth import Growth

    old = trial_network(_at_its_start(stage))
    Growth(trial_network(stage.blueprint), old.classes)(old.module.state_dict())


def _check_model(stage: Training) -> tuple[int, int]:
    from learning.models.check import check_model

    return check_model(stage.blueprint, stage.size, stage.train.batch_size)


def _check_encoder(stage: Training) -> None:
    from learning.models.check import trial_network

    network = trial_network(stage.blueprint)
    if stage.train.freeze:
        network.freeze(weights=stage.train.freeze == "encoder")
    if not list(network.encoder.parameters()):
        raise InputError("model.encoder: that layer has no weights. Name another.")
    if not any(weight.requires_grad for weight in network.module.parameters()):
        raise InputError("train.freeze: the encoder is the whole model. Set model.encoder.")


def _check_loss(code: Any, classes: int) -> None:
    import torch

    from learning.losses.own import own_loss

    own_loss(code, classes, torch.device("cpu"))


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
