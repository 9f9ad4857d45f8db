"""One long search, on its own."""

from stepswarm.planner.runs.episode_guide import episode_guide
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.simulation.simulator import Root, Simulator, Stale
from stepswarm.planner.support.progress import progress_bar
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Search
from stepswarm.planner.swarm.tree import Tree
from stepswarm.planner.swarm.walkers import Walkers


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
        if self._root.steps_left == 0:
            raise ValueError("the root's episode is over: it has no steps left")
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
            self._root = context.simulator.renew(self._root)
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
