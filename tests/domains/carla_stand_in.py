"""A stand-in for the `carla` module and the server behind it.

Where the real client is installed, each call must fit both its type stubs and its compiled
classes. Value types such as `Transform` are plain records here.
"""

import ast
import fnmatch
import functools
import importlib.util
import inspect
import re
import zlib
from copy import copy
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np

REAL = importlib.util.find_spec("carla")
real = importlib.import_module("carla") if REAL else None
PLAIN_TYPES = {"str": str, "int": int, "bool": bool, "float": (int, float)}
BLUEPRINTS = [
    "vehicle.audi.tt",
    "vehicle.ford.ambulance",
    "walker.pedestrian.0001",
    "walker.pedestrian.0002",
    "controller.ai.walker",
    "sensor.camera.rgb",
    "sensor.camera.semantic_segmentation",
]
BLUE, GREEN = 10, 20


@functools.cache
def _stubs():
    folder = Path(REAL.origin).parent
    nodes = [node for stub in folder.glob("*.pyi") for node in ast.parse(stub.read_text()).body]
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}


@functools.cache
def _signature(owner, method):
    """The last overload in the stubs, with each annotation as text."""
    *_, stub = (node for node in _stubs()[owner].body if getattr(node, "name", "") == method)
    arguments, kind = stub.args.args[1:], inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = len(arguments) - len(stub.args.defaults)
    return inspect.Signature(
        inspect.Parameter(
            argument.arg,
            kind,
            default=inspect.Parameter.empty if position < required else None,
            annotation=ast.unparse(argument.annotation),
        )
        for position, argument in enumerate(arguments)
    )


def check_call(owner, method, args, kwargs):
    if not REAL:
        return
    compiled = getattr(getattr(real, owner, None) or getattr(real.command, owner), method)
    # The stubs misname some parameters, so a keyword must be in the compiled signature too.
    assert set(kwargs) <= set(re.findall(r"\)(\w+)", compiled.__doc__)), (owner, method, kwargs)
    signature = _signature(owner, method)
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        annotation = signature.parameters[name].annotation
        if annotation in PLAIN_TYPES:
            assert isinstance(value, PLAIN_TYPES[annotation]), (owner, method, name, value)
        elif annotation in _stubs():
            assert type(value).__name__ == annotation, (owner, method, name, value)


class Checked:
    """A class whose methods and attributes must exist on its real namesake."""

    def __init_subclass__(cls):
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and (name == "__init__" or name[0] != "_"):
                setattr(cls, name, _checked(cls.__name__, name, method))

    def __setattr__(self, name, value):
        if REAL and name[0] != "_":
            assert hasattr(getattr(real, type(self).__name__), name), name
        super().__setattr__(name, value)

    @classmethod
    def _make(cls, **attributes):
        made = cls.__new__(cls)
        for name, value in attributes.items():
            setattr(made, name, value)
        return made


def _checked(owner, name, method):
    def call(self, *args, **kwargs):
        check_call(owner, name, args, kwargs)
        if name != "set_timeout" and hasattr(self, "_server"):
            self._server.answer(name)
        return method(self, *args, **kwargs)

    return call


class Location(Checked):
    def __init__(self, x=0.0, y=0.0, z=0.0):
        self.x, self.y, self.z = x, y, z


class Transform(Checked):
    def __init__(self, location=None):
        self.location = location


class DestroyActor(Checked):
    def __init__(self, actor):
        self._id = actor


class WorldSettings(Checked):
    synchronous_mode = no_rendering_mode = False
    fixed_delta_seconds = None


class WeatherParameters(Checked):
    pass


for _preset in [
    "ClearNoon",
    "CloudyNoon",
    "WetNoon",
    "HardRainNoon",
    "ClearSunset",
    "WetCloudySunset",
]:
    assert not REAL or hasattr(real.WeatherParameters, _preset)
    setattr(WeatherParameters, _preset, WeatherParameters._make(_name=_preset))


class Image(Checked):
    pass


class ActorBlueprint(Checked):
    def set_attribute(self, id, value):
        self._attributes[id] = value


class BlueprintLibrary(Checked):
    def filter(self, pattern):
        return [self.find(name) for name in fnmatch.filter(BLUEPRINTS, pattern)]

    def find(self, name):
        assert name in BLUEPRINTS
        return ActorBlueprint._make(id=name, _attributes={})


class Map(Checked):
    def get_spawn_points(self):
        return [Transform(Location(x)) for x in range(self._server.spawn_points)]


class Walker(Checked):
    pass


class Vehicle(Checked):
    def set_autopilot(self, enabled, port):
        assert port == self._server.traffic_port


class WalkerAIController(Checked):
    def start(self):
        assert self._server.frame > self._born, "started before a tick"
        self._server.running[self.id] = None

    def go_to_location(self, destination):
        pass

    def stop(self):
        del self._server.running[self.id]


class Sensor(Checked):
    def listen(self, callback):
        self._server.running[self.id] = lambda: callback(self._capture())

    def stop(self):
        del self._server.running[self.id]

    def _capture(self):
        """Both cameras put the same pattern in red: it tells the drive and the tick."""
        server, attributes = self._server, self._blueprint._attributes
        height, width = int(attributes["image_size_y"]), int(attributes["image_size_x"])
        moment = zlib.crc32(repr((server.staging, server.frame - self._born)).encode())
        pixels = np.full((height, width, 4), (BLUE, GREEN, 0, 255), np.uint8)
        pixels[..., 2] = np.random.default_rng(moment).integers(30, size=(height, width))
        frame = server.frame + server.cameras_ahead
        return Image._make(frame=frame, height=height, width=width, raw_data=pixels.tobytes())


class TrafficManager(Checked):
    def set_synchronous_mode(self, on):
        self._server.traffic_is_synchronous = on

    def set_random_device_seed(self, seed):
        self._server.staging.append(seed)


class World(Checked):
    def get_settings(self):
        return copy(self._server.settings)

    def apply_settings(self, settings):
        self._server.settings = copy(settings)

    def set_weather(self, weather):
        self._server.staging.append(weather._name)

    def set_pedestrians_seed(self, seed):
        self._server.navigation.seed(seed)

    def reset_all_traffic_lights(self):
        pass

    def get_blueprint_library(self):
        return BlueprintLibrary._make()

    def get_map(self):
        return Map._make(_server=self._server)

    def get_random_location_from_navigation(self):
        x = self._server.navigation.randrange(10)
        return Location(x) if x else None

    def try_spawn_actor(self, blueprint, transform):
        blocked = transform.location.x % 4 == 0
        return None if blocked else self._server.spawn(blueprint, transform)

    def spawn_actor(self, blueprint, transform, attach_to):
        assert attach_to.id in self._server.actors
        return self._server.spawn(blueprint, transform)

    def tick(self):
        server = self._server
        assert server.settings.synchronous_mode
        assert server.traffic_is_synchronous
        assert server.settings.fixed_delta_seconds <= 0.1
        server.frame += 1
        if not (server.cameras_are_silent or server.settings.no_rendering_mode):
            for send in filter(None, server.running.values()):
                send()
        return server.frame


class Client(Checked):
    def __init__(self, host, port):
        pass

    def set_timeout(self, seconds):
        pass

    def get_server_version(self):
        return self._server.version

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/Town0{number}" for number in range(1, 6)]

    def get_world(self):
        return World._make(_server=self._server)

    def load_world(self, town):
        server = self._server
        server.settings, server.actors, server.staging = WorldSettings(), {}, [town]
        return World._make(_server=server)

    def get_trafficmanager(self, port):
        self._server.traffic_port = port
        return TrafficManager._make(_server=self._server)

    def apply_batch_sync(self, commands):
        for command in commands:
            del self._server.actors[command._id]


class Server:
    """The state behind the client, with switches for the ways in which a server fails."""

    def __init__(self):
        self.version, self.spawn_points = "0.9.16", 60
        self.settings = WorldSettings._make(fixed_delta_seconds=0.02, no_rendering_mode=True)
        self.traffic_is_synchronous, self.traffic_port = False, None
        self.frame, self.calls, self.staging = 1000, [], []
        self.actors, self.running, self.navigation = {}, {}, Random(0)
        self.fails_at_call, self.is_down = None, False
        self.cameras_are_silent, self.cameras_ahead = False, 0

    def module(self):
        def connect(*address):
            client = Client(*address)
            client._server = self
            return client

        return SimpleNamespace(
            Client=connect,
            Location=Location,
            Transform=Transform,
            WeatherParameters=WeatherParameters,
            command=SimpleNamespace(DestroyActor=DestroyActor),
        )

    def answer(self, call):
        self.calls.append(call)
        if self.is_down or len(self.calls) == self.fails_at_call:
            raise RuntimeError("time-out while waiting for the simulator")

    def spawn(self, blueprint, transform):
        kinds = {"vehicle": Vehicle, "walker": Walker, "controller": WalkerAIController}
        actor = kinds.get(blueprint.id.split(".")[0], Sensor)._make(
            id=len(self.calls),
            bounding_box=SimpleNamespace(extent=Location(2.2, 0.9, 0.7)),
            _server=self,
            _blueprint=blueprint,
            _born=self.frame,
            _place=transform.location and vars(transform.location),
        )
        self.actors[actor.id] = actor
        self.staging.append((blueprint.id, actor._place))
        return actor

    def state(self):
        """What a client must leave as it found it."""
        return vars(self.settings), self.traffic_is_synchronous, [*self.actors], [*self.running]
