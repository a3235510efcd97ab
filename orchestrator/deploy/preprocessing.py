"""How to read each new scene, so that the model sees it as it saw a domain that it learned."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt

from domains.errors import InputError
from domains.parallel import in_order
from domains.readers.headers import File
from domains.readers.imagery import Imagery
from domains.readers.profile import Levels, levels_of
from domains.readers.windows import ALIKE, stretch_between
from domains.schema import Settings
from domains.settings import LEAST_SCALE, MOST_SCALE, Interval
from orchestrator.console import say
from orchestrator.deploy import fit
from orchestrator.store.bundle import Bundle, LearnedDomain

if TYPE_CHECKING:
    from orchestrator.deploy.routing import SceneRouter

_THREADS = 2  # Each may hold a whole decoded picture.
_LISTED, _8_BIT_SCENES = 10, 8


class Given(Settings):
    """The user's options for the scenes, which overrule the files' tags and the domain."""

    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    range: tuple[Interval, ...] | None = None
    nodata: float | None = None
    scale: float | None = Field(None, ge=LEAST_SCALE, le=MOST_SCALE)
    accept_values: bool = False


@dataclass(frozen=True)
class Preprocessing:
    """How one scene becomes the model's input. By default it is 8-bit, and read as it is."""

    imagery: Imagery = Imagery()  # noqa: RUF009  (it is frozen)
    scale: float = 1.0
    expert: int | None = None
    """Which of a model's experts segments it."""
    whole: int = 0
    """As `LearnedDomain.whole`."""


@dataclass(frozen=True)
class _Match:
    domain: LearnedDomain
    preprocessing: Preprocessing
    stretch: float | None
    """The scene's pixel size over the nearest that the domain had, if both are known."""
    novel: bool = False
    """Whether a router found it like no learned domain."""


def choose_preprocessing(
    scenes: Sequence[File],
    domains: Sequence[LearnedDomain],
    bands: int,
    given: Given,
    router: "SceneRouter | None" = None,
) -> list[Preprocessing]:
    """Read each scene as the one of `domains` that it fits, for a model that takes `bands`.

    A `router` chooses among those that it fits, and names the expert.

    Raises:
        InputError: For scenes that fit no domain, or several that were read differently.
    """

    def attempt(scene: File) -> _Match | str:
        try:
            return _match(scene, domains, bands, given, router)
        except InputError as error:
            return str(error)

    outcomes = list(in_order(attempt, scenes, _THREADS))
    if refusals := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        heading = [f"{len(refusals):,} of {len(scenes):,} scenes cannot be read for this model:"]
        raise InputError("\n".join(heading * (len(scenes) > 1) + refusals[:_LISTED]))
    matches = [outcome for outcome in outcomes if isinstance(outcome, _Match)]
    if not given.accept_values:
        _check_8_bit_values(list(zip(scenes, matches, strict=True)), domains)
    _announce(matches)
    if not given.scale:
        _say_assumed_resolutions(scenes, matches)
    return [match.preprocessing for match in matches]


def preprocessing_of(
    scene: File,
    domains: Sequence[LearnedDomain],
    bands: int,
    given: Given,
    router: "SceneRouter | None",
) -> Preprocessing:
    """As `choose_preprocessing` for one scene, but silent. A dark 8-bit one is not refused."""
    return _match(scene, domains, bands, given, router).preprocessing


def readings_of(
    scene: File, domains: Sequence[LearnedDomain], bands: int, given: Given
) -> dict[str, Preprocessing]:
    """How the scene would be read as each of the domains that it fits, by their names."""
    return {each.domain.name: each.preprocessing for each in _fitting(scene, domains, bands, given)}


def _match(
    scene: File,
    domains: Sequence[LearnedDomain],
    bands: int,
    given: Given,
    router: "SceneRouter | None",
) -> _Match:
    fitting = _fitting(scene, domains, bands, given)
    return _route(scene, fitting, router) if router else _choose(scene, fitting)


def router_of(bundle: Bundle) -> "SceneRouter | None":
    """The model's router, if it has experts. Only then is torch loaded."""
    if not bundle.experts:
        return None
    from orchestrator.deploy.routing import SceneRouter

    return SceneRouter(bundle)


def _fitting(
    scene: File, domains: Sequence[LearnedDomain], bands: int, given: Given
) -> list[_Match]:
    """The domains that the scene is like, or with `accept_values` at least can be read as."""
    levels = cache(partial(_levels, scene))
    readable, alike, reasons = [], [], []
    for domain in domains:
        try:
            readable.append(match := _read_as(scene, domain, bands, given))
            _check_units(scene, match, given, levels)
            alike.append(match)
        except fit.Misfit as misfit:
            reasons.append(f"{scene.path} {misfit}")
        except InputError as error:
            reasons.append(str(error))
    if found := alike or (readable if given.accept_values else []):
        return found
    raise InputError("\n".join(list(dict.fromkeys(reasons))[-_LISTED:]))


def _read_as(scene: File, domain: LearnedDomain, bands: int, given: Given) -> _Match:
    header = scene.header
    imagery = Imagery(
        given.bands or fit.follow_tags(header, domain, bands),
        given.range or domain.range,
        domain.nodata if given.nodata is None else given.nodata,
    ).for_each_date(header)
    fit.check_count(len(Imagery(imagery.bands).bands_of(scene)), bands)
    if not given.range:
        fit.check_readable(header, domain)
    stretch = None
    if header.resolution and domain.resolution:
        finest, coarsest = domain.resolution
        stretch = stretch_between(header.resolution, min(max(header.resolution, finest), coarsest))
    scale = given.scale or domain.scale * (stretch or 1)
    if not LEAST_SCALE <= scale <= MOST_SCALE:
        raise fit.Misfit(
            f"has pixels of {header.resolution:.3g} m, too far from those of '{domain.name}' to "
            f"resample (scale {scale:.3g}). Mend its georeferencing, or give --scale."
        )
    return _Match(domain, Preprocessing(imagery, scale, whole=domain.whole), stretch)


def _check_units(
    scene: File, match: _Match, given: Given, levels: Callable[[Imagery], Levels]
) -> None:
    if given.range:  # which states the scene's units
        return
    fit.check_type(scene.header, match.domain)
    if match.domain.range:
        imagery = match.preprocessing.imagery
        fit.check_values(levels(Imagery(imagery.bands, None, imagery.nodata)), match.domain)


def _route(scene: File, matches: list[_Match], router: "SceneRouter") -> _Match:
    by_name = {match.domain.name: match for match in matches}
    choice = router.told(matches[-1].domain.name)
    if len(matches) > 1:
        readings = {n: (m.preprocessing.imagery, m.preprocessing.scale) for n, m in by_name.items()}
        with suppress(InputError):  # a scene that cannot be decoded fails later, and stops no other
            choice = router.choose(scene, readings)
    match = by_name[list(router.places)[choice.domain]]
    if match.domain.name in router.unseen:
        match = _choose(scene, [each for each in matches if each.domain.name in router.unseen])
    how = replace(match.preprocessing, expert=choice.expert)
    return replace(match, preprocessing=how, novel=choice.novel)


def _choose(scene: File, matches: list[_Match]) -> _Match:
    """Narrow the fitting domains by the scene's resolution. Those left must read it alike."""

    def imagery(match: _Match) -> tuple[object, ...]:
        read = match.preprocessing.imagery
        return read.bands_of(scene), read.range, read.nodata

    if native := [match for match in matches if match.stretch == 1]:
        matches = native
    elif all(match.stretch and imagery(match) == imagery(matches[0]) for match in matches):
        distances = [math.exp(abs(math.log(match.stretch or 1))) for match in matches]
        matches = [m for m, d in zip(matches, distances, strict=True) if _alike(d, min(distances))]
    last, names = matches[-1], ", ".join(f"'{match.domain.name}'" for match in matches)
    if any(imagery(match) != imagery(last) for match in matches):
        differ, fix = "bands, ranges or nodata", "."
    elif not all(_alike(m.preprocessing.scale, last.preprocessing.scale) for m in matches):
        differ, fix = "scales", ", or give --scale."
    else:
        return last
    raise InputError(
        f"{scene.path} could be read as any of {names}, whose {differ} differ. Name the one most "
        f"like it with --domain{fix}"
    )


def _check_8_bit_values(
    matched: list[tuple[File, _Match]], domains: Sequence[LearnedDomain]
) -> None:
    """Check the values of a few of the 8-bit scenes, and refuse only if all of those misfit.

    One scene that fits is enough, since any single tile may be nearly black.
    """
    unscaled = [pair for pair in matched if not pair[1].preprocessing.imagery.range]
    refusal = None
    for scene, match in unscaled[:: max(1, len(unscaled) // _8_BIT_SCENES)]:
        levels = _levels(scene, match.preprocessing.imagery)
        for domain in (domain for domain in domains if levels and not domain.range):
            try:
                return fit.check_values(levels, domain)
            except fit.Misfit as misfit:
                refusal = InputError(f"{scene.path} {misfit}")
    if refusal:
        raise refusal


def _levels(scene: File, imagery: Imagery) -> Levels:
    """Sample a scene's low, middle and high value in each band.

    A scene that cannot be decoded has none: it fails later, and stops no other.
    """
    with suppress(InputError):
        for share in (16, 1):  # a closer look at a scene that is mostly empty
            pixels = imagery.sample(scene, scene.header.whole, share)
            if levels := levels_of(pixels[pixels.any(1)]):  # less any untagged fill of zeros
                return levels
    return ()


def _announce(matches: Sequence[_Match]) -> None:
    scales = defaultdict(list)
    for match in matches:
        bands = match.preprocessing.imagery.bands
        scales[match.domain.name, bands].append(match.preprocessing.scale)
    for (name, bands), found in scales.items():
        scenes, scale = _counted(len(found)), _span(found)
        taking = f", taking bands {', '.join(map(str, bands))}" if bands else ""
        say(f"Reading {scenes} as '{name}' was read, at scale {scale}{taking}.")
    if novel := sum(match.novel for match in matches):
        say(
            f"No learned domain is like {_counted(novel)}, so the latest expert is used there. "
            "--domain names another."
        )


def _say_assumed_resolutions(scenes: Sequence[File], matches: Sequence[_Match]) -> None:
    unknown = Counter(
        (m.domain.name, m.domain.resolution, m.domain.scale, bool(scene.header.resolution))
        for scene, m in zip(scenes, matches, strict=True)
        if m.stretch is None
    )
    for (name, resolution, scale, georeferenced), count in unknown.items():
        metres = f" ({_span(resolution)} m a pixel)" if resolution else ""
        cause = "that is not recorded" if georeferenced else "there is no georeferencing"
        times = f", times {scale:g}" if scale != 1 else ""
        say(
            f"Assuming the resolution of '{name}'{metres} for {_counted(count)}, since {cause}. "
            f"If it differs, give --scale: your pixels' width over that domain's{times}."
        )


def _counted(scenes: int) -> str:
    return "1 scene" if scenes == 1 else f"{scenes:,} scenes"


def _span(values: Sequence[float]) -> str:
    return " to ".join(f"{each:g}" for each in sorted({min(values), max(values)}))


def _alike(one: float, other: float) -> bool:
    return max(one / other, other / one) <= ALIKE
