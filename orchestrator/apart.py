"""Calls made in a process of their own, so that what they import does not stay in this one.

`multiprocessing` would either fork, which is unsafe beside threads, or run a user's script again.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence

from domains.errors import InputError
from orchestrator.errors import RunError

_PROGRAM = "from orchestrator.apart import _serve; _serve()"


def call_apart(calls: Sequence[Callable[[], None]]) -> None:
    """Make each call in turn, and raise the first `InputError` here."""
    ended = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM],
        input=pickle.dumps(calls),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    if ended.returncode:
        raise RunError(f"The process that tries out the model ended with {ended.returncode}.")
    if ended.stdout:
        raise InputError(pickle.loads(ended.stdout))


def _serve() -> None:
    gc.disable()
    answer = os.dup(1)
    os.dup2(2, 1)  # what a call prints must not be taken for the answer
    try:
        for call in pickle.load(sys.stdin.buffer):
            call()
    except InputError as error:
        with os.fdopen(answer, "wb") as stream:
            pickle.dump(str(error), stream)
    sys.stdout.flush()
    os._exit(0)  # taking torch apart would cost half a second
