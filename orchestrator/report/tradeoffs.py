"""Figures of what a score depends on, and of what it costs."""

import re
from collections.abc import Iterator
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes

from orchestrator.report import drawing
from orchestrator.report.comparisons import MOST_FEATURED, Comparison, Setting, evenly
from orchestrator.report.drawing import Chart, look

_MOST_SWEEPS = 6
_MOST_NAMED = 12
_LOGARITHMIC_SPAN = 30

Line = dict[str, Setting]
"""One method's best setting for each value of a key."""


def costs(comparison: Comparison) -> Chart:
    """Draw each setting's final score against the bytes that it keeps, and against its time."""
    figure, grid = drawing.panels(2, 3.2, sharey=True)
    labels = {_megabytes: "MB kept at the end", _seconds: "seconds for one run"}
    others = [setting for setting in comparison.settings if setting not in comparison.featured]
    for axes, (cost, label) in zip(grid, labels.items(), strict=True):
        spent = list(map(cost, others))
        axes.plot(spent, [s.final for s in others], "o", c=drawing.GREY, ms=4, alpha=0.6, mew=0)
        for setting in comparison.featured:
            spread, style = setting.figures["final"].deviation, look(comparison, setting)
            axes.errorbar(cost(setting), setting.final, spread, ms=8, lw=1, **style)
        axes.update_datalim([(0, comparison.settings[0].final)])
        axes.set(xlabel=label, ymargin=0.12)
    grid[0].set_ylabel(f"final {comparison.metric}")
    drawing.settings_legend(figure, comparison, comparison.featured)
    caption = (
        "Up and to the left is better. What is kept is the memory as stored, and what experts add "
        "to one model, but not a regulariser's state. A run's time counts the stages that "
        "it shares."
    )
    if others:
        caption += " Grey dots are the other settings."
    return Chart("costs", "Score against bytes and time", caption, figure)


def _megabytes(setting: Setting) -> float:
    return fmean(run.kept_bytes for run in setting.runs) / 1e6


def _seconds(setting: Setting) -> float:
    return setting.figures["seconds"].mean


def sweeps(comparison: Comparison) -> Iterator[Chart]:
    """A chart for each key that took several values within one method."""
    keys = dict.fromkeys(key for setting in comparison.settings for key in setting.varied)
    lines = {key: _lines(comparison, key) for key in keys if key != "name"}
    swept = [key for key, each in lines.items() if any(len(line) > 1 for line in each.values())]
    for key in swept[:_MOST_SWEEPS]:
        yield _sweep(comparison, key, lines[key])


def _lines(comparison: Comparison, key: str) -> dict[Setting, Line]:
    """Each method's line for this key, under its best setting. Empty if it lacks the key."""
    return {
        leader: {
            setting.varied[key]: setting
            for setting in reversed(comparison.settings)
            if setting.method == leader.method and key in setting.varied
        }
        for leader in comparison.leaders[:MOST_FEATURED]
    }


def _sweep(comparison: Comparison, key: str, lines: dict[Setting, Line]) -> Chart:
    labels = {"final": f"final {comparison.metric}", "bwt": "change on earlier domains (BWT)"}
    drawn = [name for name in labels if any(name in leader.figures for leader in lines)]
    figure, grid = drawing.panels(len(drawn), 3.3)
    values = sorted({value for line in lines.values() for value in line})
    for axes, name in zip(grid, drawn, strict=True):
        places = _lay_out(axes, values)
        for leader, line in lines.items():
            if name not in leader.figures:
                continue
            style = look(comparison, leader)
            if not line:
                level = leader.figures[name].mean
                axes.axhline(level, ls="--", lw=1.2, markevery=[0], clip_on=False, **style)
                continue
            points = sorted(line, key=places.__getitem__)
            x, spreads = [places[v] for v in points], [line[v].figures[name] for v in points]
            deviations = [spread.deviation or 0 for spread in spreads]
            axes.errorbar(x, [spread.mean for spread in spreads], deviations, elinewidth=1, **style)
            if name == "bwt" and leader is next(each for each in lines if lines[each]):
                earlier = [_earlier_bwt(line[value]) for value in points]
                axes.plot(x, earlier, ":", color=style["color"], lw=1)
        axes.set(xlabel=drawing.short(key, 48), ylabel=labels[name])
    drawing.settings_legend(figure, comparison, list(lines), by_method=True)
    caption = (
        "Where other keys varied too, a point is the method's best setting with that value. A "
        "dashed line is a method without the key, and dotted lines are the best method's BWT "
        "after earlier stages."
    )
    stem = re.sub(r"[^\w.]+", "_", key)[:80]
    return Chart(f"sweep-{stem}", f"Sweep of {key}", caption, figure)


def _earlier_bwt(setting: Setting) -> list[float]:
    by_stage = np.array([run.bwt_by_stage[1:-1] for run in setting.runs], float)
    return evenly(by_stage.mean(axis=0).tolist(), 4)


def _lay_out(axes: Axes, values: list[str]) -> dict[str, float]:
    """Each value's place on the x axis: numbers to scale, and anything else side by side."""
    try:
        places = {value: float(value) for value in values}
    except ValueError:
        places = {value: place for place, value in enumerate(values)}
        named = evenly(values, _MOST_NAMED)
        drawing.name_columns(axes, [places[value] for value in named], named, 4)
        axes.set_xmargin(0.15)
        return places
    numbers = list(places.values())
    if 0 < _LOGARITHMIC_SPAN * min(numbers) < max(numbers):
        drawing.logarithmic(axes, axes.xaxis, numbers)
    return places
