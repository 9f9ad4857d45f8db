"""What the agents that train have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np

from stepswarm.agents.base import Agent
from stepswarm.envs.inspection.conventions import mask_source, read_mask, step_env
from stepswarm.envs.simulators.base import OBSERVATIONS, Env, Info, SimulatorError
from stepswarm.envs.simulators.copy.process import PROCESS
from stepswarm.envs.simulators.private import with_private_copy
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags
from stepswarm.planner.support.checks import check_integer, check_seed
from stepswarm.planner.support.errors import UserValueError

MAX_TRAINING_STEPS = 10**8
LONGEST_EPISODE = 1000  # For an env with no time limit.


class LearningAgent(Agent):
    """Trains once, on a private copy of the env, in a child process."""

    sees = OBSERVATIONS

    def __init__(self, env: Env, seed: int | None, training_steps: int) -> None:
        super().__init__(env)
        self.training_steps = check_integer(
            "training_steps", training_steps, minimum=1, maximum=MAX_TRAINING_STEPS
        )
        self._rng = np.random.default_rng(check_seed(seed)).spawn(1)[0]
        self._trained = False
        self._codec = ActionCodec(env.action_space)
        self._masked: tuple[Env, Any] = env, mask_source(env)

    @abstractmethod
    def _train(self, env: Env) -> None:
        """Learn from `training_steps` of `env`."""

    def train(self) -> None:
        """Train, unless that has been done. The first `act` calls this."""
        if not self._codec.describes(self.env.action_space):
            raise UserValueError(
                f"the env's action space is now {self.env.action_space}: build the agent after reset()"
            )
        if not self._trained:
            own = {name: value for name, value in vars(self).items() if name != "_masked"}
            vars(self).update(with_private_copy(self.env, _trained, type(self), own, _generators_of(own)))
            self._trained = True

    def _mask(self, env: Env, observation: Any, info: Info | None) -> Flags | None:
        """(choices,) what is allowed in the present state of `env`, the real one or the copy; or None."""
        if env is not self._masked[0]:
            self._masked = env, mask_source(env)
        return read_mask(self._codec, observation, info, self._masked[1])


def _generators_of(attributes: dict[str, Any]) -> dict[str, Any]:
    """By name, the states of an agent's generators. A child process is sent no generator's own."""
    return {
        name: value.bit_generator.state
        for name, value in attributes.items()
        if isinstance(value, np.random.Generator)
    }


def _trained(
    env: Env, kind: type[LearningAgent], attributes: dict[str, Any], states: dict[str, Any]
) -> dict[str, Any]:
    """The attributes of an agent after its training on `env`."""
    agent = object.__new__(kind)
    vars(agent).update(attributes, _masked=(None, None))
    for name, state in states.items():
        attributes[name].bit_generator.state = state
    agent._train(env)
    return {name: value for name, value in vars(agent).items() if name not in ("_masked", "last_decision")}


def step_copy(env: Env, action: Any) -> Any:
    PROCESS.note_progress()
    try:
        return step_env(env, action)
    except Exception as error:
        raise SimulatorError(f"a copy of the env failed in training, with {error!r}") from error
