"""What the planners that sample whole action sequences have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from stepswarm.agents.planning import PlanningAgent
from stepswarm.envs.simulators.base import Env, EnvSimulator
from stepswarm.envs.simulators.model import Function
from stepswarm.planner import Decision, Root, Settings
from stepswarm.planner.actions import ActionCodec
from stepswarm.planner.arrays import Flags, Floats
from stepswarm.planner.checks import NotApplicableError, check_integer
from stepswarm.planner.context import NO_LIMIT, Context
from stepswarm.planner.retries import replay, score
from stepswarm.planner.settings import MAX_BUDGET, MAX_WALKERS
from stepswarm.planner.sizing import decision_budget, near_horizon
from stepswarm.planner.step_swarm import MOST_PATIENCE, any_decision, sole_decision

MAX_HORIZON = 4096
MAX_LOGITS = 1024
MOST_BATCHES = 16


class BaselinePlanner(ABC):
    """Keeps the account of a decision, and notices a new episode."""

    def __init__(self, context: Context, horizon: int | None) -> None:
        self.context, self._horizon = context, horizon
        self.reset()

    @property
    def spent(self) -> int:
        return self.context.spent

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        context = self.context
        context.open_account(decision_budget(context.settings, context.simulator), spent)
        over = root.steps_left == 0 or context.remaining == 0
        if over or root.elapsed == 0:
            self.reset()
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
        workers, model, value: As for `StepSwarmAgent`.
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
    ) -> None:
        if horizon is not None:
            check_integer("horizon", horizon, minimum=1, maximum=MAX_HORIZON)
        self.horizon = horizon
        discount = min(Settings(discount=discount).discount, MOST_PATIENCE)
        super().__init__(env, self._settings(budget, discount), seed, workers, model, value)

    def _settings(self, budget: int | None, discount: float) -> Settings:
        return Settings(budget=budget, discount=discount)

    def _context(self, simulator: EnvSimulator, seed: int | None) -> Context:
        return Context(simulator, self.settings, seed)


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


class Coordinates:
    """Real numbers for actions, so that one Gaussian serves every space.

    A bounded Box component runs from -1 to 1. A discrete one has a number for each of its values, and
    takes the value whose number is the largest.

    Attributes:
        size: The numbers for one action.
    """

    def __init__(self, codec: ActionCodec) -> None:
        if codec.n_choices > MAX_LOGITS:
            raise NotApplicableError(
                f"it handles at most {MAX_LOGITS:,} discrete choices, not {codec.n_choices:,}"
            )
        self._codec, self._n_ordered = codec, int(codec.ordered.sum())
        self.size = self._n_ordered + codec.n_choices
        low, high = codec.low[codec.ordered], codec.high[codec.ordered]
        bounded = np.isfinite(high - low)
        self._reach = np.where(bounded, (high - low) / 2, 1.0)
        self._centre = codec.centre[codec.ordered]
        self._limits = np.concatenate([np.where(bounded, 1.0, np.inf), np.full(codec.n_choices, 2.0)])

    def clip(self, points: Floats) -> Floats:
        return np.clip(points, -self._limits, self._limits, out=points)

    def rows(self, points: Floats, mask: Flags | None) -> Floats:
        """(steps, samples, width) the actions for `points` (steps, samples, size). `mask` binds the first."""
        codec, n_ordered = self._codec, self._n_ordered
        rows = np.empty((*points.shape[:2], codec.width))
        rows[..., codec.ordered] = self._centre + self._reach * points[..., :n_ordered]
        for column, entries in codec.mask_slices():
            logits = points[..., n_ordered:][..., entries]
            rows[..., column] = codec.low[column] + logits.argmax(axis=2)
            if mask is not None:
                allowed = np.where(mask[entries], logits[0], -np.inf)
                rows[0, :, column] = codec.low[column] + allowed.argmax(axis=1)
        return codec.snap(rows) if n_ordered else rows


def shifted(points: Floats, horizon: int) -> Floats:
    """(horizon, ...) `points` from their second step on, with the last one held."""
    return points[np.minimum(np.arange(1, horizon + 1), len(points) - 1)]


def coloured_noise(shape: tuple[int, ...], colour: float, rng: np.random.Generator) -> Floats:
    """Noise of variance 1 whose power along the first axis falls as 1 / frequency ** `colour`."""
    white = rng.standard_normal(shape).reshape(shape[0], -1)
    return np.asarray(_colouring(shape[0], colour) @ white).reshape(shape)


@lru_cache(maxsize=8)
def _colouring(n_steps: int, colour: float) -> Floats:
    """(steps, steps) the filter as a matrix, which at these lengths is quicker than a transform."""
    gains = np.maximum(np.fft.rfftfreq(n_steps), 1 / n_steps) ** (-colour / 2)
    matrix = np.fft.irfft(gains[:, None] * np.fft.rfft(np.eye(n_steps), axis=0), n_steps, axis=0)
    return np.asarray(matrix / np.linalg.norm(matrix[0]))
