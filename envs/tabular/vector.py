"""Many episodes of one tabular env, stepped as arrays. `gym.make_vec` makes these."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.formats.from_arrays import index_of
from stepswarm.envs.tabular.maze import FourRoomsEnv, MazeEnv
from stepswarm.envs.tabular.mdp import encode_one_hot
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError

MAX_ENVS = 2**24


class TabularVectorEnv(VectorEnv[Any, Any, Any]):
    """An episode that ends is reset by the next step, whose action it ignores. All share one generator."""

    env_class: type[TabularEnv] = TabularEnv
    metadata = TabularEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None, **options: Any) -> None:
        self.num_envs = check_integer("num_envs", num_envs, minimum=1, maximum=MAX_ENVS)
        limited = max_episode_steps not in (None, -1)
        self._limit = check_integer("max_episode_steps", max_episode_steps, minimum=1) if limited else np.inf
        self._single = single = self.env_class(**options)
        self.mdp = single.mdp
        self.render_mode = single.render_mode
        self.single_action_space = single.action_space
        self.single_observation_space = single.observation_space
        self.action_space = batch_space(single.action_space, num_envs)
        self.observation_space = batch_space(single.observation_space, num_envs)
        self._states, self._ages = np.zeros((2, num_envs), dtype=np.int64)
        self._over = np.zeros(num_envs, dtype=np.bool_)
        self._has_reset = False

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options` may have a `state` to start in, and a `reset_mask` (envs,) of those to reset."""
        if isinstance(seed, (list, tuple)):
            given = [each for each in seed if each is not None]
            seed = int(np.random.SeedSequence(given).generate_state(1)[0]) if given else None
        super().reset(seed=seed)
        options = options or {}
        chosen = np.asarray(options.get("reset_mask", np.ones(self.num_envs)), dtype=np.bool_)
        if chosen.shape != (self.num_envs,):
            raise UserValueError(f"reset_mask must have shape ({self.num_envs},), not {chosen.shape}")
        self._restart(chosen)
        if "state" in options:
            self._states[chosen] = index_of("state", options["state"], self.mdp.states)
        self._over[chosen] = False
        self._has_reset = True
        return self._report()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._has_reset:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        moves = np.asarray(actions)
        n_actions = self.mdp.n_actions
        whole = moves.shape == (self.num_envs,) and moves.dtype.kind in "iu"
        if not (whole and moves.min() >= 0 and moves.max() < n_actions):
            raise UserValueError(
                f"actions must be {self.num_envs} whole numbers below {n_actions}, not {actions!r}"
            )
        draws = self.np_random.random(self.num_envs)
        self._states, rewards, ended = self._single.table.sample_many(
            self._states, moves.astype(np.int64), draws
        )
        self._ages += 1
        self._restart(self._over)
        rewards[self._over] = 0.0
        ended[self._over] = False
        truncated = self._ages >= self._limit
        self._over = ended | truncated
        observations, info = self._report()
        return observations, rewards, ended, truncated, info

    def render(self) -> Any:
        frames = []
        for state in self._states.tolist():
            self._single.state = state
            frames.append(self._single.render())
        return tuple(frames)

    def _restart(self, chosen: Any) -> None:
        self._states[chosen] = self.mdp._draw_starts(self.np_random.random(chosen.sum()))
        self._ages[chosen] = 0

    def _report(self) -> tuple[Any, dict[str, Any]]:
        states = self._states
        masks = self._single.table.masks
        observations = encode_one_hot(states, self.mdp.n_states) if self._single._one_hot else states.copy()
        if masks is None:
            return observations, {}
        everyone = np.ones(self.num_envs, dtype=np.bool_)
        return observations, {"action_mask": masks[states].astype(np.int8), "_action_mask": everyone}


class MazeVectorEnv(TabularVectorEnv):
    env_class: type[TabularEnv] = MazeEnv
    metadata = TabularVectorEnv.metadata | MazeEnv.metadata


class FourRoomsVectorEnv(MazeVectorEnv):
    env_class = FourRoomsEnv
