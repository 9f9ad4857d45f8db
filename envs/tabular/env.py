"""`stepswarm/Tabular-v0`: any finite MDP."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inputs import check_render_mode
from stepswarm.envs.tabular.formats.from_arrays import index_of
from stepswarm.envs.tabular.mdp import MDP, ToyTextView, encode_one_hot
from stepswarm.envs.tabular.table import Table
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_flag
from stepswarm.planner.support.errors import UserTypeError, UserValueError


class TabularEnv(gym.Env[Any, Any]):
    """Plays an `MDP`. If some state lacks an action, `info` has an `action_mask`.

    Args:
        transitions, rewards, **options: `MDP`'s arguments.
        mdp: In their place, an `MDP` or the path of its file.
        initial_state: A state, or (states,) probabilities. By default the MDP's own, or state 0.
        one_hot: Observe a float32 vector with a single 1, in place of the state's number.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        transitions: Any = None,
        rewards: Any = None,
        initial_state: Any = None,
        *,
        mdp: MDP | str | os.PathLike[str] | None = None,
        one_hot: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if (transitions is None, rewards is None) != (mdp is not None,) * 2:
            raise UserTypeError("give transitions and rewards, or else mdp: an MDP, or the path of its file")
        if mdp is None:
            self.mdp = MDP(transitions, rewards, 0 if initial_state is None else initial_state, **options)
        elif isinstance(mdp, MDP) and options:
            raise UserTypeError(f"{next(iter(options))} is not an option for an MDP that is already built")
        else:
            given = mdp if isinstance(mdp, MDP) else MDP.load(mdp, **options)
            self.mdp = given if initial_state is None else given.with_start(initial_state)
        self._one_hot = check_flag("one_hot", one_hot)
        self.render_mode = check_render_mode(render_mode, self.metadata["render_modes"])
        self.action_space = gym.spaces.Discrete(self.mdp.n_actions)
        n_states = self.mdp.n_states
        self.observation_space = (
            gym.spaces.Box(0, 1, (n_states,)) if one_hot else gym.spaces.Discrete(n_states)
        )
        self.state: int | None = None
        self.last_action: int | None = None

    @property
    def table(self) -> Table:
        return self.mdp._table

    @property
    def initial_distribution(self) -> Floats:
        return self.mdp.initial_distribution

    @property
    def P(self) -> ToyTextView:
        return self.mdp.P

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options={"state": ...}` chooses the start."""
        super().reset(seed=seed)
        drawn = int(self.mdp._draw_starts(self.np_random.random(1))[0])
        self.state = index_of("state", (options or {}).get("state", drawn), self.mdp.states)
        self.last_action = None
        return self._report(self.state)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gym.error.ResetNeeded("call env.reset() before env.step()")
        if not self.action_space.contains(action):
            raise UserValueError(f"action {action!r} is not in {self.action_space}")
        self.last_action = int(action)
        self.state, reward, ended = self.table.sample(self.state, self.last_action, self.np_random.random())
        observation, info = self._report(self.state)
        return observation, reward, ended, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        # A window of states keeps the line short in a large MDP.
        first = max(0, (self.state or 0) - 10)
        shown = enumerate(self.mdp.states[first : first + 21], start=first)
        return " ".join(f"[{name}]" if state == self.state else str(name) for state, name in shown) + "\n"

    def _report(self, state: int) -> tuple[Any, dict[str, Any]]:
        masks = self.table.masks
        observation = encode_one_hot(np.full(1, state), self.mdp.n_states)[0] if self._one_hot else state
        return observation, {} if masks is None else {"action_mask": masks[state].astype(np.int8)}
