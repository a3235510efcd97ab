"""The steps that train. Each takes a scratch folder, and the name of the device under test."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.gpu_check.rows import Row
from orchestrator import Experiment, Result, run, search
from orchestrator.results.records import read_records
from orchestrator.store import Marker, Store

# Training magnifies rounding, and forgetting magnifies it most. So the domains are alike and easy,
# and the learning rates low: a method ends near the CPU's score unless something is broken.
OFFLINE = {
    "classes": ["background", "building"],
    "domains": [
        {"name": name, "format": "synthetic", "look": "suburb", "scenes": count, "scene_size": 64}
        for name, count in (("first", 12), ("second", 14))
    ],
    "patch": {"size": 32},
    "model": {
        "arch": "unet",
        "encoder": "tu-test_resnet",
        "weights": None,
        "options": {"encoder_depth": 2, "decoder_channels": [8, 8]},
    },
    "train": {"epochs": 5, "patience": 5, "lr": 0.006, "batch_size": 4, "schedule": "poly"},
}
ONLINE = OFFLINE | {
    "setting": "online",
    "domains": [domain | {"scenes": 40, "scene_size": 40} for domain in OFFLINE["domains"]],
    "train": {"batch_size": 4, "steps_per_batch": 3, "lr": 0.004},
}
FAULTS = {"modules": str(Path(__file__).parent)}
PRECISIONS = ["fp32", "bf16", "fp16"]
ON_CPU, ON_GPU = {"cpus": 1, "gpus": 0}, {"cpus": 1, "gpus": 0.5}
MOST_POINTS_APART, MOST_LOSS_APART = 5.0, 0.15


def offline(root: Path, device: str) -> Iterator[Row]:
    methods = ["finetune", "er+mas", "er-pass", "keep", "ewc", "lwf", "experts"]
    return _each_precision(root / "offline", device, OFFLINE, {"method": methods})


def online(root: Path, device: str) -> Iterator[Row]:
    grid = {
        "method": ["er+sim", "keep", "ewc", "lwf", "experts"],
        "method.regularizer.every": [4],
        "method.regularizer.lambda": [1],
        "method.simulator.ratio": [0.25],
    }
    return _each_precision(root / "online", device, ONLINE, grid)


def two_trainers(root: Path, device: str) -> Iterator[Row]:
    """Among the offline step's stages, which had half a GPU each."""
    store = Store(root / "offline")
    markers = [store.finished(key) for record in read_records(store) for key in record["trainings"]]
    shared = any(
        a["environment"]["process"] != b["environment"]["process"]
        and a["started"] <= b["started"] < a["started"] + a["seconds"]
        for a, b in itertools.permutations(markers, 2)
    )
    yield Row("on one card", "side by side" if shared else "in turn", "side by side", shared)


def kill_and_resume(root: Path, device: str) -> Iterator[Row]:
    """A trainer is killed once it has a checkpoint. In fp16, which has the most state to keep."""
    out, whole = root / "killed", root / "offline-cpu"

    def result(folder: Path, precision: str, **changes: Any) -> Result:
        train = OFFLINE["train"] | {"precision": precision}
        return run(Experiment(OFFLINE | FAULTS | {"train": train} | changes), folder)[0]

    method = {"memory": {"name": "faults:DiesOnce", "options": {"out": str(out)}}}
    found = result(out, "fp16", method=method, resources=ON_GPU | {"checkpoint_seconds": 0})
    resumed = _last_stage(out, found)["environment"]["resumed"]
    yield Row("a trainer", "resumed" if resumed else "not resumed", "resumed", resumed)
    expected = result(whole, "fp32", method="er-pass", resources=ON_CPU)
    yield _compare("its run", device, "fp16", (out, found), (whole, expected))


def out_of_memory(root: Path, device: str) -> Iterator[Row]:
    """Two runs begin on one card, and each runs out of memory until it has the card to itself."""
    changes = {"method": "faults:Hungry", "grid": {"seed": [0, 1]}, "resources": ON_GPU}
    document = OFFLINE | FAULTS | changes
    found = len(run(Experiment(document), root / "hungry"))
    yield Row("two large runs", f"{found} finished", "2 finished", found == 2)


def failed_capture(root: Path, device: str) -> Iterator[Row]:
    """A new trainer makes the stage, with no graph."""
    out, changes = root / "uncaptured", {"method": "faults:Uncapturable", "resources": ON_GPU}
    (result,) = run(Experiment(OFFLINE | FAULTS | changes), out)
    route = _last_stage(out, result)["environment"]["step"]
    yield Row("its stage", route, "eager", route == "eager")


def searches(root: Path, device: str) -> Iterator[Row]:
    """Of the ratio. The first proposals are drawn from the seed, so both searches try the same."""
    found, expected = (
        search(Experiment(OFFLINE | {"search": {"trials": 2}, "resources": resources}), root / name)
        for name, resources in (("search", ON_GPU), ("search-cpu", ON_CPU))
    )
    for ours, theirs in zip(found.trials, expected.trials, strict=True):
        near = ours.point == theirs.point and abs(ours.value - theirs.value) <= MOST_POINTS_APART
        yield Row(f"trial {ours.number}", f"IoU {ours.value:.1f}", f"IoU {theirs.value:.1f}", near)


def _each_precision(
    out: Path, device: str, document: dict[str, Any], grid: dict[str, list[Any]]
) -> Iterator[Row]:
    def results(folder: Path, precisions: list[str], resources: dict[str, Any]) -> list[Result]:
        changes = {"grid": grid | {"train.precision": precisions}, "resources": resources}
        return run(Experiment(document | changes), folder)

    reference = out.with_name(f"{out.name}-cpu")
    expected = {result.method: result for result in results(reference, ["fp32"], ON_CPU)}
    for found in results(out, PRECISIONS, ON_GPU):
        precision = found.config["train"]["precision"]
        case = f"{found.method}, {precision}"
        yield _compare(case, device, precision, (out, found), (reference, expected[found.method]))


def _compare(
    case: str, device: str, precision: str, found: tuple[Path, Result], cpu: tuple[Path, Result]
) -> Row:
    """A run passes if it used the device, and ended near the CPU's score and loss in float32."""
    (score, loss), (cpu_score, cpu_loss) = (
        (result.final, _last_stage(out, result)["facts"]["losses"][-1])
        for out, result in (found, cpu)
    )
    used = found[1].environment["device"], found[1].environment["precision"]
    if used != (device, precision):
        return Row(case, ", ".join(used), f"{device}, {precision}", passed=False)
    near = abs(score - cpu_score) <= MOST_POINTS_APART
    near &= abs(loss / cpu_loss - 1) <= MOST_LOSS_APART
    return Row(
        case, f"IoU {score:.1f}, loss {loss:.3f}", f"IoU {cpu_score:.1f}, loss {cpu_loss:.3f}", near
    )


def _last_stage(out: Path, result: Result) -> Marker:
    store = Store(out)
    (record,) = (record for record in read_records(store) if record["run"] == result.run)
    return store.finished(record["trainings"][-1])
