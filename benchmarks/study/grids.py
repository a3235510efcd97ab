"""The grids behind docs/results.md. They share one output folder, and so every stage they can."""

from pathlib import Path
from typing import Any

from orchestrator import Experiment
from orchestrator.experiment.document import Document

HERE = Path(__file__).absolute().parent
EXAMPLES = HERE.parents[1] / "examples"

CONTROL = "controls:Refreshed"
SIZES = (410, 102, 41)
"""About what ER-PASS keeps for the last domain at ratio 0.5, then a quarter and a tenth of it."""
RATIOS = (0.1, 0.3, 0.5, 0.7)
OTHER_SIZE = 360
"""What ER-PASS keeps for the last domain, on the second order and on the driving domains."""
SECOND_ORDER = ["banepa", "nairobi", "massachusetts", "dubai"]
TENTH = 412 * 64 * 64 * 4 // 10
"""A tenth of the raw bytes of what ER-PASS keeps for the last domain."""
STRENGTHS = {"ewc": 10, "mas": 1, "lwf": 2}
"""The ER-PASS paper's λ. It has no MAS."""
OFFLINE = ("reference", "second", "driving")
PRETRAINED = {
    "model": {"encoder": "tu-resnet18.a1_in1k", "weights": "imagenet"},
    "train": {"epochs": 5, "patience": None, "lr": 0.001, "schedule": "poly"},
}

Grid = tuple[str, list[Any], int]
"""A sequence of domains, the methods to run on it, and the count of seeds."""


def sequences() -> dict[str, Document]:
    buildings = Experiment.load(EXAMPLES / "buildings-small.yaml").document
    stream = Experiment.load(EXAMPLES / "driving-small.yaml").document
    *_, zanzibar, _ = buildings["domains"]
    nairobi = {**zanzibar, "name": "nairobi", "path": f"{Path(zanzibar['path']).parent}/nairobi"}
    roads = {
        "classes": stream["classes"],
        "domains": stream["domains"],
        "train": {**buildings["train"], "augment": ["flips"]},
    }
    return {
        "reference": buildings,
        "second": {**buildings, "domains": [*buildings["domains"], nairobi], "order": SECOND_ORDER},
        "driving": {**buildings, **roads},
        "stream": stream,
        "changes": (changes := Experiment.load(EXAMPLES / "changes.yaml").document),
        "stacked": {**changes, "model": {**changes["model"], "dates": "stacked"}},
        "pretrained": {**buildings, **PRETRAINED},
    }


def parts() -> dict[str, list[Grid]]:
    """The grids of each part of the page."""
    sweep = [_with("er-pass", ratio=ratio) for ratio in RATIOS if ratio != 0.5]
    strong = [{"name": name, "regularizer": {"lambda": value}} for name, value in STRENGTHS.items()]
    others = ["finetune", "single", *strong, "er", "random", "gain", "score"]
    pair = ["er-pass", _with("keep", size=OTHER_SIZE)]
    return {
        "experts": [
            ("reference", ["experts", _with("keep", size=SIZES[0])], 3),
            ("second", ["experts", "joint"], 3),
            ("driving", ["experts", "joint"], 3),
            ("stream", ["experts"], 3),
        ],
        "replay": [
            ("reference", [*(_with("keep", size=size) for size in SIZES), "er-pass", "joint"], 5),
            ("reference", [_with("balanced", size=SIZES[0]), CONTROL, *others, *sweep], 3),
            ("second", pair, 3),
            ("driving", pair, 3),
        ],
        "bytes": [("reference", [_with("keep", bytes=TENTH), _with("keep", size=SIZES[0])], 3)],
        "pretrained": [
            ("pretrained", ["finetune", "er-pass", _with("keep", size=SIZES[0]), "experts"], 3),
            ("pretrained", ["joint"], 3),
        ],
        "changes": [(name, ["finetune", "er-pass"], 3) for name in ("changes", "stacked")],
        "defaults": [(name, ["finetune", *STRENGTHS], 3) for name in OFFLINE],
    }


def experiment(grid: Grid, score_on: str) -> Experiment:
    sequence, methods, seeds = grid
    axes = {"method": methods, "seed": list(range(seeds))}
    shared = {"modules": str(HERE), "resources": {"cpus": 1}, "score_on": score_on}
    return Experiment({**sequences()[sequence], **shared, "grid": axes}, EXAMPLES)


def _with(name: str, **budget: float) -> dict[str, Any]:
    return {"name": name, "memory": budget}
