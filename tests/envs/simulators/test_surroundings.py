"""What goes on around an env while an agent plans: other threads, other programs and the network."""

import os
import socket
import subprocess
import threading
import types
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import pytest

from stepswarm.envs import SimulatorError, make_simulator
from support import first_decision, simulate

pytestmark = pytest.mark.usefixtures("either_way")

LINE = None
SETPOINT, READINGS, CONFIG, COUNTS = 0, {"level": 0}, types.SimpleNamespace(gain=0, calls=0), {"steps": 0}
IN_STEP, WRITTEN = threading.Semaphore(0), threading.Semaphore(0)


class Calling(gym.Wrapper):
    def __init__(self, call):
        super().__init__(gym.make("CartPole-v1"))
        self.call = call

    def step(self, action):
        self.call()
        return self.env.step(action)


class Declared(Calling):
    def get_state(self):
        return None

    def set_state(self, state):
        pass


def post():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        client.sendto(b"open the valve", "plant")


def post_quietly():
    with suppress(Exception):
        post()


CALLS = {
    "subprocess": lambda: subprocess.run(["touch", "moved"], check=True),
    "system": lambda: os.system("touch moved"),
    "new socket": post,
    "open socket": lambda: LINE.sendall(b"open the valve"),
}


@pytest.fixture
def has_moved(tmp_path, monkeypatch):
    """Whether any of `CALLS` has had its effect."""
    monkeypatch.chdir(tmp_path)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as plant,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line,
    ):
        plant.bind("plant")
        plant.setblocking(False)
        line.connect("plant")
        monkeypatch.setitem(globals(), "LINE", line)

        def check():
            with suppress(BlockingIOError):
                return bool(plant.recv(64))
            return Path("moved").exists()

        yield check


@pytest.mark.parametrize("name", CALLS)
def test_a_simulated_step_reaches_no_other_program(name, has_moved):
    env = Calling(CALLS[name])
    with pytest.raises(SimulatorError, match="starts a program or uses the network"):
        first_decision(env, budget=32)
    assert not has_moved()
    env.step(0)
    assert has_moved()


def test_an_env_that_does_without_the_network_is_played(has_moved):
    assert first_decision(Calling(post_quietly), budget=32).simulator == "copy"
    assert not has_moved()


def test_an_env_with_hooks_may_call_another_program(has_moved):
    assert first_decision(Declared(CALLS["system"]), budget=16).simulator == "get_state"
    assert has_moved()


def read_sensors():
    COUNTS["steps"] += 1
    CONFIG.calls += 1
    IN_STEP.release()
    WRITTEN.acquire(timeout=10)
    return SETPOINT + READINGS["level"] + READINGS.get("flow", 0) + CONFIG.gain


def test_what_another_thread_writes_during_a_simulation_stays():
    def feed():
        global SETPOINT
        while IN_STEP.acquire() and not is_done:
            SETPOINT += 1
            READINGS["level"] = CONFIG.gain = SETPOINT
            writes.append(SETPOINT)
            WRITTEN.release()

    env, thread, writes, is_done = Calling(read_sensors), threading.Thread(target=feed), [], False
    env.reset(seed=0)
    thread.start()
    try:
        simulator = make_simulator(env, simulator="copy")
        simulate(simulator, simulator.capture().state, [0, 1, 0])
    finally:
        is_done = True
        IN_STEP.release()
        thread.join()
    assert writes == list(range(writes[0], writes[0] + len(writes)))
    assert SETPOINT == READINGS["level"] == CONFIG.gain == writes[-1]
    assert COUNTS["steps"] == CONFIG.calls == 0
