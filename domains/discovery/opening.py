"""From paired paths to scenes: each file described, and checked to line up with the others."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from domains.discovery.layout import FileLayout
from domains.discovery.pairing import Pair
from domains.errors import InputError
from domains.readers import annotations
from domains.readers.headers import MOSAIC, NO_CRS, File, digest_of_parts
from domains.readers.joined import join
from domains.readers.scenes import Scene
from domains.readers.vector_files import names_of
from domains.readers.windows import stretch_between
from domains.settings import LEAST_SCALE, MOST_SCALE


class SceneOpener:
    """Opens a layout's pairs. Those that pair by place go through `place` first."""

    def __init__(self, layout: FileLayout) -> None:
        self._layout, self._root = layout, f"{layout.root}/"
        self._placed: dict[Pair, File | None] = {}

    def place(self, images: Mapping[Pair, File]) -> None:
        """Find the labels of each image that pairs by place."""
        by_labels = defaultdict(list)
        for pair in (pair for pair in images if pair.by_place):
            by_labels[pair.by_place].append(pair)
        for names, pairs in by_labels.items():
            found, problems = self._layout.describe(self._root + name for name in sorted(names))
            if problems:
                raise InputError("\n".join(problems[:10]))
            masks = list(found.values())
            if masks[0].header.driver == "footprints":
                self._placed |= dict.fromkeys(pairs, _merged(masks))
            elif nowhere := [mask for mask in masks if not mask.header.transform]:
                self._placed |= dict.fromkeys(pairs, nowhere[0])
            else:
                from domains.readers.placing import reaching

                pairs = [pair for pair in pairs if images[pair].header.transform]
                reached = reaching(masks, [images[pair] for pair in pairs])
                self._placed |= zip(pairs, map(_mosaic, reached), strict=True)

    def lies_off_labels(self, pair: Pair) -> bool:
        """Whether none of the label rasters reaches the pair's image."""
        return self._placed.get(pair, pair) is None

    def open(self, pairs: list[Pair]) -> tuple[dict[Pair, Scene | str], list[str]]:
        """Each pair's scene, or why its files do not fit. Also gives the files' own problems."""
        root, scenes = self._root, dict[Pair, Scene | str]()
        names = (name for pair in pairs for name in (pair.image, pair.mask, *pair.others) if name)
        files, problems = self._layout.describe(root + name for name in names)
        for pair in pairs:
            pictures = [files.get(root + name) for name in (pair.image, *pair.others)]
            mask = self._placed.get(pair) or files.get(root + pair.mask)
            if all(pictures) and (mask or not pair.mask):
                try:
                    scenes[pair] = self._scene(pair, list(filter(None, pictures)), mask)
                except InputError as error:
                    scenes[pair] = str(error)
        return scenes, problems

    def _scene(self, pair: Pair, pictures: list[File], mask: File | None) -> Scene:
        domain = self._layout.domain
        image = join(pictures, bool(domain.dates)) if pictures[1:] else pictures[0]
        if mask is None or mask.header.driver == annotations.YOLO:
            mask = annotations.yolo_labels(image, mask)
        is_off = mask.header.is_mosaic or image.header.lies_off(mask.header)
        if warped := is_off and domain.format == "folder":
            from domains.readers.placing import window_under

            if not (pair.by_place or window_under(mask, image, image.header.whole)):
                raise InputError(
                    f"{mask.path} is georeferenced to other ground than its image {image.path}. "
                    "Check that they belong together."
                )
        else:
            _check_fit(image, mask, bool(pair.by_place))
        stretch = _stretch(image, domain.resolution) if domain.resolution else 1.0
        return Scene(pair.image, image.header.whole, image, mask, warped, stretch)


def _merged(files: list[File]) -> File:
    """Files of shapes as one. Their names may be their classes, so those are in its digest."""
    if len(files) == 1:
        return files[0]
    digest = hashlib.sha256(
        json.dumps([names_of(files), digest_of_parts(files)]).encode()
    ).hexdigest()
    return _standing_for(files)._replace(digest=digest)


def _mosaic(files: list[File]) -> File | None:
    if len(files) < 2:
        return next(iter(files), None)
    driver = MOSAIC[all(file.header.windowed for file in files)]
    return _standing_for(files)._replace(header=files[0].header._replace(driver=driver))


def _standing_for(files: list[File]) -> File:
    digest, size = digest_of_parts(files), sum(file.size for file in files)
    path = (
        f"{files[0].path} (with {len(files) - 1:,} more, to {PurePosixPath(files[-1].path).name})"
    )
    return File(path, size, digest, files[0].header, parts=tuple(files))


def _stretch(image: File, wanted: float) -> float:
    if not (own := image.header.resolution):
        raise InputError(
            f"{image.path} has no CRS, so its pixels' size on the ground is not known. Give "
            "`scale` as a factor."
        )
    if not LEAST_SCALE <= (stretch := stretch_between(own, wanted)) <= MOST_SCALE:
        raise InputError(
            f"{image.path} has pixels of {own:.3g} m, too far from {wanted:g} m to resample. "
            "Check `scale`, and its georeferencing."
        )
    return stretch


def _check_fit(image: File, mask: File, by_place: bool) -> None:
    """Refuse a mask that does not line up with its image."""
    ours, theirs = image.header, mask.header
    if theirs.driver == "footprints":
        if not ours.transform or ours.crs == NO_CRS:
            raise InputError(
                f"{image.path} has no CRS to place {mask.path} by. Save it as a GeoTIFF with one, "
                "or put a world file and a .prj beside it."
            )
    elif by_place and not (ours.transform and theirs.transform):
        raise InputError(
            f"{image.path} has no mask of its name, and it and {mask.path} do not both have a CRS "
            "to place that one by. Add a mask, or georeference both."
        )
    elif ours.whole != theirs.whole:
        fix = "Export the mask at the image's size."
        if ours.orientation != theirs.orientation:
            fix = "Each is turned by its own EXIF tag: give both the same tag, or neither one."
        raise InputError(
            f"{mask.path} is {theirs.width} × {theirs.height} pixels, but its image {image.path} "
            f"is {ours.width} × {ours.height}. {fix}"
        )
