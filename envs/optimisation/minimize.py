"""`minimize`: swarms on the function simulator, each larger than the last, behind SciPy's interface."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from stepswarm.envs.functions.env import FunctionEnv
from stepswarm.envs.functions.objective import Function
from stepswarm.envs.optimisation.guides import BoxGuide, DifferenceGuide, LearnerGuide
from stepswarm.envs.simulators.families.functions import FunctionSimulator
from stepswarm.planner import Root, Sampler, Settings
from stepswarm.planner.sampling.cma_sampler import read_sampler
from stepswarm.planner.sampling.samplers import AdaptiveSampler, CheckedSampler
from stepswarm.planner.settings.settings import MAX_BUDGET
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.checks import check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError
from stepswarm.planner.toolkit import Context, Search

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

EVALUATIONS_PER_DIMENSION = 10_000
FEWEST_WALKERS, MOST_WALKERS = 4, 4096


def minimize(
    f: Function,
    bounds: Any = None,
    *,
    x0: Any = None,
    args: Any = (),
    seed: int | None = None,
    max_evaluations: int | None = None,
    target: float | None = None,
    vectorized: bool = False,
    sampler: Sampler | AdaptiveSampler | str | None = None,
    n_walkers: int | None = None,
    callback: Callable[["OptimizeResult"], object] | None = None,
) -> "OptimizeResult":
    """Seek the lowest value of `f` in a box. A point whose value is NaN or infinite is passed over.

    Args:
        f: `f(point, *args)`, with `point` as (dimensions,); or the name of a test function.
        bounds: A (low, high) pair for each coordinate, or a `scipy.optimize.Bounds`.
        x0: (dimensions,) a guess. It is evaluated first.
        seed: Makes the result repeatable.
        max_evaluations: The most points to evaluate: by default, 10,000 for each dimension.
        target: Stop after the epoch that finds a value this low.
        vectorized: Whether `f` takes (points, dimensions), and returns (points,).
        sampler: "cma" or a `CMASampler`, to choose every point; or a `Sampler`, to draw the first ones.
        n_walkers: The size of every swarm. By default it starts small, and doubles at each restart.
        callback: Gets the result so far after each epoch. It stops the search if it returns true, or raises
            `StopIteration`.

    Returns:
        `x`, the best point; `fun`, its value; `nfev`, the points evaluated; `nit`, the epochs; `message`; and
        `success`: whether `target` was reached, or with no target, whether a swarm converged. If no value was
        finite, `x` and `fun` are NaN.
    """
    env = FunctionEnv(f, bounds, vectorized=vectorized, args=args, x0=x0, max_step=1)
    objective = env.objective
    if max_evaluations is None:
        max_evaluations = EVALUATIONS_PER_DIMENSION * len(objective.low)
    budget = check_integer("max_evaluations", max_evaluations, minimum=1, maximum=MAX_BUDGET)
    goal = -math.inf if target is None else check_real("target", target)
    if n_walkers is not None:
        n_walkers = check_integer("n_walkers", n_walkers, minimum=FEWEST_WALKERS, maximum=MOST_WALKERS)
    if callback is not None and not callable(callback):
        raise UserTypeError(f"callback must be a function, not {callback!r}")
    context = Context(FunctionSimulator(env), Settings(), seed)
    context.set_budget(budget)

    from scipy.optimize import OptimizeResult  # It is slow to import.

    point, value, epochs, converged = np.full(len(objective.low), np.nan), math.inf, 0, False

    def report(**verdict: Any) -> OptimizeResult:
        fun = value if value < math.inf else math.nan
        return OptimizeResult(x=point.copy(), fun=fun, nfev=objective.evaluations, nit=epochs, **verdict)

    for guide in _epochs(context, env, read_sampler(sampler), n_walkers):
        epochs += 1
        if guide.best_value < value:
            point, value = guide.best_point, guide.best_value
        converged |= guide.converged
        stopped = callback is not None and _asks_to_stop(callback, report())
        if value <= goal:
            return report(success=True, message="The target was reached.")
        if stopped:
            return report(success=False, message="The callback asked to stop.")
    if value == math.inf:
        return report(success=False, message="No point had a finite value.")
    if target is not None:
        return report(success=False, message="max_evaluations was spent before the target was reached.")
    if not converged:
        return report(success=False, message="max_evaluations was spent before a swarm converged.")
    return report(success=True, message="A swarm converged, and max_evaluations was spent.")


def _epochs(
    context: Context, env: FunctionEnv, sampler: Sampler | AdaptiveSampler | None, n_walkers: int | None
) -> Iterator[BoxGuide]:
    """Run rounds until the budget is spent, and yield the round's guide after each epoch."""
    objective, rng, guess = env.objective, context.rng, env.x0
    low, high = objective.low, objective.high
    box = ActionCodec(spaces.Box(low, high, dtype=np.float64))
    if isinstance(sampler, AdaptiveSampler):
        sampler.check(box)
        count = 4 + int(3 * math.log(len(low)))
    else:
        # A small budget has to leave enough epochs to converge in.
        count = max(10, min(12 + 3 * len(low), context.budget // 100))
    count = n_walkers or count

    while context.remaining > 0:
        if isinstance(sampler, AdaptiveSampler):
            learner = sampler.start(box, rng.uniform(low, high) if guess is None else guess)
            starts = learner(count, 1, rng)[0]
        elif sampler is None:
            starts = rng.uniform(low, high, (count, len(low)))
        else:
            starts = CheckedSampler(sampler, box)(count, 1, rng)[0]
        if guess is not None:
            starts[0] = guess
        guide = (
            LearnerGuide(context, objective, starts, learner)
            if isinstance(sampler, AdaptiveSampler)
            else DifferenceGuide(context, objective, starts)
        )
        # The root is only where walkers set out from, so it costs no evaluation.
        search = Search(Root(np.append(starts[0], np.inf)[None]), guide)
        while not guide.settled and search.step():
            yield guide
        count, guess = n_walkers or min(2 * count, MOST_WALKERS), None


def _asks_to_stop(callback: Callable[["OptimizeResult"], object], result: "OptimizeResult") -> bool:
    try:
        return bool(callback(result))
    except StopIteration:
        return True
