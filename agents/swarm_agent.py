"""`StepSwarm` behind the agent interface."""

from typing import Any

from stepswarm.agents.planning import PlanningAgent
from stepswarm.envs.simulators.base import Env, EnvSimulator
from stepswarm.envs.simulators.model import Function
from stepswarm.planner import Settings, StepSwarm


class StepSwarmAgent(PlanningAgent):
    """Plans each action in a private simulator of `env`, which it never changes.

    Args:
        env: The env to play. Its state is read afresh at each `act`.
        seed: Makes the agent's choices repeatable.
        workers: Cores to use: processes for a copied env, and threads otherwise. It changes no result.
        model: (observations, actions) -> (next observations, rewards[, terminated]), for a batch, in NumPy
            or PyTorch. The agent then plans from the observation, and never copies `env`.
        value: observations -> the return expected from there on. It scores the horizon's end.
        policy: observations -> actions worth trying. It and `value` need `model`.
        **settings: Any of `Settings`: `budget`, `n_walkers`, `step_epochs`, `root_model`, and so on.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        workers: int | None = None,
        model: Function | None = None,
        value: Function | None = None,
        policy: Function | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(env, Settings._from_keywords(settings), seed, workers, model, value, policy)

    def _make_planner(self, simulator: EnvSimulator, seed: int | None) -> StepSwarm:
        return StepSwarm(simulator, self.settings, seed=seed)
