"""The errors that end a command with a message: bad input, or work that failed."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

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


class RunError(RuntimeError):
    """Some work could not be done. `results` holds the runs that did finish."""

    def __init__(self, message: str, results: Iterable[Any] = ()) -> None:
        super().__init__(redact(message))
        self.results = list(results)


class OutageError(RunError):
    """An object store stayed down for longer than keepseg waits."""


def require_utf8(path: object) -> None:
    """Raise InputError for a path that is not UTF-8, which JSON, Arrow and safetensors refuse."""
    if (shown := str(path).encode(errors="backslashreplace").decode()) != str(path):
        raise InputError(f"{shown}: a name in this path is not UTF-8. Rename it.")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    words = sorted(known)
    if nearest := get_close_matches(word.lower(), words, n=1):
        return f"Did you mean '{nearest[0]}'?"
    more = ", ..." if len(words) > 24 else "."
    return f"Use one of: {', '.join(words[:24])}{more}"


def some_of(names: list[str], most: int = 10) -> str:
    """The first names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
