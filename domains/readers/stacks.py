"""A scene that has a file for each band. It is named as in `tile_{B02,B03,B04}.tif`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from domains.readers.headers import File, Header, digest_of_parts
from domains.readers.tags import RGB

_BAND = r"(?:(?:SR_|ST_)?B(?:and)?\d\d?A?|[HV][HV]|red|green|blue|nir|swir\d*)(?:_\d\dm)?"
_BAND_FILE = re.compile(rf"(.*?(?:^|[-_./]))({_BAND})(\.\w+)", re.IGNORECASE)
_STACK = re.compile(rf"(.*)\{{({_BAND}(?:,{_BAND})+)\}}(\.\w+)", re.IGNORECASE)
_COLOURS = (*RGB, "nir")


def stacked(
    paths: Sequence[str], headers: Callable[[list[str]], Mapping[str, Header]]
) -> list[str]:
    """The paths, with one name for each set of one-band files that cover the same ground."""
    groups = defaultdict(list)
    for found in filter(None, map(_BAND_FILE.fullmatch, paths)):
        groups[found[1], found[3]].append(found[2])
    names = [
        f"{start}{{{','.join(sorted(bands, key=_order))}}}{suffix}"
        for (start, suffix), bands in groups.items()
        if len(bands) > 1
    ]
    known = headers([path for name in names for path in band_files(name)]) if names else {}
    names = [name for name in names if _fit([known.get(path) for path in band_files(name)])]
    taken = {path for name in names for path in band_files(name)}
    return sorted([*names, *(path for path in paths if path not in taken)])


def band_files(path: str) -> list[str]:
    """The files of a stack, or none for any other path."""
    found = _STACK.fullmatch(path)
    return [f"{found[1]}{band}{found[3]}" for band in found[2].split(",")] if found else []


def without_bands(path: str) -> str:
    """A stack's path as if it were one file: `tile.tif`, also for `tile/{B02,B03}.tif`."""
    found = _STACK.fullmatch(path)
    return f"{found[1].rstrip('-_./') or 'scene'}{found[3]}" if found else path


def stack_of(path: str, parts: Iterable[File]) -> File:
    """A stack as one file, on the grid of its finest band."""
    parts = tuple(parts)
    headers, found = [part.header for part in parts], _STACK.fullmatch(path)
    assert found
    names = tuple(re.sub(r"_\d\dm$|_", "", band.lower()) for band in found[2].split(","))
    alike = len({header.nodata for header in headers}) == 1 and not any(h.masked for h in headers)
    # Bands that mark missing pixels in different ways all mark them as NaN.
    kinds = [header.dtype for header in headers] + ["float32"] * (not alike)
    header = max(headers, key=lambda header: header.height)._replace(
        driver="stack",
        bands=len(parts),
        dtype=np.result_type(*kinds).name,
        nodata=headers[0].nodata if alike else None,
        masked=False,
        colours=tuple(name if name in _COLOURS else "" for name in names),
        descriptions=names,
    )
    return File(path, sum(p.size for p in parts), digest_of_parts(parts), header, parts=parts)


def _order(band: str) -> tuple[int, float, str]:
    """Red, green and blue come first, and numbered bands go by number, with B8A after B08."""
    name, number = band.lower(), re.search(r"b(?:and)?(\d+)(a?)", band.lower())
    colour = _COLOURS.index(name) if name in _COLOURS else len(_COLOURS)
    return colour, int(number[1]) + len(number[2]) / 2 if number else 0, name


def _fit(headers: list[Header | None]) -> bool:
    """Whether each has one band, and all have one extent, to within the coarsest pixel."""
    sound = [each for each in headers if each and each.bands == 1 and not each.palette]
    if len(sound) < len(headers) or len({each.crs for each in sound}) > 1:
        return False
    if not sound[0].transform:
        return len({each.whole for each in sound}) == 1
    grids = np.array([each.transform for each in sound])
    sides = np.array([(each.width, each.height, 1) * 2 for each in sound])
    return bool(np.ptp(grids * sides, axis=0).max() <= np.abs(grids[:, [0, 1, 3, 4]]).max())
