"""The floor of every comparison."""

import copy
from typing import Any

import numpy as np

from stepswarm.agents.base import Agent
from stepswarm.envs.inspection.conventions import mask_source, read_mask
from stepswarm.envs.simulators.base import OBSERVATIONS, Env, Info
from stepswarm.planner import Decision
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.checks import check_seed
from stepswarm.planner.vote.voting import action_keys


class RandomAgent(Agent):
    """Plays what the action space samples, within the env's action mask."""

    sees = OBSERVATIONS

    def __init__(self, env: Env, *, seed: int | None = None) -> None:
        super().__init__(env)
        # A copy, so that the generator of the user's space is left alone.
        self._codec = ActionCodec(copy.deepcopy(env.action_space))
        self._seed(seed)

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if not self._codec.describes(self.env.action_space):
            self._codec = ActionCodec(copy.deepcopy(self.env.action_space))
            self._codec.space.seed(int(self._rng.integers(2**31)))
        codec = self._codec
        rows = codec.encode(codec.space.sample())[None]
        if (mask := read_mask(codec, obs, info, mask_source(self.env))) is not None:
            rows = codec.obey(mask[None], rows, self._rng)
        self.last_decision = Decision(codec.decode(rows[0]), {action_keys(rows, codec)[0]: 1}, 0, "none")
        return self.last_decision.action

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None
        if seed is not None:
            self._seed(seed)

    def _seed(self, seed: int | None) -> None:
        # Spawned, because `default_rng(seed)` is the very stream of an env that was reset with `seed`.
        self._rng = np.random.default_rng(check_seed(seed)).spawn(1)[0]
        self._codec.space.seed(int(self._rng.integers(2**31)))
