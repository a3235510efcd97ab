"""Finding the code of a user's model. A bundle or an output folder only names it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from domains.code import Code, was_passed
from domains.errors import InputError
from orchestrator.bundles.runs import Location
from orchestrator.console import say
from orchestrator.experiment.objects import name_of
from orchestrator.store.bundle import Bundle


def with_code(
    bundle: Bundle, modules: Location | None, model: Any, trained_in: str | None = None
) -> Bundle:
    """The bundle with its model's code, if that is a user's.

    `model` is the function that builds it, or its `module:name`, and `modules` is where to seek
    that. With neither, a run takes the very code that it was trained with, from `trained_in`.
    """
    spec = bundle.blueprint
    arch, options = spec.model.arch, spec.model.options
    if not spec.model.is_own:
        return bundle
    folder = Path(modules or ".").expanduser().resolve()
    if model is not None:
        name = model if isinstance(model, str) else name_of(model, folder, "model.arch", [])
        code = Code.find(name, options, folder, "--model")
        bundle.refuse_own_code(code)
    elif modules or was_passed(arch):
        code = bundle.code_in(folder, "--modules", "--model")
    else:
        code = _as_trained(bundle, trained_in)
    if code.target == arch and code.digest != spec.model_dump()["code"]:
        say(f"The code of {arch} has changed since these weights were trained with it.")
    model_settings = spec.model.model_copy(update={"arch": code.target})
    return replace(
        bundle, blueprint=spec.model_copy(update={"code": code, "model": model_settings})
    )


def _as_trained(bundle: Bundle, trained_in: str | None) -> Code:
    spec = bundle.blueprint
    arch = spec.model.arch
    for folder in (Path(trained_in), Path.cwd()) if trained_in else ():
        with suppress(InputError):
            if (code := bundle.code_in(folder, "modules", "--model")).digest == spec.code:
                return code
    if "#" in arch:
        raise InputError(
            f"This model was built by {arch.partition('#')[0]}, an object from Python. Pass that "
            "as `model`, or put it in a module and give --model module:name."
        )
    why = "which has moved or changed" if trained_in else "and a bundle runs no code of its own"
    raise InputError(
        f"This model is built by {arch}, {why}. Give --modules the folder that holds your code, or "
        "name the function with --model."
    )
