"""The tables that papers print: by domain, by class, and paired differences over seeds."""

from collections.abc import Callable, Sequence
from statistics import fmean

from domains.errors import InputError, suggest
from orchestrator.results import tables
from orchestrator.results.result import Result, class_means
from orchestrator.results.tables import Cell, Table, spread_of


def by_domain(results: Sequence[Result]) -> Table:
    """For each setting and stage, a column for each domain learned by then, and their mean."""
    headings, groups = _settings(results)
    names = list(dict.fromkeys(name for run in results for name in run.scored_domains))
    rows: list[list[Cell]] = []
    for labels, runs in groups:
        first = runs[0]
        for i, stage in enumerate(first.stages):
            learned = first.domains[: len(first.domains) - len(first.matrix) + i + 1]
            seeds = [
                {n: s for n, s in zip(learned, run.matrix[i], strict=False) if s is not None}
                for run in runs
            ]
            cells = [spread_of([each.get(name) for each in seeds]) for name in names]
            rows.append(
                [
                    *labels,
                    stage,
                    *cells,
                    spread_of([fmean(each.values()) for each in seeds if each]),
                ]
            )
    return Table([*headings, "after", *names, "mean"], rows)


def by_class(results: Sequence[Result]) -> Table:
    """For each setting and domain at the end, a column for each class's IoU, and the score."""
    headings, groups = _settings(results)
    names = list(dict.fromkeys(name for run in results for name in run.config["classes"]))
    rows: list[list[Cell]] = []
    for labels, runs in groups:
        for j, domain in enumerate(runs[0].domains):
            seeds = [
                dict(zip(run.config["classes"], run.class_iou[-1][j], strict=True)) for run in runs
            ]
            cells = [spread_of([each.get(name) for each in seeds]) for name in names]
            if any(cells):
                rows.append(
                    [*labels, domain, *cells, spread_of([run.matrix[-1][j] for run in runs])]
                )
    return Table([*headings, "domain", *names, "score"], rows)


def by_stage(results: Sequence[Result]) -> Table:
    """For each setting and stage, each class's IoU, and the means of the old, the new and all."""
    headings, groups = _settings(results)
    names = list(dict.fromkeys(name for run in results for name in run.config["classes"]))
    rows: list[list[Cell]] = []
    for labels, runs in groups:
        for i, stage in enumerate(runs[0].stages):
            seeds = [dict(zip(r.config["classes"], r.class_course[i], strict=True)) for r in runs]
            means = zip(*(class_means(r.class_course[i], r.old_classes) for r in runs), strict=True)
            cells = [spread_of([each.get(name) for each in seeds]) for name in names]
            rows.append([*labels, stage, *cells, *map(spread_of, means)])
    return Table([*headings, "after", *names, "old classes", "new classes", "all classes"], rows)


def differences(results: Sequence[Result], against: str | None = None) -> Table:
    """Each setting less a baseline on the same data, seed by seed: the mean and its deviation.

    The baseline is the best setting of the method `against`: by default `finetune`, or the last.
    """
    headings, groups = _settings(results)
    methods = list(dict.fromkeys(runs[0].method for _, runs in groups))
    if against is not None and against not in methods:
        raise InputError(
            f"--against: no run has the method '{against}'. {suggest(against, methods)}"
        )
    against = against or ("finetune" if "finetune" in methods else "".join(methods[-1:]))
    rows: list[list[Cell]] = []
    for labels, runs in groups:
        alike = (
            other
            for _, other in groups
            if other[0].method == against and _data(other[0]) == _data(runs[0])
        )
        base = {run.seed: run for run in next(alike, [])}
        pairs = [(run, base[run.seed]) for run in runs if base.get(run.seed, run) is not run]
        if pairs:
            gaps = [_gaps(pairs, name) for name in ("final", "aia", "bwt")]
            ahead = f"{sum(gap > 0 for gap in gaps[0])} of {len(pairs)}"
            rows.append([*labels, against, ahead, *map(spread_of, gaps)])
    return Table([*headings, "against", "seeds ahead", "final", "aia", "bwt"], rows)


TABLES: dict[str, Callable[[Sequence[Result]], Table]] = {
    "summary": tables.summary,
    "domains": by_domain,
    "classes": by_class,
    "course": by_stage,
    "differences": differences,
}


def _settings(results: Sequence[Result]) -> tuple[list[str], list[tuple[list[Cell], list[Result]]]]:
    """The summary's columns that tell settings apart, and each setting's cells there and runs."""
    summary = tables.summary(results)
    places = [*range(summary.columns.index("seeds")), *[-1] * (summary.columns[-1] == "status")]
    labels = ([row[place] for place in places] for row in summary.rows)
    return [summary.columns[n] for n in places], list(
        zip(labels, tables.by_setting(results), strict=True)
    )


def _data(run: Result) -> tuple[object, ...]:
    """What must be the same for two runs' scores to compare."""
    config = run.config
    return (
        run.domains,
        run.superseded,
        *(
            config[key]
            for key in ("domains", "classes", "score_on", "data_seed", "patch", "setting")
        ),
    )


def _gaps(pairs: list[tuple[Result, Result]], figure: str) -> list[float]:
    values = ((getattr(run, figure), getattr(base, figure)) for run, base in pairs)
    return [ours - theirs for ours, theirs in values if None not in (ours, theirs)]
