"""New classes on real imagery. Prints the table of docs/new-classes.md.

python benchmarks/study/classes.py runs/classes [--protocols 7-4] [--methods mib]
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

import grids

from actors.cluster import connect
from orchestrator import Experiment, run
from orchestrator.results.result import class_means

STREETS = Experiment.load(grids.EXAMPLES / "driving-small.yaml").portable()
AERIAL = Experiment.load(grids.EXAMPLES / "buildings-small.yaml").portable()
# The first seven are the scene, and the last four what stands or moves in it.
CLASSES = ["road", "sidewalk", "building", "vegetation", "sky", "pole", "fence"]
CLASSES += ["car", "traffic sign", "person", "rider"]
COVER = {"#8429F6": "land", "#FEDD3A": "vegetation", "#3C1098": "building"}
COVER |= {"#6EC1E4": "road", "#E2A929": "water"}
COMMON = {
    "patch": {"size": 64, "limit": {"train": 320, "val": 240, "test": 320}},
    "model": grids.PRETRAINED["model"] | {"options": AERIAL["model"]["options"]},
    "train": {"epochs": 4, "patience": None, "lr": 2e-3, "schedule": "cosine", "augment": "flips"},
    "resources": {"cpus": 1},
}
METHODS = {
    "naive": {"method": "finetune", "train": COMMON["train"] | {"unlabelled": "background"}},
    "mib": {"method": "mib"},
    "plop": {"method": "plop"},
    "relabel": {"method": "relabel"},
    "relabel+keep": {"method": {"name": "relabel+keep", "memory": {"size": 16}}},
    "full labels": {"method": "joint"},
}


def protocols() -> dict[str, dict]:
    day, *others = STREETS["domains"]
    streets, found = {"classes": ["background", *CLASSES]}, {}
    for name, steps in (("7-4", [CLASSES[7:]]), ("7-1-1-1-1", [[each] for each in CLASSES[7:]])):
        found[name] = streets | {"domains": [day | {"protocol": name}]}
        places = [day, *[*others, day, *others][: len(steps)]]
        domains = [
            place | {"name": f"{place['name']}-{n}", "classes": own, "protocol": "overlapped"}
            for n, (place, own) in enumerate(zip(places, [CLASSES[:7], *steps], strict=True))
        ]
        found[f"{name}, changing domain"] = streets | {"domains": domains}
    labels = COVER | dict.fromkeys(("#9B9B9B", "#000000"), "ignore")
    dubai = AERIAL["domains"][0] | {"labels": labels, "protocol": "3-2"}
    return found | {"Dubai 3-2": {"classes": ["background", *COVER.values()], "domains": [dubai]}}


def with_full_labels(document: dict) -> dict:
    """The upper bound: each domain once, with every class. One alone gets all its stages' steps."""
    whole = {d["path"]: d | {"classes": None, "protocol": None} for d in document["domains"]}
    stages = len(Experiment(document).config.domains) if len(whole) == 1 else 1
    train = document["train"] | {"epochs": stages * document["train"]["epochs"]}
    return document | {"domains": list(whole.values()), "train": train}


def cell(scores: list[float]) -> str:
    return f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if scores[1:] else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--protocols", nargs="+", default=list(protocols()), choices=protocols())
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--score-on", default="test", choices=["val", "test"])
    given = parser.parse_args()
    print("| Protocol | Method | Steps | Old | New | All |\n|---|---|---:|---:|---:|---:|")
    with connect():
        for protocol in given.protocols:
            for method in given.methods:
                document = COMMON | protocols()[protocol] | METHODS[method]
                document |= {"score_on": given.score_on, "grid": {"seed": given.seeds}}
                old = Experiment(document).config.domains[0].outputs(document["classes"])
                document = with_full_labels(document) if method == "full labels" else document
                results = run(Experiment(document), given.out)
                means = zip(*(class_means(r.class_course[-1], old) for r in results), strict=True)
                cells = [protocol, method, str(sum(results[0].steps)), *map(cell, means)]
                print(f"| {' | '.join(cells)} |", flush=True)
