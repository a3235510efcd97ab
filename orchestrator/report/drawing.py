"""The look that all figures share, and how one becomes a file."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from orchestrator.console import plain
from orchestrator.report.comparisons import Comparison, Setting

WIDTH = 10.0
INK, GREY, FAINT = "#1c2430", "#8d96a3", "#e6e9ee"
# Okabe and Ito's seven stay apart under colour blindness. Shapes back up the five after them.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#3a3a3a"),
    *("#882255", "#999933", "#7b68c8", "#8c510a", "#44aa99"),
)
_MARKERS = "osD^vP*Xph<>"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.hinting": "none",  # it fits letters to pixels, and SVG and PDF have none
    "svg.fonttype": "none",  # text stays text, in any script that the reader has a font for
    "svg.hashsalt": "keepseg",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # when fixed, it is not searched for at each draw
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5.5,
}


@dataclass(frozen=True)
class Chart:
    """A drawn figure, with its title and caption."""

    name: str
    """The stem of its file."""
    title: str
    caption: str
    figure: Figure

    def encode(self, form: str) -> bytes:
        """Return the figure as the bytes of a `pdf` or `svg` file, with no date in it."""
        sink = io.BytesIO()
        undated = {"CreationDate" if form == "pdf" else "Date": None}
        # savefig would draw the whole figure once more to lay it out.
        if layout := self.figure.get_layout_engine():
            layout.execute(self.figure)
            self.figure.set_layout_engine(None)
        self.figure.savefig(sink, format=form, metadata=undated)
        return sink.getvalue()


@contextmanager
def house_style() -> Iterator[None]:
    """Use the report's style in place of the user's. Make and encode figures inside the block."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def panels(
    count: int, height: float, *, across: int = 4, width: float = WIDTH, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels in even rows, each row `height` inches high."""
    rows = -(-count // across)
    columns = -(-count // rows)
    figure = Figure((width, rows * height), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def short(name: str, most: int = 36) -> str:
    """A user's name on one line, with its middle left out if it would crowd a figure."""
    name = plain(" ".join(name.split()))
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def text_width(names: Sequence[str]) -> float:
    """Estimate the width of the longest name, in inches."""
    return 0.075 * max(map(len, names))


def look(comparison: Comparison, setting: Setting) -> dict[str, Any]:
    """A setting's colour and marker, the same in every figure. One that is not featured is grey."""
    if setting not in comparison.featured:
        return {"color": "#c3c9d2", "marker": "o"}
    place = comparison.featured.index(setting)
    return {"color": COLOURS[place], "marker": _MARKERS[place]}


def settings_legend(
    figure: Figure, comparison: Comparison, settings: Sequence[Setting], *, by_method: bool = False
) -> None:
    """Add a legend of these settings, named by their labels or, `by_method`, their methods."""
    handles = [Line2D([], [], **look(comparison, setting)) for setting in settings]
    legend(figure, handles, [s.method if by_method else s.label for s in settings])


def swatch_legend(figure: Figure, colours: Sequence[Any], names: Sequence[str]) -> None:
    """Add a legend with a patch of each colour beside its name."""
    legend(figure, [Patch(facecolor=c, edgecolor=GREY, linewidth=0.4) for c in colours], names)


def legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """Add a legend below the panels, and make the figure taller to hold it."""
    if not names:
        return
    names = [short(name) for name in names]
    width, height = figure.get_size_inches()
    across = max(1, int(width / (0.8 + text_width(names))))
    rows = -(-len(names) // across)
    figure.set_figheight(height + 0.15 + 0.21 * rows)
    figure.legend(handles, names, loc="outside lower center", ncols=-(-len(names) // rows))


def name_columns(axes: Axes, places: Sequence[float], names: Sequence[str], inches: float) -> None:
    """Name places along an x axis that is about so wide, aslant if upright names would collide."""
    names = [short(name, 20) for name in names]
    longest = text_width(names)
    if longest * len(names) <= inches:
        axes.set_xticks(places, names)
        return
    axes.set_xticks(places, names, rotation=35, ha="right", rotation_mode="anchor")
    figure, grid = axes.get_figure(root=True), axes.get_gridspec()
    assert figure
    assert grid
    # Each panel of a row adds its share of the height that slanted names take.
    figure.set_figheight(figure.get_figheight() + 0.6 * longest / grid.ncols)


def bare(axes: Axes) -> None:
    """Remove a panel's grid and frame."""
    axes.grid(False)
    axes.spines[:].set_visible(False)


def logarithmic(axes: Axes, axis: Axis, values: Sequence[float]) -> None:
    """Give an axis a log scale, with plain numbers for labels since mathematical text is off."""
    axes.set(**{"xscale" if axis is axes.xaxis else "yscale": "log"})
    axis.set_major_locator(LogLocator(subs=(1,) if max(values) > 200 * min(values) else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())
