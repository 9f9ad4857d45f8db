"""What the planners that sample whole action sequences have in common."""

from collections.abc import Iterator

import numpy as np

from stepswarm.agents.baselines.planners.base import BaselineAgent, BaselinePlanner
from stepswarm.planner import Decision, Root, Settings
from stepswarm.planner.decision import sole_decision
from stepswarm.planner.settings.settings import MAX_BUDGET, MAX_WALKERS
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.toolkit import Context, Intention, replay, score

MOST_BATCHES = 16
TRIES, MOST_TRIES, FEWEST_AVERAGED = 8, 256, 12  # Under chance: tries of each sequence, and the sequences.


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
            raise UserValueError(
                f"n_samples x horizon x iterations needs {needed:,} steps, but budget allows {most:,}"
            )
        # These two sizes make room in a default budget, and keep the simulator's check out of that room.
        return Settings(budget=budget, discount=discount, n_walkers=self.n_samples, step_epochs=steps)


class SamplingPlanner(BaselinePlanner):
    """Scores action sequences. Under chance, each gets its mean over tries on common random numbers."""

    averages = True

    def __init__(self, context: Context, agent: SamplingAgent) -> None:
        self._n_samples, self._iterations = agent.n_samples, agent.iterations
        self._stop_at = 0
        super().__init__(context, agent.horizon)

    def batches(self, horizon: int, iterations: int, fewest_samples: int) -> Iterator[int]:
        """How many sequences to try in each iteration. What early endings save buys further ones."""
        context, given = self.context, self._n_samples
        sequences = context.remaining // horizon
        planned = self._iterations or min(iterations, sequences // (given or fewest_samples))
        # Past a few thousand, more samples on a short path only cost time.
        most = min(MAX_WALKERS, max(2048, context.budget // 16))
        count = given or max(1, min(most, sequences // max(1, planned)))
        is_averaging = self.averages and context.reevaluates
        fixed = given or self._iterations or count == most or is_averaging
        for turn in range(max(1, planned) if fixed else MOST_BATCHES):
            affordable = min(count, context.remaining // horizon)
            if turn > 0 and 4 * affordable < count:
                return
            self._stop_at = context.spent + affordable * horizon
            is_divided = is_averaging and given is None
            yield min(affordable, max(FEWEST_AVERAGED, affordable // TRIES)) if is_divided else affordable

    def returns(self, root: Root, plans: Floats) -> Floats:
        """(samples,) the score of each of `plans` (steps, samples, width)."""
        context, cost = self.context, plans.shape[0] * plans.shape[1]
        if not (self.averages and context.reevaluates):
            return np.asarray(score(context, *replay(context, root, plans, 1, shared=False))[0])
        scores = [score(context, *replay(context, root, plans, (self._stop_at - context.spent) // cost))]
        # What early endings save buys further tries.
        while (
            context.spent < self._stop_at and cost <= context.remaining and sum(map(len, scores)) < MOST_TRIES
        ):
            n_tries = max(1, (self._stop_at - context.spent) // cost)
            scores.append(score(context, *replay(context, root, plans, n_tries)))
        return np.asarray(np.concatenate(scores).mean(axis=0))

    def choose(self, root: Root, plan: Floats) -> Decision:
        """The decision for the first action of `plan` (steps, width)."""
        return sole_decision(self.context, root, Intention.of_actions(plan))
