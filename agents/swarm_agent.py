"""`StepSwarm` behind the agent interface."""

from collections.abc import Mapping
from typing import Any

from stepswarm.agents.planning import PlanningAgent, Plant
from stepswarm.agents.twin import Sync
from stepswarm.envs.simulators.advice import Function
from stepswarm.envs.simulators.base import Env, Options, Resample
from stepswarm.planner import Settings, Simulator, StepSwarm


class StepSwarmAgent(PlanningAgent):
    """Plans each action in a private simulator of `env`, which it never changes.

    Args:
        env: The env to play. Its state is read afresh at each `act`.
        seed: Makes the agent's choices repeatable.
        workers: Cores to use: processes for a copied env, and threads otherwise. It changes no result.
        model: (observations, actions) -> (next observations, rewards[, terminated[, costs]]), for a batch, in
            NumPy or PyTorch. The agent then plans from the observation, and never copies `env`.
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
        constraints: SciPy's `LinearConstraint`, `NonlinearConstraint` or `Bounds` on an action's numbers, a
            list of them, or a function of the observation that returns those. No other action is tried.
        cost_limit: The most that an episode's `info["cost"]` may add up to, on average.
        risk: The most that the chance may be of an episode with any cost, or with a bad ending.
        sync: `(env, obs)` sets `env` from a measurement. `env` is then a twin of the plant, and the
            agent's own: the agent resets it, and has it take each action that the plant takes.
        adapt: With `sync`: attributes of the twin, with their bounds, to fit to the plant while playing.
        **settings: Any of `Settings`: `budget`, `horizon`, `n_walkers`, `step_epochs`, and so on.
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
        constraints: Any = None,
        cost_limit: float | None = None,
        risk: float | None = None,
        sync: Sync | None = None,
        adapt: Mapping[str, tuple[float, float]] | None = None,
        **settings: Any,
    ) -> None:
        options = Options(sees, resample, tolerance, tensors, simulator)
        plant = Plant(constraints, cost_limit, risk, sync, adapt)
        super().__init__(
            env, Settings._from_keywords(settings), options, plant, seed, workers, model, value, policy
        )

    def _make_planner(self, simulator: Simulator, seed: int | None) -> StepSwarm:
        return StepSwarm(simulator, self.settings, seed=seed)
