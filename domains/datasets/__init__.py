"""Public datasets, each a declaration over the one strict reader."""

from domains.datasets.declaration import Dataset, plain
from domains.errors import InputError, suggest

DATASETS: dict[str, Dataset] = {}


def canonical_format(name: str) -> str:
    """The registered spelling of a dataset's name."""
    spellings = {plain(known): known for known in DATASETS} | {"fbp": "five-billion-pixels"}
    if plain(name) not in spellings:
        hint = suggest(name, ["folder", "synthetic", *DATASETS])
        raise InputError(f"unknown format '{name}'. {hint}")
    return spellings[plain(name)]
