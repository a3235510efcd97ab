"""Finding a split's scenes among a layout's files: drawn, paired and checked to line up."""

from collections import defaultdict
from functools import cached_property

from domains.datasets import DATASETS
from domains.discovery import holdout, overlaps
from domains.discovery.layout import FileLayout
from domains.discovery.opening import SceneOpener
from domains.discovery.pairing import Pair, Pairing, natural_order
from domains.errors import InputError, some_of
from domains.readers.headers import File
from domains.readers.scenes import Scene


class SceneSearch:
    """Finds one split's scenes at a time, and collects what is wrong on the way."""

    def __init__(self, layout: FileLayout, seed: int) -> None:
        domain = layout.domain
        self.layout, self.seed = layout, seed
        self._opener = SceneOpener(layout)
        self.flawed = domain.format in DATASETS and DATASETS[domain.format].flawed
        self.problems: list[str] = []
        self.notes: dict[str, list[str]] = defaultdict(list)
        # Test images often come without any masks, and are then no split of ours.
        self.groups = {
            split: group
            for split, group in layout.groups.items()
            if split != "test" or group.pairs or group.lone_masks or group.ambiguous
        }
        if None in self.groups and len(self.groups) > 1:
            self.problems += [
                f"{layout.root}/{path} is in no split folder, though other files are. Move it "
                "into `train/`, `val/` or `test/`."
                for path in self.groups.pop(None).paths()
            ]

    def scenes(self, name: str) -> list[Scene]:
        """The usable scenes of the split `name`, drawn from others if it has no folder."""
        shares = None
        if self.layout.domain.adds_to and not self.layout.domain.protocol:
            if name != "train" or not (group := self.groups.get(None) or self.groups.get(name)):
                return []
            if others := sorted(filter(None, self.groups.keys() - {name})):
                self.notes[name].append(
                    f"As it has `adds_to`, these are not read: {some_of(others)}."
                )
        elif None in self.groups:
            group, shares = self.groups[None], holdout.THREE_WAY
        elif name != "test" and "train" in self.groups and "val" not in self.groups:
            group, shares = self.groups["train"], holdout.TWO_WAY
        elif name in self.groups:
            group = self.groups[name]
        else:
            return []
        skipped = self._report_unpaired(group)
        whole = [pair for pair in group.pairs if all(pair.others)]
        pairs = sorted(self._labelled(whole, name), key=lambda pair: natural_order(pair.image))
        by_blocks = shares and len(pairs) < holdout.FEWEST_SCENES
        if shares and not by_blocks:
            drawn = self._draw(pairs, shares)
            pairs = [pair for pair, split in zip(pairs, drawn, strict=True) if split == name]
        scenes = self._open(pairs, skipped)
        if skipped:
            self.notes[name].append(f"Skipped as unpaired or ill-sized: {some_of(skipped)}.")
        if bare := [pair.image for pair in pairs if not pair.mask]:
            self.notes[name].append(f"No file labels {some_of(bare)}, so they show no object.")
        if turned := sum(bool(f.header.orientation) for s in scenes.values() for f in s.files):
            self.notes[name].append(f"Turned {turned} files upright, by their EXIF tags.")
        if not (shares and by_blocks):
            return list(scenes.values())
        self.notes[name].append("Too few scenes to hold any out, so they are split by blocks.")
        keys = self._block_keys(scenes)
        return [
            scene._replace(region=block)
            for key, scene in zip(keys, scenes.values(), strict=True)
            for split, block in holdout.split_blocks(key, scene.region, shares, self.seed)
            if split == name
        ]

    @cached_property
    def area(self) -> File | None:
        """The file of the domain's area of interest, if it has one."""
        if not (name := self.layout.domain.area):
            return None
        files, problems = self.layout.describe([f"{self.layout.root}/{name}"])
        for problem in problems:
            raise InputError(problem)
        return min(files.values())

    def _labelled(self, pairs: list[Pair], split: str) -> list[Pair]:
        """Those that reach the area, and any raster that labels them all. No others are drawn."""
        root, area = f"{self.layout.root}/", self.area
        if not (area or any(pair.by_place for pair in pairs)):
            return pairs
        from domains.readers.footprints import touches

        files, _ = self.layout.describe(root + pair.image for pair in pairs)
        images = {pair: files[root + pair.image] for pair in pairs if root + pair.image in files}
        self._opener.place(images)

        def is_reached(pair: Pair) -> bool:
            image = images.get(pair)
            if image and area and not image.header.transform:
                raise InputError(f"{image.path} has no CRS to place `area` by.")
            if not (image and image.header.transform):  # which is named later, if it is a problem
                return True
            return not self._opener.lies_off_labels(pair) and (not area or touches(area, image))

        reached = {pair: is_reached(pair) for pair in pairs}
        if left := [pair.image for pair in pairs if not reached[pair]]:
            more = f" and {len(left) - 1:,} more" if left[1:] else ""
            self.notes[split].append(f"Left out, as no label reaches there: {left[0]}{more}.")
        if pairs and len(left) == len(pairs) and split == "train":
            raise InputError(
                f"{root}{left[0]} and the other scenes lie off their labels. Check the CRSs."
            )
        return [pair for pair in pairs if reached[pair]]

    def _block_keys(self, scenes: dict[Pair, Scene]) -> list[str]:
        """What each scene's blocks are drawn by. Two of one ground have theirs drawn alike."""
        keys, domain = [pair.key for pair in scenes], self.layout.domain
        images = [scene.image for scene in scenes.values() if scene.image]
        judged = domain.format == "folder" and not domain.may_overlap
        if not judged or overlaps.same_ground([image.header for image in images]) != [0, 0]:
            return keys
        if images[0].header.lies_off(images[1].header):
            raise InputError(
                f"{images[0].path} and {images[1].path} overlap so much that no ground can be held "
                "out. Keep one, name them as `dates`, or set `may_overlap: true`."
            )
        return keys[:1] * 2

    def _draw(self, pairs: list[Pair], shares: holdout.Shares) -> list[str]:
        """Each pair's split. Scenes that cover the same ground are drawn as one."""
        domain, paths = self.layout.domain, [f"{self.layout.root}/{pair.image}" for pair in pairs]
        firsts = list(range(len(pairs)))
        if domain.format == "folder" and not domain.may_overlap:
            placed = (p.image for p in pairs if self.layout.kinds.is_placeable(p.image))
            files, _ = self.layout.describe(f"{self.layout.root}/{path}" for path in placed)
            headers = [files[path].header if path in files else None for path in paths]
            # One place for all is often a tool's default, and no place. A note tells of that.
            if len({header.transform for header in headers if header}) > 1:
                firsts = overlaps.same_ground(headers)
        leaders = sorted(set(firsts))
        if len(leaders) < holdout.FEWEST_SCENES:
            other = next(place for place, first in enumerate(firsts) if place != first)
            raise InputError(
                f"{paths[other]} and the other scenes overlap so much that none can be held out. "
                "Put separate ground in split folders, or set `may_overlap: true`."
            )
        drawn = holdout.split_scenes([pairs[first].key for first in leaders], shares, self.seed)
        return list(map(dict(zip(leaders, drawn, strict=True)).__getitem__, firsts))

    def _report_unpaired(self, group: Pairing) -> list[str]:
        """Unpaired files are problems, unless the dataset is known to have some to skip."""
        root = self.layout.root
        for clash in group.ambiguous:
            names = ", ".join(f"{root}/{path}" for path in clash)
            self.problems.append(f"{names} all claim one scene. Keep one image and one mask.")
        partial = [pair for pair in group.pairs if not all(pair.others)]
        if self.flawed or self.layout.domain.unpaired:
            return group.lone_images + group.lone_masks + [pair.image for pair in partial]
        for pair in partial:
            pattern = self.layout.domain.image_patterns[1 + pair.others.index("")]
            self.problems.append(f"{root}/{pair.image} has no partner among {pattern}. Add one.")
        for paths, lacking in ((group.lone_images, "mask"), (group.lone_masks, "image")):
            self.problems += [
                f"{root}/{path} has no {lacking}. Add one of the same name, remove the file, or "
                "set `unpaired: skip`."
                for path in paths
            ]
        return []

    def _open(self, pairs: list[Pair], skipped: list[str]) -> dict[Pair, Scene]:
        found, problems = self._opener.open(pairs)
        self.problems += problems
        for pair, misfit in found.items():
            if isinstance(misfit, str) and self.flawed:
                skipped.append(pair.image)
            elif isinstance(misfit, str):
                self.problems.append(misfit)
        return {pair: scene for pair, scene in found.items() if isinstance(scene, Scene)}
