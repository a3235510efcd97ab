"""The scenes that a user named, each with the files that it will become."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from domains.discovery.folders import ARRAY_SUFFIXES, PICTURE_SUFFIXES
from domains.errors import InputError
from domains.outputs.masks import is_mask, mask_suffix
from domains.parallel import in_order
from domains.readers.rasters import File, Header, read_header
from domains.readers.stacks import band_files, stack_of, stacked, without_bands
from domains.storage import files
from orchestrator.deploy.preprocessing import Preprocessing

_THREADS = 8


class SceneTask(NamedTuple):
    """One scene to predict: how to read it, and the files to write."""

    scene: File
    mask: Path
    polygons: Path | None
    force: bool = False
    """Whether its files may replace a user's."""
    preprocessing: Preprocessing = Preprocessing()

    @property
    def pixels(self) -> int:
        """The scene's height times its width, before any scaling."""
        return self.scene.header.height * self.scene.header.width

    @property
    def outputs(self) -> list[Path]:
        """The path of its mask, and that of its polygons if they are wanted."""
        return [path for path in (self.mask, self.polygons) if path]


def plan_tasks(
    images: Iterable[Path], out: Path, polygons: bool, force: bool, stacks: bool = False
) -> list[SceneTask]:
    """Make a task for each scene that `images` name or hold, with its outputs under `out`.

    With `stacks`, a scene's files of one band each are one scene.
    Every header is read, and every clash of names is found, before anything is written.
    """

    def plan(named: tuple[Path, Path]) -> SceneTask:
        path, name = named
        parts = band_files(str(path)) if stacks else []
        scene = stack_of(str(path), map(_described, parts)) if parts else _described(str(path))
        outlines = out / name.with_suffix(".geojson") if polygons else None
        return SceneTask(scene, out / name.with_suffix(mask_suffix(scene)), outlines, force)

    named = dict.fromkeys(found for image in images for found in _scenes_in(image.absolute(), out))
    if not named:
        raise InputError("there is nothing to predict. Name a scene, or a folder of scenes.")
    tasks = list(in_order(plan, _stacked(list(named)) if stacks else list(named), _THREADS))
    _refuse_clashes(tasks)
    return tasks


def _described(path: str) -> File:
    return File(path, files.stamp(path).size, "", read_header(path))


def _stacked(named: list[tuple[Path, Path]]) -> list[tuple[Path, Path]]:
    """The same scenes, with one in place of each set of band files."""

    def headers(paths: list[str]) -> dict[str, Header]:
        return dict(zip(paths, in_order(read_header, paths, _THREADS), strict=True))

    names, found = {str(path): name for path, name in named}, []
    taken = set()
    for path in stacked(list(names), headers):
        if parts := band_files(path):
            taken.update(parts)
            name = names[parts[0]].with_name(Path(path).name)
            is_bare = name.name.startswith("{") and len(name.parts) == 1
            found.append(
                (
                    Path(path),
                    Path(Path(without_bands(path)).name if is_bare else without_bands(str(name))),
                )
            )
    return [pair for pair in named if str(pair[0]) not in taken] + found


def _scenes_in(path: Path, out: Path) -> Iterator[tuple[Path, Path]]:
    """Each scene, and its name under `out`. Masks from an earlier call are no scenes."""
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a scene, or a folder of scenes.")
        yield path, Path(path.name)
        return
    listed = files.list_files(path)
    names = [name for name in listed if name.lower().endswith(PICTURE_SUFFIXES)]
    names = names or [name for name in listed if name.lower().endswith(ARRAY_SUFFIXES)]
    if not names:
        raise InputError(f"{path} holds no pictures. Give a folder of PNG, JPEG or TIFF files.")
    real_out = _real(out)
    for name in names:
        if not (_real(path / name).is_relative_to(real_out) and is_mask(path / name)):
            yield path / name, Path(name)


def _refuse_clashes(tasks: Sequence[SceneTask]) -> None:
    scenes = (part.path for task in tasks for part in task.scene.parts or [task.scene])
    inputs = {_identity(Path(path)): path for path in scenes}
    makers: dict[Path, str] = {}
    for task in tasks:
        for output in task.outputs:
            if output.exists() and (victim := inputs.get(_identity(output))):
                raise InputError(f"a mask would overwrite the scene {victim}. Give another --out.")
            maker = makers.setdefault(_real(output), task.scene.path)
            if maker != task.scene.path:
                raise InputError(
                    f"{maker} and {task.scene.path} would both be written to {output}. Rename "
                    "one, or predict them into different folders."
                )


def _identity(path: Path) -> tuple[int, int]:
    """A file's device and inode, which are the same under all its names, whatever their case."""
    facts = path.stat()
    return facts.st_dev, facts.st_ino


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
