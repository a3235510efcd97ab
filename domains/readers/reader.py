"""Decodes a split's scenes, a window at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from domains import IGNORE
from domains.datasets import DATASETS
from domains.errors import InputError, some_of
from domains.parallel import in_order
from domains.readers import annotations, changes, idd, synthetic
from domains.readers.digests import ensure_unchanged
from domains.readers.headers import File
from domains.readers.imagery import Imagery
from domains.readers.labels import Decoded, LabelMap, count_values
from domains.readers.profile import profile_of, stored_levels
from domains.readers.rasters import read_pixels
from domains.readers.scenes import GoneSplit, Scene, Split
from domains.readers.windows import Window, Zoom
from domains.storage import files
from domains.storage.overwriting import is_unedited

_FAR_BEYOND, _FAINT = 0.25, 20
_STRIP_PIXELS = 2**24
_DRAW = {
    "synthetic": synthetic.draw,
    "streets": synthetic.draw_street,
    "changes": changes.draw_change,
}


class Request(NamedTuple):
    """A window of a scene, in scaled pixels. `fresh` is the part that no earlier one covers."""

    scene: Scene
    window: Window
    fresh: Window


class Reading(NamedTuple):
    """A decoded window: its H×W×bands image and its H×W mask.

    `moved` counts the noisy mask pixels that were snapped to a label. `targets` gives the mask's
    path for 255 if that stood for a domain's sole class, and for another value but 0.
    """

    image: np.ndarray
    mask: np.ndarray
    moved: int
    targets: dict[int, str]


@dataclass
class Findings:
    """What the readings of a whole split add up to. The fields are as in `Reading`."""

    moved: int = 0
    targets: dict[int, str] = field(default_factory=dict)

    def add(self, reading: Reading) -> None:
        """Count a reading. Raises `InputError` once 255 stands for a class beside others."""
        self.moved += reading.moved
        was_unclear, self.targets = self._is_unclear, reading.targets | self.targets
        if self._is_unclear and not was_unclear:
            number = min(self.targets)
            raise InputError(
                f"{self.targets[number]} holds mask value {number} and {self.targets[255]} holds "
                "255, so 255 could be the second class or unlabelled. Say which in `labels`, as in "
                f"{{0: first, {number}: second, 255: ignore}} with your class names."
            )

    @property
    def _is_unclear(self) -> bool:
        return 255 in self.targets and len(self.targets) > 1


def refuse_predictions(split: Split) -> None:
    """Raise `InputError` if a split that is to be scored has a mask that keepseg predicted."""
    masks = {scene.mask.path: scene.mask for scene in split.scenes if scene.mask}
    paths = dict.fromkeys(leaf.path for each in masks.values() for leaf in each.leaves)
    if own := [path for path in paths if is_unedited(Path(path))]:
        raise InputError(
            f"{own[0]} is keepseg's own prediction, so a score against it would mislead. Move "
            "it away or, if you have checked it, save it again from an editor."
            + (f" The same goes for {some_of(own[1:])}." if own[1:] else "")
        )


class Reader:
    """Reads windows of a split's scenes, from any thread."""

    def __init__(self, split: Split) -> None:
        domain = split.domain
        self.split, self.scale = split, domain.scale
        if isinstance(split, GoneSplit):
            raise InputError(f"{domain.path} has gone, and so have its patches. Restore it.")
        if domain.path:
            files.locate(domain.path)
        if split.name != "train":
            refuse_predictions(split)
        self.imagery = Imagery(domain.bands, domain.range, domain.nodata)
        if split.range_from:
            self.imagery = self.imagery.fitted(split.range_from)
        threshold = domain.format in DATASETS and DATASETS[domain.format].threshold
        self._classes, covered = domain.reads(split.classes), domain.covers(split.classes)
        self.labels = LabelMap(
            domain.labels,
            self._classes,
            threshold=threshold,
            later=split.classes[len(self._classes) :],
            sole=covered[1] if domain.classes and not (covered[2:] or domain.protocol) else None,
        )
        self._held: dict[Scene, bool] = {}
        self._touched: dict[str, set[bool]] = defaultdict(set)
        """For each scene with vector labels, whether a shape reached each window that was read."""
        self._flat: dict[Scene, set[bool]] = defaultdict(set)
        self.dtype = np.dtype(np.uint16 if self.imagery.range else np.uint8)

    @property
    def value_range(self) -> list[list[float]]:
        """The stored values that become 0 and 1: one pair, or one for each band."""
        return [list(pair) for pair in self.imagery.range or [(0, 255)]]

    def at_scale(self, scale: float) -> "Reader":
        """A copy of this reader that resamples scenes by another factor."""
        other = copy(self)
        other.scale = scale
        return other

    def zoom(self, scene: Scene) -> Zoom:
        """The scene's region at this reader's scale."""
        return scene.zoom(self.scale)

    def whole(self, scene: Scene) -> Request:
        """The request that reads all of a scene."""
        return Request(scene, self.zoom(scene).whole, self.zoom(scene).whole)

    def read(self, request: Request, *, labels_only: bool = False) -> Reading:
        """Decode a window's image and mask, at this reader's scale.

        With `labels_only` the image comes back empty, and is decoded only to find missing pixels.
        A training mask holds only the classes that its domain covers.
        """
        reading, covered = self._read(request, labels_only), self.split.covered
        if self.split.name != "train" or not covered:
            return reading
        table = np.zeros(IGNORE + 1, np.uint8)
        table[[*covered, IGNORE]] = [*covered, IGNORE]
        if self.split.domain.protocol and not self._is_in_step(request.scene, covered):
            table[:] = IGNORE
        return reading._replace(mask=table[reading.mask])

    def _is_in_step(self, scene: Scene, covered: tuple[int, ...]) -> bool:
        """A step has the scenes with one of its classes, and if disjoint, with no later one."""
        if scene not in self._held:
            (height, width), counts = self.zoom(scene).shape, np.zeros(IGNORE + 1, np.int64)
            for top in range(0, height, rows := max(1, _STRIP_PIXELS // width)):
                strip = Window(top, 0, min(top + rows, height), width)
                counts += count_values(self._read(Request(scene, strip, strip), True).mask)
            later = self.split.domain.protocol == "disjoint" and counts[covered[-1] + 1 : -1].any()
            self._held[scene] = bool(counts[list(covered[1:])].any() and not later)
        return self._held[scene]

    def _read(self, request: Request, labels_only: bool) -> Reading:
        scene, window, fresh = request
        zoom = self.zoom(scene)
        source = zoom.source(window)
        image, moved, targets = np.empty(0, self.dtype), 0, {}
        if scene.image and scene.mask:
            mask, snapped, values = self._decode_mask(scene, source)
            targets = dict.fromkeys(values, scene.mask.path)
            if snapped is not None:
                own = zoom.stored(fresh).shifted(-source.top, -source.left)
                moved = int(np.count_nonzero(snapped[own.slices]))
            if not labels_only or self.imagery.may_have_gaps(scene.image.header):
                image, missing = self.imagery.read(scene.image, source)
                if missing is not None:
                    mask[missing] = IGNORE
                if self.imagery.range and (missing is None or not missing.all()):
                    self._flat[scene].add(_is_clipped_flat(image, missing))
        else:
            look, size = str(self.split.domain.look), scene.region.right
            drawn = _DRAW[self.split.domain.format](look, scene.name, size, self._classes)
            image, mask = (plane[source.slices] for plane in drawn)
        image = np.empty(0, self.dtype) if labels_only else zoom.smooth(image, window)
        return Reading(image, zoom.nearest(mask, window), moved, targets)

    def read_all(
        self,
        requests: Sequence[Request],
        findings: Findings,
        threads: int,
        tick: Callable[[], None],
        *,
        labels_only: bool = False,
    ) -> Iterator[Reading]:
        """Decode the requests on threads, and yield them in order. `tick` is called after each."""
        for reading in in_order(lambda r: self.read(r, labels_only=labels_only), requests, threads):
            findings.add(reading)
            yield reading
            tick()

    def conclude(
        self, patches: int, findings: Findings, seen: Iterable[int], accept_values: bool
    ) -> dict[str, Any]:
        """Return the facts about a store that was written from this split.

        Raises `InputError` if the store is empty, if a file changed while it was read, or, without
        `accept_values`, if a scene is in other units.
        """
        split = self.split
        ensure_unchanged([*split.files, *(image for image, _ in split.range_from)])
        if not patches:
            raise self.nothing_labelled()
        if not accept_values and (problems := self.in_other_units()):
            raise InputError(problems[0])
        return {
            "scenes": len(split.scenes),
            "patches": patches,
            "bands": split.bands,
            "band_numbers": self.imagery.bands,
            "dates": split.dates,
            "file_bytes": split.size_in_bytes,
            "moved": findings.moved,
            "range": self.value_range,
            "notes": self.notes(findings.moved, seen),
        }

    def profile(self, examples: Any) -> dict[str, Any]:
        """What the split's images are like, given the patch or frame store that they became."""
        return profile_of(self.split) | {"values": stored_levels([examples], self.imagery.range)}

    def in_other_units(self) -> list[str]:
        """A problem for each scene that was clipped flat, by more than water or cloud would be."""
        problems = []
        for scene in self._clipped():
            assert scene.image
            sample = self.imagery.sample(scene.image, scene.region, 16)
            if not (sample := sample[sample.any(1)]).size:  # an untagged fill of zeros
                continue
            middle = np.median(sample, axis=0)
            low, high = np.transpose(self.value_range)
            beyond = np.maximum(low - middle, middle - high) / (high - low)
            if (beyond > _FAR_BEYOND).any() or (abs(middle) < low / _FAINT).all():
                problems.append(
                    f"{scene.image.path} has values of about {middle[0]:.4g}, where its domain's "
                    f"range is {low[0]:.4g} to {high[0]:.4g}, so it would be clipped flat. Convert "
                    "it to the others' units, or set `range`."
                )
        return problems

    def _clipped(self) -> list[Scene]:
        return sorted(
            (scene for scene, flat in self._flat.items() if all(flat)), key=lambda s: s.name
        )

    def nothing_labelled(self) -> InputError:
        """The error for a split in which every pixel is ignored or missing."""
        if (domain := self.split.domain).protocol and self.split.name == "train":
            own = list(domain.classes or ())
            return InputError(
                f"domain '{domain.name}': no training scene holds {some_of(own)}"
                + (" and no later class." if domain.protocol == "disjoint" else ".")
                + " Check `labels`, or choose another `protocol`."
            )
        return InputError(
            f"{self.split.domain.path}: every pixel of the {self.split.name} split is ignored or "
            "missing. Check `labels` and `nodata`."
        )

    def notes(self, moved: int, seen: Iterable[int]) -> list[str]:
        """Notes for the user on this split, given the class numbers that its masks held."""
        split, notes = self.split, list(self.split.notes)
        if moved:
            notes.append(f"Snapped {moved:,} noisy {split.name} mask pixels to the nearest label.")
        if bare := sorted(name for name, touched in self._touched.items() if not any(touched)):
            notes.append(
                f"No shape touches {some_of(bare)}, so all there is '{split.classes[0]}'. If that "
                "ground was not labelled, give `area` or remove the files."
            )
        if flat := [scene.name for scene in self._clipped()]:
            notes.append(f"All the values of {some_of(flat)} lie outside `range`, and are clipped.")
        if set(seen) - {IGNORE} == {0}:
            notes.append(f"Every labelled {split.name} pixel is '{split.classes[0]}'.")
        return notes

    def _decode_mask(self, scene: Scene, window: Window) -> Decoded:
        image, mask, classes = scene.image, scene.mask, self.labels.for_polygons
        assert image
        assert mask
        kind, touched = mask.header.driver, None
        if kind == "footprints":
            from domains.readers import footprints

            burnt, touched = footprints.burn(mask, image, window, self.split.domain, classes)
            decoded = Decoded(burnt)
        elif kind in annotations.DRIVERS:
            decoded = Decoded(annotations.paint(mask, window, classes))
        elif scene.warped:
            decoded = self._warp(mask, image, window)
        else:
            read = idd.read_pixels if kind == "idd" else read_pixels
            decoded = self.labels.decode(mask, read(mask, window))
        if self.split.area:
            from domains.readers.footprints import outside

            decoded[0][outside(self.split.area, image, window)] = IGNORE
        elif touched is not None:
            self._touched["a block of " * scene.is_block + scene.name].add(touched)
        return decoded

    def _warp(self, mask: File, image: File, window: Window) -> Decoded:
        from domains.readers.placing import read_warped

        classes, targets = np.full(window.shape, IGNORE, np.uint8), frozenset[int]()
        moved = np.zeros(window.shape, bool)
        for part, pixels, off in read_warped(mask, image, window):
            decoded = self.labels.decode(part, pixels)
            labelled = ~off & (decoded.classes != IGNORE)
            np.copyto(classes, decoded.classes, where=labelled)
            moved |= False if decoded.moved is None else decoded.moved & labelled
            targets |= decoded.targets
        return Decoded(classes, moved, targets)


def _is_clipped_flat(image: np.ndarray, missing: np.ndarray | None) -> bool:
    """Whether each band of some scaled pixels lies wholly at one end of its range."""
    if not np.isin(image[len(image) // 2, :: max(1, image.shape[1] // 8)], (0, 65535)).all():
        return False
    pixels = image.reshape(-1, image.shape[2]) if missing is None else image[~missing]
    return bool(((pixels.max(0) == 0) | (pixels.min(0) == 65535)).all())
