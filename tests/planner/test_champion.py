"""A policy that has won on whole episodes plays only in the env that it won in."""

from types import SimpleNamespace

import gymnasium as gym

from stepswarm.envs import make_simulator
from stepswarm.planner import Settings
from stepswarm.planner.champion import Champion
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.settings.context import Context


def test_a_champion_is_challenged_anew_once_a_parameter_is_edited():
    env = gym.make("Pendulum-v1")
    env.reset(seed=0)
    context = Context(simulator := make_simulator(env), Settings(), 0)
    context.set_budget(10_000)
    champion = Champion(context, Reserve(context))
    champion.source, champion.is_due = SimpleNamespace(name="network", offers=lambda root: ["offer"]), False
    env.step([1.0])
    assert champion.offers(simulator.capture()) == ["offer"]
    env.unwrapped.g = 3.0
    assert champion.offers(simulator.capture()) == []
    assert champion.is_due
