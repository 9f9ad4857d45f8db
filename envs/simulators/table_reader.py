"""Following a live env through its table, for the agents and yardsticks that solve it exactly."""

from typing import Any, NamedTuple

from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.choice import simulator_class
from stepswarm.envs.simulators.families.tables import TableSimulator
from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.from_env import require_table
from stepswarm.envs.tabular.table import Table, copy_toy_text, from_toy_text
from stepswarm.planner.support.arrays import Flags
from stepswarm.planner.support.errors import UserValueError


class Model(NamedTuple):
    """A table, and the actions (states, actions) that are allowed; or None if all are."""

    table: Table
    masks: Flags | None


class TableReader:
    """Reads a live env's table and state. Raises `NotApplicableError` if no table describes the env."""

    def __init__(self, env: Env) -> None:
        kind = simulator_class(env)
        self._env = env
        self._simulator = kind(env) if issubclass(kind, TableSimulator) else None
        self._outcomes: Any = None
        if self._simulator is None:
            require_table(env)
        self._model = self._read()

    def state(self, observation: Any) -> int:
        if self._simulator is not None:
            return int(self._simulator.capture().state[0])
        read_stack(self._env).require_reset()
        if observation not in self._env.observation_space:
            raise UserValueError(f"the observation {observation!r} is not in {self._env.observation_space}")
        return int(observation)

    def model(self) -> Model:
        """The table as of the last call to `state`: the same object for as long as it is unchanged."""
        if (latest := self._read()).table is not self._model.table:
            self._model = latest
        return self._model

    def _read(self) -> Model:
        if self._simulator is not None:
            return Model(self._simulator.table, self._simulator.masks)
        base: Any = self._env.unwrapped
        if isinstance(base, TabularEnv):
            return Model(base.table, base.table.masks)
        if self._outcomes == base.P:
            return self._model
        self._outcomes = copy_toy_text(base.P)
        table = from_toy_text(base.P, int(base.observation_space.n), int(base.action_space.n))
        return Model(table, table.masks)
