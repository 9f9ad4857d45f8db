"""A trained model as `policy` or `value` gets the wrappers that it was trained under, or is refused."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.advice import read_advice
from stepswarm.planner.support.checks import NotApplicableError

sb3 = pytest.importorskip("stable_baselines3")
pytestmark = pytest.mark.slow


class Dial(gym.Env):
    """Only one setting pays, and it is too narrow to find by search."""

    action_space, observation_space = Box(0, 10, (1,), np.float32), Box(0, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(abs(action[0] - 7.3) < 1e-5), False, False, {}


class Notches(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = Discrete(5)

    def action(self, action):
        return np.array([action - 2], np.float32)


class Smoothed(gym.ObservationWrapper):
    last = 0

    def observation(self, observation):
        self.last = (self.last + observation) / 2
        return self.last


class Peeking(gym.ObservationWrapper):
    def observation(self, observation):
        return observation * np.float32(self.unwrapped.state[0])


def pendulum():
    return gym.make("Pendulum-v1")


def rescaled(env):
    return wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


def doubled(env):
    return wrappers.TransformObservation(env, lambda seen: 2 * seen, None)


def named(env):
    return wrappers.TransformObservation(env, lambda seen: {"x": seen}, Dict(x=env.observation_space))


def normalised(env):
    env = wrappers.NormalizeObservation(env)
    env.reset(seed=1)
    for _ in range(20):
        env.step(np.ones(1, np.float32))
    env.update_running_mean = False
    return env


def model_of(env):
    kind = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    model = sb3.PPO(kind, env, seed=0, device="cpu")
    model.policy.action_net.weight.data *= 50
    return model


def test_a_model_keeps_the_action_wrapper_it_was_trained_under():
    model = model_of(rescaled(wrappers.TimeLimit(Dial(), 4)))
    model.policy.action_net.bias.data[:] = 0.46
    env = wrappers.TimeLimit(Dial(), 4)
    assert run_episode(env, StepSwarmAgent(env, seed=0, policy=model, budget=512), seed=0).total_reward == 4


@pytest.mark.parametrize(
    ("wrap", "wrap_played"),
    [
        (rescaled, None),
        (Notches, None),
        (doubled, None),
        (named, None),
        (normalised, None),
        (lambda env: rescaled(doubled(doubled(env))), doubled),
        (lambda env: rescaled(doubled(env)), lambda env: rescaled(doubled(env))),
        (
            lambda env: wrappers.FrameStackObservation(env, 2),
            lambda env: wrappers.FrameStackObservation(env, 2),
        ),
    ],
)
def test_actions_and_values_are_those_of_the_training_env(wrap, wrap_played):
    training = wrap(pendulum())
    model = model_of(training)
    env = pendulum() if wrap_played is None else wrap_played(pendulum())
    act, _ = read_advice(model, None, env)
    _, value = read_advice(None, model, env)
    for seed in range(3):
        seen = training.reset(seed=seed)[0]
        batch = env.reset(seed=seed)[0][None]
        expected = model.policy.predict_values(model.policy.obs_to_tensor(seen)[0]).item()
        assert value(batch).item() == pytest.approx(expected, abs=1e-5)
        training.step(model.predict(seen, deterministic=True)[0])
        env.step(act(batch)[0])
        assert env.unwrapped.last_u == pytest.approx(training.unwrapped.last_u, abs=1e-5)


@pytest.mark.parametrize("role", ["policy", "value"])
@pytest.mark.parametrize(
    ("wrap", "wrap_played", "cause"),
    [
        (Smoothed, None, "memory"),
        (Peeking, None, "state"),
        (lambda env: wrappers.FrameStackObservation(env, 2), None, "step of its own"),
        (lambda env: wrappers.DelayObservation(env, 1), None, "memory"),
        (lambda env: Smoothed(doubled(env)), Smoothed, "belongs inside"),
        (normalised, wrappers.NormalizeObservation, "other statistics"),
    ],
)
def test_a_wrapper_that_cannot_be_applied_is_named(wrap, wrap_played, cause, role):
    env = pendulum() if wrap_played is None else wrap_played(pendulum())
    with pytest.raises(NotApplicableError, match=cause):
        StepSwarmAgent(env, **{role: model_of(wrap(pendulum()))})


def test_a_loaded_model_with_other_bounds_is_refused(tmp_path):
    model_of(rescaled(pendulum())).save(tmp_path / "model.zip")
    model = sb3.PPO.load(tmp_path / "model.zip", device="cpu")
    with pytest.raises(NotApplicableError, match="Wrap the env as in training"):
        StepSwarmAgent(pendulum(), policy=model)
    StepSwarmAgent(rescaled(pendulum()), policy=model)
