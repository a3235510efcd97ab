"""`export`: a run's last model as a folder to hand out."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from domains.errors import InputError
from domains.storage.overwriting import is_unedited, refuse_losses
from learning.settings import PLAIN_UNET
from orchestrator.bundles.card import model_card
from orchestrator.bundles.learned import refuse_removed_scenes, with_profiles
from orchestrator.bundles.model_code import with_code
from orchestrator.bundles.runs import Location, choose_run, open_run
from orchestrator.console import say
from orchestrator.errors import explaining_a_full_disk
from orchestrator.results.record_format import Record
from orchestrator.results.result import Result, results_of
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
    *,
    modules: Location | None = None,
    model: Any = None,
) -> Bundle:
    """Write the bundle of a run in `out` to the folder `target`.

    It holds no training pixels, unless `with_memory` adds the memory and held-out samples. An
    earlier bundle is replaced, but it takes `force` to lose its memory, an edit, or a user's file.
    `modules` and `model` say where the code of a user's model is, if that has moved.
    """
    target, store = bundle_folder(target), Store.existing(out)
    record = choose_run(store, run, with_pixels=with_memory)
    if with_memory:
        refuse_removed_scenes(store, record)
    finish = partial(with_code, modules=modules, model=model, trained_in=record.get("modules"))
    return export_run(store, record, target, with_memory, force, finish)


def export_run(
    store: Store,
    record: Record,
    target: Path,
    with_memory: bool,
    force: bool,
    finish: Callable[[Bundle], Bundle],
) -> Bundle:
    """As `export`, for a chosen run. `finish` completes what the run says of its model."""
    from orchestrator.bundles.carry import write_carry_over

    (result,) = results_of(store, [record])
    # Equal for two exports only if their `carry/` would be.
    memory = digest([record["run"], record["data"], record["stages"]]) if with_memory else None
    with drafted(target, memory, force) as draft:
        with open_run(store, record) as trained:
            bundle = replace(finish(with_profiles(trained, store, record)), folder=draft)
            shutil.copyfile(trained.weights, bundle.weights)
        write_carry_over(store, record, draft, with_memory)
        complete(bundle, result, memory)
    return replace(bundle, folder=target)


def complete(bundle: Bundle, result: Result | None, memory: str | None) -> None:
    """Add the ONNX file, the card and the manifest to a folder that has the weights."""
    folder, usage = bundle.folder, _write_model(bundle)
    (folder / CARD).write_text(model_card(bundle, result, usage, bool(memory)), encoding="utf-8")
    names = _files(folder, CARRY, PIXEL_FREE, ONNX, ROUTER_ONNX, CARD)
    files = {name: sha256(folder / name) for name in names}
    bundle.write(**usage, training_pixels=bool(memory), memory_id=memory, files=files)


def _write_model(bundle: Bundle) -> dict[str, Any]:
    """Write the ONNX file, and return what another program must know to use the model."""
    from learning.models.building import arguments_of

    spec = bundle.blueprint
    model, arguments = spec.model, arguments_of(spec)
    if model.is_own or model.arch == PLAIN_UNET:
        builder = {"arguments" if model.is_own else "plain_unet": arguments}
    else:
        named = {"arch": model.arch, "encoder_name": model.encoder, "encoder_weights": None}
        builder = {"smp": named | arguments}
    return {**builder, "mean": spec.mean, "std": spec.std, "onnx": _write_onnx(bundle)}


def _write_onnx(bundle: Bundle) -> dict[str, Any] | None:
    """Write the file, and return its signature. A user's model may be past exporting."""
    from torch.onnx import OnnxExporterError

    from learning.experts.expert_set import ExpertSet
    from learning.experts.loading import load_network
    from learning.experts.onnx import write_experts
    from learning.models.onnx import write_onnx
    from learning.training.checkpoints import load_tensors

    weights, file = bundle.weights.read_bytes(), bundle.folder / ONNX
    network = load_network(bundle.blueprint, weights, gpu=False)
    try:
        if experts := ExpertSet.read(load_tensors(bundle.weights)):
            onnx = write_experts(experts, network, bundle.size, bundle.folder / ROUTER_ONNX, file)
        else:
            onnx = write_onnx(network, bundle.size, file)
    except OnnxExporterError as error:
        if not bundle.blueprint.model.is_own:
            raise
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        say(f"The bundle has no ONNX file, since torch cannot export this model: {cause:.200}")
        return None
    if not onnx.dynamic:
        say(f"This model's ONNX file takes only {bundle.size} × {bundle.size} pixels.")
    return onnx._asdict()


@contextmanager
def drafted(target: Path, memory: str | None, force: bool) -> Iterator[Path]:
    """An empty folder whose contents become the target's, once they are whole."""
    refuse_bundle_losses(target, memory, force)
    # Inside a folder that exists, since it may be a mount point, or its parent read-only.
    draft = (target if target.is_dir() else target.parent) / f".{uuid.uuid4().hex}.draft"
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"--out {target}: {error.strerror}. Give a folder you can write to."
        ) from None
    try:
        with explaining_a_full_disk(target):
            yield draft
        if not target.exists():
            draft.rename(target)
            return
        refuse_bundle_losses(target, memory, force)  # again, since an export can take minutes
        for name in (CARRY, PIXEL_FREE, ONNX, ROUTER_ONNX):  # which the new bundle may not have
            if (target / name).exists(follow_symlinks=False):
                (target / name).rename(draft / f"discarded-{name}")
        for name in _CONTENTS:
            if (draft / name).exists():
                (draft / name).replace(target / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def bundle_folder(given: Location) -> Path:
    """The folder to write a bundle to. Raises InputError for a URI, or one in an output folder.

    A bundle there would hide the runs from `predict`, or be taken for a part of them.
    """
    if "://" in str(given):
        raise InputError("--out: a bundle is written to a disk. Give a folder, not a URI.")
    target = Path(given).expanduser().absolute()
    if folder := target if (target / "store.json").is_file() else enclosing_store(target):
        raise InputError(f"--out {target}: {folder} is an output folder. Give a folder outside it.")
    return target


def refuse_bundle_losses(target: Path, memory: str | None, force: bool) -> None:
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
