"""A domain's scenes, gathered into splits that know their own fingerprint."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from domains.readers.headers import File
from domains.readers.windows import Window, Zoom
from domains.settings import Domain

LOGIC_VERSION = 1  # It rises whenever the same files and settings would give other patches.


class Scene(NamedTuple):
    """An image and its labels, or one block of them. A generated scene has no files."""

    name: str
    region: Window
    image: File | None = None
    mask: File | None = None
    warped: bool = False
    """Whether the mask has another grid, and is laid on by its georeferencing."""
    stretch: float = 1.0
    """Its pixels' size on the ground, over the one that its domain asks for."""

    def zoom(self, scale: float) -> Zoom:
        """Its region, in a domain of this scale."""
        return Zoom(self.region, scale * self.stretch)

    @property
    def files(self) -> list[File]:
        """The image's file and the mask's, or none for a generated scene."""
        return [file for file in (self.image, self.mask) if file]

    @property
    def is_block(self) -> bool:
        """Whether it is only a part of its image."""
        return self.image is not None and self.region != self.image.header.whole


@dataclass(frozen=True)
class Split:
    """Everything that is needed to decode one split of a domain."""

    name: str
    domain: Domain
    classes: tuple[str, ...]
    bands: int
    scenes: tuple[Scene, ...]
    range_from: tuple[tuple[File, Window], ...] = ()  # training images, if they set the range
    notes: tuple[str, ...] = ()
    area: File | None = None

    @property
    def files(self) -> list[File]:
        """Every image and mask file of the split, each once."""
        files = [file for scene in self.scenes for file in scene.files]
        return list({file.path: file for file in [*files, self.area] if file}.values())

    @property
    def dates(self) -> int:
        """2 if each scene is a pair of dates, and else 1."""
        return 2 if self.domain.dates or self.domain.format == "changes" else 1

    @cached_property
    def covered(self) -> tuple[int, ...] | None:
        """The classes that the domain says it labels, unless they are all that it is read with."""
        if not self.domain.classes:
            return None
        covered = self.domain.covers(self.classes)
        return covered if len(covered) < len(self.domain.reads(self.classes)) else None

    @property
    def size_in_bytes(self) -> int:
        """The size of the split's files, or of its pixels if they are generated."""
        generated = 4 * len(self.scenes) * (self.domain.scene_size or 0) ** 2
        return generated or sum(file.size for file in self.files)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides the decoded pixels and labels, and of nothing else."""
        # A dataset of the user's is known by its pixels, and not by the code that gives them.
        unread = {"name", "path", "stride", "splits", "may_overlap", "unpaired", "adds_to"}
        unread |= {"classes", "format"} if self.domain.code else {"classes"}
        content: list[object] = [
            LOGIC_VERSION,
            self.domain.reads(self.classes),
            self.domain.model_dump(mode="json", exclude=unread),
            [([f.digest for f in s.files] or s.name, s.region) for s in self.scenes],
            [(image.digest, region) for image, region in self.range_from],
        ]
        content += [place for place, scene in enumerate(self.scenes) if scene.warped]
        content += [self.area.digest] if self.area else []
        content += [self.covered] if self.covered else []
        read = (*self.files, *(image for image, _ in self.range_from))
        content += filter(None, (leaf.header.side_digest for file in read for leaf in file.leaves))
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class GoneSplit(Split):
    """A split whose files have been deleted. Its patches are stored, with these `facts`."""

    known: str = ""
    facts: Any = field(default=None, compare=False)

    @classmethod
    def of(
        cls, name: str, domain: Domain, classes: tuple[str, ...], fingerprint: str, facts: Any
    ) -> Self:
        """From what the stage that decoded it recorded."""
        return cls(name, domain, classes, facts["bands"], (), known=fingerprint, facts=facts)

    @property
    def dates(self) -> int:
        """As it had."""
        return self.facts.get("dates", 1)

    @property
    def size_in_bytes(self) -> int:
        """As it had, if that was recorded."""
        return self.facts.get("file_bytes", 0)

    @cached_property
    def fingerprint(self) -> str:
        """As it had."""
        return self.known
