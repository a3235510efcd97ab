"""Figures of what was learned and forgotten."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from learning.evaluation.metrics import defined
from orchestrator.report import drawing
from orchestrator.report.comparisons import Comparison, Setting, evenly
from orchestrator.report.drawing import Chart, look, panels, short
from orchestrator.results.result import class_means
from orchestrator.results.tables import Spread

_MOST_RANKED = 24
_MOST_CLASSES = 40
_MOST_BANDS = 4

Grid = NDArray[np.float64]


def ranking(comparison: Comparison) -> Chart:
    """Draw a bar of each setting's final score, with its seeds and their deviation."""
    everything = comparison.settings
    others = [setting for setting in everything if setting not in comparison.featured]
    left_out = set(others[_MOST_RANKED - len(comparison.featured) :])
    shown = [setting for setting in everything if setting not in left_out]
    figure, (axes,) = panels(1, 0.65 + max(0.3 * len(shown), 0.9))
    colours = [look(comparison, setting)["color"] for setting in shown]
    axes.barh(range(len(shown)), [setting.final for setting in shown], 0.68, color=colours)
    for place, setting in enumerate(shown):
        final, seeds = setting.figures["final"], setting.finals
        reach = final.deviation or 0
        if final.deviation is not None:
            axes.plot([final.mean - reach, final.mean + reach], [place] * 2, drawing.INK, lw=1.2)
            axes.plot(seeds, [place] * len(seeds), "o", ms=4, mfc="white", mec=drawing.INK)
        end = max(*seeds, final.mean + reach)
        axes.annotate(final.text(), (end, place), (7, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(shown)), [short(setting.label, 48) for setting in shown])
    axes.set(xlabel=f"final {comparison.metric}", ylim=(len(shown) - 0.4, -0.6), xmargin=0.14)
    axes.set_xlim(left=0)
    axes.grid(False, axis="y")
    caption = "The mean score over all domains, after the last."
    if any(len(setting.runs) > 1 for setting in shown):
        caption += " Dots are seeds, and a line spans one standard deviation each way."
    if left_out:
        caption += f" {len(shown)} of {len(everything)} settings are drawn; the table has them all."
    return Chart("ranking", "Ranking", caption, figure)


def matrices(comparison: Comparison) -> Chart:
    """Draw each featured setting's score matrix as a heat map."""
    featured, columns = comparison.featured, comparison.shown_domains
    across = min(len(featured), 3 if len(columns) <= 5 else 2)
    inches = min(drawing.WIDTH / across, 2.4 + 0.7 * len(columns))
    figure, grid = panels(
        len(featured), 0.9 + 0.42 * len(columns), across=across, width=inches * across
    )
    for axes, setting in zip(grid, featured, strict=True):
        rows = evenly(range(len(setting.stages)), len(columns))
        stages = [setting.stages[i] for i in rows]
        names = [comparison.domains[j] for j in columns]
        heat(axes, _mean_matrix(setting)[np.ix_(rows, columns)], digits=1)
        for row, stage in enumerate(stages):
            if stage in names:
                corner = (names.index(stage) - 0.48, row - 0.47)
                axes.add_patch(Rectangle(corner, 0.96, 0.94, fill=False, ec=drawing.INK, lw=1.3))
        drawing.name_columns(axes, range(len(names)), names, inches - 1.4)
        axes.set_yticks(range(len(rows)), [f"after {short(name, 14)}" for name in stages])
        axes.set_title(short(setting.label, 30))
    caption = (
        f"The {comparison.metric} on each domain (columns) after each stage (rows). A framed cell "
        "is the domain just learned, and any fall below it is forgetting."
    )
    return Chart("matrices", "Score matrix", caption, figure)


def sequence(comparison: Comparison) -> Chart:
    """Draw a panel for each shown domain, with its score after each stage."""
    domains, shown = comparison.domains, comparison.shown_domains
    across = len(shown) if len(shown) <= 4 else 2
    figure, grid = panels(len(shown), 2.7, across=across, sharey=True)
    inches = drawing.WIDTH / across - 0.4
    means = {setting: _mean_matrix(setting) for setting in comparison.featured}
    banded = [s for s in means if len(s.runs) > 1 and len(means) <= _MOST_BANDS]
    for axes, j in zip(grid, shown, strict=True):
        axes.axvspan(j - 0.25, j + 0.25, color=drawing.FAINT, alpha=0.7, lw=0)
        for setting, mean in means.items():
            places = range(len(domains) - len(mean), len(domains))
            style = look(comparison, setting)
            axes.plot(places, mean[:, j], markevery=-(-len(mean) // 12), **style)
            if setting in banded:
                rows = [[run.before, *run.matrix][-len(mean) :] for run in setting.runs]
                seeds = np.array(rows, float)[:, :, j]
                band = seeds.min(0), seeds.max(0)
                axes.fill_between(places, *band, color=style["color"], alpha=0.13, lw=0)
        drawing.name_columns(axes, shown, [domains[i] for i in shown], inches)
        axes.set_title(f"on {short(domains[j], 16)}")
        axes.set_xlim(-0.4, len(domains) - 0.6)
        axes.grid(False, axis="x")
    grid[0].set_ylabel(comparison.metric)
    drawing.settings_legend(figure, comparison, comparison.featured)
    caption = "Each domain's score after each stage. Grey marks the stage that learns it."
    if banded:
        caption += " A band spans the seeds."
    return Chart("sequence", "Along the sequence", caption, figure)


def classes(comparison: Comparison) -> Chart:
    """Draw a heat map of each class's final IoU for each featured setting."""
    names, featured = comparison.config["classes"], comparison.featured
    ious = np.array([_class_course(setting)[-1] for setting in featured])
    shown = sorted(np.argsort(ious[0])[:_MOST_CLASSES])
    labels = [short(setting.label) for setting in featured]
    margin = 0.8 + drawing.text_width(labels)
    inches = min(drawing.WIDTH - margin, 1.3 * len(shown))
    figure, (axes,) = panels(1, 0.45 + 0.34 * len(featured), width=inches + margin)
    heat(axes, ious[:, shown], digits=1 if len(shown) <= 12 else 0)
    drawing.name_columns(axes, range(len(shown)), [names[c] for c in shown], inches)
    axes.set_yticks(range(len(featured)), labels)
    caption = "After the last stage: the mean over seeds, and over the domains that hold the class."
    if len(shown) < len(names):
        caption += f" These are the leader's {len(shown)} weakest classes, of {len(names)}."
    return Chart("classes", "IoU by class", caption, figure)


def class_courses(comparison: Comparison) -> Iterator[Chart]:
    """Where the model gained classes, a heat map of each one's IoU by stage, for the leaders."""
    grown = [setting for setting in comparison.featured if setting.runs[0].old_classes]
    for number, setting in enumerate(grown[:_MOST_BANDS]):
        first, course = setting.runs[0], _class_course(setting)
        means = [class_means(list(map(defined, row)), first.old_classes) for row in course.tolist()]
        shown = sorted(np.argsort(course[-1])[: _MOST_CLASSES - 3])
        names = [*(comparison.config["classes"][c] for c in shown), "(old)", "(new)", "(all)"]
        labels = list(map(short, first.stages))
        margin = 0.8 + drawing.text_width(labels)
        inches = min(drawing.WIDTH - margin, 1.3 * len(names))
        figure, (axes,) = panels(1, 0.45 + 0.34 * len(labels), width=inches + margin)
        heat(axes, np.c_[course[:, shown], np.array(means, float)], int(len(names) <= 12))
        drawing.name_columns(axes, range(len(names)), names, inches)
        axes.set_yticks(range(len(labels)), labels)
        caption = (
            "IoU after each stage, and its mean over the first model's classes, the rest and all."
        )
        yield Chart(
            f"course-{number + 1}", f"Old and new classes: {setting.label}", caption, figure
        )


def _mean_matrix(setting: Setting) -> Grid:
    rows = (row[1:] for row in setting.matrix.rows)
    return np.array([[c.mean if isinstance(c, Spread) else np.nan for c in row] for row in rows])


def _class_course(setting: Setting) -> Grid:
    """Each class's mean IoU after each stage, over the seeds and domains whose truth has it."""
    seeds = np.array([run.class_course for run in setting.runs], float)
    return np.ma.masked_invalid(seeds).mean(axis=0).filled(np.nan)


def heat(axes: Axes, scores: Grid, digits: int) -> None:
    """Draw scores as a heat map on the scale 0 to 100, with its number in each cell."""
    rows, columns = scores.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    axes.pcolormesh(*edges, scores, cmap="GnBu", vmin=0, vmax=100, edgecolors="white", lw=1.5)
    for (row, column), score in np.ndenumerate(scores):
        text = "–" if np.isnan(score) else f"{score:.{digits}f}"
        ink = "white" if score > 68 else drawing.INK
        size = 9.5 if columns <= 24 else 7
        axes.text(column, row, text, ha="center", va="center", c=ink, size=size, in_layout=False)
    axes.invert_yaxis()
    drawing.bare(axes)
