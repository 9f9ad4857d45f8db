"""No env or agent of a comparison shares its arguments with another, or with the caller."""

import threading
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from stepswarm.agents import RandomAgent, compare

SAME = {"first": lambda _: 1, "second": lambda _: 1}
SENTINEL = object()


class Jobs(gym.Env):
    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)

    def __init__(self, jobs, take=lambda jobs: jobs.pop(0)):
        self.jobs, self.take = jobs, take

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action * self.take(self.jobs)), False, False, {}


def returns(envs, agents=SAME, **options):
    found = compare(envs, agents, episodes=2, max_steps=3, progress=False, **options)
    return [row["returns"] for row in found.rows()]


def test_envs_do_not_share_their_arguments(monkeypatch):
    monkeypatch.setitem(gym.registry, "Jobs-v0", gym.envs.registration.EnvSpec("Jobs-v0", Jobs))
    jobs = list(range(1000))
    found = [
        returns("Jobs-v0", env_args={"jobs": jobs}),
        returns([Jobs], env_args={"jobs": jobs}),
        returns([Jobs], env_sweep={"jobs": [jobs]}),
        returns({"bound": partial(Jobs, jobs)}),
    ]
    assert all(first == second == found[0][0] for first, second in found)
    assert len(jobs) == 1000


def count_up(array):
    array += 1
    return array[0]


@pytest.mark.parametrize(
    ("jobs", "take"),
    [
        (np.zeros(10**6), count_up),
        (SimpleNamespace(queue=[1, 2, 3] * 99), lambda jobs: jobs.queue.pop()),
        ({"lock": threading.Lock(), "queue": [1, 2, 3] * 99}, lambda jobs: jobs["queue"].pop()),
        ((SENTINEL, [1, 2, 3] * 99), lambda jobs: jobs[1].pop() * (jobs[0] is SENTINEL)),
    ],
)
def test_nested_and_partly_uncopyable_arguments_are_copied(jobs, take):
    first, second = returns([Jobs], env_args={"jobs": jobs, "take": take})
    assert first == second
    assert first[0] == 6
    assert take(jobs) in (1, 3)


class Scripted(RandomAgent):
    def __init__(self, env, *, script, seed=None):
        super().__init__(env, seed=seed)
        self.script = script

    def act(self, obs, info=None):
        return self.script.pop(0)


def test_agents_do_not_share_their_settings():
    script = [1, 1, 0]
    options = {"env_args": {"jobs": [], "take": lambda _: 1}}
    assert returns([Jobs], [Scripted], settings={"script": script}, **options) == [[2, 2]]
    assert returns([Jobs], {"bound": partial(Scripted, script=script)}, **options) == [[2, 2]]
    assert script == [1, 1, 0]
