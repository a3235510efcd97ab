"""`export`: a run's last model as a folder to hand out."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from domains.errors import InputError
from domains.storage.overwriting import is_unedited, refuse_losses
from learning.settings import PLAIN_UNET
from orchestrator.bundles.card import model_card
from orchestrator.bundles.learned import refuse_removed_scenes, with_profiles
from orchestrator.bundles.runs import Location, choose_run, open_run
from orchestrator.console import say
from orchestrator.errors import explaining_a_full_disk
from orchestrator.results.result import results_of
from orchestrator.stages import digest
from orchestrator.store import Store, enclosing_store, sha256
from orchestrator.store.bundle import (
    CARD,
    CARRY,
    MANIFEST,
    ONNX,
    PIXEL_FREE,
    ROUTER_ONNX,
    WEIGHTS,
    Bundle,
    read_manifest,
)

# In the order that they are moved into place. The manifest holds the others' hashes, so it is last.
_CONTENTS = (CARRY, PIXEL_FREE, WEIGHTS, ONNX, ROUTER_ONNX, CARD, MANIFEST)


def export(
    out: Location,
    target: Location,
    run: str | None = None,
    with_memory: bool = False,
    force: bool = False,
) -> Bundle:
    """Write the bundle of a run in `out` to the folder `target`.

    It holds no training pixels, unless `with_memory` adds the memory and held-out samples. An
    earlier bundle is replaced, but it takes `force` to lose its memory, an edit, or a user's file.
    """
    if "://" in str(target):
        raise InputError("--out: a bundle is written to a disk. Give a folder, not a URI.")
    store, target = Store.existing(out), Path(target).expanduser().absolute()
    record = choose_run(store, run, with_pixels=with_memory)
    if with_memory:
        refuse_removed_scenes(store, record)
    (result,) = results_of(store, [record])
    # Equal for two exports only if their `carry/` would be.
    memory = digest([record["run"], record["data"], record["stages"]]) if with_memory else None
    _refuse_output_folder(target)
    from orchestrator.bundles.carry import write_carry_over

    with explaining_a_full_disk(target), _drafted(target, memory, force) as draft:
        with open_run(store, record) as trained:
            bundle = replace(with_profiles(trained, store, record), folder=draft)
            shutil.copyfile(trained.weights, bundle.weights)
        write_carry_over(store, record, draft, with_memory)
        usage = _write_model(bundle)
        card = model_card(bundle, result, usage, with_memory)
        (draft / CARD).write_text(card, encoding="utf-8")
        files = {
            name: sha256(draft / name)
            for name in _files(draft, CARRY, PIXEL_FREE, ONNX, ROUTER_ONNX, CARD)
        }
        bundle.write(**usage, training_pixels=with_memory, memory_id=memory, files=files)
    return replace(bundle, folder=target)


def _write_model(bundle: Bundle) -> dict[str, Any]:
    """Write the ONNX file, and return what another program must know to use the model."""
    from learning.experts.loading import load_experts, load_network
    from learning.experts.onnx import write_experts
    from learning.models.onnx import write_onnx

    model, bands = bundle.blueprint.model, bundle.blueprint.bands
    weights, file = bundle.weights.read_bytes(), bundle.folder / ONNX
    network = load_network(bundle.blueprint, weights, gpu=False)
    if bundle.experts:
        experts = load_experts(bundle.blueprint, weights, len(bundle.domains))
        onnx = write_experts(experts, network, bundle.size, bundle.folder / ROUTER_ONNX, file)
    else:
        onnx = write_onnx(network, bundle.size, file)
    if not onnx.dynamic:
        say(f"This model's ONNX file takes only {bundle.size} × {bundle.size} pixels.")
    logits = 1 if len(bundle.classes) == 2 else len(bundle.classes)
    arguments = {"in_channels": bands, "classes": logits, **model.options}
    smp = {"arch": model.arch, "encoder_name": model.encoder, "encoder_weights": None, **arguments}
    return {
        **({"plain_unet": arguments} if model.arch == PLAIN_UNET else {"smp": smp}),
        "mean": network.mean.double().expand(bands).round(decimals=5).tolist(),
        "std": network.deviation.double().expand(bands).round(decimals=5).tolist(),
        "onnx": onnx._asdict(),
    }


@contextmanager
def _drafted(target: Path, memory: str | None, force: bool) -> Iterator[Path]:
    """An empty folder whose contents become the target's, once they are whole."""
    _refuse_losses(target, memory, force)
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
        _refuse_losses(target, memory, force)  # again, since an export can take minutes
        for name in (CARRY, PIXEL_FREE, ROUTER_ONNX):  # which the new bundle may not have
            if (target / name).exists(follow_symlinks=False):
                (target / name).rename(draft / f"discarded-{name}")
        for name in _CONTENTS:
            if (draft / name).exists():
                (draft / name).replace(target / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _refuse_output_folder(target: Path) -> None:
    """Raise InputError if the target is an output folder, or lies in one of its subfolders.

    A bundle there would hide the runs from `predict`, or be taken for a part of them.
    """
    if folder := target if (target / "store.json").is_file() else enclosing_store(target):
        raise InputError(f"--out {target}: {folder} is an output folder. Give a folder outside it.")


def _refuse_losses(target: Path, memory: str | None, force: bool) -> None:
    """Raise InputError if exporting would lose a memory, an edit or a user's file, unless forced.

    A file counts as keepseg's own if an unedited manifest holds its hash.
    """
    if target.exists() and not target.is_dir():
        raise InputError(f"--out {target} is a file. Give a folder.")
    unedited = (target / MANIFEST).is_file() and is_unedited(target / MANIFEST)
    manifest = read_manifest(target / MANIFEST) if unedited else {}
    hashes = manifest.get("files", {}) | {WEIGHTS: manifest.get("sha256")}

    def is_ours(path: Path) -> bool:
        name = path.relative_to(target).as_posix()
        return unedited and (name == MANIFEST or hashes.get(name) == sha256(path))

    same_memory = memory and memory == manifest.get("memory_id")
    if (target / CARRY).exists() and not same_memory and not force:
        raise InputError(
            f"{target / CARRY} would be lost, and may be the last copy of a model's memory. "
            "Export to a new folder, or add --force."
        )
    names = [*_files(target, CARRY, PIXEL_FREE), WEIGHTS, ONNX, ROUTER_ONNX, CARD, MANIFEST]
    refuse_losses((target / name for name in names), force, is_ours)


def _files(folder: Path, *names: str) -> list[str]:
    """The files of these names, or under them, as paths within the folder."""
    paths = (path for name in names for path in (folder / name, *(folder / name).rglob("*")))
    found = (path for path in paths if path.is_file() or path.is_symlink())
    return sorted(path.relative_to(folder).as_posix() for path in found)
