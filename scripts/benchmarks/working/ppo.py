"""The rival: Stable-Baselines3's PPO, normalised, and masked where needed. It needs sb3-contrib."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.rivals import import_peer
from stepswarm.scripts.benchmarks.working.problems import Problem
from stepswarm.scripts.benchmarks.working.stocks import Rule

N_ENVS = 16
# Each is given all the time, and the best one counts. `frames` stacks observations, as a memory.
SETTINGS: tuple[dict[str, Any], ...] = (
    {"frames": 1, "gamma": 0.99, "gae_lambda": 0.95, "learning_rate": 1e-3, "ent_coef": 0.0},
    {"frames": 1, "gamma": 1.0, "gae_lambda": 0.98, "learning_rate": 1e-3, "ent_coef": 0.01},
    {"frames": 4, "gamma": 0.95, "gae_lambda": 0.9, "learning_rate": 2e-3, "ent_coef": 0.01},
)


def _wrapped(env: Env, frames: int) -> Env:
    """With flat observations, and any Box of actions scaled to run from -1 to 1."""
    if isinstance(env.action_space, gym.spaces.Box):
        ones = np.ones(env.action_space.shape, np.float32)
        env = gym.wrappers.RescaleAction(env, -ones, ones)
    stacked: Env = gym.wrappers.FrameStackObservation(gym.wrappers.FlattenObservation(env), frames)
    return gym.wrappers.FlattenObservation(stacked)


def train(problem: Problem, seconds: float, frames: int, **settings: Any) -> Callable[[Env], Rule]:
    """A rule that was trained for so many CPU `seconds`. The learning rate falls to 0 over them."""
    import_peer("torch").set_num_threads(1)
    vectors = import_peer("stable_baselines3.common.vec_env")
    is_masked = hasattr(problem.make().unwrapped, "action_masks")
    kind = import_peer("sb3_contrib").MaskablePPO if is_masked else import_peer("stable_baselines3").PPO
    settings["gamma"] = min(settings["gamma"], problem.discount)
    envs = vectors.DummyVecEnv([lambda: _wrapped(problem.make(), frames)] * N_ENVS)
    envs = vectors.VecNormalize(envs, gamma=settings["gamma"])
    rate = settings.pop("learning_rate")
    deadline = time.process_time() + seconds

    def falling_rate(_: float) -> float:
        return float(rate * max(0, deadline - time.process_time()) / seconds)

    model = kind(
        "MlpPolicy", envs, falling_rate, n_steps=128, batch_size=256, n_epochs=5, seed=2**20, **settings
    )
    model.learn(2**40, callback=lambda *_: time.process_time() < deadline)

    def make_rule(env: Env) -> Rule:
        history = deque[np.ndarray](maxlen=frames)
        space = env.action_space

        def rule(seen: Any) -> Any:
            flat = np.asarray(gym.spaces.flatten(env.observation_space, seen))
            history.extend([flat] * (1 if history else frames))
            masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if is_masked else {}
            action = model.predict(envs.normalize_obs(np.concatenate(history)), deterministic=True, **masks)[
                0
            ]
            if isinstance(space, gym.spaces.Box):
                return space.low + (space.high - space.low) * (action + 1) / 2
            return action[()]

        return rule

    return make_rule
