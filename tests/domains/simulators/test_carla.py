import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

from domains import IGNORE
from domains.errors import InputError
from domains.simulators import CITYSCAPES
from domains.simulators.carla import Carla, ServerError, process
from domains.simulators.carla.client import drive, messages
from domains.simulators.carla.client.session import Session
from domains.simulators.settings import CarlaOptions
from orchestrator import run
from orchestrator.planning.planner import Planner
from tests import tiny
from tests.domains.simulators.carla_client import real_python, script, stand_in
from tests.domains.simulators.carla_stand_in import BLUE, GREEN

SMALL = {"vehicles": 3, "walkers": 4, "frames_per_drive": 4, "ticks_per_frame": 2}


@pytest.fixture
def server_and_python(tmp_path):
    return stand_in(tmp_path)


@pytest.fixture
def server(server_and_python):
    return server_and_python[0]


@pytest.fixture
def python(server_and_python):
    return server_and_python[1]


@pytest.fixture
def connect(python):
    simulators = []

    def connect(**options):
        simulators.append(Carla(CarlaOptions(**{"python": python} | SMALL | options)))
        return simulators[-1]

    yield connect
    for simulator in simulators:
        simulator.close()


def session(server):
    """What runs in the client's process, here in this one."""
    made = Session(server.module(), progress=lambda: None)
    made.connect(CarlaOptions(**SMALL).model_dump(mode="json"))
    return made


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def client_has_ended(server):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(server.load().client_pid).status() == psutil.STATUS_ZOMBIE
    return True


NEW = {1: "road", 24: "road", 4: "wall", 11: "sky", 14: "car", 19: "bicycle", 0: None, 22: None}
OLD = {1: "building", 6: "road", 4: "person", 10: "car", 13: "sky", 22: "terrain", 24: None}


@pytest.mark.parametrize(
    ("version", "classes"),
    [("0.9.13", OLD), ("0.9.9.4", OLD), ("0.9.14", NEW), ("0.9.15-dirty", NEW), ("0.10.0", NEW)],
)
def test_tags_follow_the_server_version_and_match_their_picture(server, connect, version, classes):
    server.change(version=version)
    image, mask = connect().render(0, 2, 24, 32)
    assert (image[..., 1:] == (GREEN, BLUE)).all()
    for tag, name in classes.items():
        assert set(mask[image[..., 0] == tag]) == {CITYSCAPES.index(name) if name else IGNORE}


def test_a_build_without_a_version_must_be_told_one(server, connect):
    server.change(version="a1b2c3d")
    with pytest.raises(InputError, match=r"options\.version.*a1b2c3d"):
        connect()
    image, mask = connect(version="0.9.13").render(0, 0, 24, 32)
    assert set(mask[image[..., 0] == 1]) == {CITYSCAPES.index("building")}


def test_frames_in_rising_order_load_one_town_for_each_drive(server, connect):
    simulator = connect()
    for index in (0, 1, 3, 5, 6):
        simulator.render(0, index, 8, 8)
    assert server.load().calls["load_world"] == 2


def test_the_options_stage_the_drive(server, connect):
    connect(towns="Town03", weathers="WetNoon", vehicles=7, fov=70).render(0, 0, 8, 12)
    server.load()
    assert {"Town03", "WetNoon"} <= {step for step in server.staging if isinstance(step, str)}
    kinds = [kind for kind, _, _ in server.actors.values()]
    assert kinds.count("Vehicle") == 7 + 1
    assert kinds.count("Walker") == kinds.count("WalkerAIController") > 0
    *_, colour, tags = server.actors.values()
    assert colour == tags
    assert float(tags[2]["fov"]) == 70


def test_closing_restores_the_server_and_ends_the_client(server, connect):
    before, simulator = server.state(), connect()
    for index in (0, 9):
        simulator.render(0, index, 8, 8)
    assert server.state() != before
    simulator.close()
    assert server.state() == before
    assert client_has_ended(server)


def test_the_vehicles_of_a_second_trainer_move_while_the_first_lives_on(server):
    first, second = session(server), session(server)
    frames = [first.render(0, index, 8, 8) for index in (0, 1)]
    first.restore()
    assert frames[0] != frames[1]
    assert [second.render(0, index, 8, 8) for index in (0, 1)] == frames


def test_the_traffic_manager_of_another_program_is_an_error(server, connect):
    server.module().Client("127.0.0.1", 2000).get_trafficmanager(8000)
    with pytest.raises(ServerError, match=r"no vehicle is being driven.*port 8000"):
        connect().render(0, 0, 8, 8)
    connect(traffic_port=8001).render(0, 0, 8, 8)
    assert server.load().ticks_driven > 0


def test_a_failure_at_any_call_can_be_undone(server, monkeypatch):
    monkeypatch.setattr(drive, "WARM_UP_TICKS", 2)
    before, client = server.state(), session(server)
    connecting = server.load().call_count
    client.render(0, 0, 4, 4)
    calls = server.load().call_count - connecting
    client.restore()
    for call in range(1, calls + 1):
        server.change(fails_at_call=server.load().call_count + call)
        with pytest.raises(RuntimeError, match="time-out"):
            client.render(0, 0, 4, 4)
        client.restore()
        assert server.state() == before


def test_a_failure_restores_the_server_and_can_be_retried(server, connect):
    expected = connect()
    image, _ = expected.render(0, 0, 4, 4)
    expected.close()
    before, simulator = server.state(), connect()
    server.change(fails_at_call=server.load().call_count + 50)
    with pytest.raises(ServerError, match=r"127\.0\.0\.1:2000 failed: time-out.*only slow"):
        simulator.render(0, 0, 4, 4)
    assert server.state() == before
    assert np.array_equal(simulator.render(0, 0, 4, 4)[0], image)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"cameras_are_silent": True}, "a camera sent nothing for 0.01 s"),
        ({"cameras_ahead": 5}, "a camera skipped tick"),
        ({"frame": 5000}, "another client"),
    ],
)
def test_a_fault_in_mid_drive_is_named(server, connect, fault, message):
    before, simulator = server.state(), connect(timeout=0.01)
    simulator.render(0, 0, 8, 8)
    server.change(**fault)
    with pytest.raises(ServerError, match=message):
        simulator.render(0, 1, 8, 8)
    assert server.state() == before


def test_an_interrupt_restores_the_server(server, connect, monkeypatch):
    def read_until_ticking(stream, read=messages.read):
        if server.load().ticks_driven > 5:
            raise KeyboardInterrupt
        return read(stream)

    before, simulator = server.state(), connect(ticks_per_frame=10**9)
    monkeypatch.setattr(messages, "read", read_until_ticking)
    with pytest.raises(KeyboardInterrupt):
        simulator.render(0, 0, 8, 8)
    assert server.state() == before


@pytest.mark.parametrize("use", [Carla.close, lambda simulator: simulator.render(0, 1, 8, 8)])
def test_a_dead_server_is_reported_as_unrestored(server, connect, use):
    simulator = connect()
    simulator.render(0, 0, 8, 8)
    server.change(is_down=True)
    with pytest.raises(ServerError, match="could not be restored"):
        use(simulator)
    simulator.close()


def test_a_town_with_no_room_is_an_error(server, connect):
    server.change(spawn_points=0)
    with pytest.raises(ServerError, match="no free spawn point"):
        connect().render(0, 0, 8, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"towns": "Town09"}, "towns.*Town09"), ({"weathers": "clearnoon"}, "weathers.*'ClearNoon'")],
)
def test_unknown_names_are_refused_before_the_server_is_changed(server, connect, options, message):
    with pytest.raises(InputError, match=message):
        connect(**options)
    assert all(call.startswith("get_") for call in server.load().calls)
    assert client_has_ended(server)


def test_a_missing_server_names_the_address(server, connect):
    server.change(is_down=True)
    with pytest.raises(InputError, match=r"no CARLA server at 127\.0\.0\.1:2000"):
        connect()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (None, "No such file"),
        (f'exec "{sys.executable}" -S "$@"', "No module named 'carla'"),
        ("echo SyntaxError >&2; exit 1", "ended with status 1. It printed: SyntaxError"),
    ],
)
def test_a_python_that_cannot_run_the_client_is_named(connect, tmp_path, line, cause):
    path = tmp_path / "other python"
    if line:
        script(path, line)
    with pytest.raises(InputError, match=rf"options\.python: '.*other python'.*{cause}.*pip"):
        connect(python=str(path))


def test_the_python_may_be_on_the_path_or_under_the_home_but_not_relative(
    connect, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    connect(python="python").close()
    connect(python="~/python").close()
    with pytest.raises(ValueError, match="Give the whole path"):
        connect(python="venv/bin/python")


def test_the_client_gets_no_modules_from_here(connect, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/carla.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "here"))
    with pytest.raises(InputError, match="No module named 'carla'"):
        connect(python=script(tmp_path / "bare", f'exec "{sys.executable}" -S "$@"'))


def test_what_the_client_prints_is_passed_on_and_spoils_no_frame(server, connect, capsys):
    simulator = connect()
    expected, _ = simulator.render(0, 0, 300, 400)
    server.change(client_faults={"load_world": "print"})
    assert np.array_equal(simulator.render(0, 0, 300, 400)[0], expected)
    simulator.close()
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("printed")) == ("", 2)


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGABRT"])
def test_a_crash_is_named_and_the_next_frame_gets_a_new_client(server, connect, name):
    simulator = connect()
    expected, _ = simulator.render(0, 0, 8, 8)
    server.change(client_faults={"tick": name})
    with pytest.raises(
        ServerError, match=f"crashed with {name}.*terminate called.*not be restored"
    ):
        simulator.render(0, 1, 8, 8)
    server.change(client_faults={})
    assert np.array_equal(simulator.render(0, 0, 8, 8)[0], expected)


def test_a_crash_on_connecting_points_to_the_version(server, connect):
    server.change(client_faults={"get_available_maps": "SIGSEGV"})
    with pytest.raises(ServerError, match=r"SIGSEGV.*of the server's version"):
        connect()


@pytest.mark.long
@pytest.mark.parametrize(
    ("call", "use", "message"),
    [
        ("tick", lambda simulator: simulator.render(0, 1, 8, 8), "hung for 5 s"),
        ("shut_down", Carla.close, "does not answer"),
    ],
)
def test_a_client_that_hangs_is_killed(server, connect, monkeypatch, call, use, message):
    monkeypatch.setattr(process, "GRACE_SECONDS", 4)
    simulator = connect(timeout=0.5)
    simulator.render(0, 0, 8, 8)
    server.change(client_faults={call: "hang"})
    with pytest.raises(ServerError, match=f"{message}.*not be restored"):
        use(simulator)
    wait_for(lambda: client_has_ended(server))


def test_a_client_that_is_told_to_end_restores_the_server(server, connect):
    before, simulator = server.state(), connect()
    simulator.render(0, 0, 8, 8)
    os.kill(server.load().client_pid, signal.SIGTERM)
    with pytest.raises(ServerError, match="SIGTERM") as raised:
        simulator.render(0, 1, 8, 8)
    assert "restored" not in str(raised.value)
    assert server.state() == before


def kill_a_user(options, when):
    """Have another process take a frame, and kill its whole group as soon as `when()` holds."""
    code = (
        "import sys, time; from domains.simulators.carla import Carla, CarlaOptions, process;"
        "process.GRACE_SECONDS = 4;"
        "simulator = Carla(CarlaOptions.model_validate_json(sys.argv[1]));"
        "simulator.render(0, 0, 8, 8); time.sleep(600)"
    )
    command = [sys.executable, "-c", code, CarlaOptions(**SMALL | options).model_dump_json()]
    with subprocess.Popen(command, start_new_session=True) as user:
        try:
            wait_for(when)
        finally:
            os.killpg(user.pid, signal.SIGKILL)


@pytest.mark.parametrize("ticks", [2, 10**9], ids=["idle", "busy"])
def test_the_client_restores_the_server_when_keepseg_is_killed(server, python, ticks):
    before, options = server.state(), {"python": python, "ticks_per_frame": ticks}
    kill_a_user(options, when=lambda: server.load().ticks_driven >= 44)
    wait_for(lambda: client_has_ended(server))
    assert server.state() == before


@pytest.mark.long
def test_a_hung_client_ends_by_itself_when_keepseg_is_killed(server, python):
    server.change(client_faults={"tick": "hang"})
    kill_a_user({"python": python, "timeout": 0.1}, when=lambda: "tick" in server.load().calls)
    wait_for(lambda: client_has_ended(server))
    assert "shut_down" not in server.calls


def test_the_client_restores_the_server_when_ray_kills_its_actor(cluster, server, python):
    before = server.state()
    actor = ray.remote(num_cpus=0)(Carla).remote(CarlaOptions(python=python, **SMALL))
    ray.get(actor.render.remote(0, 0, 8, 8))
    assert server.state() != before
    ray.kill(actor)
    wait_for(lambda: client_has_ended(server))
    assert server.state() == before


def experiment(options, **changes):
    simulator = {"name": "carla", "options": options}
    return tiny.experiment(**tiny.online(**changes), method__simulator=simulator)


@pytest.mark.long
def test_a_run_trains_on_its_frames_and_restores_the_server(cluster, server, python, tmp_path):
    before, options = server.state(), {**SMALL, "python": python, "frames_per_drive": 100}
    run(experiment(options, domains=tiny.online()["domains"][:1]), tmp_path / "out")
    assert server.state() == before
    assert server.calls["shut_down"] == server.calls["load_world"] == 1


@pytest.mark.parametrize("options", [{}, {"python": "/opt/carla/bin/python", "port": 2002}])
def test_where_things_run_is_in_no_key_and_stages_stored_by_0_1_0_are_found(options):
    planned = experiment(options)
    last = Planner(planned).plan(planned.config).scores[-1][-1]
    assert last.key == "evaluate-c6f8a0ec5274c7e213dcab04a7ada4ca"


def test_the_real_client_gives_up_on_a_silent_port():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        with pytest.raises(InputError, match=rf"no CARLA server at 127\.0\.0\.1:{port}"):
            Carla(CarlaOptions(python=real_python(), port=port, timeout=0.2))


def test_the_calls_of_a_drive_fit_the_real_client(server, connect):
    real_python()
    simulator = connect()
    simulator.render(0, 0, 8, 8)
    simulator.close()
    assert server.load().is_checked


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (("World", "step", (), {}), "AttributeError"),
        (("World", "tick", (1.0, 2.0), {}), "TypeError"),
        (("World", "set_weather", ("ClearNoon",), {}), "AssertionError"),
        (("ActorBlueprint", "set_attribute", ("fov", 90), {}), "AssertionError"),
        (("Client", "set_timeout", (), {"second": 1.0}), "AssertionError"),
    ],
)
def test_the_stand_in_refuses_calls_that_the_real_client_would(call, error):
    command = [real_python(), "-B", "-c", f"import carla_stand_in as s; s.check_call(*{call!r})"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith(error)
