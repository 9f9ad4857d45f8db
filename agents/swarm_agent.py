"""`StepSwarm` behind the agent interface."""

from typing import Any

from stepswarm.agents.planning import PlanningAgent
from stepswarm.envs.simulators.advice import Function
from stepswarm.envs.simulators.base import Env, EnvSimulator, Options, Resample
from stepswarm.planner import Settings, StepSwarm


class StepSwarmAgent(PlanningAgent):
    """Plans each action in a private simulator of `env`, which it never changes.

    Args:
        env: The env to play. Its state is read afresh at each `act`.
        seed: Makes the agent's choices repeatable.
        workers: Cores to use: processes for a copied env, and threads otherwise. It changes no result.
        model: (observations, actions) -> (next observations, rewards[, terminated]), for a batch, in NumPy
            or PyTorch. The agent then plans from the observation, and never copies `env`.
        value: observation -> the return expected from there on. It is the search's terminal value.
        policy: observation -> action. The agent plays no worse than it, beyond sampling error. Both take one
            observation or a batch, and may be PyTorch modules. A Stable-Baselines3 model gives both.
        tensors: Call those three with PyTorch tensors. A `torch.nn.Module` always gets them.
        sees: "shown" keeps from the planner what `reset` drew and has not shown, and the rest of a recorded
            series. "state" grants it the env's whole state.
        resample: `(env, rng)` rewrites what is hidden in a private copy of the env, for a group of walkers.
        tolerance: For an env that can be restored only nearly, the difference to accept in any number, both
            relative and absolute. The simulator then counts as approximate.
        simulator: "auto" compiles the env's step if it can, and else steps a copy. "copy" forces the copy,
            and "compiled" raises `SimulatorError` rather than use it.
        **settings: Any of `Settings`: `budget`, `n_walkers`, `step_epochs`, `root_model`, and so on.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        workers: int | None = None,
        model: Function | None = None,
        value: Any = None,
        policy: Any = None,
        tensors: bool = False,
        sees: str = "shown",
        resample: Resample | None = None,
        tolerance: float = 0.0,
        simulator: str = "auto",
        **settings: Any,
    ) -> None:
        options = Options(sees, resample, tolerance, tensors, simulator)
        super().__init__(env, Settings._from_keywords(settings), options, seed, workers, model, value, policy)

    def _make_planner(self, simulator: EnvSimulator, seed: int | None) -> StepSwarm:
        return StepSwarm(simulator, self.settings, seed=seed)
