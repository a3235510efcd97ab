"""A figure of the router's choices, for settings that have experts."""

import numpy as np

from orchestrator.report import drawing
from orchestrator.report.comparisons import Comparison, Setting
from orchestrator.report.drawing import Chart, panels, short
from orchestrator.report.scores import heat

_MOST_SETTINGS = 3


def routing(comparison: Comparison) -> Chart | None:
    """Draw where each domain's scenes were sent, beside its scores when routed and when told."""
    settings = [each for each in comparison.featured if each.runs[0].routing][:_MOST_SETTINGS]
    if not settings:
        return None
    shown = comparison.shown_domains
    names = [comparison.domains[j] for j in shown]
    others = ["others"] * (len(shown) < len(comparison.domains))
    figure, grid = panels(2 * len(settings), 0.9 + 0.42 * len(shown), across=2)
    for choices, scores, setting in zip(grid[::2], grid[1::2], settings, strict=True):
        shares = _shares(setting)[shown]
        rest = np.delete(shares[:, :-1], shown, axis=1).sum(1)
        heat(choices, np.column_stack([shares[:, shown], *[rest] * len(others), shares[:, -1]]), 0)
        columns = [*names, *others, "none"]
        drawing.name_columns(choices, range(len(columns)), columns, drawing.WIDTH / 2 - 1.4)
        choices.set_title(f"{short(setting.label, 24)}: % of scenes taken for")

        both = np.array([[run.matrix[-1], run.told] for run in setting.runs], float)
        heat(scores, both.mean(0).T[shown], 1)
        scores.set_xticks([0, 1], ["routed", "told the domain"])
        scores.set_title(comparison.metric)
        for axes in (choices, scores):
            axes.set_yticks(range(len(names)), [short(name, 14) for name in names])
    caption = (
        "After the last stage. Each row is a domain's scenes, and one that is like none goes to "
        "the latest expert. Every other score in this report is with the router choosing."
    )
    return Chart("routing", "The router", caption, figure)


def _shares(setting: Setting) -> np.ndarray:
    """The router's confusion in percent, over seeds. A domain with no scenes has NaN."""
    unknown = [np.nan] * (len(setting.runs[0].domains) + 1)
    counts = np.sum([[row or unknown for row in run.routing or ()] for run in setting.runs], 0)
    return 100 * counts / counts.sum(1, keepdims=True)
