"""Figures made of pixels: what memories hold, and what models predict."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from domains import IGNORE
from orchestrator.report import drawing, samples
from orchestrator.report.comparisons import MOST_DOMAINS, Comparison, Setting, evenly
from orchestrator.report.drawing import Chart, short
from orchestrator.report.samples import HeldPatches, Pixels
from orchestrator.store import Store

_THUMBNAILS, _THUMBNAIL = 12, 64
_TILE = 128
_MOST_MEMORY_BARS = 36
_MOST_NAMED = 32
# Paul Tol's muted and light schemes. No scheme keeps this many colours apart for every reader.
_TINTS = (
    "#332288 #ddcc77 #44aa99 #cc6677 #88ccee #117733 #aa4499 #999933 #882255 #77aadd "
    "#ee8866 #bbcc33 #ffaabb #99ddff #aaaa00 #44bb99 #eedd88 #777777 #663333 #225555"
)
_CLASS_COLOURS = (
    (255 * np.resize(to_rgba_array(_TINTS.split())[:, :3], (256, 3))).round().astype("u1")
)
_DOMAIN_COLOURS = np.roll(_CLASS_COLOURS, -2, axis=0)  # so that two of each are not confused
_CLASS_COLOURS[IGNORE] = 255


def memories(comparison: Comparison, store: Store) -> Iterator[Chart]:
    """Draw each domain's share of the memories, and thumbnails from them, if any run has one."""
    held: dict[Setting, list[HeldPatches]] = {}
    most = max(2, _MOST_MEMORY_BARS // len(comparison.featured))
    for setting in comparison.featured:
        if found := samples.memories_of(store, setting.records[0]):
            held[setting] = evenly(found, most)
    if held:
        yield _shares(comparison, held)
        yield _thumbnails(comparison, store, {setting: held[setting][-1] for setting in held})


def _shares(comparison: Comparison, held: dict[Setting, list[HeldPatches]]) -> Chart:
    domains = comparison.domains
    bars = [(setting, memory) for setting, found in held.items() for memory in found]
    counts = np.array([np.bincount(memory.domains, minlength=len(domains)) for _, memory in bars])
    shares = 100 * counts / counts.sum(axis=1, keepdims=True)
    places = [n + 0.5 * list(held).index(setting) for n, (setting, _) in enumerate(bars)]
    figure, (axes,) = drawing.panels(1, 0.9 + 0.3 * places[-1])
    present = np.flatnonzero(counts.any(axis=0)).tolist()
    for j in present:
        rows = np.flatnonzero(counts[:, j])
        colour = _DOMAIN_COLOURS[j] / 255
        left = shares[rows, :j].sum(axis=1)
        axes.barh(np.take(places, rows), shares[rows, j], 0.8, left, color=colour, ec="white")
        ink = "white" if colour.mean() < 0.5 else drawing.INK
        for row, start in zip(rows, left, strict=True):
            if shares[row, j] >= 5:
                middle = start + shares[row, j] / 2, places[row]
                axes.text(*middle, f"{counts[row, j]:,}", ha="center", va="center", color=ink)
    names = [f"{short(s.label)}, after {short(domains[len(m.splits) - 1], 16)}" for s, m in bars]
    axes.set_yticks(places, names)
    axes.set(xlim=(0, 100), ylim=(places[-1] + 0.6, -0.6), xlabel="share of the memory, %")
    drawing.bare(axes)
    _legend(figure, _DOMAIN_COLOURS, present, domains)
    caption = f"The {comparison.unit} kept from each domain, for the first seed."
    return Chart("memory-shares", "What each memory holds", caption, figure)


def _thumbnails(comparison: Comparison, store: Store, last: dict[Setting, HeldPatches]) -> Chart:
    rows, seen = [], set()
    for setting, memory in last.items():
        row, dates = [], samples.dates_of(store, setting.records[0])
        for pick in evenly(np.argsort(memory.domains, kind="stable").tolist(), _THUMBNAILS):
            domain = memory.domains[pick]
            (*_, image), _ = samples.example(
                store, memory.splits[domain], int(memory.rows[pick]), dates
            )
            tile = np.array(ImageOps.fit(Image.fromarray(image), (_THUMBNAIL, _THUMBNAIL)))
            row.append(np.vstack([tile, np.tile(_DOMAIN_COLOURS[domain], (10, _THUMBNAIL, 1))]))
            seen.add(domain)
        rows.append(row)
    figure, axes, _ = _mosaic(rows, [setting.label for setting in last], 0.68)
    axes.set_xticks([])
    _legend(figure, _DOMAIN_COLOURS, sorted(seen), comparison.domains)
    caption = "An even sample of each setting's latest memory. The stripe gives the domain."
    return Chart("memory-thumbnails", "Inside the memory", caption, figure)


def predictions(comparison: Comparison, store: Store) -> Iterator[Chart]:
    """Draw an example of each shown domain, with its truth and its prediction after each stage.

    A chart for each domain. A model that learned all domains at once fills the last column.
    """
    stages = max((setting.stages for setting in comparison.featured), key=len)
    shown = evenly(range(-len(stages), 0), MOST_DOMAINS)
    dates = samples.dates_of(store, comparison.featured[0].records[0])
    for j in comparison.shown_domains:
        rows: dict[Setting, list[Pixels]] = {}
        present: set[int] = set()
        for setting in comparison.featured:
            record = setting.records[0]
            keys = [row[j] for row in [record["before"], *record["scores"]] if row]
            if not keys[-1] or (example := samples.previewed(store, keys[-1], dates)) is None:
                continue
            images, truth = example
            size = _tile_size(truth, next(iter(rows.values()), []))
            unscored = np.full_like(truth, IGNORE)
            guesses = [
                samples.prediction(store, keys[i]) if -i <= len(keys) else unscored for i in shown
            ]
            masks = [_resized(mask, size, Image.Resampling.NEAREST) for mask in (truth, *guesses)]
            present.update(np.unique(masks).tolist())
            # The two lowest bits are noise to the eye, and much of a PNG's size.
            photographs = (_resized(each, size, Image.Resampling.LANCZOS) & 0xFC for each in images)
            rows[setting] = [*photographs, *_CLASS_COLOURS[masks]]
        if not rows:
            continue
        figure, axes, places = _mosaic(list(rows.values()), [s.label for s in rows], 1.45)
        columns = ["earlier", "later"] if dates > 1 else ["image"]
        columns += ["truth", *(f"after\n{short(stages[i], 14)}" for i in shown)]
        axes.set_xticks(places, columns, size=9.5 if len(columns) <= 6 else 7)
        axes.xaxis.tick_top()
        _legend(figure, _CLASS_COLOURS, sorted(present - {IGNORE}), comparison.config["classes"])
        caption = "One example, chosen by its truth alone, and the first seed. White is unscored."
        title = f"Predictions on {comparison.domains[j]}"
        yield Chart(f"predictions-{j + 1}", title, caption, figure)


def _tile_size(truth: Pixels, first_row: list[Pixels]) -> tuple[int, int]:
    """Width and height. Settings may cut patches of different sizes, and the first decides."""
    height, width = first_row[0].shape[:2] if first_row else truth.shape
    scale = min(1, _TILE / np.sqrt(height * width))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _resized(pixels: Pixels, size: tuple[int, int], resampling: Image.Resampling) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize(size, resampling))


def _mosaic(
    rows: list[list[Pixels]], names: list[str], inches: float
) -> tuple[Figure, Axes, list[float]]:
    """Tiles of one size, about so wide, as one picture. Also gives each column's middle."""
    height, width = rows[0][0].shape[:2]
    gap, columns = max(1, width // 20), max(map(len, rows))
    down, across = height + gap, width + gap
    sheet = np.full((len(rows) * down - gap, columns * across - gap, 3), 255, np.uint8)
    for i, row in enumerate(rows):
        for j, tile in enumerate(row):
            sheet[i * down : i * down + height, j * across : j * across + width] = tile
    names = [short(name) for name in names]
    margin = 0.3 + drawing.text_width(names)
    wide = min(drawing.WIDTH - margin, inches * columns)
    figure, (axes,) = drawing.panels(
        1, 0.45 + wide * sheet.shape[0] / sheet.shape[1], width=wide + margin
    )
    axes.imshow(sheet, interpolation="none")
    axes.set_anchor("NW")  # centred, the layout would count on slack that the labels do not have
    axes.set_yticks([i * down + height / 2 for i in range(len(rows))], names)
    drawing.bare(axes)
    return figure, axes, [j * across + width / 2 for j in range(columns)]


def _legend(figure: Figure, colours: Pixels, numbers: Sequence[int], names: Sequence[str]) -> None:
    named = numbers[:_MOST_NAMED]
    drawing.swatch_legend(figure, [colours[n] / 255 for n in named], [names[n] for n in named])
