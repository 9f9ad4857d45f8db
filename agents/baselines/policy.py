"""A policy from elsewhere, behind the agent interface."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.base import Agent
from stepswarm.agents.trained import Pipeline, check_spaces, unpack
from stepswarm.envs.inspection.conventions import mask_source, read_mask
from stepswarm.envs.simulators.base import OBSERVATIONS, Env, Info
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.checks import check_flag, check_seed
from stepswarm.planner.support.errors import UserTypeError


class PolicyAgent(Agent):
    """Plays a function of the observation, or an object with Stable-Baselines3's `predict`.

    A model gets its observations through its own `VecNormalize` and `VecFrameStack`, and the env's mask if
    its `predict` takes `action_masks`. A policy's `reset` method is called for each episode.

    Args:
        seed: Not used: any randomness is the policy's own.
        deterministic: Passed on to `predict`.
    """

    sees = OBSERVATIONS

    def __init__(self, env: Env, *, policy: Any, seed: int | None = None, deterministic: bool = True) -> None:
        super().__init__(env)
        check_seed(seed)
        policy, stages = unpack(policy)
        if not (callable(policy) or hasattr(policy, "predict")):
            raise UserTypeError(f"policy must be a function or have a predict method, not {policy!r}")
        self._pipeline = Pipeline(stages, env.observation_space)
        check_spaces(policy, env.action_space, self._pipeline)
        self._policy, self._deterministic = policy, check_flag("deterministic", deterministic)
        self._codec = ActionCodec(env.action_space) if _takes(policy, "predict", "action_masks") else None
        self.training_steps = int(getattr(policy, "num_timesteps", 0))
        self._memory: Any = None
        self._starting = True

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if hasattr(self._policy, "predict"):
            mask = self._codec and read_mask(self._codec, obs, info, mask_source(self.env))
            action, self._memory = self._policy.predict(
                self._pipeline.apply(obs, self._starting),
                state=self._memory,
                episode_start=np.array([self._starting]),
                deterministic=self._deterministic,
                **{} if mask is None else {"action_masks": mask},
            )
            self._starting = False
        else:
            action = self._policy(obs)
        # An array cannot index a toy-text table.
        discrete = isinstance(self.env.action_space, spaces.Discrete) and isinstance(action, np.ndarray)
        return action.item() if discrete else action

    def reset(self, seed: int | None = None) -> None:
        self._memory, self._starting = None, True
        owner = getattr(self._policy, "__self__", self._policy)
        if callable(getattr(owner, "reset", None)) and not hasattr(owner, "step"):
            owner.reset(**{"seed": seed} if _takes(owner, "reset", "seed") else {})


def _takes(owner: Any, method: str, parameter: str) -> bool:
    try:
        return parameter in inspect.signature(getattr(owner, method)).parameters
    except (AttributeError, TypeError, ValueError):
        return False
