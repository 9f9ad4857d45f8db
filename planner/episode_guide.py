"""The guide for one long search, from the root to the end of the episode."""

import math

from stepswarm.planner.arrays import Floats, Integers
from stepswarm.planner.context import Context
from stepswarm.planner.guide import Guide, PaperGuide
from stepswarm.planner.plan_guide import PlanGuide
from stepswarm.planner.settings import MAX_BUDGET
from stepswarm.planner.simulator import Outcome, Root
from stepswarm.planner.sizing import decision_budget, far_horizon, near_horizon, shape_search
from stepswarm.planner.walkers import Walkers

ENDLESS_STEPS = 1000  # How far to go in an episode with no time limit.
FEWEST_WALKERS = 16  # Rather than go on with fewer, a search stops short of the episode's end.


class EpisodeGuide(Guide):
    """Explores in legs, each with fresh scripts, so that memory does not grow with the horizon."""

    def __init__(self, context: Context, n_walkers: int, horizon: int, stride: int) -> None:
        usual = far_horizon(min(context.budget, context.simulator.default_budget))
        self._leg_shape = n_walkers, min(horizon, stride * math.ceil(usual / stride)), stride
        self._leg, self._epochs_in_leg = PlanGuide(context, *self._leg_shape, plan=None), 0
        self.context, self.n_walkers, self.horizon = context, n_walkers, horizon
        self.n_epochs, self.edges, self.exponents = (
            math.ceil(horizon / stride),
            self._leg.edges,
            self._leg.exponents,
        )

    def propose(self, walkers: Walkers) -> tuple[Floats, Integers]:
        if self._epochs_in_leg == self._leg.n_epochs:
            self._leg, self._epochs_in_leg = PlanGuide(self.context, *self._leg_shape, plan=None), 0
        self._epochs_in_leg += 1
        return self._leg.propose(walkers)

    def noise(self, n_steps: int) -> Floats:
        return self._leg.noise(n_steps)

    def review(self, walkers: Walkers, outcome: Outcome) -> Floats:
        return self._leg.review(walkers, outcome)


def episode_guide(context: Context, root: Root, spent: int = 0) -> Guide:
    """Open the account for a whole episode's search, and return its guide."""
    settings, steps = context.settings, root.steps_left or ENDLESS_STEPS
    budget = decision_budget(settings, context.simulator)
    if settings.budget is None and settings.step_epochs is None:
        # As many walkers as in one decision, all the way.
        budget = min(MAX_BUDGET, steps * (settings.n_walkers or budget // near_horizon(budget)))
    context.open_account(budget, spent)
    budget -= spent
    if settings.algorithm == "fmc":
        return PaperGuide(context, budget, root.steps_left)
    horizon = min(steps, max(far_horizon(budget), budget // (settings.n_walkers or FEWEST_WALKERS)))
    return EpisodeGuide(context, *shape_search(context, root, budget, horizon))
