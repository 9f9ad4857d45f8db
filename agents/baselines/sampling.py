"""What the planners that sample whole action sequences have in common."""

from collections.abc import Iterator

import numpy as np

from stepswarm.agents.baselines.base import BaselineAgent, BaselinePlanner
from stepswarm.planner import Decision, Root, Settings
from stepswarm.planner.arrays import Floats
from stepswarm.planner.checks import check_integer
from stepswarm.planner.context import Context
from stepswarm.planner.decision import sole_decision
from stepswarm.planner.retries import replay, score
from stepswarm.planner.settings import MAX_BUDGET, MAX_WALKERS

MOST_BATCHES = 16


class SamplingAgent(BaselineAgent):
    """Tries `n_samples` action sequences, `iterations` times over. None leaves a size to the budget."""

    n_samples: int | None
    iterations: int | None

    def _set_sizes(self, n_samples: int | None, iterations: int | None) -> None:
        for name, size in (("n_samples", n_samples), ("iterations", iterations)):
            if size is not None:
                check_integer(name, size, minimum=1, maximum=MAX_WALKERS)
        self.n_samples, self.iterations = n_samples, iterations

    def _settings(self, budget: int | None, discount: float) -> Settings:
        steps = (self.horizon or 1) * (self.iterations or 1)
        needed, most = (self.n_samples or 1) * steps, Settings(budget=budget).budget or MAX_BUDGET
        if needed > most:
            raise ValueError(
                f"n_samples x horizon x iterations needs {needed:,} steps, but budget allows {most:,}"
            )
        # These two sizes make room in a default budget, and keep the simulator's check out of that room.
        return Settings(budget=budget, discount=discount, n_walkers=self.n_samples, step_epochs=steps)


class SamplingPlanner(BaselinePlanner):
    """Scores action sequences, each on noise of its own."""

    def __init__(self, context: Context, agent: SamplingAgent) -> None:
        self._n_samples, self._iterations = agent.n_samples, agent.iterations
        super().__init__(context, agent.horizon)

    def batches(self, horizon: int, iterations: int, fewest_samples: int) -> Iterator[int]:
        """How many sequences to try in each iteration. What early endings save buys further ones."""
        context, given = self.context, self._n_samples
        sequences = context.remaining // horizon
        planned = self._iterations or min(iterations, sequences // (given or fewest_samples))
        # Past a few thousand, more samples on a short path only cost time.
        most = min(MAX_WALKERS, max(2048, context.budget // 16))
        count = given or max(1, min(most, sequences // max(1, planned)))
        fixed = given or self._iterations or count == most
        for turn in range(max(1, planned) if fixed else MOST_BATCHES):
            affordable = min(count, context.remaining // horizon)
            if turn > 0 and 4 * affordable < count:
                return
            yield affordable

    def returns(self, root: Root, plans: Floats) -> Floats:
        """(samples,) the score of each of `plans` (steps, samples, width)."""
        return np.asarray(score(self.context, *replay(self.context, root, plans, 1, shared=False))[0])

    def choose(self, row: Floats) -> Decision:
        return sole_decision(self.context, row)
