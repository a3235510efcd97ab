"""The scenes that a user named, each with the files that it will become."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from domains.discovery import folders
from domains.discovery.own_folder import with_stacks
from domains.discovery.pairing import Entry, pair
from domains.errors import InputError
from domains.outputs.masks import is_mask, mask_suffix
from domains.parallel import in_order
from domains.readers.digests import describe
from domains.readers.joined import join
from domains.readers.rasters import File
from domains.readers.stacks import band_files, without_bands
from domains.storage import files
from learning.settings import ModelSpec
from orchestrator.console import say
from orchestrator.deploy.preprocessing import Preprocessing

_THREADS = 8

Named = dict[str, Path]
"""Pictures' paths, each with the name that its mask takes under the output folder."""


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
    images: Sequence[Path],
    others: Sequence[Path],
    model: ModelSpec,
    out: Path,
    polygons: bool,
    force: bool,
) -> list[SceneTask]:
    """Make a task for each scene that `images` name or hold, with its outputs under `out`.

    Each of `others` is a further picture of the scenes, or a folder of such.
    Every header is read, and every clash of names is found, before anything is written.
    """
    stacks = model.bands > model.dates
    sides = [_pictures(each, out, stacks) for each in (images, *([other] for other in others))]
    if not sides[0]:
        raise InputError("there is nothing to predict. Name a scene, or a folder of scenes.")
    if model.dates > 1 and not others:
        sides = _as_dates(sides[0], images, out, model)
    partners = [_partners(sides[0], side) for side in sides[1:]]
    paths = {path: [path, *(each[path] for each in partners)] for path in sides[0]}
    found = _described(path for own in paths.values() for path in own)

    def plan(path: str) -> SceneTask:
        pictures, name = [found[each] for each in paths[path]], sides[0][path]
        scene = join(pictures, model.dates == len(pictures)) if partners else pictures[0]
        outlines = out / name.with_suffix(".geojson") if polygons else None
        return SceneTask(scene, out / name.with_suffix(mask_suffix(scene)), outlines, force)

    tasks = list(in_order(plan, list(paths), _THREADS))
    _refuse_clashes(tasks)
    return tasks


def _described(paths: Iterable[str]) -> dict[str, File]:
    found, problems = describe(paths, hashed=False)
    if problems:
        raise InputError("\n".join(problems[:10]))
    return found


def _as_dates(named: Named, given: Sequence[Path], out: Path, model: ModelSpec) -> list[Named]:
    """The earlier and the later pictures: by their folders' names, or as the two given."""
    if globs := folders.dates_in([name.as_posix() for name in named.values()]):
        return [
            {
                path: Path(match[1] + match[2])
                for path, name in named.items()
                if (match := regex.fullmatch(name.as_posix()))
            }
            for regex in map(folders.glob_regex, globs)
        ]
    first = next(iter(named))
    if _described([first])[first].header.data_bands == model.bands:  # both dates in one file
        return [named]
    if len(given) != 2:
        raise InputError(
            "the model compares two dates. Give the earlier scene or folder and then the later, "
            "or a folder that holds `A/` and `B/`."
        )
    say(f"Taking {given[0]} as the earlier date, and {given[1]} as the later.")
    return [_pictures([each], out, model.bands > 2) for each in given]


def _partners(firsts: Named, others: Named) -> dict[str, str]:
    """Each picture's partner of the same name. A single one serves all, if it can be placed."""
    if len(others) == 1:
        (only,) = others
        if len(firsts) == 1 or _described(others)[only].header.transform:
            return dict.fromkeys(firsts, only)
    entries = (
        [Entry(p, str(n.parent), n.stem) for p, n in side.items()] for side in (firsts, others)
    )
    found = {each.image: each.mask for each in pair(*entries).pairs}
    for path in firsts.keys() - found.keys():
        raise InputError(f"{path} has no one partner of its name, such as {min(others)}. Add one.")
    return found


def _pictures(given: Iterable[Path], out: Path, stacks: bool) -> Named:
    """With `stacks`, a scene's files of one band each are one picture."""
    found = {str(path): name for each in given for path, name in _scenes_in(each.absolute(), out)}
    named = {}
    for path in with_stacks("", [path[1:] for path in found]) if stacks else ():
        if parts := band_files(f"/{path}"):
            name = min(map(found.pop, parts)).with_name(Path(path).name)
            is_bare = name.name.startswith("{") and len(name.parts) == 1
            whole = Path(without_bands(path)).name if is_bare else without_bands(str(name))
            named[f"/{path}"] = Path(whole)
    return found | named


def _scenes_in(path: Path, out: Path) -> Iterator[tuple[Path, Path]]:
    """Each scene, and its name under `out`. Masks from an earlier call are no scenes."""
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a scene, or a folder of scenes.")
        yield path, Path(path.name)
        return
    listed = files.list_files(path)
    names = [name for name in listed if name.lower().endswith(folders.PICTURE_SUFFIXES)]
    names = names or [name for name in listed if name.lower().endswith(folders.RARER_SUFFIXES)]
    if not names:
        raise InputError(f"{path} holds no pictures. Give a folder of PNG, JPEG or TIFF files.")
    real_out = _real(out)
    for name in names:
        if not (_real(path / name).is_relative_to(real_out) and is_mask(path / name)):
            yield path / name, Path(name)


def _refuse_clashes(tasks: Sequence[SceneTask]) -> None:
    scenes = (part.path for task in tasks for part in task.scene.leaves)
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
