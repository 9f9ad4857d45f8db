"""What the baseline planners have in common: a fixed horizon, and the swarm's account of steps."""

from abc import ABC, abstractmethod

from stepswarm.agents.planning import PlanningAgent
from stepswarm.envs.simulators.base import Env, EnvSimulator, Options, Resample
from stepswarm.envs.simulators.model import Function
from stepswarm.planner import Decision, Root, Settings
from stepswarm.planner.checks import check_integer
from stepswarm.planner.context import MOST_PATIENCE, NO_LIMIT, Context
from stepswarm.planner.decision import any_decision
from stepswarm.planner.sizing import decision_budget, near_horizon

MAX_HORIZON = 4096


class BaselinePlanner(ABC):
    """Keeps the account of a decision, and notices a new episode."""

    def __init__(self, context: Context, horizon: int | None) -> None:
        self.context, self._horizon = context, horizon
        self._elapsed = 0
        self.reset()

    @property
    def spent(self) -> int:
        return self.context.spent

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        context = self.context
        context.open_account(decision_budget(context.settings, context.simulator), spent)
        over = root.steps_left == 0 or context.remaining == 0
        # The count stands still in a twin whose state is set, so only a fall marks a new episode.
        if over or (root.elapsed or 0) < self._elapsed:
            self.reset()
        self._elapsed = root.elapsed or 0
        if over:
            return any_decision(context, root)
        context.check_mask(root)
        horizon = self._horizon or near_horizon(context.budget)
        affordable = max(1, context.remaining // (context.settings.n_walkers or 1))
        return self.search(root, min(horizon, affordable, root.steps_left or NO_LIMIT))

    @abstractmethod
    def search(self, root: Root, horizon: int) -> Decision: ...

    @abstractmethod
    def reset(self) -> None: ...


class BaselineAgent(PlanningAgent):
    """A planner other than the swarm. Each takes these arguments besides its own.

    Args:
        budget: The most simulated steps in one decision. By default, the same as the swarm's.
        horizon: Steps to look ahead. By default, from 32 at a budget of 512 to 56 at 32,768.
        discount: The factor by which a reward shrinks for each step that it lies ahead.
        workers, model, value, sees, resample, tolerance: As for `StepSwarmAgent`.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        budget: int | None = None,
        horizon: int | None = None,
        discount: float = 1.0,
        workers: int | None = None,
        model: Function | None = None,
        value: Function | None = None,
        sees: str = "shown",
        resample: Resample | None = None,
        tolerance: float = 0.0,
    ) -> None:
        if horizon is not None:
            check_integer("horizon", horizon, minimum=1, maximum=MAX_HORIZON)
        self.horizon = horizon
        discount = min(Settings(discount=discount).discount, MOST_PATIENCE)
        options = Options(sees, resample, tolerance)
        super().__init__(env, self._settings(budget, discount), options, seed, workers, model, value)

    def _settings(self, budget: int | None, discount: float) -> Settings:
        return Settings(budget=budget, discount=discount)

    def _context(self, simulator: EnvSimulator, seed: int | None) -> Context:
        return Context(simulator, self.settings, seed)
