"""Public datasets, each a declaration over the one strict reader."""

from domains.datasets import aerial, driving, photographs
from domains.datasets.declaration import Dataset, plain
from domains.errors import InputError, suggest

DATASETS: dict[str, Dataset] = {
    "potsdam": aerial.POTSDAM,
    "vaihingen": aerial.VAIHINGEN,
    "loveda": aerial.LOVEDA,
    "deepglobe": aerial.DEEPGLOBE,
    "gid": aerial.GID,
    "gid-5": aerial.GID_5,
    "gid-15": aerial.GID_15,
    "five-billion-pixels": aerial.FIVE_BILLION_PIXELS,
    "cityscapes": driving.CITYSCAPES,
    "idd": driving.IDD,
    "bdd100k": driving.BDD100K,
    "acdc": driving.ACDC,
    "gta5": driving.GTA5,
    "viper": driving.VIPER,
    "carla": driving.CARLA,
    "voc": photographs.VOC,
    "ade20k": photographs.ADE20K,
}


def canonical_format(name: str) -> str:
    """The name under which a dataset is registered. Raises `InputError` for an unknown one."""
    spellings = {plain(known): known for known in DATASETS} | {"fbp": "five-billion-pixels"}
    if plain(name) not in spellings:
        hint = suggest(name, ["folder", "synthetic", "streets", "changes", *DATASETS])
        raise InputError(f"unknown format '{name}'. {hint}")
    return spellings[plain(name)]
