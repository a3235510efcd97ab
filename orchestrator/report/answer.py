"""The words that open a section: what won, by how much, and at what cost."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.console import duration
from orchestrator.report.comparisons import Comparison, Setting


class Card(NamedTuple):
    name: str
    value: str
    aside: str = ""


@dataclass(frozen=True)
class Answer:
    headline: str
    remarks: list[str] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)


def answer(comparison: Comparison) -> Answer:
    """The winner is set beside the next best method, or with one method, its next best setting."""
    winner = comparison.settings[0]
    values = _values(comparison, winner)
    rivals = comparison.leaders[1:] or comparison.settings[1:]
    if not rivals:
        headline = f"{winner.label} ends at {winner.final:.1f} {comparison.metric}"
        return Answer(headline, cards=[Card(*pair) for pair in values.items()])

    rival = rivals[0]
    lead, theirs = winner.final - rival.final, _values(comparison, rival)
    headline = f"{winner.label} wins, {lead:.1f} points ahead of {rival.label}"
    if round(lead, 1) == 0:
        headline = f"{winner.label} ties with {rival.label}"
    cards = [
        Card(
            name,
            value,
            f"{rival.method if rival.method != winner.method else 'next best'}: "
            f"{theirs.get(name, '–')}",
        )
        for name, value in values.items()
    ]
    return Answer(headline, [_certainty(winner, rival), *_without_joint(comparison)], cards)


def _values(comparison: Comparison, setting: Setting) -> dict[str, str]:
    figures = setting.figures
    values = {f"Final {comparison.metric}": figures["final"].text()}
    if "bwt" in figures:
        values["Change on earlier domains"] = f"{figures['bwt'].mean:+.1f}".replace("-", "−")
    values["Memory"] = f"{figures['memory'].mean:,.0f} {comparison.unit}"
    values["Time for one run"] = duration(figures["seconds"].mean)
    return values


def _certainty(winner: Setting, rival: Setting) -> str:
    if min(len(winner.runs), len(rival.runs)) == 1:
        return "One seed cannot tell a lead from chance: add seeds to the grid to see the spread."
    if min(run.final for run in winner.runs) > max(run.final for run in rival.runs):
        return f"Every seed of {winner.label} beats every seed of {rival.label}."
    return "Their seeds overlap, so more seeds could change the order."


def _without_joint(comparison: Comparison) -> list[str]:
    """Joint training is the bound that the others aim at, and seldom a choice that one has."""
    winner = comparison.settings[0]
    others = [s for s in comparison.leaders if s.runs[0].config["method"]["baseline"] != "joint"]
    if not others or others[0] is winner:
        return []
    return [
        f"{winner.label} keeps all the old data. Of the methods that do not, {others[0].label} "
        f"is best, {winner.final - others[0].final:.1f} points behind."
    ]
