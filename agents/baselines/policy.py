"""A policy from elsewhere, behind the agent interface."""

from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.base import Agent
from stepswarm.envs.simulators.base import OBSERVATIONS, Env, Info
from stepswarm.planner.checks import NotApplicableError, check_flag, check_seed


class PolicyAgent(Agent):
    """Plays a function of the observation, or an object with Stable-Baselines3's `predict`.

    Args:
        seed: Not used: any randomness is the policy's own.
        deterministic: Passed on to `predict`.
    """

    sees = OBSERVATIONS

    def __init__(self, env: Env, *, policy: Any, seed: int | None = None, deterministic: bool = True) -> None:
        super().__init__(env)
        check_seed(seed)
        if not (callable(policy) or hasattr(policy, "predict")):
            raise TypeError(f"policy must be a function or have a predict method, not {policy!r}")
        for name in ("action_space", "observation_space"):
            own, needed = getattr(policy, name, None), getattr(env, name)
            if isinstance(own, spaces.Space) and _outline(own) != _outline(needed):
                raise NotApplicableError(f"the policy's {name} is {own}, but the env's is {needed}")
        self._policy, self._deterministic = policy, check_flag("deterministic", deterministic)
        self.training_steps = int(getattr(policy, "num_timesteps", 0))
        self._memory: Any = None
        self._starting = True

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if hasattr(self._policy, "predict"):
            action, self._memory = self._policy.predict(
                obs,
                state=self._memory,
                episode_start=np.array([self._starting]),
                deterministic=self._deterministic,
            )
            self._starting = False
        else:
            action = self._policy(obs)
        # An array cannot index a toy-text table.
        discrete = isinstance(self.env.action_space, spaces.Discrete) and isinstance(action, np.ndarray)
        return action.item() if discrete else action

    def reset(self, seed: int | None = None) -> None:
        self._memory, self._starting = None, True


def _outline(space: spaces.Space[Any]) -> Any:
    """What must agree for a policy to run. Stable-Baselines3 keeps an image's axes in its own order."""
    if isinstance(space, spaces.Box):
        return sorted(space.shape)
    return list(space) if isinstance(space, spaces.Dict) else space
