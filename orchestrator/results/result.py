"""What finished runs learned and forgot, worked out from their stages."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from domains.errors import InputError, suggest
from learning.evaluation.metrics import class_iou, class_rates, defined, score, summarise
from orchestrator.experiment.document import flatten
from orchestrator.results.provenance import Provenance
from orchestrator.results.record_format import Record
from orchestrator.results.records import read_records
from orchestrator.store import Store
from orchestrator.store.memory import sizes_after
from orchestrator.store.summaries import write_table

_NAMING = ("run", "method", "seed", "inputs", "superseded")


@dataclass(frozen=True)
class Result:
    """One run. Scores are in percent, and what is undefined is None."""

    run: str
    method: str
    seed: int
    config: dict[str, Any]
    domains: list[str]
    matrix: list[list[float | None]]
    """`matrix[i][j]` is the score on domain j after stage i."""
    before: list[float | None] | None
    """The scores of the bundle that the run started from."""
    final: float | None
    aia: float | None
    bwt: float | None
    bwt_paper: float | None
    bwt_by_stage: list[float | None]
    forward_transfer: list[float | None] | None
    class_iou: list[list[list[float | None]]]
    """Indexed as `matrix`, and then by class."""
    class_course: list[list[float | None]]
    """For each stage, each class's mean IoU over the domains so far whose truth holds it."""
    old_classes: int | None
    """How many of the classes the first model had, if a later one has more."""
    miou_old: float | None
    miou_new: float | None
    miou_all: float | None
    """The means of the last stage's `class_course`: over those classes, the others, and all."""
    precision: list[list[float | None]]
    recall: list[list[float | None]]
    f1: list[list[float | None]]
    """These three are of the last stage, by domain and then by class."""
    steps: list[int]
    memory: list[int]
    """Patches kept after each stage."""
    memory_bytes: list[int]
    """Their images and masks as stored: compressed under `method.memory.bytes`, and else raw."""
    experts: list[int]
    """The models that there are after each stage."""
    expert_bytes: list[int]
    """What the experts and their router add to the bytes of one model."""
    told: list[float | None] | None
    """For experts, each domain's last score when its own expert is named. All else is routed."""
    routing: list[list[int] | None] | None
    """For experts at the end, `routing[j][d]` is domain j's scenes that were taken for domain d's.

    One more column counts those that were like no domain.
    """
    forward_passes: int
    backward_passes: int
    """Images through the model in training, teachers, validation and importance included."""
    seconds_per_epoch: list[float]
    peak_memory: list[int]
    seconds: float
    """The work of all its stages, whether or not other runs share them."""
    environment: dict[str, Any]
    inputs: str
    """A hash of its data and code. Runs of one setting are pooled only where it is the same."""
    superseded: bool
    """Whether a later run in the folder found this one's data or code edited."""

    @property
    def undefined(self) -> list[str]:
        """The domains that have no score because their truth holds no class but the first."""
        cells = zip(self.domains, self.matrix[-1], self.class_iou[-1], strict=True)
        return [name for name, cell, ious in cells if cell is None and ious != [None] * len(ious)]

    @property
    def stages(self) -> list[str]:
        """What each row of the matrix learned."""
        at_once = len(self.matrix) < len(self.domains) and not self.before
        return ["(all)"] if at_once else self.domains[-len(self.matrix) :]

    @property
    def scored_domains(self) -> list[str]:
        """The domains, less those that only add labels to another."""
        added = {domain["name"] for domain in self.config["domains"] if domain.get("adds_to")}
        return [name for name in self.domains if name not in added]

    @property
    def kept_bytes(self) -> int:
        """The bytes of its memory and its experts at the end. A regulariser's state is left out."""
        return self.memory_bytes[-1] + self.expert_bytes[-1]

    def to_json(self) -> dict[str, Any]:
        """Return every field in a dictionary of JSON values."""
        return asdict(self)


def load_results(out: str | os.PathLike[str]) -> list[Result]:
    """Every finished run in an output folder, in the order that they were asked for."""
    store = Store.existing(out)
    return results_of(store, read_records(store))


def results_of(store: Store, records: list[Record]) -> list[Result]:
    """The results of the finished runs among these records. No other record supersedes one."""
    marked, provenance = store.keys(), Provenance(store)
    superseded = provenance.superseded(records)

    def finished(record: Record) -> bool:
        cells = (key for row in [record["before"], *record["scores"]] for key in row)
        needed = [*record["trainings"], *cells, record["ranking"], record["held"]]
        needed += record.get("compressed", [])
        return all(key in marked and store.marker(key) for key in needed if key)

    results = [
        _result(store, record, marked, provenance.fingerprint(record), record["run"] in superseded)
        for record in filter(finished, records)
    ]
    # `clean` deletes a run's record before its stages, so these lacked none for that reason.
    recorded = set(store.volume.json_names("runs"))
    return [result for result in results if result.run in recorded]


def result_of(store: Store, record: Record) -> Result:
    """The result of a run that this store has found finished, even if its record has gone."""
    inputs = Provenance(store).fingerprint(record)
    return _result(store, record, set(record["stages"]), inputs, superseded=False)


def _result(
    store: Store, record: Record, marked: set[str], inputs: str, superseded: bool
) -> Result:
    config = record["config"]
    before, *matrix = (scores_of(store, row) for row in [record["before"], *record["scores"]])
    trained = [store.facts(key) for key in record["trainings"]]
    markers = [
        marker for key in record["stages"] if key in marked and (marker := store.marker(key))
    ]
    kept, routed = sizes_after(store, record), "experts" in trained[-1]
    last: list[Any] = [key and store.facts(key) for key in record["scores"][-1]]
    rates = [class_rates(cell["confusion"]) if cell else {} for cell in last]
    nothing: list[float | None] = [None] * len(config["classes"])
    rates = [{name: _padded(own, config) for name, own in each.items()} for each in rates]
    course, old = _class_course(store, record), _old_classes(store, record)
    means = class_means(course[-1], old)
    passes = [marker["facts"].get("passes", {}) for marker in markers]
    environment = store.finished(record["trainings"][-1])["environment"]
    backends = [m["environment"]["backend"] for m in markers if "backend" in m["environment"]]
    return Result(
        run=record["run"],
        method=config["method"]["name"],
        seed=config["seed"],
        config=config,
        domains=record["domains"],
        matrix=matrix,
        before=before or None,
        **asdict(summarise(matrix, before)),
        class_iou=[[_by_class(store, key, config) for key in row] for row in record["scores"]],
        class_course=course,
        old_classes=old,
        miou_old=means[0],
        miou_new=means[1],
        miou_all=means[2],
        precision=[each.get("precision", nothing) for each in rates],
        recall=[each.get("recall", nothing) for each in rates],
        f1=[each.get("f1", nothing) for each in rates],
        steps=[facts["steps"] for facts in trained],
        memory=[count for count, _ in kept],
        memory_bytes=[size for _, size in kept],
        experts=[facts.get("experts", 1) for facts in trained],
        expert_bytes=[facts.get("expert_bytes", 0) for facts in trained],
        told=[cell and _score(cell, "told") for cell in last] if routed else None,
        routing=[cell and [*cell["routed"], cell["novel"]] for cell in last] if routed else None,
        forward_passes=sum(counts.get("forward", 0) for counts in passes),
        backward_passes=sum(counts.get("backward", 0) for counts in passes),
        seconds_per_epoch=[fmean(facts["epoch_seconds"] or [0]) for facts in trained],
        peak_memory=[facts["peak_memory"] for facts in trained],
        seconds=sum(marker["seconds"] for marker in markers),
        environment={
            **{name: environment[name] for name in ("device", "precision", "threads", "versions")},
            "selection_backend": backends[-1] if backends else None,
        },
        inputs=inputs,
        superseded=superseded,
    )


def scores_of(store: Store, keys: Iterable[str | None]) -> list[float | None]:
    """The score of each evaluation, from its stored confusion matrix."""
    return [_score(store.facts(key)) if key else None for key in keys]


def class_means(ious: Sequence[float | None], old: int | None) -> list[float | None]:
    """The mean IoU of the `old` first classes, of the others, and of all.

    If no old class was scored but the background, the first and the last mean are None.
    """
    parts = [ious[:old], ious[old:], ious] if old else [(), (), ious]
    if old and not any(iou is not None for iou in ious[1:old]):
        parts[0] = parts[2] = ()
    known = ([iou for iou in part if iou is not None] for part in parts)
    return [fmean(each) if each else None for each in known]


def _score(facts: dict[str, Any], matrix: str = "confusion") -> float | None:
    return defined(score(facts[matrix], facts.get("unlabelled", ())))


def _padded(values: list[float | None], config: dict[str, Any]) -> list[float | None]:
    """With None for each class that the model had yet to learn."""
    return values + [None] * (len(config["classes"]) - len(values))


def _by_class(store: Store, key: str | None, config: dict[str, Any]) -> list[float | None]:
    ious = class_iou(store.facts(key)["confusion"]).tolist() if key else []
    return _padded([defined(100 * iou) for iou in ious], config)


def _class_course(store: Store, record: Record) -> list[list[float | None]]:
    course = []
    for learned, row in enumerate(record["scores"], len(record["domains"]) - len(record["scores"])):
        counts = np.array([store.facts(key)["confusion"] for key in row[: learned + 1] if key])
        means = []
        if counts.size:
            means = np.ma.masked_array(100 * class_iou(counts), ~counts.any(2)).mean(0).tolist()
        course.append(_padded(means, record["config"]))
    return course


def _old_classes(store: Store, record: Record) -> int | None:
    first, last = (store.finished(record["trainings"][n])["settings"] for n in (0, -1))
    old = first.get("grows_from") or first["blueprint"]["classes"]
    return old if old < last["blueprint"]["classes"] else None


def write_tables(store: Store) -> list[Result]:
    """Write `runs.parquet`, `scores.parquet` and `class_iou.parquet`, and return the results.

    They cover all the finished runs in the folder.
    """
    results = results_of(store, read_records(store))
    for name, rows in _tables(results).items():
        write_table(store.volume, f"{name}.parquet", pa.Table.from_pylist(rows) if rows else None)
    return results


def table(
    results: Iterable[Result], of: Literal["runs", "scores", "class_iou"] = "runs"
) -> list[dict[str, Any]]:
    """Results as rows, which `pandas.DataFrame` takes: for each run, score, or class's IoU.

    The rows of `runs` also have each setting in which the runs differ, under its dotted key.
    """
    results = list(results)
    tables = _tables(results)
    if of not in tables:
        raise InputError(f"there is no table of '{of}'. {suggest(of, tables)}")
    settings = [flatten(result.config) for result in results]
    for key in dict.fromkeys(key for each in settings for key in each):
        values = [each.get(key) for each in settings]
        if values.count(values[0]) < len(values):
            for row, value in zip(tables["runs"], values, strict=True):
                row.setdefault(key, value)
    return tables[of]


def _tables(results: list[Result]) -> dict[str, list[dict[str, Any]]]:
    runs, scores, classes = [], [], []
    for result in results:
        name = {key: getattr(result, key) for key in _NAMING}
        nested = ("config", "environment", "class_iou", "class_course", "precision", "recall", "f1")
        runs.append({key: value for key, value in vars(result).items() if key not in nested})
        for i, row in enumerate(result.matrix):
            for j, value in enumerate(row):
                cell = {**name, "stage": i, "domain": result.domains[j]}
                scores.append({**cell, "score": value})
                by_class = zip(result.config["classes"], result.class_iou[i][j], strict=True)
                classes += [{**cell, "class": label, "iou": iou} for label, iou in by_class]
    return {"runs": runs, "scores": scores, "class_iou": classes}
