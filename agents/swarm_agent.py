"""`StepSwarm` behind the agent interface."""

from typing import Any

import numpy as np

from stepswarm.agents.base import Agent
from stepswarm.envs.simulators.base import Env, Info, StaleRoot
from stepswarm.envs.simulators.choice import simulator_class
from stepswarm.planner import Settings, StepSwarm
from stepswarm.planner.sizing import decision_budget


class StepSwarmAgent(Agent):
    """Plans each action in a private simulator of `env`, which it never changes.

    Args:
        env: The env to play. Its state is read afresh at each `act`.
        seed: Makes the agent's choices repeatable.
        **settings: Any of `Settings`: `budget`, `n_walkers`, `step_epochs`, `root_model`, and so on.
    """

    def __init__(self, env: Env, *, seed: int | None = None, **settings: Any) -> None:
        super().__init__(env)
        self.settings = Settings._from_keywords(settings)
        self._build(seed)

    def _build(self, seed: int | None) -> None:
        self._simulator = simulator_class(self.env)(self.env)
        self._planner = StepSwarm(self._simulator, self.settings, seed=seed)
        self._next_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if simulator_class(self.env) is not type(self._simulator):
            # An option has been changed, so that another simulator is now the faithful one.
            self.reset(self._next_seed)
        budget = decision_budget(self.settings, self._simulator)
        spent = self._simulator.verify(min(budget // 4, budget - self.settings.least_budget), info)
        while True:
            try:
                self.last_decision = self._planner.decide(self._simulator.capture(obs, info), spent=spent)
                return self.last_decision.action
            except StaleRoot as stale:
                spent = self._planner.spent + stale.steps
                self._planner.reset()

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None
        if seed is None:
            self._planner.reset()
        else:
            self._simulator.close()
            self._build(seed)

    def close(self) -> None:
        self._simulator.close()
