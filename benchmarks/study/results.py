"""Runs grids.py and classes.py, and writes the parts of docs/results.md from what they scored.

python benchmarks/study/results.py runs/study [PART ...]
"""

import sys
import tempfile
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from statistics import fmean, stdev

import classes
import grids
import jinja2
import numpy as np
from matplotlib.figure import Figure

from orchestrator import evaluate, run
from orchestrator.experiment.document import to_yaml
from orchestrator.results.result import Result

DOCS = grids.HERE.parents[1] / "docs"

Runs = list[Result]
"""One setting's, by seed."""


def name_of(result: Result) -> str:
    memory = result.config["method"]["memory"]
    budget = memory and (memory["size"] or memory["ratio"] or memory["bytes"])
    return result.method if budget in (None, 0.5) else f"{result.method} {budget}"


def spread(values: list[float]) -> str:
    return f"{fmean(values):.1f} ± {stdev(values):.1f}".replace("-", "−")


def row(runs: Runs) -> str:
    scores = (spread([getattr(r, metric) for r in runs]) for metric in ("final", "aia", "bwt"))
    costs = (f"{count:,}" for count in (len(runs), sum(runs[0].steps), runs[0].memory[-2]))
    return " | ".join([*scores, *costs])


def told(runs: Runs) -> str:
    return spread([fmean(s or 0 for s in result.told or ()) for result in runs])


def routed(runs: Runs) -> str:
    """The shares of scenes that were taken for their own domain's, another's, and none's."""
    counts = np.sum([result.routing or () for result in runs], axis=0)
    own, novel, total = counts.trace(), counts[:, -1].sum(), counts.sum()
    return " | ".join(f"{count / total:.0%}" for count in (own, total - own - novel, novel))


def lead(first: Runs, second: Runs, metric: str = "final") -> tuple[float, float]:
    """The mean difference over the seeds that both have, and its standard error."""
    gaps = [getattr(a, metric) - getattr(b, metric) for a, b in zip(first, second, strict=False)]
    return fmean(gaps), stdev(gaps) / len(gaps) ** 0.5


def gap(first: Runs, second: Runs, metric: str = "final") -> str:
    return "{:+.1f} ± {:.1f}".format(*lead(first, second, metric)).replace("-", "−")


def verdict(first: Runs, second: Runs, metric: str = "final") -> str:
    mean, error = lead(first, second, metric)
    word = "Holds" if mean > 2 * error else "Reversed" if mean < -2 * error else "Not shown"
    return f"{gap(first, second, metric)} | {word}"


def plot(settings: dict[str, Runs]) -> Figure:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for method in ("keep", "er-pass", "balanced", "er", "joint"):
        line = sorted(
            (runs[0].memory[-2], fmean(finals), stdev(finals))
            for runs in settings.values()
            if runs[0].method == method and (finals := [result.final for result in runs])
        )
        axes.errorbar(*zip(*line, strict=True), marker="o", capsize=3, label=method)
    floor = fmean(result.final for result in settings["finetune"])
    axes.axhline(floor, color="grey", linestyle=":", label="finetune")
    ticks = [40, 100, 200, 400, 800, 1600]
    axes.set(xscale="log", xlabel="patches kept for the last domain", ylabel="final IoU")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.08))
    return figure


def unseen(out: Path, runs: Runs) -> list[float]:
    """Each run's score on the test split of Nairobi, which none of them has learned."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
        file.write(to_yaml(grids.experiment(("second", ["finetune"], 1), "test").document_at({})))
        file.flush()
        scored = (evaluate(out, file.name, run=each.run, domain="nairobi") for each in runs)
        return [each.score for each in scored if each.score is not None]


def render(part: str, out: Path) -> str:
    """Run a part's grids, and return its text. Defaults are judged on validation splits."""
    runs: dict[str, dict[str, Runs]] = defaultdict(lambda: defaultdict(list))
    for grid in grids.parts().get(part, []):
        for result in run(grids.experiment(grid, "val" if part == "defaults" else "test"), out):
            runs[grid[0]][name_of(result)].append(result)
    if part == "replay":
        plot(runs["reference"]).savefig(DOCS / "results.png", dpi=110, metadata={"Software": None})
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(grids.HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return pages.get_template(f"{part}.md.jinja").render(
        runs={name: dict(settings) for name, settings in runs.items()},
        unseen=partial(unseen, out),
        measure=cache(partial(classes.measure, out)),
        protocols=list(classes.protocols()),
        **{each.__name__: each for each in (grids, spread, row, gap, verdict, told, routed)},
    )


def main(out: Path, *parts: str) -> None:
    page = DOCS / "results.md"
    for part in parts or [*grids.parts(), "classes"]:
        text, start, end = render(part, out), f"<!-- {part} -->\n", f"<!-- /{part} -->"
        before, rest = page.read_text(encoding="utf-8").split(start)
        page.write_text(before + start + text + rest[rest.index(end) :], encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
