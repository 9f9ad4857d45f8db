"""The guide for one long search, from the root to the end of the episode."""

import math

from stepswarm.planner.plans.guide import PlanGuide
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import MAX_BUDGET
from stepswarm.planner.settings.sizing import decision_budget, far_horizon, near_horizon, shape_search
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.guide import Guide, PaperGuide
from stepswarm.planner.swarm.walkers import Walkers

ENDLESS_STEPS = 1000  # How far to go in an episode with no time limit.
FEWEST_WALKERS = 16  # Rather than go on with fewer, a search stops short of the episode's end.


class EpisodeGuide(Guide):
    """Explores in legs, each with fresh scripts, so that those do not grow with the horizon."""

    shares_noise = True

    def __init__(self, context: Context, n_walkers: int, horizon: int, stride: int) -> None:
        usual = far_horizon(min(context.budget, context.simulator.default_budget))
        self._leg_shape = n_walkers, min(horizon, stride * math.ceil(usual / stride)), stride
        self._leg = PlanGuide(context, *self._leg_shape, plan=None)
        self.context, self.n_walkers, self.horizon = context, n_walkers, horizon
        self.n_epochs, self.cloning = math.ceil(horizon / stride), self._leg.cloning
        self.history_shape = self.n_epochs, self.n_epochs * stride

    def draft(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        n_legs, epoch = divmod(epoch, self._leg.n_epochs)
        if n_legs and epoch == 0:
            self._leg = PlanGuide(self.context, *self._leg_shape, plan=None)
        return self._leg.draft(walkers, epoch)

    def review(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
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
