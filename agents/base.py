"""The interface that every agent has."""

from abc import ABC, abstractmethod
from typing import Any

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.envs.simulators.choice import require_env
from stepswarm.planner import Decision


class Agent(ABC):
    """Chooses actions for one env. Every agent is built as `Agent(env, *, seed=None, ...)`.

    Attributes:
        last_decision: The last action with its evidence, or None before the first.
    """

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

    def close(self) -> None:
        """Release whatever the agent holds. The env stays open."""
        return
