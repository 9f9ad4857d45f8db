import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary

from copied_envs import BUDGET, Counter, assert_faithful, play, started
from stepswarm.agents import (
    CEMAgent,
    MCTSAgent,
    MPPIAgent,
    QLearningAgent,
    RandomAgent,
    RandomShootingAgent,
    StepSwarmAgent,
    compare,
    run_episode,
)
from stepswarm.envs import SimulatorError, check_simulator

pytestmark = pytest.mark.usefixtures("either_way")


# Masks.


class Forbidding(Counter):
    """Action 2 would pay the most, but it is never allowed."""

    action_space = Discrete(3)
    mask = (1, 1, 0)


class MaskMethod(Forbidding):
    def action_masks(self):
        return np.array(self.mask, dtype=bool)


class MaskInObservation(Forbidding):
    observation_space = Dict({"observation": Discrete(1000), "action_mask": MultiBinary(3)})

    def show(self, observation):
        return {"observation": observation, "action_mask": np.array(self.mask, dtype=np.int8)}

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return self.show(observation), info

    def step(self, action):
        observation, *rest = super().step(action)
        return self.show(observation), *rest


class Masker(gym.Wrapper):
    def action_masks(self):
        return np.array(Forbidding.mask, dtype=bool)


@pytest.mark.parametrize("make", [MaskMethod, MaskInObservation, lambda: Masker(Forbidding())])
@pytest.mark.parametrize(
    "kind", [StepSwarmAgent, RandomShootingAgent, CEMAgent, MPPIAgent, MCTSAgent, QLearningAgent, RandomAgent]
)
def test_masks_outside_info_are_obeyed_at_every_depth(make, kind, monkeypatch):
    monkeypatch.setattr(Forbidding, "pay", lambda self, action: (0.0, 1.0)[action])  # Any other raises.
    sizes = {QLearningAgent: {"training_steps": 2000}, RandomAgent: {}}.get(kind, {"budget": BUDGET})
    episode = run_episode(env := make(), kind(env, **sizes), seed=0, max_steps=8)
    assert episode.total_reward > 0


class Trap(Counter):
    """Action 1 pays 1 at once. Action 0 pays nothing, and leads to a prize that the mask then forbids."""

    length = 2

    def start(self):
        self.waited = False

    def action_masks(self):
        return np.array([True, self.time == 0])

    def pay(self, action):
        if self.time == 1:
            self.waited = action == 0
            return float(action)
        return 10.0 * (self.waited and action == 1)


def test_mask_method_is_obeyed_beyond_the_first_step():
    """`act(obs)` does not count on a later action that `action_masks()` will forbid."""
    env = Trap()
    assert StepSwarmAgent(env, seed=0, budget=BUDGET).act(env.reset(seed=0)[0]) == 1


# Hooks.


class Handle:
    """A number behind a handle that cannot be copied."""

    value = 0

    def __reduce__(self):
        raise TypeError("a handle cannot be copied")


class Machine(Counter):
    def __init__(self):
        self.handle = Handle()

    def start(self):
        self.handle.value = 0

    def pay(self, action):
        self.handle.value += action
        return float(self.handle.value)


class Saving(gym.Wrapper):
    def get_state(self):
        return self.unwrapped.time, self.unwrapped.handle.value

    def set_state(self, state):
        self.unwrapped.time, self.unwrapped.handle.value = state


def test_hooks_on_a_wrapper_are_used():
    env = started(Saving(Machine()))
    assert_faithful(env)
    assert not check_simulator(env).random


class HalfSaved(Machine):
    """Its hooks leave out the step counter."""

    def get_state(self):
        return self.handle.value

    def set_state(self, state):
        self.handle.value = state

    def pay(self, action):
        return super().pay(action) * self.time


def test_hooks_need_cover_only_what_cannot_be_copied():
    assert_faithful(started(HalfSaved()))


class Rounding(HalfSaved):
    def pay(self, action):
        return super().pay(action + 0.1234567)

    def get_state(self):
        return round(self.handle.value, 5)


def test_an_env_that_restores_only_nearly_needs_a_tolerance_and_is_called_approximate():
    with pytest.raises(SimulatorError, match="give a tolerance"):
        play(Rounding(), 1)
    assert "approximate" in str(check_simulator(Rounding(), play=True, tolerance=1e-3))
    found = compare(
        [Rounding], ["stepswarm(tolerance=1e-3)"], budgets=64, episodes=1, max_steps=3, progress=False
    )
    assert (found.rows()[0]["exact"], "approximate" in str(found)) == (False, True)
