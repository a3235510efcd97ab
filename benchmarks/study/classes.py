"""New classes on real imagery. results.py writes the whole table, and this prints some rows of it.

python benchmarks/study/classes.py runs/study [--protocols 7-4] [--methods mib] [--score-on test]
"""

import argparse
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import grids

from actors.cluster import connect
from orchestrator import Experiment, run
from orchestrator.experiment.document import Document
from orchestrator.results.result import class_means

STREETS = Experiment.load(grids.EXAMPLES / "driving-small.yaml").portable()
AERIAL = Experiment.load(grids.EXAMPLES / "buildings-small.yaml").portable()
# The first seven are the scene, and the last four what stands or moves in it.
CLASSES = ["road", "sidewalk", "building", "vegetation", "sky", "pole", "fence"]
CLASSES += ["car", "traffic sign", "person", "rider"]
COVER = {"#8429F6": "land", "#FEDD3A": "vegetation", "#3C1098": "building"}
COVER |= {"#6EC1E4": "road", "#E2A929": "water"}
DUBAI = "Dubai 3-2"
PATCHES, EPOCHS, SEEDS = 320, 4, (0, 1, 2)
COMMON = {
    "model": grids.PRETRAINED["model"] | {"options": AERIAL["model"]["options"]},
    "resources": {"cpus": 1},
}
TRAIN = {"patience": None, "lr": 2e-3, "schedule": "cosine", "augment": "flips"}
THREE_TERMS = {"loss": "cross-entropy+dice+class-balanced"}
METHODS: dict[str, tuple[str, Document]] = {
    "naive": ("finetune", {"unlabelled": "background"}),
    "mib": ("mib", {}),
    "plop": ("plop", {}),
    "mib, three terms": ("mib", THREE_TERMS),
    "relabel": ("relabel", THREE_TERMS),
    "relabel+keep": ("relabel+keep", THREE_TERMS),
    "joint": ("joint", THREE_TERMS),
}
"""Each row's method, and what it changes of `train`."""


class Outcome(NamedTuple):
    """A run's cost, and its last mean IoU of the old classes, of the new and of all."""

    steps: int
    memory: int
    old: float
    new: float
    final: float


def protocols() -> dict[str, Document]:
    """The classes and the domains of each protocol."""
    day, *others = STREETS["domains"]
    streets, found = {"classes": ["background", *CLASSES]}, {}
    for name, steps in (("7-4", [CLASSES[7:]]), ("7-1-1-1-1", [[each] for each in CLASSES[7:]])):
        found[name] = streets | {"domains": [day | {"protocol": name}]}
        domains: list[Document] = []
        for place, own in zip(cycle([day, *others]), [CLASSES[:7], *steps]):
            step = place | {"classes": own, "protocol": "overlapped"}
            if len(domains) > len(others):  # a domain that comes again is still scored once
                step |= {"name": f"{place['name']}-again", "adds_to": place["name"]}
            domains.append(step)
        found[f"{name}, changing domain"] = streets | {"domains": domains}
    labels = COVER | dict.fromkeys(("#9B9B9B", "#000000"), "ignore")
    dubai = AERIAL["domains"][0] | {"labels": labels, "protocol": "3-2"}
    return found | {DUBAI: {"classes": ["background", *COVER.values()], "domains": [dubai]}}


def document(protocol: str, row: str) -> Document:
    """The experiment behind a row. `joint` has each domain once, with every class labelled."""
    given, (name, train) = protocols()[protocol], METHODS[row]
    stages, patches, epochs = len(Experiment(given).config.domains), PATCHES, EPOCHS
    method: Document = {"name": name}
    if name == "relabel+keep":
        size = (stages - 1) * PATCHES // 20  # 5% of the patches before the last stage
        method["memory"] = {"size": size, "options": {"most_replayed": 0.25}}
    if name == "joint":
        whole = {"classes": None, "protocol": None}
        given["domains"] = [each | whole for each in given["domains"] if "adds_to" not in each]
        # One domain is learned at once, with the steps and the patches of all its stages.
        if protocol == DUBAI:  # every scene is in both stages, so they cut the same patches
            epochs *= stages
        elif len(given["domains"]) == 1:
            patches *= stages
    patch = {"size": 64, "limit": {"train": patches, "val": 240, "test": 320}}
    train = TRAIN | train | {"epochs": epochs}
    return COMMON | given | {"method": method, "patch": patch, "train": train}


def measure(
    out: Path, protocol: str, row: str, score_on: str = "test", seeds: tuple[int, ...] = SEEDS
) -> list[Outcome]:
    """Run a row of the table, once for each seed."""
    config = Experiment(protocols()[protocol]).config
    old = config.domains[0].outputs(config.classes)
    scoring = {"score_on": score_on, "grid": {"seed": list(seeds)}}
    return [
        Outcome(
            sum(each.steps), max(each.memory[:-1] or [0]), *class_means(each.class_course[-1], old)
        )
        for each in run(Experiment(document(protocol, row) | scoring), out)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--protocols", nargs="+", default=list(protocols()), choices=protocols())
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--score-on", default="val", choices=["val", "test"])
    asked = parser.parse_args()
    print("| Protocol | Method | Steps | Memory | Old | New | All |\n|---|---|" + "---:|" * 5)
    with connect():
        for protocol in asked.protocols:
            for row in asked.methods:
                runs = measure(asked.out, protocol, row, asked.score_on, asked.seeds)
                means = (f"{round(fmean(each), 1):g}" for each in zip(*runs, strict=True))
                print(f"| {' | '.join([protocol, row, *means])} |", flush=True)
