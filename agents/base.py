"""The interface that every agent has."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from stepswarm.envs.inspection.conventions import MASK, require_env
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner import Decision
from stepswarm.planner.support.errors import UserValueError

UNSTATED = "not stated"  # What a user's agent sees. It holds the env, so it may read anything.


class Agent(ABC):
    """Chooses actions for one env. Every agent is built as `Agent(env, *, seed=None, ...)`.

    Attributes:
        last_decision: The last action with its evidence, or None before the first.
        training_steps, training_seconds: What it spends on learning before it plays.
        sees: What it decides from: "observations", the env's "present state", or its "secrets too".
    """

    training_steps: int = 0
    training_seconds: float = 0.0
    sees: str = UNSTATED

    def __init__(self, env: Env) -> None:
        require_env(env)
        self.env = env
        self.last_decision: Decision | None = None

    @abstractmethod
    def act(self, obs: Any, info: Info | None = None) -> Any:
        """The action to play now. `obs` and `info` are those of the env's last step or reset."""

    @abstractmethod
    def reset(self, seed: int | None = None) -> None:
        """Forget the episode. With a `seed`, behave from here on as a new agent with that seed would."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """`act` as Stable-Baselines3 calls it, for one observation or for a batch of one.

        A vector env must wrap the agent's own env, in this process. `deterministic` has no effect.
        `action_masks` is as sb3-contrib gives it: a flag for each choice.
        """
        if episode_start is not None and np.any(episode_start):
            self.reset()
        info = None if action_masks is None else {MASK: np.ravel(action_masks)}
        if (count := batch_size(self.env.observation_space, observation)) is None:
            return self.act(observation, info), None
        if count != 1:
            raise UserValueError(f"an agent plays one env, but predict() was given {count} observations")
        action = self.act(next(iterate(batch_space(self.env.observation_space, 1), observation)), info)
        batch: Any = create_empty_array(self.env.action_space)
        return concatenate(self.env.action_space, [action], batch), None

    def close(self) -> None:
        """Release whatever the agent holds. The env stays open."""
        return


def batch_size(space: spaces.Space[Any], observation: Any) -> int | None:
    """How many of `space` are in `observation`; or None, if it is a single one."""
    while isinstance(space, (spaces.Dict, spaces.Tuple)):
        key: Any = next(iter(space)) if isinstance(space, spaces.Dict) else 0
        space, observation = space[key], observation[key]
    return None if space.shape is None or np.ndim(observation) <= len(space.shape) else len(observation)
