"""Reads all of a domain's data, counts it, and lists every problem."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from domains import IGNORE
from domains.datasets import DATASETS
from domains.discovery.splits import search_splits
from domains.errors import InputError
from domains.parallel import Progress, in_order
from domains.patches.cutting import labelled_cells
from domains.patches.grid import batches
from domains.readers.labels import count_values
from domains.readers.profile import misordered
from domains.readers.reader import Findings, Reader, Reading
from domains.readers.scenes import Scene, Split
from domains.settings import Cut, Domain, Patching


class Count(NamedTuple):
    """One split's totals. Pixels are counted as stored, before `scale` and `limit`."""

    scenes: int
    patches: int
    pixels: dict[str, int]
    ignored: int
    moved: int
    bands: int
    range: list[list[float]]


@dataclass
class Census:
    """One domain's counts, notes and problems. Scenes with problems are not counted."""

    name: str
    counts: dict[str, Count] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    splits: dict[str, Split] = field(default_factory=dict)


class _Tally(NamedTuple):
    pixels: np.ndarray
    patches: int
    readings: list[Reading]  # without their pixels


def take_census(
    domain: Domain,
    classes: Sequence[str],
    patching: Patching | None,
    *,
    data_seed: int,
    threads: int,
    progress: Progress | None = None,
) -> Census:
    """Decode all of a domain, count its pixels and patches, and collect every problem.

    With no `patching`, as in the online setting, each scene counts as one patch.
    """
    census, findings = Census(domain.name), Findings()
    try:
        census.splits, census.problems = search_splits(domain, classes, data_seed=data_seed)
        census.problems += misordered(census.splits.values())
        for name, split in census.splits.items():
            cut = patching.cut(domain, name, data_seed) if patching else None
            findings.moved = 0
            _count_split(census, split, cut, findings, threads, progress)
    except InputError as error:
        census.problems.append(str(error))
    if "test" not in census.splits and not (census.problems or domain.adds_to):
        census.notes.append("There is no labelled test split: add one, or set `score_on: val`.")
    if census.counts and not census.problems:
        totals = {name: sum(c.pixels[name] for c in census.counts.values()) for name in classes}
        covered = (classes[number] for number in domain.covers(classes))
        if absent := [name for name in covered if not totals[name]]:
            census.notes.append(f"No pixel is of these classes: {', '.join(absent)}.")
    census.notes = list(dict.fromkeys(census.notes))
    census.problems = list(dict.fromkeys(census.problems))
    return census


def unlearnable(censuses: Sequence[Census], classes: Sequence[str]) -> list[str]:
    """A problem for the classes that no domain's training labels hold, with its likely cause.

    Only a user's own folders are judged: a public or generated dataset has the classes that it has.
    """
    splits = [census.splits["train"] for census in censuses if "train" in census.counts]
    if len(splits) < len(censuses) or any(census.problems for census in censuses):
        return []
    absent = [n for n in classes if not any(c.counts["train"].pixels[n] for c in censuses)]
    if not absent or any(split.domain.format != "folder" for split in splits):
        return []
    tags = {scene.mask.header.nodata for split in splits for scene in split.scenes if scene.mask}
    cause = "`labels` gives it no mask value, or `classes` lists one too many"
    if any(count.pixels[absent[0]] for census in censuses for count in census.counts.values()):
        cause = "all its scenes are held out. Move some to the training split"
    elif tag := max(filter(None, tags), default=None):
        cause = (
            f"the masks' nodata tag is {tag:g}. If that value is a class, declare it in `labels`"
        )
    return [f"No training pixel is of these classes: {', '.join(absent)}. Likely cause: {cause}."]


def ask_what_is_labelled(
    censuses: Sequence[Census], classes: Sequence[str], learned: Collection[str] = ()
) -> None:
    """Add a note to each domain that lacks a class which another has, and does not say why.

    `learned` are the classes of a bundle that the domains follow.
    """
    counted = [census for census in censuses if "train" in census.counts and not census.problems]
    anywhere = [
        n for n in classes[1:] if n in learned or any(c.counts["train"].pixels[n] for c in counted)
    ]
    for census in counted:
        domain, pixels = census.splits["train"].domain, census.counts["train"].pixels
        lacking, own = ([n for n in anywhere if bool(pixels[n]) == has] for has in (False, True))
        if lacking and own and not domain.classes and domain.format not in DATASETS:
            census.notes.append(
                f"Its training labels have no {', '.join(lacking)}, which another domain's have. "
                f"Is there none here, or was it left as '{classes[0]}'? If it was left, give the "
                f"domain `classes: [{', '.join(own)}]`. If there is none, list every class there."
            )


def _count_split(
    census: Census,
    split: Split,
    cut: Cut | None,
    findings: Findings,
    threads: int,
    progress: Progress | None,
) -> None:
    reader = Reader(split)

    def tally(scene: Scene) -> _Tally | InputError:
        try:
            return _tally(reader, scene, cut)
        except InputError as error:
            return error

    pixels, patches, earlier = np.zeros(256, np.int64), 0, len(census.problems)
    for done, result in enumerate(in_order(tally, split.scenes, threads), 1):
        try:
            if isinstance(result, InputError):
                raise result
            for reading in result.readings:
                findings.add(reading)
            pixels += result.pixels
            patches += result.patches
        except InputError as error:
            census.problems.append(str(error))
        if progress:
            progress(done, len(split.scenes))
    if not patches and split.scenes and len(census.problems) == earlier:
        census.problems.append(str(reader.nothing_labelled()))
    census.problems += reader.in_other_units()
    census.notes += reader.notes(findings.moved, np.flatnonzero(pixels).tolist())
    census.counts[split.name] = Count(
        scenes=len(split.scenes),
        patches=min(patches, cut.limit) if cut and cut.limit else patches,
        pixels=dict(zip(split.classes, pixels.tolist(), strict=False)),
        ignored=int(pixels[IGNORE]),
        moved=findings.moved,
        bands=split.bands,
        range=reader.value_range,
    )


def _tally(reader: Reader, scene: Scene, cut: Cut | None) -> _Tally:
    """Decode a scene once, or its labels twice where patches are cut at another scale."""
    pixels, patches, readings = np.zeros(256, np.int64), 0, []
    as_stored, is_scaled = reader.at_scale(1), reader.zoom(scene).scale != 1
    for batch in batches([scene._replace(stretch=1)], 1, cut or Cut(size=512, stride=512)):
        reading = as_stored.read(batch.request)
        window, fresh = batch.request.window, batch.request.fresh
        pixels += count_values(reading.mask[fresh.shifted(-window.top, -window.left).slices])
        readings.append(reading._replace(image=np.empty(0), mask=np.empty(0)))
        if cut and not is_scaled:
            patches += sum(labelled_cells(reading.mask, batch, cut))
    if not cut:
        patches = int(pixels[:IGNORE].any())
    elif is_scaled:
        for batch in batches([scene], reader.scale, cut):
            mask = reader.read(batch.request, labels_only=True).mask
            patches += sum(labelled_cells(mask, batch, cut))
    return _Tally(pixels, patches, readings)
