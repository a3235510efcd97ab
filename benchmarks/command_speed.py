"""Time each command, start-up included, on a small input and on a large one.

    python -m benchmarks.command_speed

Commands that read data get domains of 200 scenes and of 2,000, and those that read an output
folder get 2 runs and 232. Prints a Markdown table.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import KEEPSEG, measure
from benchmarks.report_speed import CASES, DOCUMENT, invent_runs
from benchmarks.training.work import CLASSES, LOOKS, write_domain
from orchestrator.store import Store

SIZES = {"small": (200, "2 methods"), "large": (2000, "29 settings, 4 orders, 2 seeds")}


def times(folder: Path, scenes: int, grid: dict) -> Iterator[tuple[str, str]]:
    def timed(*arguments: object, status: int = 0, memory: bool = False) -> str:
        command = [KEEPSEG, *map(str, arguments)]
        seconds, gib, _ = measure(command, status, KEEPSEG_CACHE=str(folder / "cache"))
        return f"{seconds:.1f} s" + (f", {gib:.2f} GiB" if memory else "")

    domains = [write_domain(folder / "data", look, 128, scenes) for look in LOOKS[:2]]
    file, out, train = folder / "one.json", folder / "one", Path(domains[0]["path"], "train")
    settings = {"patch": {"size": 128}, "model": {"encoder": "resnet18"}, "train": {"epochs": 1}}
    document = {"classes": CLASSES, "domains": domains, "method": "keep", **settings}
    file.write_text(json.dumps(document))
    yield "`--help`", timed("--help")
    yield "A mistake in the file", timed("run", file, "--out", out, "train.epocs=1", status=2)
    yield "`init`", timed("init", folder / "data", "--out", folder / "new.yaml")
    yield "`inspect`", timed("inspect", file)
    yield "`run`: `keep` for an epoch", timed("run", file, "--out", out, memory=True)
    yield "`run`, finished", timed("run", file, "--out", out)
    yield "`evaluate`", timed("evaluate", out, domains[0]["path"], "--split", "train")
    yield "`predict`", timed("predict", out, train / "images", "--out", folder / "masks")
    yield "`export --with-memory`", timed("export", out, "--out", folder / "b", "--with-memory")

    file, out = folder / "grid.json", folder / "grid"
    file.write_text(json.dumps({**DOCUMENT, "grid": grid}))
    invent_runs(Store(out), {**DOCUMENT, "grid": grid})
    yield "`report`", timed("report", out)
    yield "`run`, a finished grid", timed("run", file, "--out", out)
    yield "`plan`", timed("plan", file, "--out", out)
    for command in ("status", "results", "clean"):
        yield f"`{command}`", timed(command, out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (
            dict(times(Path(scratch, name), scenes, CASES[case]))
            for name, (scenes, case) in SIZES.items()
        )
    print("| Command | Small | Large |\n|---|---:|---:|")
    for name in small:
        print(f"| {name} | {small[name]} | {large[name]} |")
