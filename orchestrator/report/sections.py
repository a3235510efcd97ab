"""What the report holds, and in what order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from orchestrator.console import say
from orchestrator.report import curves, pictures, routing, scores, tradeoffs
from orchestrator.report.answer import Answer, answer
from orchestrator.report.comparisons import MOST_DOMAINS, Comparison, compare
from orchestrator.report.drawing import Chart
from orchestrator.report.search import search_charts
from orchestrator.report.trials import SearchSummary, read_study
from orchestrator.results.record_format import Record
from orchestrator.results.tables import Table
from orchestrator.store import DamagedError, Store

Charts = Callable[[Store], Iterator[Chart]]
"""Draws each chart as it is asked for, so that few are alive at once. It can be pickled."""


@dataclass(frozen=True)
class Section:
    """A search, or one set of runs that may be ranked."""

    title: str
    answer: Answer
    table: Table
    charts: Charts
    runs: int = 0
    note: str = ""


def sections_of(store: Store, records: list[Record]) -> list[Section]:
    """Return a section for the folder's search, if it has one, then one for each comparison."""
    sections = [
        Section(
            title=each.title,
            answer=answer(each),
            table=each.table,
            charts=partial(_charts, each),
            runs=each.runs,
            note=_omissions(each),
        )
        for each in compare(store, records)
    ]
    if study := read_study(store):
        charts = partial(_search_charts, study)
        sections.insert(0, Section("Search", study.answer(), study.table(), charts))
    return sections


def _search_charts(study: SearchSummary, store: Store) -> Iterator[Chart]:
    return search_charts(study)


def _charts(comparison: Comparison, store: Store) -> Iterator[Chart]:
    scored, several = comparison.is_scored, len(comparison.settings) > 1
    if scored:
        if several or len(comparison.settings[0].runs) > 1:
            yield scores.ranking(comparison)
        yield scores.matrices(comparison)
        if len(comparison.domains) > 1:
            yield scores.sequence(comparison)
        if chart := routing.routing(comparison):
            yield chart
    yield scores.classes(comparison)
    yield from scores.class_courses(comparison)
    yield curves.learning_curves(comparison, store)
    if scored:
        yield from tradeoffs.sweeps(comparison)
        if several:
            yield tradeoffs.costs(comparison)
    if comparison.superseded:  # whose pixels may be of scenes that the user has since removed
        return
    for draw in (pictures.memories, pictures.predictions):
        try:
            yield from draw(comparison, store)
        except DamagedError as error:
            say(f"The report lacks some pictures: {error}")


def _omissions(comparison: Comparison) -> str:
    featured, settings, domains = comparison.featured, comparison.settings, comparison.domains
    notes = []
    if len(featured) < len(settings):
        notes.append(
            f"The figures follow {len(featured)} of the {len(settings)} settings in detail, "
            "beginning with the best of each method."
        )
    if len(domains) > MOST_DOMAINS:
        notes.append(f"Of {len(domains)} domains, {MOST_DOMAINS} evenly spaced ones are drawn.")
    return " ".join(notes)
