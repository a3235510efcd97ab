"""An output folder as one HTML page that works offline, and its figures as files."""

import hashlib
from pathlib import Path

from orchestrator.store import Store

REPORT = "report.html"
TRIALS = "trials.parquet"
SEARCH = "search.json"


def write_report(store: Store, *, force: bool = False) -> None:
    """Write `report.html`, unless the one that is there shows the store as it is now."""
    stamp = _stamp(store)
    if force or stamp.encode() not in (store.volume.read(REPORT) or b""):
        from orchestrator.report.page import render

        store.volume.write(REPORT, render(store, stamp).encode())


def _stamp(store: Store) -> str:
    """A hash of what the page is made from, this code included. It opens no stage."""
    volume = store.volume
    listings = [sorted(volume.files(folder).items()) for folder in ("runs", "markers")]
    stamp = hashlib.sha256(repr(listings).encode())
    for name in (TRIALS, SEARCH):
        stamp.update(volume.read(name) or b"")
    for source in sorted(filter(Path.is_file, Path(__file__).parent.iterdir())):
        stamp.update(source.read_bytes())
    return stamp.hexdigest()
