"""Results as tables: for the terminal, a spreadsheet, a README or a paper."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean, stdev
from typing import Any

from rich import box
from rich.table import Table as RichTable

from learning.evaluation.metrics import foreground
from orchestrator.console import plain
from orchestrator.experiment.document import flatten
from orchestrator.results.result import Result


@dataclass(frozen=True)
class Spread:
    """A figure over seeds. The deviation is the sample's, and one seed has none."""

    mean: float
    deviation: float | None
    digits: int = 1

    def text(self, plus_minus: str = " ± ") -> str:
        """Format it as `mean ± deviation`, or as the mean alone with no deviation to show."""
        values = (
            [self.mean] if not self.deviation and self.digits == 0 else [self.mean, self.deviation]
        )
        return plus_minus.join(f"{value:.{self.digits}f}" for value in values if value is not None)


Cell = str | Spread | None


@dataclass(frozen=True)
class Table:
    """Column names and rows of cells, not yet in any format. A cell of None is empty."""

    columns: list[str]
    rows: list[list[Cell]]


_FIGURES: dict[str, tuple[Callable[[Result], float | None], int]] = {
    "final": (lambda result: result.final, 1),
    "aia": (lambda result: result.aia, 1),
    "bwt": (lambda result: result.bwt, 1),
    "steps": (lambda result: sum(result.steps), 0),
    "memory": (lambda result: result.memory[-1], 0),
    "seconds": (lambda result: result.seconds, 0),
}
_OF_NEW_CLASSES: dict[str, tuple[Callable[[Result], float | None], int]] = {
    "old classes": (lambda result: result.miou_old, 1),
    "new classes": (lambda result: result.miou_new, 1),
    "all classes": (lambda result: result.miou_all, 1),
}
_MOST_ROUTERS = 3
# Where files lie. What they hold is in a result's `inputs`.
_PATH_KEYS = re.compile(
    r"start_from|domains\..*\.path|.*\.simulator\.options\.path"
    r"|model\.options\.(checkpoint_path|pretrained_cfg(_overlay)?\.file)"
)


def by_setting(results: Sequence[Result]) -> list[list[Result]]:
    """Runs that differ only in their seed, grouped: the best first, and superseded ones last.

    Runs of other data or code differ in more, and runs of data that has only moved do not. Two
    records of one seed count once.
    """
    groups: dict[tuple[Any, ...], dict[int, Result]] = {}
    for result in results:
        items = settings_of(result).items()
        without_paths = frozenset(item for item in items if not _PATH_KEYS.fullmatch(item[0]))
        setting = without_paths, result.inputs, result.superseded
        groups.setdefault(setting, {})[result.seed] = result

    def rank(runs: list[Result]) -> tuple[bool, float]:
        final = spread_of([result.final for result in runs], 1)
        return runs[0].superseded, -final.mean if final else math.inf

    return sorted((list(seeds.values()) for seeds in groups.values()), key=rank)


def summary(results: Sequence[Result]) -> Table:
    """A row for each setting, with a column for whatever the rows differ in beside their method.

    If any run is superseded, a last column says which are.
    """
    groups = by_setting(results)
    settings = [settings_of(runs[0]) for runs in groups]
    varied = [
        key for key in dict.fromkeys(k for each in settings for k in each) if _varies(key, settings)
    ]
    marks = ["status"] if any(result.superseded for result in results) else []
    shown = _FIGURES | (_OF_NEW_CLASSES if any(each.old_classes for each in results) else {})
    rows: list[list[Cell]] = []
    for runs, each in zip(groups, settings, strict=True):
        figures = [spread_of(list(map(read, runs)), digits) for read, digits in shown.values()]
        status = ["superseded" if runs[0].superseded else "current"] if marks else []
        rows.append([each["method"], *map(each.get, varied), str(len(runs)), *figures, *status])
    keys = (key.removeprefix("method.") for key in varied)
    return Table(["method", *keys, "seeds", *shown, *marks], rows)


def remarks(results: Sequence[Result]) -> list[str]:
    """Sentences on what a reader of these runs' table must know."""
    said = []
    if count := sum(result.superseded for result in results):
        said.append(
            f"Superseded: {count} of {len(results)} runs, whose data or code has since been "
            "edited. They are pooled with no current run. Run them again to replace them."
        )
    lacking = (
        (result.config["score_on"], name, foreground(result.config["classes"]))
        for result in results
        for name in result.undefined
    )
    for result in (result for result in results if result.old_classes):
        by_class = zip(result.config["classes"][1:], result.class_course[-1][1:], strict=True)
        if names := ", ".join(name for name, iou in by_class if iou is None):
            said.append(f"These classes have no held-out pixel, and are in no mean: {names}.")
    for runs in by_setting([result for result in results if result.routing])[:_MOST_ROUTERS]:
        said += _on_routing(runs)
    return list(dict.fromkeys(said)) + [
        f"The {split} split of '{name}' holds no {label}, so it has no score and is in no mean."
        for split, name, label in dict.fromkeys(lacking)
    ]


def _on_routing(runs: Sequence[Result]) -> list[str]:
    """A sentence on how well the router of these seeds chose, if any domain has a score."""
    rows = [(j, row) for run in runs for j, row in enumerate(run.routing or ()) if row]
    told = spread_of([score for run in runs for score in run.told or ()], 1)
    routed = spread_of([run.final for run in runs], 1)
    if not (told and routed):
        return []
    right = sum(row[j] for j, row in rows) / sum(sum(row) for _, row in rows)
    return [
        f"'{runs[0].method}' took {right:.0%} of scenes for their own domain's, and ends at "
        f"{routed.mean:.1f}. Told the domain, it would end at {told.mean:.1f}."
    ]


def _varies(key: str, settings: list[dict[str, str]]) -> bool:
    """Whether the settings differ in this key.

    A part's keys are compared within one method, and a domain's within one order.
    """
    scope = {"method": "method", "domains": "order"}.get(key.partition(".")[0], "")
    values: dict[str | None, set[str | None]] = {}
    for each in settings:
        values.setdefault(each.get(scope), set()).add(each.get(key))
    return key != "method" and any(len(found) > 1 for found in values.values())


def settings_of(result: Result) -> dict[str, str]:
    """A run's settings as dotted keys and text, without its seed and resources."""
    config = {k: v for k, v in result.config.items() if k not in ("seed", "resources", "order")}
    domains = {domain["name"]: domain for domain in config.pop("domains")}
    config["domains"] = {name: domains[name] for name in result.domains if name in domains}
    config["train"] = {**config["train"], "loss": json.dumps(config["train"]["loss"])}
    flat = {"method": result.method, "order": " → ".join(result.domains), **flatten(config)}
    implied = re.compile(r"method\.(\w+\.)?(name|baseline)|domains\..*\.name")
    return {
        key: _text(value)
        for key, value in flat.items()
        if value not in (None, {}) and not implied.fullmatch(key)
    }


def matrix(results: Sequence[Result], every_column: bool = True) -> Table:
    """Each domain's score after each stage, over seeds of one setting.

    A domain that adds to another has an empty column, or without `every_column`, none.
    """
    first = results[0]
    names = ["(bundle)"] * bool(first.before) + first.stages
    seeds = [
        [result.before, *result.matrix] if result.before else result.matrix for result in results
    ]
    rows: list[list[Cell]] = [
        [name, *(spread_of(cell, 1) for cell in zip(*row, strict=True))]
        for name, *row in zip(names, *seeds, strict=True)
    ]
    shown = [True, *(every_column or name in first.scored_domains for name in first.domains)]
    return Table(
        [*compress(["after", *first.domains], shown)], [[*compress(row, shown)] for row in rows]
    )


def to_terminal(table: Table, title: str | None = None) -> RichTable:
    """Convert a table for Rich to print, with its numbers aligned to the right."""
    shown = RichTable(title=title and plain(title), title_justify="left", box=box.SIMPLE_HEAD)
    for column, numeric in zip(table.columns, _numeric(table), strict=True):
        shown.add_column(plain(column), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*(_render(cell, plain) for cell in row))
    return shown


def to_csv(table: Table) -> str:
    """Return a table as CSV, with means and deviations in separate columns, at full precision."""
    text, numeric = io.StringIO(), _numeric(table)
    writer = csv.writer(text, lineterminator="\n")
    header = [
        [name, f"{name}_sd"] if n else [name]
        for name, n in zip(table.columns, numeric, strict=True)
    ]
    writer.writerow(_inert(name) for names in header for name in names)
    for row in table.rows:
        fields: list[Any] = []
        for cell, n in zip(row, numeric, strict=True):
            if isinstance(cell, Spread):
                fields += [cell.mean, cell.deviation]
            else:
                fields += [None, None] if n else [_inert(cell or "")]
        writer.writerow(fields)
    return text.getvalue()


def to_markdown(table: Table) -> str:
    """Return a table as Markdown, with its text escaped."""

    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

    rule = ["---:" if numeric else "---" for numeric in _numeric(table)]
    lines = [
        map(escape, table.columns),
        rule,
        *([_render(c, escape) for c in row] for row in table.rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{
        symbol: f"{{{symbol}}}" for symbol in "[*"
    },  # either would be read as part of a \\ before it
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "→": r"$\to$",
}


def to_latex(table: Table) -> str:
    """Return a table as a LaTeX `tabular` for the booktabs package."""

    def cell(value: Cell) -> str:
        if isinstance(value, Spread):
            return "$" + value.text(r" \pm ") + "$"
        return " ".join((value or "--").split()).translate(str.maketrans(_LATEX))

    rows: list[Sequence[Cell]] = [table.columns, *table.rows]
    head, *body = (" & ".join(map(cell, row)) + r" \\" for row in rows)
    layout = "".join("r" if numeric else "l" for numeric in _numeric(table))
    lines = [
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
    ]
    return "\n".join([*lines, r"\end{tabular}", ""])


def spread_of(values: Sequence[float | None], digits: int = 1) -> Spread | None:
    """The mean and deviation of those values that are known, if any is."""
    known = [value for value in values if value is not None]
    return Spread(fmean(known), stdev(known) if len(known) > 1 else None, digits) if known else None


def _numeric(table: Table) -> list[bool]:
    return [
        name in _FIGURES or any(isinstance(row[i], Spread) for row in table.rows)
        for i, name in enumerate(table.columns)
    ]


def _render(cell: Cell, escape: Callable[[str], str]) -> str:
    return cell.text() if isinstance(cell, Spread) else escape(cell or "–")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") else text
