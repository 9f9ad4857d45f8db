"""The exact optimum, read from an env's table. It is the ceiling of a comparison, and no rival."""

from typing import Any

from stepswarm.agents.base import Agent
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import PRESENT_STATE, Env, Info
from stepswarm.envs.simulators.table_reader import Model, TableReader
from stepswarm.envs.tabular.solvers.solve import LONGEST_HORIZON, optimal_policies
from stepswarm.planner import Decision
from stepswarm.planner.support.arrays import Integers
from stepswarm.planner.support.checks import check_real, check_seed

# Of two equal rewards the sooner one wins. Otherwise the agent could put its goal off for ever.
MOST_PATIENCE = 1 - 1e-9


class ValueIterationAgent(Agent):
    """Plays the best action for the steps that the episode has left; with no time limit, for 10,000.

    Args:
        env: One of our tabular envs, or any with a table `P` like those of Gymnasium's toy text.
        seed: Not used: the agent is deterministic.
        discount: The factor by which a reward shrinks for each step that it lies ahead.
    """

    sees = PRESENT_STATE

    def __init__(self, env: Env, *, seed: int | None = None, discount: float = 1.0) -> None:
        super().__init__(env)
        check_seed(seed)
        self._discount = min(check_real("discount", discount, minimum=0, maximum=1), MOST_PATIENCE)
        self._reader = TableReader(env)
        self._model: Model | None = None
        self._policies: list[Integers] = []
        self._horizon = 0

    def act(self, obs: Any, info: Info | None = None) -> Any:
        state, model = self._reader.state(obs), self._reader.model()
        steps_left = read_stack(self.env).steps_left
        horizon = LONGEST_HORIZON if steps_left is None else max(1, min(steps_left, LONGEST_HORIZON))
        if model is not self._model or horizon > self._horizon:
            self._policies = optimal_policies(*model, horizon, self._discount)
            self._model, self._horizon = model, horizon
        action = int(self._policies[min(horizon, len(self._policies)) - 1][state])
        self.last_decision = Decision(action, {action: 1}, 0, "none")
        return action

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None
