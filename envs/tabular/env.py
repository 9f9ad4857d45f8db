"""`stepswarm/Tabular-v0`: any finite MDP, given as arrays."""

from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inputs import as_numbers, check_render_mode
from stepswarm.envs.tabular.table import TOLERANCE, from_arrays
from stepswarm.planner.arrays import Floats
from stepswarm.planner.checks import check_flag, check_integer


class TabularEnv(gym.Env[Any, Any]):
    """A finite MDP.

    Args:
        transitions: (states, actions, states) the probability of each next state.
        rewards: (states,) paid on entering a state; or (states, actions); or (states, actions, states).
        initial_state: A state, or (states,) probabilities.
        terminal_states: States that end the episode when entered, as numbers or as Booleans.
        terminate_on_reward: Also end it at the first reward that is not zero.
        one_hot: Observe a float32 vector with a single 1, in place of the state's number.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        initial_state: Any = 0,
        *,
        terminal_states: Any = None,
        terminate_on_reward: bool = False,
        one_hot: bool = False,
        render_mode: str | None = None,
    ) -> None:
        ends_on_reward = check_flag("terminate_on_reward", terminate_on_reward)
        self.table = from_arrays(transitions, rewards, terminal_states, ends_on_reward)
        n_states = self.table.n_states
        self.initial_distribution = _start_distribution(initial_state, n_states)
        self._one_hot = check_flag("one_hot", one_hot)
        self.render_mode = check_render_mode(render_mode)
        self.action_space = gym.spaces.Discrete(self.table.n_actions)
        self.observation_space = (
            gym.spaces.Box(0, 1, (n_states,)) if one_hot else gym.spaces.Discrete(n_states)
        )
        self.state: int | None = None
        self.last_action: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.table.n_states, p=self.initial_distribution))
        self.last_action = None
        return self._observe(self.state), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        self.last_action = int(action)
        self.state, reward, ended = self.table.sample(self.state, self.last_action, self.np_random.random())
        return self._observe(self.state), reward, ended, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        # A window of states keeps the line short in a large MDP.
        first = max(0, (self.state or 0) - 10)
        shown = range(first, min(first + 21, self.table.n_states))
        return " ".join(f"[{state}]" if state == self.state else str(state) for state in shown) + "\n"

    def _observe(self, state: int) -> Any:
        return np.eye(1, self.table.n_states, state, dtype=np.float32)[0] if self._one_hot else state


def _start_distribution(initial_state: Any, n_states: int) -> Floats:
    if np.ndim(initial_state) == 0:
        start = check_integer("initial_state", initial_state, minimum=0, maximum=n_states - 1)
        return np.eye(1, n_states, start).ravel()
    shares = as_numbers("initial_state", initial_state)
    if shares.shape != (n_states,) or shares.min() < 0 or abs(shares.sum() - 1) > TOLERANCE:
        raise ValueError(f"initial_state must be a state, or {n_states} probabilities that sum to 1")
    return shares / float(shares.sum())
