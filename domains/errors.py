"""The one error that is the user's to mend."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_CREDENTIALS = re.compile(
    r"(?<=://)[^\s]*?:[^\s]*@|(?<=[?&])[\w-]*(sig|token|key|secret)[\w-]*=[^&\s]+", re.I
)


def redact(text: str) -> str:
    """The text without any credentials that a URI in it holds."""
    return _CREDENTIALS.sub("", text)


class InputError(ValueError):
    """A mistake in a file or a setting. The message names the place, the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    words = sorted(known)
    if nearest := get_close_matches(word.lower(), words, n=1):
        return f"Did you mean '{nearest[0]}'?"
    more = ", ..." if len(words) > 24 else "."
    return f"Use one of: {', '.join(words[:24])}{more}"
