"""`assess` on the five aerial domains. Prints the two tables of docs/monitoring.md.

    python benchmarks/study/service.py runs/service [--parts novelty picks] [--score-on val]

Novelty leaves each domain out in turn. Picks start from a model of Zanzibar, which learns each
other domain from tiles that `assess` picked, or from random ones, for the same number of steps.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

import grids
import numpy as np
from PIL import Image

from actors.cluster import connect
from domains.discovery.splits import find_splits
from domains.readers.reader import Reader
from domains.settings import Domain
from orchestrator import Experiment, assess, export, run

SEEDS, TILES, STEPS, SIDE = (0, 1, 2), 32, 128, 64
TARGETS = ("dubai", "massachusetts", "banepa")
DOCUMENT = Experiment(grids.sequences()["second"], grids.EXAMPLES).portable()
DOCUMENT |= {"order": None, "grid": None, "method": "finetune", "resources": {"cpus": 1}}
DOMAINS = {domain["name"]: domain for domain in DOCUMENT["domains"]}
LABELS = {0: "background", 1: "building", 255: "ignore"}


def novelty(out: Path, split: str) -> None:
    """The statistics do not depend on the weights, so the models are hardly trained."""
    print(
        "| Left out | Its scenes flagged | The others' held-out scenes flagged |\n|---|---:|---:|"
    )
    brief = {"train": {"epochs": 1, "patience": None}, "patch": {"size": SIDE, "limit": 8}}
    for name, domain in DOMAINS.items():
        known = [each for each in DOMAINS.values() if each is not domain]
        (result,) = run(Experiment(DOCUMENT | brief | {"domains": known}), out)
        own = [
            Path(domain["path"], each, "images") for each in dict.fromkeys(("train", "val", split))
        ]
        others = [Path(each["path"], split, "images") for each in known]
        flags = (
            [s.novel for s in assess(out, some, run=result.run).scenes] for some in (own, others)
        )
        print(f"| {name} | {' | '.join(f'{sum(each)} of {len(each)}' for each in flags)} |")


def decoded(name: str) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Each split's images and masks as stored, by their paths."""
    found: dict = defaultdict(dict)
    for split in find_splits(Domain(**DOMAINS[name]), DOCUMENT["classes"], data_seed=0).values():
        reader = Reader(split).at_scale(1)
        for scene in split.scenes:
            found[split.name][scene.image.path] = reader.read(reader.whole(scene))[:2]
    return found


def write(folder: Path, examples: list[tuple[np.ndarray, np.ndarray]]) -> None:
    for number, pair in enumerate(examples):
        for kind, pixels in zip(("images", "masks"), pair, strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"{number}.png", compress_level=1)


def picks(out: Path, split: str) -> None:
    base = DOCUMENT | {"domains": [DOMAINS["zanzibar"]], "grid": {"seed": list(SEEDS)}}
    for result in run(Experiment(base), out / "base"):
        if not (bundle := out / f"bundle-{result.seed}").exists():
            export(out / "base", bundle, result.run)
    print(
        f"| Domain | {TILES} picked | {TILES} random | {2 * TILES} random |\n|---|---:|---:|---:|"
    )
    for name in TARGETS:
        scenes, scale, scores = decoded(name), DOMAINS[name].get("scale", 1), defaultdict(list)
        side, pool = round(SIDE / scale), scenes["train"]
        for held_out in ("val", "test"):
            write(out / name / held_out, list(scenes[held_out].values()))
        every = [
            (path, top, left)
            for path, (_, mask) in pool.items()
            for top in range(0, mask.shape[0] - side + 1, side)
            for left in range(0, mask.shape[1] - side + 1, side)
        ]
        for seed in SEEDS:
            bundle, domains = out / f"bundle-{seed}", []
            picked = assess(bundle, pool, scale=scale, pick=TILES, out=out / "tiles").picks
            drawn = [
                every[n] for n in np.random.default_rng(seed).permutation(len(every))[: 2 * TILES]
            ]
            ways = {
                "picked": [(p.scene, p.top, p.left) for p in picked],
                "few": drawn[:TILES],
                "many": drawn,
            }
            for way, places in ways.items():
                folder = out / f"{name}-{way}-{seed}"
                crops = (
                    [p[t : t + side, le : le + side] for p in pool[path]] for path, t, le in places
                )
                write(folder / "train", list(crops))
                for held_out in (each for each in ("val", "test") if not (folder / each).exists()):
                    (folder / held_out).symlink_to(out / name / held_out)
                domains.append({"name": way, "path": str(folder), "labels": LABELS, "scale": scale})
            for count, some in ((TILES, domains[:2]), (2 * TILES, domains[2:])):
                train = DOCUMENT["train"] | {"epochs": 8 * STEPS // count}
                grid = {"domains": [[each] for each in some]}
                settings = {
                    "start_from": str(bundle),
                    "seed": seed,
                    "score_on": split,
                    "train": train,
                }
                for result in run(Experiment(DOCUMENT | settings | {"grid": grid}), out / "runs"):
                    scores[result.domains[-1]].append(result.final)
        cells = (f"{fmean(each):.1f} ± {stdev(each):.1f}" for each in scores.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="+", default=["novelty", "picks"])
    parser.add_argument("--score-on", default="test", choices=["val", "test"])
    given = parser.parse_args()
    with connect():
        for part in given.parts:
            {"novelty": novelty, "picks": picks}[part](given.out.absolute() / part, given.score_on)
