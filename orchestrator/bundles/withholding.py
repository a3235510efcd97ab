"""`export --without`: a bundle with none of a domain's pixels, as when a licence ends."""

import json
import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from domains.errors import InputError, suggest
from domains.settings import SPLITS
from learning.method import REGULARIZERS
from orchestrator.bundles.carry import write_manifest
from orchestrator.store.bundle import CARRY, Bundle, LearnedDomain
from orchestrator.store.memory import PICKS, POSITION
from orchestrator.store.reader import STATE, save_examples


def withheld_among(domains: Sequence[LearnedDomain], names: Collection[str]) -> set[str]:
    """These domains' names, and those of the labels that were added to them."""
    known = [domain.name for domain in domains]
    for name in set(names) - set(known):
        raise InputError(f"--without: the model learned no '{name}'. {suggest(name, known)}")
    return {domain.name for domain in domains if {domain.name, domain.adds_to} & set(names)}


def withhold(bundle: Bundle, names: Collection[str]) -> Bundle:
    """Take these domains' memory and samples out of the bundle's folder."""
    folder = bundle.folder / CARRY
    places = [j for j, domain in enumerate(bundle.domains) if domain.name in names]
    if places and folder.exists():
        facts = json.loads((folder / "carry.json").read_bytes())
        patches = facts["patches"]
        sizes = [patches.get(f"train-{j}", 0) for j in range(len(bundle.domains))]
        stays = ~np.isin(np.repeat(np.arange(len(sizes)), sizes), places)

        def renumbered(rows: Sequence[int]) -> list[int]:
            return (np.cumsum(stays) - 1)[[row for row in rows if stays[row]]].tolist()

        picks = renumbered(pq.read_table(folder / PICKS)["id"].to_pylist())
        pq.write_table(pa.table({"id": np.array(picks, np.int64)}), folder / PICKS)
        if (folder / POSITION).exists():
            position = json.loads((folder / POSITION).read_bytes())
            position["reservoir"]["rows"] = renumbered(position["reservoir"]["rows"])
            (folder / POSITION).write_text(json.dumps(position))
        for j in places:
            drawn = json.loads((folder / f"train-{j}/index.json").read_bytes()).get("drawn_from", 0)
            for piece in (f"{split}-{j}" for split in SPLITS):
                if patches.pop(piece, None) is not None:
                    shutil.rmtree(folder / piece)
            patches[f"train-{j}"] = save_examples((), folder / f"train-{j}", drawn_from=drawn)
        if facts["regularizer"] not in (None, *REGULARIZERS):  # whose state may hold examples
            facts["regularizer"] = None
            for name in (STATE, POSITION):
                (folder / name).unlink(missing_ok=True)
        (folder / "carry.json").unlink()
        write_manifest(folder, None, **facts)
    domains = (
        d.model_copy(update={"withheld": True}) if d.name in names else d for d in bundle.domains
    )
    return replace(bundle, domains=tuple(domains))
