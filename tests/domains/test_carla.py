import socket
import subprocess
import sys

import numpy as np
import pytest

from domains import IGNORE
from domains.errors import InputError
from domains.simulators import CITYSCAPES
from domains.simulators.carla import Carla, ServerError
from domains.simulators.settings import CarlaOptions
from tests.domains import carla_stand_in
from tests.domains.carla_stand_in import BLUE, GREEN, Server

needs_client = pytest.mark.skipif(not carla_stand_in.REAL, reason="needs the carla client")


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setitem(sys.modules, "carla", server.module())
    return server


def connect(**options):
    small = {"vehicles": 3, "walkers": 4, "frames_per_drive": 4, "ticks_per_frame": 2}
    return Carla(CarlaOptions(**small | options))


NEW = {1: "road", 24: "road", 4: "wall", 11: "sky", 14: "car", 19: "bicycle", 0: None, 22: None}
OLD = {1: "building", 6: "road", 4: "person", 10: "car", 13: "sky", 22: "terrain", 24: None}


@pytest.mark.parametrize(
    ("version", "classes"),
    [("0.9.13", OLD), ("0.9.9.4", OLD), ("0.9.14", NEW), ("0.9.15-dirty", NEW), ("0.10.0", NEW)],
)
def test_tags_follow_the_server_version_and_match_their_picture(server, version, classes):
    server.version = version
    image, mask = connect().render(0, 2, 24, 32)
    assert (image[..., 1:] == (GREEN, BLUE)).all()
    for tag, name in classes.items():
        assert set(mask[image[..., 0] == tag]) == {CITYSCAPES.index(name) if name else IGNORE}


def test_a_build_without_a_version_must_be_told_one(server):
    server.version = "a1b2c3d"
    with pytest.raises(InputError, match=r"options\.version.*a1b2c3d"):
        connect()
    image, mask = connect(version="0.9.13").render(0, 0, 24, 32)
    assert set(mask[image[..., 0] == 1]) == {CITYSCAPES.index("building")}


def test_frames_in_rising_order_load_one_town_for_each_drive(server):
    simulator = connect()
    for index in (0, 1, 3, 5, 6):
        simulator.render(0, index, 8, 8)
    assert server.calls.count("load_world") == 2


def test_the_options_stage_the_drive(server):
    connect(towns="Town03", weathers="WetNoon", vehicles=7, fov=70).render(0, 0, 8, 12)
    assert {"Town03", "WetNoon"} <= {step for step in server.staging if isinstance(step, str)}
    kinds = [type(actor).__name__ for actor in server.actors.values()]
    assert kinds.count("Vehicle") == 7 + 1
    assert kinds.count("Walker") == kinds.count("WalkerAIController") > 0
    *_, colour, tags = server.actors.values()
    assert colour._place == tags._place
    assert colour._blueprint._attributes == tags._blueprint._attributes
    assert float(tags._blueprint._attributes["fov"]) == 70


def test_closing_restores_the_server(server):
    before, simulator = server.state(), connect()
    for index in (0, 9):
        simulator.render(0, index, 8, 8)
    assert server.state() != before
    simulator.close()
    assert server.state() == before


def test_a_failure_at_any_call_restores_the_server_and_can_be_retried(server):
    before, simulator = server.state(), connect()
    connecting = len(server.calls)
    expected, _ = simulator.render(0, 0, 4, 4)
    calls = len(server.calls) - connecting
    simulator.close()
    for call in range(1, calls + 1):
        server.fails_at_call = len(server.calls) + call
        with pytest.raises(ServerError, match=r"127\.0\.0\.1:2000 failed: time-out"):
            simulator.render(0, 0, 4, 4)
        assert server.state() == before
    assert np.array_equal(simulator.render(0, 0, 4, 4)[0], expected)


@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("cameras_are_silent", True, "a camera sent nothing for 0.01 s"),
        ("cameras_ahead", 5, "a camera skipped tick"),
        ("frame", 5000, "another client"),
    ],
)
def test_a_fault_in_mid_drive_is_named(server, fault, value, message):
    before, simulator = server.state(), connect(timeout=0.01)
    simulator.render(0, 0, 8, 8)
    setattr(server, fault, value)
    with pytest.raises(ServerError, match=message):
        simulator.render(0, 1, 8, 8)
    assert server.state() == before


def test_an_interrupt_restores_the_server(server):
    def interrupt():
        del server.running["interrupt"]
        raise KeyboardInterrupt

    before, simulator = server.state(), connect()
    server.running["interrupt"] = interrupt
    with pytest.raises(KeyboardInterrupt):
        simulator.render(0, 0, 8, 8)
    assert server.state() == before


@pytest.mark.parametrize("use", [Carla.close, lambda simulator: simulator.render(0, 1, 8, 8)])
def test_a_dead_server_is_reported_as_unrestored(server, use):
    simulator = connect()
    simulator.render(0, 0, 8, 8)
    server.is_down = True
    with pytest.raises(ServerError, match="could not be restored"):
        use(simulator)
    simulator.close()


def test_a_town_with_no_room_is_an_error(server):
    server.spawn_points = 0
    with pytest.raises(ServerError, match="no free spawn point"):
        connect().render(0, 0, 8, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"towns": "Town09"}, "towns.*Town09"), ({"weathers": "clearnoon"}, "weathers.*'ClearNoon'")],
)
def test_unknown_names_are_refused_before_the_server_is_changed(server, options, message):
    with pytest.raises(InputError, match=message):
        connect(**options)
    assert all(call.startswith("get_") for call in server.calls)


def test_a_missing_client_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "carla", None)
    with pytest.raises(InputError, match=r"keepseg\[carla\]"):
        connect()


def test_a_missing_server_names_the_address(server):
    server.is_down = True
    with pytest.raises(InputError, match=r"no CARLA server at 127\.0\.0\.1:2000"):
        connect()


@needs_client
def test_the_real_client_gives_up_on_a_silent_port():
    # In a process of its own, since the client leaves threads behind.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        script = (
            "from domains.simulators.carla import Carla, CarlaOptions;"
            f"Carla(CarlaOptions(host='127.0.0.1', port={port}, timeout=0.2))"
        )
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert f"InputError: method.simulator.options: no CARLA server at 127.0.0.1:{port}" in (
        done.stderr.decode()
    )


@needs_client
@pytest.mark.parametrize(
    "call",
    [
        ("World", "step", (), {}),
        ("World", "tick", (1.0, 2.0), {}),
        ("World", "set_weather", ("ClearNoon",), {}),
        ("ActorBlueprint", "set_attribute", ("fov", 90), {}),
        ("Client", "set_timeout", (), {"second": 1.0}),
    ],
)
def test_the_stand_in_refuses_calls_that_the_real_client_would(call):
    with pytest.raises((AssertionError, AttributeError, TypeError)):
        carla_stand_in.check_call(*call)
