"""`import_model`: a bundle from weights that were trained elsewhere."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import Any

from domains.errors import InputError
from learning.evaluation.metrics import agreement, score
from learning.importing.files import groups_in, read_checkpoint, stated_model
from learning.importing.fitting import fit
from learning.models.check import check_model
from learning.models.network import Tensors
from learning.settings import ModelSpec
from learning.training.checkpoints import save_tensors
from orchestrator.api import make
from orchestrator.bundles.carry import write_manifest
from orchestrator.bundles.exporting import (
    bundle_folder,
    complete,
    drafted,
    export_run,
    refuse_bundle_losses,
)
from orchestrator.bundles.runs import Location
from orchestrator.console import say
from orchestrator.experiment.config import Config
from orchestrator.experiment.imported import read_import_file
from orchestrator.planning.imported import ImportBuilder
from orchestrator.planning.planner import Planner
from orchestrator.planning.sequence import DomainStages
from orchestrator.results.record_format import Record
from orchestrator.results.records import read_records
from orchestrator.stages import Carried, Prepare, PrepareFrames
from orchestrator.store import Store, sha256
from orchestrator.store.bundle import (
    PIXEL_FREE,
    WEIGHTS,
    WHOLE_PIXELS,
    Bundle,
    LearnedDomain,
    Scoring,
    portable,
)

_NEAR_CHANCE = 0.1


def import_model(
    file: Location | Mapping[str, Any],
    weights: Location | Mapping[str, Any],
    out: Location,
    overrides: Iterable[str] = (),
    *,
    with_memory: bool = False,
    prefix: str | None = None,
    accept_scores: bool = False,
    force: bool = False,
) -> Bundle:
    """Write to `out` a bundle that predicts as the model of these weights did.

    `file` is an experiment file or its content, with the `classes`, the `model`, and any `domains`
    that it learned. `weights` is a checkpoint's path, or a state dict. In the result, each domain's
    `best` is its score.

    Raises:
        InputError: If the weights do not fit the model, or score near chance.
    """
    target = bundle_folder(out)
    refuse_bundle_losses(target, None, force)
    path = Path(weights).expanduser() if isinstance(weights, str | os.PathLike) else None
    groups = read_checkpoint(path) if path else groups_in(weights, "the state dict")
    given = read_import_file(file, overrides, stated_model(path) if path else {}, with_memory)
    planner, config = Planner(given.experiment), given.experiment.config
    domains = [] if given.unseen else planner.new_domains(config, [])
    if any(each.dates > 1 for each in domains) and not config.model.dates:
        config = _with(config, "model", dates="stacked")  # as a model from elsewhere takes them
    if domains and not given.has_size:
        config = _with(config, "patch", size=_usual_side(domains, config.patch.size))
        domains = planner.new_domains(config, [])
    # In float32 unless it says otherwise, since 16 bits would move some pixels of its masks.
    precision = config.train.precision.replace("auto", "fp32")
    exact = _with(config, "train", precision=precision)
    known = _known_bands(config, domains, given.unseen)

    def spec_for(bands: int | None, logits: int | None) -> ModelSpec:
        model = _with(exact, "model", logits=logits or config.model.logits)
        return planner.models.spec(model, known or bands or 3)

    spec, tensors = fit(groups, spec_for, path or "the state dict", prefix)
    if not (config.model.mean and config.model.std):
        say(f"Assuming model.mean {list(spec.mean)} and model.std {list(spec.std)}.")
    whole = config.patch.size**2 if given.has_size else WHOLE_PIXELS
    imported = _Imported(config, spec, tensors, whole, target, force)
    if given.unseen:
        return imported.without_data(given.unseen)
    exact = _with(exact, "model", logits=spec.model.logits)
    return imported.with_data(planner, exact, domains, with_memory, accept_scores)


@dataclass(frozen=True)
class _Imported:
    """A model whose weights fit, and where its bundle goes."""

    config: Config
    spec: ModelSpec
    tensors: Tensors
    whole: int
    target: Path
    force: bool

    def without_data(self, domains: tuple[LearnedDomain, ...]) -> Bundle:
        config, spec = self.config, portable(self.spec)
        check_model(spec, config.patch.size, batch_size=2)
        with drafted(self.target, None, self.force) as draft:
            described = config.classes, spec, config.patch.size, config.setting, domains
            bundle = self._finish(Bundle(draft, *described, Scoring()))
            save_tensors(self.tensors, bundle.weights)
            (draft / PIXEL_FREE).mkdir()
            write_manifest(draft / PIXEL_FREE, config.model_dump(mode="json"))
            complete(bundle, None, None)
        return replace(bundle, folder=self.target)

    def with_data(
        self,
        planner: Planner,
        exact: Config,
        domains: list[DomainStages],
        with_memory: bool,
        accept_scores: bool,
    ) -> Bundle:
        with tempfile.TemporaryDirectory() as scratch:
            folder, store = Path(scratch), Store(Path(scratch, "out"))
            save_tensors(self.tensors, folder / WEIGHTS)
            files = {WEIGHTS: sha256(folder / WEIGHTS)}
            weights = Carried(label="import", bundle=folder, files=files, patches=0)
            run = ImportBuilder(planner, exact, domains, weights, with_memory).imported()
            make(planner, [run], store, None, report=False)
            (record,) = read_records(store)
            if not accept_scores:
                _refuse_chance(store, record)
            record["config"]["train"]["precision"] = self.config.train.precision  # to carry on with
            return export_run(
                store,
                record,
                self.target,
                with_memory,
                self.force,
                self._finish,
            )

    def _finish(self, bundle: Bundle) -> Bundle:
        domains = tuple(each.model_copy(update={"whole": self.whole}) for each in bundle.domains)
        return replace(bundle, blueprint=portable(self.spec), domains=domains)


def _with(config: Config, section: str, **changes: Any) -> Config:
    return config.model_copy(update={section: getattr(config, section).model_copy(update=changes)})


def _known_bands(
    config: Config, domains: list[DomainStages], unseen: tuple[LearnedDomain, ...]
) -> int | None:
    """The count of bands, if the data or the file decides it."""
    lists = [*(each.bands for each in unseen), *(each.range for each in unseen)]
    counts = [len(each) for each in (*lists, config.model.mean, config.model.std) if each]
    return domains[0].bands if domains else next((count for count in counts if count > 1), None)


def _usual_side(domains: list[DomainStages], most: int) -> int:
    """A side for patches that most scenes fill."""
    for stage in (domain.splits["train"] for domain in domains):
        assert isinstance(stage, Prepare | PrepareFrames)
        scaled = (scene.zoom(stage.split.domain.scale) for scene in stage.split.scenes)
        most = min(most, median_low(min(zoom.shape) for zoom in scaled))
    return most // 32 * 32 or most


def _refuse_chance(store: Store, record: Record) -> None:
    keys = zip(record["domains"], record["scores"][-1], strict=True)
    counts = {name: store.facts(key)["confusion"] for name, key in keys}
    if poor := [
        f"{score(c):.1f} on '{n}'" for n, c in counts.items() if agreement(c) < _NEAR_CHANCE
    ]:
        raise InputError(
            f"The model scores {', '.join(poor)}, which is near chance. It is likely fed other "
            "values than it was trained on. Check model.mean and model.std, the band order (for "
            "OpenCV's BGR, `bands: [3, 2, 1]`), and the order of `classes`. If it really is that "
            "poor there, add --accept-scores."
        )
