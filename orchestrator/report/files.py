"""The report's figures as files, for a paper."""

from pathlib import Path

from domains.errors import InputError
from orchestrator.records import read_records
from orchestrator.report.drawing import house_style
from orchestrator.report.sections import sections_of
from orchestrator.store import Store


def save_figures(store: Store, folder: Path, form: str) -> list[Path]:
    """Every figure of every section. With several sections, a name starts with its number."""
    sections, saved = sections_of(store, read_records(store)), []
    with house_style():
        for number, section in enumerate(sections, 1):
            prefix = f"{number}-" if len(sections) > 1 else ""
            for chart in section.charts:
                saved.append(folder / f"{prefix}{chart.name}.{form}")
                _write(saved[-1], chart.encode(form))
    return saved


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(
            f"--figures {path.parent}: {error.strerror}. Give a folder you can write to."
        ) from None
