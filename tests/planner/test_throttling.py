import gymnasium as gym
import numpy as np
import pytest

from stepswarm.envs.simulators.choice import make_simulator
from stepswarm.planner import Settings
from stepswarm.planner.plans.throttling import Throttle
from stepswarm.planner.settings.context import Context
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Coverage, Finalists
from stepswarm.planner.vote.voting import Ballot


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(("late_score", "is_calm"), [(-1.0, False), (0.0, True), (1.0, True)])
def test_a_plan_that_worsens_late_is_not_calm(minimize, late_score, is_calm):
    env = gym.make("Pendulum-v1")
    env.reset(seed=0)
    settings = Settings(minimize=minimize)
    throttle = Throttle(Context(make_simulator(env), settings, 0))
    rewards = settings.sign * np.array([0, 0, late_score, late_score])
    path = Path(np.zeros((4, 1)), rewards, False)
    ballot = Ballot(np.zeros((2, 1)), np.array([0.0, 1.0]))
    found = Finalists(ballot, lambda _: path, lambda _: 0.0, Coverage(4, 0, 1))
    assert throttle.note(found, rewards) == is_calm
