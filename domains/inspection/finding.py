"""The domains under a folder, and the keys that read each."""

from pathlib import Path
from typing import Any, NamedTuple

from domains.datasets import DATASETS
from domains.discovery import folders
from domains.discovery.layout import match_dataset
from domains.errors import InputError, require_utf8
from domains.inspection.guessing import readings_of
from domains.settings import Domain
from domains.storage.files import list_files


class Found(NamedTuple):
    """A domain, as it is most likely meant."""

    domain: Domain
    others: tuple[dict[str, Any], ...] = ()
    """The keys of less likely readings."""
    unpaired: tuple[str, ...] = ()


def find_domains(root: Path) -> tuple[list[Found], list[str]]:
    """Find the domains under a folder: its subfolders, or else the folder itself.

    Also returns the names of the subfolders that hold pictures but are no domain.
    """
    require_utf8(root.resolve())
    paths = list_files(root)
    children: dict[str, list[str]] = {}
    for child, _, rest in (path.partition("/") for path in paths if "/" in path):
        children.setdefault(child, []).append(rest)
    named = [child for child in children if folders.place_of(child).rest]
    found = list(
        filter(None, (_domain_in(root / child, child, children[child]) for child in named))
    )
    name, has_own_parts = root.resolve().name or "data", len(named) < len(children)
    if not found or has_own_parts:
        own = _domain_in(root, name, paths)
    else:
        kind = _dataset_in(root, paths) if len(found) == 1 else None
        own = Found(Domain(name=name, path=root, format=kind)) if kind else None
    if own:
        return [own], []
    if not found:
        raise InputError(
            f"{root} has no images with masks. Put them in `images/` and `masks/` under the same "
            "names, with a folder for each domain."
        )
    others = children.keys() - {each.domain.name for each in found}
    return found, sorted(child for child in others if folders.by_names(children[child]))


def _domain_in(folder: Path, name: str, paths: list[str]) -> Found | None:
    if kind := _dataset_in(folder, paths):
        return Found(_domain(name, folder, format=kind))
    if not (readings := readings_of(folder, paths)):
        return None
    (keys, _, unpaired, *_), *others = readings
    if "loveda" in folder.resolve().name.lower() and not (keys or unpaired):
        return Found(_domain(name, folder, format="loveda"))
    keys |= {"unpaired": "skip"} if unpaired else {}
    domain = _domain(name, folder, **keys)
    return Found(domain, tuple(each.keys for each in others), tuple(unpaired))


def _domain(name: str, folder: Path, **keys: Any) -> Domain:
    globs = ("".join(keys.get(key) or "") for key in ("images", "dates", "masks", "area"))
    for path in (folder.resolve(), *(folder / each for each in globs)):
        require_utf8(path)
    return Domain(name=name, path=folder, **keys)


def _dataset_in(folder: Path, paths: list[str]) -> str | None:
    for kind, dataset in DATASETS.items():
        # Anyone may number files as GTA5 does, so its folder has to say so.
        plausible = kind != "gta5" or "gta" in folder.resolve().name.lower()
        if plausible and match_dataset(paths, dataset.variants):
            return kind
    return None
