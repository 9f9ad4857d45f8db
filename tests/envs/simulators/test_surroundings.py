"""What goes on around an env while an agent plans: other threads, other programs and the network."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import pytest

from stepswarm.envs import SimulatorError
from support import first_decision

pytestmark = pytest.mark.usefixtures("either_way")

LINE = None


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
