"""The scenes that a user named, on a disk or in an object store."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from domains.discovery import folders
from domains.discovery.own_folder import with_stacks
from domains.discovery.pairing import Entry, pair
from domains.errors import InputError, redact, some_of
from domains.outputs.masks import is_mask
from domains.readers.digests import describe
from domains.readers.headers import File
from domains.readers.joined import join
from domains.readers.stacks import band_files, without_bands
from domains.storage import files
from learning.settings import ModelSpec
from orchestrator.bundles.runs import Location
from orchestrator.console import say

Named = dict[str, Path]
"""Pictures' paths, each with its name under the folder that was given."""


class NamedScene(NamedTuple):
    """A scene, and the name that its outputs are named after."""

    scene: File
    name: Path


def as_list(given: Location | Iterable[Location]) -> list[str]:
    """One path or URI, or several, as a list of texts."""
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def find_scenes(
    images: Sequence[str], others: Sequence[str], model: ModelSpec, out: Path | None = None
) -> list[NamedScene]:
    """Each scene that `images` name or hold, less masks from an earlier call in `out`.

    Each of `others` is a further picture of the scenes, or a folder of such. Every header is read.
    """
    stacks = model.bands > model.dates
    sides = [_pictures(each, out, stacks) for each in (images, *([other] for other in others))]
    if not sides[0]:
        raise InputError("there is nothing to predict. Name a scene, or a folder of scenes.")
    if model.dates > 1 and not others:
        sides = _as_dates(sides[0], images, out, model)
    partners = [_partners(sides[0], side, model.dates == 1) for side in sides[1:]]
    paths = {path: [path, *(each[path] for each in partners)] for path in sides[0]}
    found = _described(path for own in paths.values() for path in own)

    def scene(pictures: list[File]) -> File:
        return join(pictures, model.dates == len(pictures)) if partners else pictures[0]

    return [NamedScene(scene([*map(found.__getitem__, paths[p])]), n) for p, n in sides[0].items()]


def mount(given: str) -> tuple[str, str]:
    """Make a path or URI readable. Returns a folder's path, and the name of any one file in it."""
    base, mark, options = given.partition("?") if "://" in given else (given, "", "")
    if "://" not in given:
        path = Path(given).expanduser().absolute()
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a scene, or a folder of scenes.")
        return (str(path), "") if path.is_dir() else (str(path.parent), path.name)
    is_file = base.lower().endswith(folders.PICTURE_SUFFIXES + folders.RARER_SUFFIXES)
    folder, name = posixpath.split(base) if is_file else (base, "")
    return files.locate(folder + mark + options), name


def _described(paths: Iterable[str]) -> dict[str, File]:
    found, problems = describe(paths, hashed=False)
    if problems:
        raise InputError("\n".join(problems[:10]))
    return found


def _as_dates(
    named: Named, given: Sequence[str], out: Path | None, model: ModelSpec
) -> list[Named]:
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
    say(redact(f"Taking {given[0]} as the earlier date, and {given[1]} as the later."))
    return [_pictures([each], out, model.bands > 2) for each in given]


def _partners(firsts: Named, others: Named, may_share: bool) -> dict[str, str]:
    """Each picture's partner of the same name. A single placed one `may_share` itself."""
    if len(others) == 1:
        (only,) = others
        if len(firsts) == 1 or (may_share and _described(others)[only].header.transform):
            return dict.fromkeys(firsts, only)
    entries = (
        [Entry(p, str(n.parent), n.stem) for p, n in side.items()] for side in (firsts, others)
    )
    found = {each.image: each.mask for each in pair(*entries).pairs}
    for path in firsts.keys() - found.keys():
        raise InputError(f"{path} has no one partner of its name, such as {min(others)}. Add one.")
    if unused := sorted(others.keys() - found.values()):
        say(f"Leaving out what has no partner of its name: {some_of(unused, 3)}.")
    return found


def _pictures(given: Iterable[str], out: Path | None, stacks: bool) -> Named:
    """With `stacks`, a scene's files of one band each are one picture."""
    found = dict(pair for each in given for pair in _scenes_in(each, out))
    named = {}
    for path in with_stacks(None, list(found)) if stacks else ():
        if parts := band_files(path):
            name = min(map(found.pop, parts)).with_name(Path(path).name)
            is_bare = name.name.startswith("{") and len(name.parts) == 1
            whole = Path(without_bands(path)).name if is_bare else without_bands(str(name))
            named[path] = Path(whole)
    return found | named


def _scenes_in(given: str, out: Path | None) -> Iterator[tuple[str, Path]]:
    folder, only = mount(given)
    listed = [only] if only else files.list_files(folder)
    names = [name for name in listed if only or name.lower().endswith(folders.PICTURE_SUFFIXES)]
    names = names or [name for name in listed if name.lower().endswith(folders.RARER_SUFFIXES)]
    if not names:
        raise InputError(f"{folder} holds no pictures. Give a folder of PNG, JPEG or TIFF files.")
    for name in names:
        path = posixpath.join(folder, name)
        if only or not (
            out and Path(path).resolve().is_relative_to(out.resolve()) and is_mask(Path(path))
        ):
            yield path, Path(name)
