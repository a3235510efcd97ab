"""The grids behind docs/results.md. They share one output folder, and so every stage they can."""

from pathlib import Path
from typing import Any

from orchestrator import Experiment

HERE = Path(__file__).absolute().parent
EXAMPLES = HERE.parents[1] / "examples"

CONTROL = "controls:Refreshed"
SIZES = (410, 102, 41)
"""About what ER-PASS keeps for the last domain at ratio 0.5, then a quarter and a tenth of it."""
RATIOS = (0.1, 0.3, 0.5, 0.7)
OTHER_SIZE = 360
"""What ER-PASS keeps for the last domain, on the second order and on the driving domains."""
SECOND_ORDER = ["banepa", "nairobi", "massachusetts", "dubai"]


def grids() -> dict[str, Experiment]:
    buildings = Experiment.load(EXAMPLES / "buildings-small.yaml").document
    driving = Experiment.load(EXAMPLES / "driving-small.yaml").document
    *_, zanzibar, _ = buildings["domains"]
    nairobi = {**zanzibar, "name": "nairobi", "path": f"{Path(zanzibar['path']).parent}/nairobi"}
    second = {"domains": [*buildings["domains"], nairobi], "order": SECOND_ORDER}
    roads = {
        "classes": driving["classes"],
        "domains": driving["domains"],
        "train": {**buildings["train"], "augment": ["flips"]},
    }

    def grid(methods: list[Any], seeds: int, **changes: Any) -> Experiment:
        axes = {"method": methods, "seed": list(range(seeds))}
        shared = {"modules": str(HERE), "resources": {"cpus": 1}}
        return Experiment({**buildings, **shared, **changes, "grid": axes}, EXAMPLES)

    sweep = [_with("er-pass", ratio=ratio) for ratio in RATIOS if ratio != 0.5]
    others = ["finetune", "single", "ewc", "mas", "lwf", "er", "random", "gain", "score"]
    pair = ["er-pass", _with("keep", size=OTHER_SIZE)]
    return {
        "keep": grid([_with("keep", size=size) for size in SIZES], 5),
        "bounds": grid(["er-pass", "joint"], 5),
        "controls": grid([_with("balanced", size=SIZES[0]), CONTROL], 3),
        "others": grid([*others, *sweep], 3),
        "second order": grid(pair, 3, **second),
        "driving": grid(pair, 3, **roads),
    }


def _with(name: str, **budget: float) -> dict[str, Any]:
    return {"name": name, "memory": budget}
