"""A scene made of several pictures: optical with radar or height, or two dates of one place."""

from collections.abc import Callable, Sequence

import numpy as np

from domains.errors import InputError
from domains.readers.headers import JOINED, File, Header, digest_of_parts, within_limits
from domains.readers.windows import Window

Stored = tuple[np.ndarray, np.ndarray | None]
"""H×W×bands values, and where they are missing."""


def join(parts: Sequence[File], dates: bool) -> File:
    """The pictures' bands in turn, as one file on the grid of the first."""
    first, headers = parts[0], [part.header for part in parts]
    for part in parts[1:]:
        _check(first, part, dates)
    path = " + ".join(part.path for part in parts)
    warped = any(first.header.lies_off(header) for header in headers)
    header = first.header._replace(
        driver=JOINED[all(header.windowed for header in headers)],
        bands=sum(header.data_bands for header in headers),
        dtype=np.result_type(*(header.value_type for header in headers)).name,
        palette=False,
        alpha=False,
        nodata=None,
        masked=warped or any(h.alpha or h.masked or h.nodata is not None for h in headers),
        colours=numbered([_padded(header.colours, header) for header in headers]),
        descriptions=numbered([_padded(header.descriptions, header) for header in headers]),
        dates=1 + dates,
    )
    size, digest = sum(part.size for part in parts), digest_of_parts(parts)
    return File(path, size, digest, within_limits(path, header), parts=tuple(parts))


def numbered(names: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Each picture's band names. One that an earlier picture has gets this one's number."""
    found: list[str] = []
    for number, own in enumerate(names, 1):
        found += [f"{name}_{number}" if name and name in found else name for name in own]
    return tuple(found)


def read_joined(file: File, window: Window, read: Callable[[File, Window], Stored]) -> Stored:
    """A window of all the bands. A pixel is missing if any picture lacks it."""
    planes, missing = [], np.zeros(window.shape, bool)
    for part in file.parts:
        if file.header.lies_off(part.header):
            values, gaps = _read_placed(part, file, window, read)
        else:
            values, gaps = read(part, window)
        planes.append(values)
        missing |= False if gaps is None else gaps
    return np.concatenate(planes, axis=2, dtype=file.header.dtype), missing


def _read_placed(
    part: File, scene: File, window: Window, read: Callable[[File, Window], Stored]
) -> Stored:
    from domains.readers.placing import pixels_under

    if (found := pixels_under(part, scene, window)) is None:
        shape = *window.shape, part.header.data_bands
        return np.zeros(shape, part.header.value_type), np.ones(window.shape, bool)
    values, gaps = read(part, found.source)
    return values[found.at], found.off if gaps is None else found.off | gaps[found.at]


def _check(first: File, other: File, dates: bool) -> None:
    ours, theirs = first.header, other.header
    if ours.lies_off(theirs):
        from domains.readers.placing import window_under

        if not window_under(other, first, ours.whole):
            raise InputError(f"{other.path} is georeferenced to other ground than {first.path}.")
    elif ours.whole != theirs.whole:
        raise InputError(
            f"{other.path} is {theirs.width} × {theirs.height} pixels, but {first.path} is "
            f"{ours.width} × {ours.height}. Give them one size, or georeference both."
        )
    if dates and (ours.data_bands, ours.value_type) != (theirs.data_bands, theirs.value_type):
        raise InputError(
            f"{first.path} has {ours.data_bands} bands of {ours.value_type}, but its later date "
            f"{other.path} has {theirs.data_bands} of {theirs.value_type}. Convert one, or list "
            "both as `images`."
        )
    pairs = zip(ours.colours, theirs.colours, strict=False)
    if dates and any(one and later and one != later for one, later in pairs):
        raise InputError(f"{first.path} and {other.path} have their bands in different orders.")


def _padded(names: tuple[str, ...], header: Header) -> tuple[str, ...]:
    return (*names, *[""] * header.data_bands)[: header.data_bands]
