"""Polishing the continuous actions of a plan, before the swarm sets out along it.

Cloning, or picking the best walker, learns a few bits from a whole swarm: too few to set dozens of numbers
precisely. So a window slides along the plan, and its actions move to a weighted mean of their better
variations, as in an evolution strategy. Later windows start where earlier ones left off, and so adapt to
them. The result is only a proposal, which the swarm's walkers and the vote still have to bear out.
"""

import math

import numpy as np

from stepswarm.planner.arrays import Floats, kernel
from stepswarm.planner.context import Context
from stepswarm.planner.retries import replay, score
from stepswarm.planner.samplers import SpaceSampler
from stepswarm.planner.simulator import Root

# Used in turn. Short windows settle quickly, and only the whole plan sees what they cost later on.
WINDOWS = (6, 24, None)
RANDOM_WINDOW = 16  # Further on, a plan that cannot react to chance says little.
FEWEST_VARIATIONS, MOST_GENERATIONS = 12, 4
FIRST_SCALE = 0.35  # Of the distance from the middle of an action's range to its bounds.
ELITE_SHARE = 0.25
# Three candidates lie on a line: at first towards the middle of the range, then on along the mean's move.
SHRINKS, STRIDES = np.array([0.3, 0.6, 1.0]), np.array([1.0, 2.0, 4.0])
FALL_PENALTY = 4  # Of the best score, for a jointed body that falls at once.


def can_polish(context: Context, root: Root) -> bool:
    # A user's sampler may leave out actions on purpose, so its draws are never blended.
    return (
        context.settings.uses("polishing")
        and isinstance(context.sampler, SpaceSampler)
        and bool(context.codec.ordered.any())
        and root.mask is None
    )


def polish(context: Context, root: Root, plan: Floats | None, length: int, budget: int, turn: int) -> Floats:
    """(length, width) `plan` with its last action held, or a better one that was found within `budget`."""
    plan = context.codec.centre[None] if plan is None else plan
    plan = plan[np.minimum(np.arange(length), len(plan) - 1)]
    window = RANDOM_WINDOW if context.retrying else WINDOWS[turn % len(WINDOWS)] or length
    # Seen through a short window, a jointed body would lunge, and a last reward is not in sight.
    if context.simulator.step_seconds is not None or not context.settings.accumulate_rewards:
        window = length
    window = min(window, length)
    shift = max(1, window // 2)
    starts = range(0, 1 if context.retrying else length - window + shift, shift)
    count = min((budget - 3 * length) // (len(starts) * window), max(2048, context.budget // 16))
    if count < FEWEST_VARIATIONS:
        return plan
    generations = min(MOST_GENERATIONS, count // FEWEST_VARIATIONS)

    polished, here = plan.copy(), root
    for start in starts:
        span = polished[start : start + window]
        span[:] = _improve(context, here, span, generations, count // generations)
        if start == starts[-1] or context.overdue:
            break
        noise = context.noise.random((shift, 1))
        outcome = context.advance(here.state, span[:shift, None], np.full(1, shift), noise)
        if outcome.ended[0] or outcome.masks is not None:
            break
        here = Root(outcome.states, here.steps_left and here.steps_left - shift)
    if len(starts) == 1:
        return polished
    scores = score(context, *replay(context, root, np.stack([plan, polished], axis=1), 1))[0]
    return polished if scores[1] > scores[0] else plan


def _improve(context: Context, root: Root, span: Floats, generations: int, count: int) -> Floats:
    """(steps, width) the best of `count` variations of `span` in each generation."""
    codec, rng = context.codec, context.rng
    reach = np.where(np.isfinite(codec.high - codec.low), (codec.high - codec.low) / 2, 1.0) * codec.ordered
    n_elites = int(ELITE_SHARE * count)
    weights = math.log(n_elites + 0.5) - np.log(np.arange(1, n_elites + 1))
    weights /= weights.sum()
    best, mean, scale = span, span, FIRST_SCALE
    line = span[:, None] + SHRINKS[:, None] * ((codec.centre - span) * codec.ordered)[:, None]
    for generation in range(generations):
        # Each variation has a scale of its own, and the next generation inherits that of the elites.
        log_scales = math.log(scale) + rng.standard_normal(count) / (2 if generation else 1)
        normals = rng.standard_normal((len(span), count, codec.width))
        candidates = _vary(mean, reach, np.exp(log_scales), rng.random(count), normals)
        candidates[:, 0], candidates[:, 1:4] = best, line
        candidates = codec.snap(candidates)

        rewards, steps = replay(context, root, candidates, 1, shared=not context.retrying)
        values = score(context, rewards, steps)[0]
        if context.simulator.step_seconds is not None:
            values += FALL_PENALTY * max(0, values.max()) * steps[0] / len(span)
        elites = np.argsort(-values, kind="stable")[:n_elites]
        before, mean = mean, np.where(codec.ordered, weights @ candidates[:, elites], span)
        line = before[:, None] + STRIDES[:, None] * (mean - before)[:, None]
        # In a random simulator the best variation is also the luckiest.
        best = codec.snap(mean) if context.retrying else candidates[:, elites[0]]
        scale = math.exp(weights @ log_scales[elites])
        if context.overdue:
            break
    return best


@kernel
def _vary(mean: Floats, reach: Floats, scales: Floats, colours: Floats, normals: Floats) -> Floats:
    """(steps, walkers, width) `mean` plus noise, which is the smoother in time the larger its colour."""
    n_steps, count, width = normals.shape
    varied = np.empty(normals.shape)
    for walker in range(count):
        memory, fresh = math.sqrt(colours[walker]), math.sqrt(1 - colours[walker])
        for column in range(width):
            noise = normals[0, walker, column]
            for step in range(n_steps):
                if step > 0:
                    noise = memory * noise + fresh * normals[step, walker, column]
                varied[step, walker, column] = mean[step, column] + scales[walker] * reach[column] * noise
    return varied
