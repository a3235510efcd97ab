"""From an image file to a model's input: bands, missing pixels and value scaling.

Nothing here knows of masks, so prediction reads a scene exactly as training did.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from domains.errors import InputError
from domains.readers.adjacent import read_tiles
from domains.readers.headers import JOINED, TILES, File, Header
from domains.readers.joined import read_joined
from domains.readers.rasters import looks_like_alpha, read_pixels
from domains.readers.windows import Window
from domains.settings import Interval

PERCENTILES = (0.5, 99.5)
_FILLS, _LOWEST_DATA = (-9999, -32767, -32768, -99999, -999999), -1e30
_SAMPLE_SCENES, _SAMPLE_WINDOWS, _SAMPLE_SIDE, _SAMPLE_PIXELS = 64, 256, 256, 1 << 20


@dataclass(frozen=True)
class Imagery:
    """How a domain's images are read. With no `range` they must be 8-bit."""

    bands: tuple[int, ...] | None = None
    range: tuple[Interval, ...] | None = None
    nodata: float | None = None

    def bands_of(self, file: File) -> tuple[int, ...]:
        """The numbers of the bands that are read: by default, all but transparency."""
        stored = 3 if file.header.palette else file.header.bands
        bands = self.bands or tuple(range(1, file.header.data_bands + 1))
        if max(bands) > stored:
            raise InputError(f"{file.path} has no band {max(bands)}, only {stored}. Mend `bands`.")
        if self.range and len(self.range) not in (1, len(bands)):
            raise InputError(
                f"{file.path} is read with {len(bands)} bands, but `range` has {len(self.range)} "
                "pairs. Give one pair, or one for each band."
            )
        return bands

    def for_each_date(self, header: Header) -> "Imagery":
        """A copy in which `bands` and `range` that were given for one date stand for both."""
        if header.dates == 1:
            return self
        each, bands, limits = header.bands // 2, self.bands, self.range
        if bands and max(bands) <= each:
            bands = (*bands, *(band + each for band in bands))
        elif bands and bands[len(bands) // 2 :] != tuple(
            b + each for b in bands[: len(bands) // 2]
        ):
            raise InputError(f"`bands` names band {max(bands)}, and each date has only {each}.")
        if limits and 1 < len(limits) == (len(bands or ()) or header.bands) // 2:
            limits *= 2
        return replace(self, bands=bands, range=limits)

    def may_have_gaps(self, header: Header) -> bool:
        """Whether a file with this header can have missing pixels."""
        marked = header.alpha or header.masked or (self.nodata, header.nodata) != (None, None)
        return marked or header.dtype.startswith("float")

    def read(self, file: File, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Read a window: H×W×bands pixels, and an H×W array that is true where they are missing.

        Pixels are uint8 (out of 255), or with a `range` uint16 (out of 65535).

        Missing pixels are 0. If there are none, the second result is None.
        """
        values, missing = self.read_stored(file, window)
        if self.range:
            values = _stretch(values, self.range)
        if missing is not None:
            values = values * ~missing[..., None]
        return values, missing

    def read_stored(self, file: File, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """As `read`, with the values unscaled."""
        bands = self.bands_of(file)
        if file.header.driver == TILES:
            return read_tiles(file, window, len(bands), self.read_stored)
        if file.header.driver in JOINED:
            values, missing = read_joined(file, window, Imagery(nodata=self.nodata).read_stored)
            is_whole = missing is None or not missing.any()
            return values.take([band - 1 for band in bands], axis=2), None if is_whole else missing
        stored, palette, present = read_pixels(file, window)
        gaps = [] if present is None else [~present]
        if file.header.alpha and file.header.bands not in bands:
            if looks_like_alpha(stored[..., -1]):
                gaps.append(stored[..., -1] == 0)
            elif not self.bands:
                raise InputError(
                    f"{file.path}: band {file.header.bands} is marked as transparency but holds "
                    f"a picture. Set `bands` to {[*bands, file.header.bands]} to read it, or to "
                    f"{list(bands)} to leave it out."
                )
        values = stored if palette is None else palette.take(stored[..., 0], axis=0, mode="clip")
        if bands != tuple(range(1, values.shape[2] + 1)):
            values = values.take([band - 1 for band in bands], axis=2)
        nodata = file.header.nodata if self.nodata is None else self.nodata
        if nodata is not None:
            gaps.append(_is_nodata(values if palette is None else stored, nodata))
        if values.dtype.kind == "f":
            gaps += [~np.isfinite(band) for band in np.moveaxis(values, 2, 0)]
        missing = np.logical_or.reduce(gaps) if gaps else None
        if values.dtype.kind in "if":
            _refuse_fill(file, values, missing)
        return values, missing if missing is not None and missing.any() else None

    def fitted(self, training: Sequence[tuple[File, Window]]) -> "Imagery":
        """A copy with each band's range set to percentiles of a sample of these images.

        Two dates share theirs, so that ground that has not changed has the same values in both.
        """
        dates = training[0][0].header.dates
        for scenes in (training[:: -(-len(training) // _SAMPLE_SCENES)], training):
            sample = np.concatenate([self.sample(*scene, len(scenes)) for scene in scenes])
            if len(sample):
                sample = sample.reshape(dates * len(sample), -1).astype(np.float64)
                lows, highs = np.percentile(sample, PERCENTILES, axis=0).tolist()
                pairs = zip(lows * dates, highs * dates, strict=True)
                return replace(self, range=tuple((a, b if b > a else a + 1) for a, b in pairs))
        raise InputError(
            f"{training[0][0].path} and the other training images gave only missing pixels to "
            "draw a value range from. Check `nodata`, or set `range`."
        )

    def sample(self, file: File, region: Window, scenes: int) -> np.ndarray:
        """Sample a scene's unscaled values, as pixels × bands, without missing pixels.

        The sample is this scene's share of one that is drawn from `scenes` scenes.
        """
        windows = [region]
        if file.header.windowed:
            across = max(2, round((_SAMPLE_WINDOWS / scenes) ** 0.5))
            rows = _spread(region.top, region.bottom, across)
            columns = _spread(region.left, region.right, across)
            windows = [Window(t, le, b, r) for t, b in rows for le, r in columns]
        quota = max(1, _SAMPLE_PIXELS // (scenes * len(windows)))
        samples = []
        for window in windows:
            values, missing = self.read_stored(file, window)
            height, width = window.shape
            count = min(quota, height * width)
            picks = np.random.default_rng(0).choice(height * width, count, replace=False)
            if missing is not None:
                picks = picks[~missing.ravel()[picks]]
            samples.append(values[picks // width, picks % width])
        return np.concatenate(samples)


def as_rgb(image: np.ndarray, dates: int = 1) -> list[np.ndarray]:
    """An 8-bit picture of each date, from its first three bands, or else grey from its first."""
    levels = (image >> 8 * (image.itemsize - 1)).astype(np.uint8)
    halves = np.split(levels, dates, axis=2)
    return [half[..., [0, 1, 2] if half.shape[2] >= 3 else [0, 0, 0]] for half in halves]


def _spread(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    """Spans at the middles of `count` equal parts, or the whole if that is no more to read."""
    if stop - start <= count * _SAMPLE_SIDE:
        return [(start, stop)]
    middles = (start + (stop - start) * (2 * part + 1) // (2 * count) for part in range(count))
    return [(middle - _SAMPLE_SIDE // 2, middle + _SAMPLE_SIDE // 2) for middle in middles]


def _is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    """Where pixels are missing. 0 and 255 are also real values, so all bands must hold them."""
    combine = np.logical_and if nodata in (0, 255) else np.logical_or
    with np.errstate(over="ignore"):
        return combine.reduce([band == nodata for band in np.moveaxis(values, 2, 0)])


def _refuse_fill(file: File, values: np.ndarray, missing: np.ndarray | None) -> None:
    """Refuse a value that tools write for missing pixels, where nothing marks it as one."""
    low = float(np.fmin.reduce(values, None))
    if low <= max(_FILLS) and missing is not None:
        low = float(values[~missing].min(initial=0))
    if low in _FILLS or low < _LOWEST_DATA:
        raise InputError(
            f"{file.path} holds {low:g}, which looks like a fill for missing pixels, and is not "
            f"tagged as one. Set `nodata: {low!r}` for its domain, or tag the file."
        )


def _stretch(values: np.ndarray, intervals: Sequence[Interval]) -> np.ndarray:
    stretched = np.empty(values.shape, np.uint16)
    for band in range(values.shape[2]):
        low, high = intervals[band % len(intervals)]
        level = values[..., band].astype(np.result_type(values.dtype, np.float32))
        np.fmin(np.fmax(level, low, out=level), high, out=level)  # unlike `clip`, these drop NaN
        level -= low
        level *= 65535 / (high - low)
        stretched[..., band] = np.minimum(np.rint(level, out=level), 65535, out=level)
    return stretched
