"""`carla`: frames from a live CARLA server.

A sequence is cut into drives, each staged from the seed and its own number. A frame is reached by
replaying its drive up to it, so asking in rising order is much the fastest.
"""

from contextlib import ExitStack
from importlib import import_module
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from domains.errors import InputError, suggest
from domains.simulators import CITYSCAPES
from domains.simulators.carla.drive import Drive
from domains.simulators.carla.tags import tag_table
from domains.simulators.settings import CarlaOptions

# The most seconds to wait when the server may well be absent: on connecting, and on leaving.
BRIEF_TIMEOUT = 10
RED = 2  # In a BGRA pixel. The semantic camera keeps its tag there.
UNRESTORED = "Its settings could not be restored: restart it before other clients use it."


class ServerError(RuntimeError):
    """The server stalled or failed in the middle of the work."""


class Carla:
    classes: tuple[str, ...] = CITYSCAPES

    def __init__(self, options: CarlaOptions) -> None:
        self.options = options
        self._server = f"CARLA server at {options.host}:{options.port}"
        self._carla = _import_client()
        presets = [name for name in dir(self._carla.WeatherParameters) if name[0].isupper()]
        _check_names("weathers", options.weathers, presets)
        try:
            self._client = self._carla.Client(options.host, options.port)
            self._client.set_timeout(min(options.timeout, BRIEF_TIMEOUT))
            version = self._client.get_server_version()
            towns = [path.rpartition("/")[2] for path in self._client.get_available_maps()]
        except RuntimeError as error:
            raise InputError(
                f"method.simulator.options: no {self._server} answers. Start one, correct `host` "
                "and `port`, or use the `streets` simulator, which needs no server."
            ) from error
        _check_names("towns", options.towns, towns)
        self._class_of_tag = tag_table(options.version or version)
        self._undo = ExitStack()
        self._drive: Drive | None = None
        self._staged_for: tuple[int, ...] = ()

    def render(
        self, seed: int, index: int, height: int, width: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        number, position = divmod(index, self.options.frames_per_drive)
        try:
            drive = self._drive_before(position, seed, number, (height, width))
            while drive.frames_taken <= position:
                picture, tags = drive.next_frame()
        except RuntimeError as error:
            remedy = "If it is only slow, raise method.simulator.options.timeout."
            raise ServerError(
                f"The {self._server} failed: {error}. {remedy if self._leave() else UNRESTORED}"
            ) from error
        except BaseException:
            self._leave()
            raise
        return np.ascontiguousarray(picture[..., RED::-1]), self._class_of_tag[tags[..., RED]]

    def close(self) -> None:
        if not self._leave():
            raise ServerError(f"The {self._server} does not answer. {UNRESTORED}")

    def _drive_before(self, position: int, seed: int, number: int, size: tuple[int, int]) -> Drive:
        """The present drive if the frame still lies ahead on it, or else one staged afresh."""
        wanted = (seed, number, *size)
        if self._drive is None or self._staged_for != wanted or self._drive.frames_taken > position:
            self._undo.close()
            self._client.set_timeout(self.options.timeout)
            rng = Random(f"{seed} {number}")
            self._drive = Drive(self._carla, self._client, self.options, rng, size, self._undo)
            self._staged_for = wanted
        return self._drive

    def _leave(self) -> bool:
        """Undo every change to the server, going on past failures. True if there were none."""
        self._drive = None
        self._client.set_timeout(min(self.options.timeout, BRIEF_TIMEOUT))
        try:
            self._undo.close()
        except RuntimeError:
            return False
        return True


def _import_client() -> Any:
    try:
        return import_module("carla")
    except ImportError as error:
        raise InputError(
            "method.simulator: `carla` needs the CARLA client, in the server's version. "
            "Install it with: pip install 'keepseg[carla]'"
        ) from error


def _check_names(key: str, wanted: tuple[str, ...], known: list[str]) -> None:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"method.simulator.options.{key}: CARLA has no '{name}'. {suggest(name, known)}"
            )
