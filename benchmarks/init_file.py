"""The file that `init` writes, beside one with random weights. Prints the table in docs/results.md.

    python -m benchmarks.init_file runs/init [--seeds 0 1 2] [--files init random]

Both have the domains, labels and order of examples/buildings-small.yaml. Each run is one command
with every core and an output folder of its own, timed from its start to its end.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measuring import KEEPSEG, measure
from orchestrator import Experiment, load_results, plan
from orchestrator.experiment.document import Document, read_document, to_yaml

REFERENCE = Path(__file__).parents[1] / "examples/buildings-small.yaml"
RANDOM = {
    "patch": {"size": 256},
    "model": {"arch": "unet", "encoder": "resnet18", "weights": None},
    "train": {"epochs": 20, "patience": 5, "batch_size": 8, "lr": 0.001},
    "method": "keep",
}


def documents() -> dict[str, Document]:
    """Each file, after the edits that a user would make to name the classes."""
    reference = Experiment.load(REFERENCE).portable()
    data = {key: reference[key] for key in ("classes", "domains")}
    with tempfile.TemporaryDirectory() as scratch:
        for domain in data["domains"]:
            Path(scratch, domain["name"]).symlink_to(domain["path"])
        measure([KEEPSEG, "init", scratch, "--out", Path(scratch, "e.yaml")], memory=False)
        written = read_document(Path(scratch, "e.yaml"))
    strides = {domain["name"]: domain.get("stride") for domain in written["domains"]}
    domains = [domain | {"stride": strides[domain["name"]]} for domain in data["domains"]]
    return {"init": written | data | {"domains": domains}, "random": RANDOM | data}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--files", nargs="+", default=["init", "random"])
    given, files = parser.parse_args(), documents()
    print("| File | Seed | Final | Steps | Seconds | `plan`'s estimate |\n|---|" + "---:|" * 5)
    for seed in given.seeds:
        for name in given.files:
            folder = given.out / f"{name}-{seed}"
            folder.mkdir(parents=True)
            file, out = folder / "experiment.yaml", folder / "out"
            file.write_text(to_yaml(files[name] | {"seed": seed}), encoding="utf-8")
            estimate = plan(file, out).seconds
            command = [KEEPSEG, "run", file, "--out", out]
            seconds = measure(command, log=folder / "log.txt", memory=False).seconds
            (result,) = load_results(out)
            cells = [f"{value:,.0f}" for value in (sum(result.steps), seconds, estimate)]
            print(f"| {name} | {seed} | {result.final:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
