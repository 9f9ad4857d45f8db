"""What the baseline planners have in common: a horizon, and the swarm's account of steps."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stepswarm.agents.planning import CostLimit, PlanningAgent, Plant
from stepswarm.agents.twin import Sync
from stepswarm.envs.simulators.advice import Function
from stepswarm.envs.simulators.base import Env, Options, Resample
from stepswarm.planner import Decision, Root, Settings, Simulator
from stepswarm.planner.decision import any_decision
from stepswarm.planner.settings.settings import MAX_DISCOUNT
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.toolkit import NO_LIMIT, ActionScale, Context, draw_plans, replay, score

MAX_HORIZON = 4096
# Where every step is rewarded, a long horizon only adds noise. A goal that pays at the end needs one.
SHORT_HORIZON, LONG_HORIZON = 24, 128
FEWEST_ROLLOUTS = 16  # That a decision must afford at the long horizon, or else that is shortened.
SURVEY_EVERY, SURVEY_SHARE = 16, 0.5


class BaselinePlanner(ABC):
    """Sets a decision's budget, and notices a new episode."""

    _is_long: bool

    def __init__(self, context: Context, horizon: int | None) -> None:
        self.context, self._horizon = context, horizon
        self._elapsed = 0
        self.reset()

    @property
    def spent(self) -> int:
        return self.context.spent

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        context = self.context
        context.set_budget(decision_budget(context.settings, context.simulator), spent)
        root = root.within(self._horizon)
        over = root.steps_left == 0 or context.remaining == 0
        # The count stands still in a twin whose state is set, so only a fall marks a new episode.
        if over or (root.elapsed or 0) < self._elapsed:
            self.reset()
        self._elapsed = root.elapsed or 0
        if over:
            return any_decision(context, root)
        context.check_mask(root)
        if context.settings.n_walkers is None:  # Sizes that the user gave are all that is spent.
            self._scale.adapt(root)
        horizon = self._horizon or self._choose_horizon(root)
        affordable = max(1, context.remaining // (context.settings.n_walkers or 1))
        decision = self.search(root, min(horizon, affordable, root.steps_left or NO_LIMIT))
        self._scale.note(context.codec.encode(decision.action)[None])
        return decision

    def _choose_horizon(self, root: Root) -> int:
        """The short one, until random rollouts show that only the long one sees what matters."""
        context = self.context
        short = min(SHORT_HORIZON, math.isqrt(2 * context.budget))
        long = min(LONG_HORIZON, context.budget // FEWEST_ROLLOUTS, root.steps_left or NO_LIMIT)
        count = int(SURVEY_SHARE * (context.remaining - context.settings.least_budget)) // max(1, long)
        is_due = not self._is_long and self._n_decisions % SURVEY_EVERY == 0
        self._n_decisions += 1
        if is_due and long > short and count > 1:
            plans = draw_plans(context, long, count)
            if root.mask is not None:
                plans[0] = context.codec.obey(np.tile(root.mask, (count, 1)), plans[0], context.rng)
            rewards, steps = replay(context, root, plans, 1, shared=False)
            near, best = rewards[:short, 0].sum(axis=0), steps[0, score(context, rewards, steps)[0].argmax()]
            is_flat = np.ptp(near) == 0
            self._is_long = bool(is_flat or (short < best < long and (steps == long).mean() > 0.5))
        return max(short, long) if self._is_long else short

    @abstractmethod
    def search(self, root: Root, horizon: int) -> Decision: ...

    def reset(self) -> None:
        self._n_decisions, self._is_long, self._scale = 0, False, ActionScale(self.context)


class BaselineAgent(PlanningAgent):
    """A planner other than the swarm. Each takes these arguments besides its own.

    Args:
        budget: The most simulated steps in one decision. By default, the same as the swarm's.
        horizon: Steps to look ahead, which nothing passes. By default 24; or up to 128, once random rollouts
            show that rewards are flat nearby, or that a distant ending pays best.
        discount: The factor by which a reward shrinks for each step that it lies ahead.
        workers, model, value and the rest: As for `StepSwarmAgent`.
    """

    _policy: Any = None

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
        value: Any = None,
        tensors: bool = False,
        sees: str = "shown",
        known: Collection[str] = (),
        resample: Resample | None = None,
        tolerance: float = 0.0,
        simulator: str = "auto",
        constraints: Any = None,
        cost_limit: CostLimit = None,
        risk: float | None = None,
        sync: Sync | None = None,
        adapt: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if horizon is not None:
            check_integer("horizon", horizon, minimum=1, maximum=MAX_HORIZON)
        self.horizon = horizon
        discount = min(Settings(discount=discount).discount, MAX_DISCOUNT)
        options = Options(sees, resample, tolerance, tensors, simulator, known=known)
        settings = dataclasses.replace(self._settings(budget, discount), horizon=horizon)
        plant = Plant(constraints, cost_limit, risk, sync, adapt)
        super().__init__(env, settings, options, plant, seed, workers, model, value, self._policy)

    def _settings(self, budget: int | None, discount: float) -> Settings:
        return Settings(budget=budget, discount=discount)

    def _context(self, simulator: Simulator, seed: int | None) -> Context:
        return Context(simulator, self.settings, seed)
