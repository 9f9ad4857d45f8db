"""What all agents that plan have in common: a private simulator, checked, and a budget."""

from abc import abstractmethod
from typing import Any, Protocol

import numpy as np

from stepswarm.agents.base import Agent
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info, StaleRoot
from stepswarm.envs.simulators.choice import make_simulator, simulator_class
from stepswarm.envs.simulators.model import Function, ModelSimulator
from stepswarm.planner import Decision, Root, Settings
from stepswarm.planner.checks import check_integer, check_seed
from stepswarm.planner.sizing import decision_budget

MAX_WORKERS = 256


class Planner(Protocol):
    """Chooses actions at roots, as `StepSwarm` does."""

    @property
    def spent(self) -> int: ...

    def decide(self, root: Root, *, spent: int = 0) -> Decision: ...

    def reset(self) -> None: ...


class PlanningAgent(Agent):
    """Gives a planner the env's present state at each `act`. `StepSwarmAgent` explains the arguments."""

    def __init__(
        self,
        env: Env,
        settings: Settings,
        seed: int | None,
        workers: int | None,
        model: Function | None,
        value: Function | None = None,
        policy: Function | None = None,
    ) -> None:
        super().__init__(env)
        if model is None and (value is not None or policy is not None):
            raise ValueError("value and policy need model: they are called on the model's observations")
        if workers is not None:
            check_integer("workers", workers, minimum=1, maximum=MAX_WORKERS)
        self.settings, self._workers = settings, workers
        self._functions = None if model is None else (model, value, policy)
        self._build(seed)

    @abstractmethod
    def _make_planner(self, simulator: EnvSimulator, seed: int | None) -> Planner: ...

    def _build(self, seed: int | None) -> None:
        self._next_seed = int(np.random.SeedSequence(check_seed(seed)).generate_state(1)[0])
        self._simulator = (
            make_simulator(self.env)
            if self._functions is None
            else ModelSimulator(self.env, *self._functions)
        )
        if self._workers is not None:
            self._simulator.use_workers(self._workers)
        self._planner = self._make_planner(self._simulator, seed)

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if self._functions is None and simulator_class(self.env) is not type(self._simulator):
            # An option has been changed, so that another simulator is now the faithful one.
            self.reset(self._next_seed)
        simulator = self._simulator
        budget = decision_budget(self.settings, simulator)
        spent = simulator.verify(min(budget // 4, budget - self.settings.least_budget), obs, info)
        while True:
            try:
                self.last_decision = self._planner.decide(simulator.capture(obs, info), spent=spent)
            except StaleRoot as stale:
                spent = self._planner.spent + stale.steps
                self._planner.reset()
            else:
                simulator.advised(self.last_decision.action)
                return self.last_decision.action

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None
        if seed is None:
            self._planner.reset()
        else:
            self._simulator.close()
            self._build(seed)

    def close(self) -> None:
        self._simulator.close()
