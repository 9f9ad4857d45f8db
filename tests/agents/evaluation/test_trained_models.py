"""Stable-Baselines3's models score here as they do in their own library."""

import json
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from stepswarm.agents import MPPIAgent, RandomAgent, StepSwarmAgent, compare
from stepswarm.scripts.main import main

sb3 = pytest.importorskip("stable_baselines3")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
compare = partial(compare, progress=False)
pytestmark = pytest.mark.slow


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=20)


def own_return(model, vector, seed=0):
    """In the model's own vector env, with its statistics frozen."""
    if (normaliser := model.get_vec_normalize_env()) is not None:
        normaliser.training = normaliser.norm_reward = False
    for env in vector.unwrapped.envs:
        if env.has_wrapper_attr("update_running_mean"):
            env.set_wrapper_attr("update_running_mean", False)
    vector.seed(seed)
    observations, total, dones = vector.reset(), 0, [False]
    while not dones[0]:
        observations, rewards, dones, _ = vector.step(model.predict(observations, deterministic=True)[0])
        total += rewards[0]
    return total


def sensitive(model):
    """An untrained policy hardly acts, and would score alike on any observation."""
    model.policy.action_net.weight.data *= 200
    return model


@pytest.mark.parametrize(
    ("wrap", "wrap_vector"),
    [
        (lambda env: env, vec_env.VecNormalize),
        (lambda env: env, lambda vector: vec_env.VecNormalize(vec_env.VecFrameStack(vector, 3))),
        (
            lambda env: env,
            lambda vector: vec_env.VecFrameStack(vec_env.VecMonitor(vec_env.VecNormalize(vector)), 2),
        ),
        (
            lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 4)),
            lambda vector: vector,
        ),
        (
            lambda env: wrappers.RescaleAction(wrappers.NormalizeObservation(env), -1, 1),
            lambda vector: vector,
        ),
    ],
)
def test_a_model_gets_what_it_was_trained_with(wrap, wrap_vector):
    vector = wrap_vector(vec_env.DummyVecEnv([lambda: wrap(pendulum())] * 2))
    model = sensitive(sb3.PPO("MlpPolicy", vector, seed=0, n_steps=32, n_epochs=1).learn(64))
    found = [returns(model, env) for env in (pendulum, lambda: wrap(pendulum()))] + [
        returns(model, pendulum, jobs=2)
    ]
    assert found == [pytest.approx([own_return(model, vector, seed) for seed in (0, 1)], rel=1e-4)] * 3


def returns(model, env, **options):
    (row,) = compare({"task": env}, {"model": model}, episodes=2, **options).rows()
    assert (row["failures"], row["not_applicable"]) == ([], None)
    return row["returns"]


def test_pictures_are_stacked_as_in_training():
    def screen():
        space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        return wrappers.TransformObservation(
            pendulum(), lambda numbers: np.resize(15 * numbers + 125, space.shape).astype(np.uint8), space
        )

    vector = vec_env.VecFrameStack(vec_env.DummyVecEnv([screen]), 4)
    model = sensitive(sb3.PPO("CnnPolicy", vector, seed=0, n_steps=64))
    assert returns(model, screen)[0] == pytest.approx(own_return(model, vector), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("PPO", "CartPole-v1", {}),
        ("A2C", "Pendulum-v1", {"use_sde": True}),
        ("DQN", "FrozenLake-v1", {"buffer_size": 9}),
        ("SAC", "Pendulum-v1", {"buffer_size": 9}),
        ("TD3", "MountainCarContinuous-v0", {"buffer_size": 9}),
    ],
)
def test_the_command_takes_a_zip(tmp_path, capsys, kind, name, options):
    import torch

    keywords = {"net_arch": [8], "activation_fn": torch.nn.ELU}
    model = getattr(sb3, kind)("MlpPolicy", name, seed=0, policy_kwargs=keywords, **options).learn(1)
    model.save(tmp_path / "my model (1).zip")
    line = ["run", name, "--agent", str(tmp_path / "*.zip"), "--episodes", "2", "--max-steps", "30", "--json"]
    assert main(line) == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["returns"] == returns(model, name, max_steps=30)
    assert main(["run", "Acrobot-v1", *line[2:]]) == 2


def test_a_zip_is_never_unpickled_and_lost_statistics_are_noticed(tmp_path, monkeypatch, capsys):
    path = str(tmp_path / "model.zip")
    sb3.PPO("MlpPolicy", vec_env.VecNormalize(vec_env.DummyVecEnv([pendulum])), n_steps=64).learn(1).save(
        path
    )
    loaded = sb3.PPO.load(path)
    monkeypatch.setattr("cloudpickle.loads", None)
    for row in compare(pendulum, {"loaded": loaded, "file": path}).rows():
        assert "VecNormalize" in row["not_applicable"]
    with zipfile.ZipFile(path, "w") as members:
        members.writestr("data", "[" * 100_000)
    assert main(["run", "Pendulum-v1", "--agent", path]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


class Shelf(gym.Env):
    """Each of six items pays 1. Taking one twice costs 10, and ends the episode."""

    action_space, observation_space = gym.spaces.Discrete(6), gym.spaces.MultiBinary(6)

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(6, dtype=np.int8)
        return self.left.copy(), {}

    def action_masks(self):
        return self.left.astype(bool)

    def step(self, action):
        reward, self.left[action] = 1.0 if self.left[action] else -10.0, 0
        return self.left.copy(), reward, reward < 0 or not self.left.any(), False, {}


def test_masks_pass_both_ways(tmp_path):
    contrib = pytest.importorskip("sb3_contrib")
    (model := contrib.MaskablePPO("MlpPolicy", Shelf(), seed=0)).save(tmp_path / "model.zip")
    assert returns(model, Shelf) == returns(tmp_path / "model.zip", Shelf) == [6, 6]
    for name in ("Acrobot-v1", "FrozenLake-v1", "Taxi-v4"):
        env = gym.make(name)
        mask, observation = np.arange(env.action_space.n) == 1, env.reset(seed=0)[0]
        for agent in (StepSwarmAgent(env, budget=256), MPPIAgent(env, budget=256), RandomAgent(env)):
            assert {agent.predict(observation, action_masks=mask[None])[0] for _ in range(5)} == {1}
