"""A simulator that is tied to a live environment."""

from abc import abstractmethod
from typing import Any

from stepswarm.envs.simulators.replaying import replay_twice
from stepswarm.envs.simulators.wrappers import Env as Env
from stepswarm.envs.simulators.wrappers import sampling_space
from stepswarm.planner import Root, Simulator
from stepswarm.planner.simulator import Stale

Info = dict[str, Any]


class SimulatorError(RuntimeError):
    """An environment cannot be simulated faithfully. The message gives the cause and the remedy."""


class StaleRoot(Stale, SimulatorError):
    """A simulator has corrected its idea of the state. Capture a new root, and search again."""


class EnvSimulator(Simulator):
    """Reads an env's present state as a root. It never changes the env, nor reads its generator.

    Attributes:
        exact: False if a simulated step can differ from a real one by more than rounding and chance.
    """

    exact: bool = True

    def __init__(self, env: Env) -> None:
        super().__init__(sampling_space(env))
        self.env = env
        self._verified = False

    @classmethod
    def applies(cls, env: Env) -> bool:
        """Whether this simulator is faithful to `env`, with its wrappers and its present options."""
        return True

    @abstractmethod
    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        """The env as it is now. `observation` and `info` are those of its last step or reset."""

    def verify(self, budget: int, observation: Any = None, info: Info | None = None) -> int:
        """Check the simulator at the env's present state if that is due, or raise `SimulatorError`.

        Returns the number of steps simulated, which is at most `budget`.
        """
        if self._verified:
            return 0
        steps, difference = replay_twice(self, self.capture(observation, info), budget)
        if difference is not None and self.exact:
            raise SimulatorError(
                f"the {self.name} simulator does not replay: {difference}. Its states must hold all that a "
                "step changes, and `noise` must be its only source of randomness."
            )
        self.random |= difference is not None
        self._verified = True
        return steps

    def advised(self, action: Any) -> None:
        """Told of each action that the agent returns. The user may yet play another."""
        return

    def use_workers(self, count: int) -> None:
        """Step walkers on `count` cores, where that helps. The results must not depend on it."""
        return

    def close(self) -> None:
        """Release whatever the simulator holds. It stays usable."""
        return
