"""Whether a scene is like a learned domain, in its bands, its pixels' type and its values.

Each check raises `Misfit`, whose message follows the scene's name and precedes the domain's.
"""

import re

import numpy as np

from domains.readers.headers import Header
from domains.readers.profile import Levels
from domains.readers.tags import RGB, of_bands
from orchestrator.store.bundle import LearnedDomain

_BY_NUMBER = "Choose the bands with --bands."
_CONVERT = "Convert it to the learned units. If it is in them already, add --accept-values."
# Values this many times smaller than the usual ones are taken for other units.
_FAINT, _FAINT_8_BIT = 5, 8
_FLAT = 1000
_EVEN = 0.3  # Percentiles that all moved by one amount, give or take this share, have an offset.
_NUMBERED = re.compile(r"((band|layer|channel)[ _]?\d+)?", re.IGNORECASE)


class Misfit(Exception):
    """Why a scene cannot be read as a domain was, and the fix."""


def follow_tags(header: Header, domain: LearnedDomain, count: int) -> tuple[int, ...] | None:
    """Find the scene's bands that hold what the domain's did, by their names or colour tags.

    Returns `count` band numbers, from 1, or None for all the bands in their order.
    """
    usual = domain.bands or tuple(range(1, count + 1))
    described = _numbers(header.descriptions)
    if domain.descriptions and described.keys() >= set(domain.descriptions):
        bands = tuple(described[name] for name in domain.descriptions)
        return domain.bands if bands == usual else bands
    learned, coloured = domain.colours or ("",) * count, _numbers(header.colours)
    bands = tuple(coloured.get(colour, band) for colour, band in zip(learned, usual, strict=True))
    found = of_bands(header.colours, bands)
    settled = all(learned) and tuple(found) == tuple(learned)
    if _are_names(domain.descriptions) and _are_names(header.descriptions) and not settled:
        raise Misfit(
            f"has bands named {_listed(header.descriptions)}, but '{domain.name}' was learned "
            f"from {_listed(domain.descriptions)}. {_BY_NUMBER}"
        )
    tagged = f"has bands tagged {_listed(header.colours)}, but '{domain.name}'"
    clash = any(
        ours and theirs not in ("", ours) for ours, theirs in zip(learned, found, strict=True)
    )
    if clash or len(set(bands)) < len(set(usual)):
        raise Misfit(f"{tagged} was learned from {_listed(learned)}. {_BY_NUMBER}")
    if not any(learned) and _is_not_rgb(header.colours) and _is_not_rgb(found):
        raise Misfit(f"{tagged} was learned from bands whose colours are not known. {_BY_NUMBER}")
    return domain.bands if bands == usual else bands


def check_count(bands: int, count: int) -> None:
    """Refuse a scene that gives `bands` bands, if the model's `count` differs."""
    if bands != count:
        more = " Name a scene's other files with --with." * (bands < count)
        raise Misfit(f"gives {bands} bands, but the model takes {count}. {_BY_NUMBER}{more}")


def check_readable(header: Header, domain: LearnedDomain) -> None:
    """Refuse a scene that is not 8-bit, if the domain has no range to scale its values by."""
    if not domain.range and header.value_type != "uint8":
        raise Misfit(
            f"holds {header.value_type} values, but '{domain.name}' was learned from 8-bit ones. "
            "Convert it."
        )


def check_type(header: Header, domain: LearnedDomain) -> None:
    """Refuse a scene whose kind of pixel (8-bit, wider integer or float) is not the domain's.

    The three kinds seldom share their units.
    """
    if domain.dtype:
        differs = _kind(header.value_type) != _kind(domain.dtype)
    else:
        highest = max((band[-1] for band in domain.values or domain.range or ()), default=255)
        differs = header.value_type == "uint8" and highest >= 256
    if differs:
        raise Misfit(
            f"holds {header.value_type} values, but '{domain.name}' was learned from "
            f"{domain.dtype or 'wider'} ones. {_CONVERT}"
        )


def check_values(levels: Levels, domain: LearnedDomain) -> None:
    """Refuse a scene whose values are far from the domain's. One with no `levels` passes."""
    if not levels:
        return
    bottom, top = np.broadcast_to(domain.range or (0, 255), (len(levels), 2)).T
    unknown = bottom, np.full(len(levels), np.nan), top
    low, usual, high = np.transpose(domain.values) if domain.values else unknown
    least, middle, most = np.transpose(levels)
    span, spread = np.maximum(high - low, (top - bottom) / _FLAT), most - least
    # Where most of a band was clipped, its true values were not recorded.
    judged = ~(np.minimum(usual - bottom, top - usual) < (top - bottom) / _FLAT**2)

    if not domain.range:  # 8-bit imagery has one unit, and may well be darker or brighter
        in_any, in_all = np.zeros(len(levels), bool), [_FAINT_8_BIT * most < usual]
    else:
        in_any = (middle < low - span) | (middle > high + span)
        outside = (most < low) | (least > high)
        # Water can be that dark in radar or one infrared band, if the domain had some of it.
        seen = (low > 0) & (middle >= low) & (len(levels) < 3)
        faint = (_FAINT * abs(middle) < abs(usual)) & (2 * spread < span) & ~seen
        flat = np.isnan(usual) & (spread > 0) & (_FLAT * spread < span)
        in_all = [outside, faint, flat]
    far = judged & (in_any | any(rule[judged].all() for rule in in_all))
    if far.any():
        band = far.argmax()
        raise Misfit(
            f"has values from {least[band]:.4g} to {most[band]:.4g}, where '{domain.name}' had "
            f"{low[band]:.4g} to {high[band]:.4g}. {_CONVERT}"
        )
    # Another season or place moves bands and percentiles unequally. Two bands are too few to tell.
    if domain.range and domain.values and judged.sum() >= 3:
        moves = np.subtract(levels, domain.values)[judged]
        offset = np.median(moves)
        if abs(offset) > np.median(usual - low) and np.allclose(moves, offset, rtol=_EVEN, atol=0):
            raise Misfit(
                f"has values that are offset by about {offset:+.4g} in every band from those of "
                f"'{domain.name}'. {_CONVERT}"
            )


def _are_names(descriptions: tuple[str, ...]) -> bool:
    """Whether they say more than each band's number."""
    return not all(map(_NUMBERED.fullmatch, descriptions))


def _numbers(names: tuple[str, ...]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names, 1) if name}


def _is_not_rgb(colours: tuple[str, ...]) -> bool:
    visible = [colour for colour in colours if colour in RGB]
    return visible != sorted(visible, key=RGB.index)


def _listed(colours: tuple[str, ...]) -> str:
    return ", ".join(colour or "untagged" for colour in colours)


def _kind(dtype: str) -> str:
    return "8-bit" if dtype == "uint8" else "float" if dtype.startswith("float") else "integer"
