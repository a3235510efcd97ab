"""A run's record as it would be if the run had ended after an earlier domain."""

from domains.errors import InputError, suggest
from orchestrator.results.record_format import Record
from orchestrator.store import Store


def record_after(store: Store, record: Record, domain: str) -> Record:
    """Raises InputError unless the run has a model from just after that domain."""
    names, trainings = record["domains"], record["trainings"]
    if domain not in names:
        raise InputError(f"--after: the run learned no '{domain}'. {suggest(domain, names)}")
    columns = names.index(domain) + 1
    rows = len(trainings) - len(names) + columns
    if rows < 1:
        cause = (
            "came with its bundle: use that"
            if columns <= len(record["carried"])
            else "was learned with the others at once"
        )
        raise InputError(f"--after: '{domain}' {cause}.")
    if rows == len(trainings):
        return record
    following = store.finished(trainings[rows])["settings"]
    return record | {
        "domains": names[:columns],
        "data": {split: keys[:columns] for split, keys in record["data"].items()},
        "trainings": trainings[:rows],
        "before": record["before"][:columns],
        "scores": [row[:columns] for row in record["scores"][:rows]],
        "ranking": following.get("pool", {}).get("ranking"),
        "held": following.get("held") or following.get("previous"),
        "compressed": record.get("compressed", [])[:rows],
    }
