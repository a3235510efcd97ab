"""The one error that is the user's to mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a file or a setting. The message names the place, the cause and the fix."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    words = sorted(known)
    if nearest := get_close_matches(word.lower(), words, n=1):
        return f"Did you mean '{nearest[0]}'?"
    more = ", ..." if len(words) > 24 else "."
    return f"Use one of: {', '.join(words[:24])}{more}"
