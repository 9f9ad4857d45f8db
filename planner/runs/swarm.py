"""One long search, on its own."""

import math
from dataclasses import dataclass

from stepswarm.planner.plans.guide import PlanGuide
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import MAX_BUDGET, Settings
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import decision_budget, far_horizon, near_horizon, shape_search
from stepswarm.planner.simulation.simulator import Outcome, Root, Simulator, Stale
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.support.progress import progress_bar
from stepswarm.planner.swarm.guide import FMCGuide, Guide
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Search
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.swarm.walkers import Walkers


@dataclass(frozen=True)
class SwarmTuning:
    # With fewer walkers than this, a search stops short of the episode's end.
    fewest_walkers: int = 16


TUNING = SwarmTuning()


class Swarm:
    """One long search to the end of the episode, run at once or an epoch at a time.

    It starts from `root`, or else from the present state of the simulator's env.
    """

    def __init__(
        self,
        simulator: Simulator,
        root: Root | None = None,
        settings: Settings | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        simulator, self._root = simulator.exact_twin(root or simulator.capture())
        self._context = Context(simulator, settings or Settings(), seed)
        self._root = self._root.within(self._context.settings.horizon)
        if self._root.steps_left == 0:
            raise UserValueError("the root's episode is over: it has no steps left")
        self._search = Search(self._root, episode_guide(self._context, self._root))

    @property
    def walkers(self) -> Walkers:
        """The walkers as they stand."""
        assert isinstance(self._search.walkers, Walkers)
        return self._search.walkers

    @property
    def epoch(self) -> int:
        """Epochs run so far."""
        return self._search.epoch

    @property
    def simulated_steps(self) -> int:
        return self._context.spent

    @property
    def budget(self) -> int:
        """The most steps that the search may simulate."""
        return self._context.budget

    @property
    def tree(self) -> Tree | None:
        """The search so far, if the setting `history` asks for it."""
        return self._search.tree

    def step(self) -> bool:
        """Run one epoch. Returns False, and does nothing, once epochs, budget, time or walkers run out.

        If the simulator has to correct its idea of the root, the search starts again on what budget is left.
        """
        context = self._context
        try:
            return self._search.step()
        except Stale as stale:
            self._root = context.simulator.renew(self._root).within(context.settings.horizon)
            self._search = Search(self._root, episode_guide(context, self._root, context.spent + stale.steps))
            return self.step()

    def run(self, *, show_pbar: bool = False) -> Path:
        """Run the remaining epochs, and return the best path."""
        with progress_bar(show_pbar, self.budget, "step") as bar:
            while self.step():
                bar.update(self.simulated_steps - bar.n)
            bar.total = self.simulated_steps
        return self.best_path()

    def best_path(self) -> Path:
        """The highest-scoring path so far, finished or not."""
        if self.epoch == 0:
            raise RuntimeError("the swarm has no path yet: call step() or run() first")
        return self._search.finalists().best_path()


class EpisodeGuide(Guide):
    """Explores in legs, each with fresh sequences, so that those do not grow with the horizon."""

    shares_noise = True

    def __init__(self, context: Context, n_walkers: int, horizon: int, stride: int) -> None:
        usual = far_horizon(min(context.budget, context.simulator.default_budget))
        self._leg_shape = n_walkers, min(horizon, stride * math.ceil(usual / stride)), stride
        self._leg = PlanGuide(context, *self._leg_shape, plan=None)
        self.context = context
        self.n_walkers = n_walkers
        self.horizon = horizon
        self.n_epochs = math.ceil(horizon / stride)
        self.discount = self._leg.discount
        self.cloning = self._leg.cloning
        self.history_shape = self.n_epochs, self.n_epochs * stride

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        n_legs, epoch = divmod(epoch, self._leg.n_epochs)
        if n_legs and epoch == 0:
            self._leg = PlanGuide(self.context, *self._leg_shape, plan=None)
        return self._leg.draw(walkers, epoch)

    def rate(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        return self._leg.rate(walkers, outcome)


def episode_guide(context: Context, root: Root, spent: int = 0) -> Guide:
    """Set the budget of a whole episode's search, and return its guide."""
    settings = context.settings
    steps = root.steps_left or SIZING.endless_steps
    budget = decision_budget(settings, context.simulator)
    if settings.budget is None and settings.step_epochs is None:
        # As many walkers as in one decision, all the way.
        budget = min(MAX_BUDGET, steps * (settings.n_walkers or budget // near_horizon(budget)))
    context.set_budget(budget, spent)
    budget -= spent
    if settings.algorithm == "fmc":
        return FMCGuide(context, budget, root.steps_left)
    affordable = budget // (settings.n_walkers or TUNING.fewest_walkers)
    horizon = min(steps, max(far_horizon(budget), affordable))
    return EpisodeGuide(context, *shape_search(context, root, budget, horizon))
