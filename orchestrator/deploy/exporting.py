"""`export`: a run's last model as a folder to hand out."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from domains.errors import InputError
from orchestrator.console import say
from orchestrator.deploy.bundle import CARD, CARRY, MANIFEST, ONNX, WEIGHTS, Bundle, is_bundle
from orchestrator.deploy.card import model_card
from orchestrator.deploy.runs import Location, choose_run, open_run
from orchestrator.errors import explaining_a_full_disk
from orchestrator.results import results_of
from orchestrator.store import Store

# In the order that they take their places: the manifest vouches for the rest, so it goes last.
_CONTENTS = (CARRY, WEIGHTS, ONNX, CARD, MANIFEST)


def export(
    out: Location, target: Location, run: str | None = None, with_memory: bool = False
) -> Bundle:
    """Write the bundle of a run in `out` to the folder `target`, over any earlier bundle there.

    It holds no training pixels, unless `with_memory` adds what `start_from` needs.
    """
    if "://" in str(target):
        raise InputError("--out: a bundle is written to a disk. Give a folder, not a URI.")
    store, target = Store.existing(out), Path(target).expanduser().absolute()
    record = choose_run(store, run)
    (result,) = results_of(store, [record])
    with explaining_a_full_disk(target), _drafted(target) as draft:
        with open_run(store, record) as trained:
            bundle = replace(trained, folder=draft)
            shutil.copyfile(trained.weights, bundle.weights)
        if with_memory:
            from orchestrator.carry import write_carry_over

            write_carry_over(store, record, draft)
        usage = _write_model(bundle)
        card = model_card(bundle, result, usage, with_memory)
        (draft / CARD).write_text(card, encoding="utf-8")
        bundle.write(**usage, training_pixels=with_memory)
    return replace(bundle, folder=target)


def _write_model(bundle: Bundle) -> dict[str, Any]:
    """Write the ONNX file, and return what another program must know to use the model."""
    from learning.onnx import write_onnx
    from orchestrator.deploy.networks import load_network

    model, bands = bundle.blueprint.model, bundle.blueprint.bands
    network = load_network(bundle.blueprint, bundle.weights.read_bytes(), gpu=False)
    onnx = write_onnx(network, bands, bundle.size, bundle.folder / ONNX)
    if not onnx.dynamic:
        say(f"This model's ONNX file takes only {bundle.size} × {bundle.size} pixels.")
    return {
        "smp": {
            "arch": model.arch,
            "encoder_name": model.encoder,
            "encoder_weights": None,
            "in_channels": bands,
            "classes": 1 if len(bundle.classes) == 2 else len(bundle.classes),
            **model.options,
        },
        "mean": network.mean.double().expand(bands).round(decimals=5).tolist(),
        "std": network.deviation.double().expand(bands).round(decimals=5).tolist(),
        "onnx": onnx._asdict(),
    }


@contextmanager
def _drafted(target: Path) -> Iterator[Path]:
    """An empty folder whose contents become the target's, once they are whole."""
    _refuse_others_files(target)
    # Inside a folder that exists, since it may be a mount point, or its parent read-only.
    draft = (target if target.is_dir() else target.parent) / f".{uuid.uuid4().hex}.draft"
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"--out {target}: {error.strerror}. Give a folder you can write to."
        ) from None
    try:
        yield draft
        if not target.exists():
            draft.rename(target)
            return
        if (target / CARRY).exists():
            (target / CARRY).rename(draft / "discarded")
        for name in _CONTENTS:
            if (draft / name).exists():
                (draft / name).replace(target / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _refuse_others_files(target: Path) -> None:
    if target.exists() and not target.is_dir():
        raise InputError(f"--out {target} is a file. Give a folder.")
    taken = [name for name in _CONTENTS if (target / name).exists()]
    if taken and not is_bundle(target):
        raise InputError(
            f"--out {target} is no bundle, and its {taken[0]} would be lost. Give a new folder."
        )
