"""The work of `predict`, in tasks: a scene alone, or adjacent tiles with their surroundings."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from domains.errors import InputError
from domains.outputs.predictions import Outputs
from domains.readers.adjacent import mosaics, place_in
from domains.readers.headers import File
from domains.readers.windows import Window
from domains.storage import files
from orchestrator.deploy.preprocessing import Preprocessing
from orchestrator.deploy.recipe import Recipe
from orchestrator.stages import digest

_TOGETHER = 2048  # pixels along a side, within which small tiles go through the model as one
_VERSION = 1  # It rises whenever the same scenes and options would give other files.


class Piece(NamedTuple):
    """A scene, and its mask's name under the output folder."""

    scene: File
    mask: Path
    preprocessing: Preprocessing = Preprocessing()


class SceneTask(NamedTuple):
    """Pieces that are read alike. `scene` is the one piece's own, or a mosaic that has them all."""

    scene: File
    pieces: tuple[Piece, ...]

    @property
    def preprocessing(self) -> Preprocessing:
        """How its scenes are read."""
        return self.pieces[0].preprocessing

    @property
    def places(self) -> list[Window]:
        """Where each piece lies in `scene`."""
        if self.scene is self.pieces[0].scene:
            return [self.scene.header.whole]
        return [place_in(self.scene.header, piece.scene.header) for piece in self.pieces]

    @property
    def pixels(self) -> int:
        """Those of its pieces, before any scaling."""
        return sum(each.scene.header.height * each.scene.header.width for each in self.pieces)

    def origin(self, model: str) -> str:
        """A hash of all that decides its files. `model` stands for the weights and the options."""
        paths = (path for leaf in self.scene.leaves for path in (leaf.path, *leaf.side_paths))
        stamps = [(path, *files.stamp(path)) for path in paths]
        return digest([_VERSION, model, repr(self.preprocessing), self.scene.header, stamps])


def plan_tasks(pieces: Sequence[Piece], recipe: Recipe, neighbours: bool) -> list[SceneTask]:
    """With `neighbours`, tiles that touch are predicted as their mosaic would be."""
    alike = defaultdict(list)
    for piece in pieces if neighbours else ():
        how = piece.preprocessing
        if not recipe.takes_whole(how.whole, piece.scene.header.whole.shape, how.scale):
            alike[how.imagery, how.scale].append(piece)
    tasks: list[SceneTask] = []
    for (_, scale), some in alike.items():
        by_path = {piece.scene.path: piece for piece in some}
        for mosaic in mosaics([piece.scene for piece in some]):
            tasks += _in_groups(mosaic, by_path, round((recipe.window + 4) / scale) + 4)
    taken = {piece.mask for task in tasks for piece in task.pieces}
    return tasks + [SceneTask(each.scene, (each,)) for each in pieces if each.mask not in taken]


def _in_groups(mosaic: File, pieces: dict[str, Piece], reach: int) -> Iterator[SceneTask]:
    """A task for each few tiles. Its mosaic has only those that its windows can reach."""
    import shapely

    places = [place_in(mosaic.header, tile.header) for tile in mosaic.parts]
    index, groups = shapely.STRtree([shapely.box(*place) for place in places]), defaultdict(list)
    for number, (tile, place) in enumerate(zip(mosaic.parts, places, strict=True)):
        is_small = max(place.shape) <= _TOGETHER
        cell = (place.top // _TOGETHER, place.left // _TOGETHER) if is_small else number
        groups[cell, pieces[tile.path].preprocessing].append(number)
    for numbers in groups.values():
        top, left, bottom, right = Window.around([places[number] for number in numbers])
        near = index.query(shapely.box(top - reach, left - reach, bottom + reach, right + reach))
        parts = tuple(mosaic.parts[number] for number in sorted(near))
        own = tuple(pieces[mosaic.parts[number].path] for number in numbers)
        yield SceneTask(mosaic._replace(parts=parts), own)


def refuse_clashes(pieces: Sequence[Piece], outputs: Outputs, folder: Path | None) -> None:
    """Refuse two scenes that would write one file, and a file that would overwrite a scene."""
    scenes = {leaf.path for piece in pieces for leaf in piece.scene.leaves}
    inputs = {_identity(path): path for path in scenes if "://" not in path}
    makers: dict[str, str] = {}
    for piece in pieces:
        for name in outputs.names(piece.mask):
            output = folder / name if folder else name
            if folder and output.exists() and (victim := inputs.get(_identity(str(output)))):
                raise InputError(f"a mask would overwrite the scene {victim}. Give another --out.")
            maker = makers.setdefault(os.path.realpath(output), piece.scene.path)
            if maker != piece.scene.path:
                raise InputError(
                    f"{maker} and {piece.scene.path} would both be written to {output}. Rename "
                    "one, or predict them into different folders."
                )


def _identity(path: str) -> tuple[int, int]:
    """A file's device and inode, which are the same under all its names, whatever their case."""
    facts = Path(path).stat()
    return facts.st_dev, facts.st_ino
