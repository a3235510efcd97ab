"""`export`: a run's last model as a folder to hand out."""

import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from domains.errors import InputError, require_utf8
from domains.storage.overwriting import is_unedited, refuse_losses
from learning.settings import PLAIN_UNET
from orchestrator.bundles.card import model_card, with_withheld
from orchestrator.bundles.learned import Opened, is_bundle, refuse_removed_scenes, with_profiles
from orchestrator.bundles.model_code import with_code
from orchestrator.bundles.runs import Location, choose_run, open_run
from orchestrator.console import say
from orchestrator.errors import explaining_a_full_disk
from orchestrator.experiment.origin import Origin
from orchestrator.results.cutting_back import record_after
from orchestrator.results.record_format import Record
from orchestrator.results.result import Result, result_of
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
    Description,
    check_file,
    check_threshold,
    read_manifest,
)
from orchestrator.store.reader import StageReader

# In the order that they are moved into place. The manifest holds the others' hashes, so it is last.
_CONTENTS = (CARRY, PIXEL_FREE, WEIGHTS, ONNX, ROUTER_ONNX, CARD, MANIFEST)


def export(
    out: Location,
    target: Location,
    run: str | None = None,
    with_memory: bool = False,
    force: bool = False,
    *,
    after: str | None = None,
    without: str | Iterable[str] = (),
    threshold: float | str | None = None,
    modules: Location | None = None,
    model: Any = None,
) -> Bundle:
    """Write the bundle of a run in `out` to the folder `target`.

    It holds no training pixels, unless `with_memory` adds the memory and held-out samples. An
    earlier bundle is replaced, but it takes `force` to lose its memory, an edit, or a user's file.
    `after` takes the model as it was after that domain, and `without` leaves out those domains'
    pixels, also of a bundle that `out` names. `threshold` is a probability, or `val` to choose one.
    `modules` and `model` say where the code of a user's model is, if that has moved.
    """
    target, without = (
        bundle_folder(target),
        [without] if isinstance(without, str) else list(without),
    )
    if is_bundle(out):
        if not without or run or after or threshold is not None:
            raise InputError(f"{out} is a bundle, from which only --without can export.")
        return _copy_without(Bundle.read(out), target, without, force)
    store = Store.existing(out)
    record = choose_run(store, run, with_pixels=with_memory)
    record = record_after(store, record, after) if after else record
    if with_memory:
        refuse_removed_scenes(store, record, without)

    def finish(bundle: Bundle) -> Bundle:
        bundle = with_code(bundle, modules, model, record.get("modules"))
        return _with_threshold(Opened(bundle, record), store, threshold)

    return export_run(store, record, target, with_memory, force, finish, without)


def export_run(
    store: Store,
    record: Record,
    target: Path,
    with_memory: bool,
    force: bool,
    finish: Callable[[Bundle], Bundle],
    without: Collection[str] = (),
) -> Bundle:
    """As `export`, for a chosen run. `finish` completes what the run says of its model."""
    from orchestrator.bundles.carry import write_carry_over
    from orchestrator.bundles.withholding import withheld_among, withhold

    result = result_of(store, record)
    # Equal for two exports only if their `carry/` would be.
    contents = [record["run"], record["data"], record["stages"], *sorted(without)]
    memory = digest(contents) if with_memory else None
    with drafted(target, memory, force) as draft:
        with open_run(store, record) as trained:
            bundle = with_profiles(trained, store, record)
            names = withheld_among(bundle.domains, without)
            bundle = replace(finish(bundle), folder=draft)
            shutil.copyfile(trained.weights, bundle.weights)
        write_carry_over(store, record, bundle, with_memory)
        bundle = withhold(bundle, names)
        complete(bundle, result, memory, _parent(store, record))
    return replace(bundle, folder=target)


def complete(
    bundle: Bundle, result: Result | None, memory: str | None, parent: str | None = None
) -> None:
    """Add the ONNX file, the card and the manifest to a folder that has the weights.

    `parent` is the hash of the weights of the bundle that it was trained from.
    """
    contents = {domain.name: domain.content for domain in bundle.domains}
    lineage = {"keepseg": metadata.version("keepseg"), "parent": parent, "domains": contents}
    usage = _write_model(bundle) | {"lineage": lineage}
    _seal(bundle, model_card(bundle, result, usage, bool(memory)), usage, memory)


def _seal(bundle: Bundle, card: str, notes: dict[str, Any], memory: str | None) -> None:
    folder = bundle.folder
    (folder / CARD).write_text(with_withheld(card, bundle), encoding="utf-8")
    names = _files(folder, CARRY, PIXEL_FREE, ONNX, ROUTER_ONNX, CARD)
    files = {name: sha256(folder / name) for name in names}
    bundle.write(**notes | {"training_pixels": bool(memory), "memory_id": memory, "files": files})


def _parent(store: Store, record: Record) -> str | None:
    start = store.finished(record["trainings"][0])["settings"].get("start")
    marker = store.written(start) if record["config"]["start_from"] else None
    return marker["files"][WEIGHTS]["sha256"] if marker else None


def _with_threshold(opened: Opened, store: Store, threshold: float | str | None) -> Bundle:
    if threshold is None:
        return opened.bundle
    try:
        number = 0.5 if threshold == "val" else float(threshold)
    except ValueError:
        raise InputError(f"--threshold is a probability or `val`, and not '{threshold}'.") from None
    check_threshold(number, opened.bundle)
    if threshold == "val":
        from orchestrator.bundles.thresholds import best_threshold

        with ExitStack() as stack:
            number = best_threshold(replace(opened, reader=StageReader(store, stack)))
    return replace(opened.bundle, threshold=number)


def _copy_without(bundle: Bundle, target: Path, without: list[str], force: bool) -> Bundle:
    """Only the files that its manifests list are copied."""
    from orchestrator.bundles.withholding import withheld_among, withhold

    names, manifest = (
        withheld_among(bundle.domains, without),
        read_manifest(bundle.folder / MANIFEST),
    )
    carried, has_pixels = Origin.read(bundle.folder).carry.files, (bundle.folder / CARRY).exists()
    memory = digest([carried, sorted(without)]) if has_pixels else None
    notes = {key: value for key, value in manifest.items() if key not in Description.model_fields}
    whole = (WEIGHTS, ONNX, ROUTER_ONNX, CARD, f"{CARRY}/carry.json", f"{PIXEL_FREE}/carry.json")
    with drafted(target, memory, force) as draft:
        for name in (*carried, *(name for name in whole if (bundle.folder / name).is_file())):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            check_file(
                bundle.folder / name,
                carried.get(name) or sha256(bundle.folder / name),
                draft / name,
            )
        bundle = withhold(replace(bundle, folder=draft), names)
        _seal(
            bundle,
            (draft / CARD).read_text("utf-8") if (draft / CARD).exists() else "",
            notes,
            memory,
        )
    return replace(bundle, folder=target)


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
    require_utf8(target := Path(given).expanduser().absolute())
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
