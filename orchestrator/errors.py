"""How a command fails when it is not for a mistake in its input."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.results import Result


class RunError(RuntimeError):
    """Some work could not be done. `results` holds the runs that did finish."""

    def __init__(self, message: str, results: Sequence[Result] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def disk_full(where: object) -> RunError:
    return RunError(
        f"No space is left for {where}. The finished stages are whole: free some space, with "
        "`keepseg clean` or otherwise, and run the same command again."
    )


@contextmanager
def explaining_a_full_disk(where: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(where) from error
        raise
