"""An evolution strategy over a span of continuous actions: vary it, and move to a mean of the better ones."""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.actions import nearest, read_grid
from stepswarm.planner.support import random_numbers
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import in_place, summing

LOG_SCALES, SCALES, MEMORIES, FRESHNESS, NOISE, DRAWS, WEIGHTS = range(7)  # Rows of `Evolution.numbers`.


class EvolutionTuning(NamedTuple):
    """A tuple, so that kernels can read it."""

    # The first step size, as a share of half an action's range. It is wide enough to leave a poor plan.
    first_scale: float = 0.35
    # The share of variations that move the mean. It is half of CMA-ES's, as there are few generations.
    elite_share: float = 0.25
    # A variation is ranked among so many, which vector instructions do faster than a sort.
    ranked_among: int = 128
    # The first generation's line search, as shares of the way to the centre of the range.
    shrinks: tuple[float, ...] = (0.3, 0.6, 1.0)
    # Later generations' line search, as multiples of the mean's last move.
    leaps: tuple[float, ...] = (1.0, 2.0, 4.0)


TUNING = EvolutionTuning()


class Evolution(NamedTuple):
    """The state of the strategy. A walker here is one variation.

    Attributes:
        grid, centre: The codec's, and the context's.
        reach: (width,) the unit of variation: 0 for a component that is not continuous.
        trusts_best: If false, the span becomes the mean, because the best variation is also the luckiest.
        log_scale: (1,) that of the last generation's better variations.
        mean, before: (steps, width) their weighted mean, and the mean before that.
        candidates, values: (steps, walkers, width) and (walkers,) the variations, and their scores.
        numbers: (7, walkers) scratch.
    """

    grid: Floats
    centre: Floats
    reach: Floats
    trusts_best: bool
    stream: random_numbers.Stream
    log_scale: Floats
    mean: Floats
    before: Floats
    candidates: Floats
    values: Floats
    numbers: Floats


def new_evolution(context: Context, n_steps: int, count: int) -> Evolution:
    codec = context.codec
    low, high = context.span
    stream = random_numbers.new_stream(context.rng)
    reach = (high - low) / 2 * codec.ordered
    shape = (n_steps, codec.width)
    means = np.empty(1), np.empty(shape), np.empty(shape)
    arrays = np.empty((n_steps, count, codec.width)), np.empty(count), np.empty((7, count))
    return Evolution(codec.grid, context.centre, reach, not context.reevaluates, stream, *means, *arrays)


@in_place
def vary(evolution: Evolution, span: Floats, is_first: bool) -> None:
    """Fill `candidates` with `span` (steps, 1, width), three points on a line, and the mean plus noise."""
    numbers = evolution.numbers
    candidates = evolution.candidates
    log_scales = numbers[LOG_SCALES]
    scales = numbers[SCALES]
    memories = numbers[MEMORIES]
    freshness = numbers[FRESHNESS]
    noise = numbers[NOISE]
    draws = numbers[DRAWS]
    # Each variation has a scale of its own, and noise that is more or less smooth in time.
    middle, spread = (math.log(TUNING.first_scale), 1.0) if is_first else (evolution.log_scale[0], 0.5)
    random_numbers.fill_bell(evolution.stream, log_scales)
    random_numbers.fill_uniform(evolution.stream, draws)
    for walker in range(len(draws)):
        log_scales[walker] = middle + spread * log_scales[walker]
        scales[walker] = random_numbers.exponential(log_scales[walker])
        memories[walker], freshness[walker] = math.sqrt(draws[walker]), math.sqrt(1 - draws[walker])

    for column in range(len(evolution.reach)):
        component = read_grid(evolution.grid, column)
        reach = evolution.reach[column]
        random_numbers.fill_bell(evolution.stream, noise)
        for step in range(len(span)):
            action = span[step, 0, column]
            mean = evolution.mean[step, column] = action if is_first else evolution.mean[step, column]
            random_numbers.fill_bell(evolution.stream, draws)
            for walker in range(len(draws)):
                noise[walker] = varied = memories[walker] * noise[walker] + freshness[walker] * draws[walker]
                candidates[step, walker, column] = nearest(mean + scales[walker] * reach * varied, component)
            start = action if is_first else evolution.before[step, column]
            move = ((evolution.centre[column] if is_first else mean) - start) * (reach > 0)
            candidates[step, 0, column] = action
            for point in range(3):
                share = TUNING.shrinks[point] if is_first else TUNING.leaps[point]
                candidates[step, 1 + point, column] = nearest(start + share * move, component)


@in_place
def select(evolution: Evolution, span: Floats) -> None:
    """Learn from the candidates' `values`, and put the best of them in `span` (steps, 1, width)."""
    values = evolution.values
    weights = evolution.numbers[WEIGHTS]
    candidates = evolution.candidates
    n_others = min(len(values), TUNING.ranked_among)
    best = 0
    for walker in range(len(values)):
        weights[walker] = 1
        best = walker if values[walker] > values[best] else best
    for other in range(n_others):
        rival = values[other]
        for walker in range(len(values)):
            weights[walker] += (rival > values[walker]) | ((rival == values[walker]) & (other < walker))
    # As in CMA-ES, the weight falls with the logarithm of the rank.
    top = random_numbers.logarithm(int(TUNING.elite_share * n_others) + 0.5)
    for walker in range(len(values)):
        weights[walker] = max(0.0, top - random_numbers.logarithm(weights[walker]))

    evolution.log_scale[0] = _average(weights, evolution.numbers[LOG_SCALES])
    for column in range(len(evolution.reach)):
        component = read_grid(evolution.grid, column)
        for step in range(len(span)):
            mean = _average(weights, candidates[step, :, column])
            evolution.before[step, column] = evolution.mean[step, column]
            evolution.mean[step, column] = mean
            found = candidates[step, best, column]
            span[step, 0, column] = found if evolution.trusts_best else nearest(mean, component)


@summing
def _average(weights: Floats, values: Floats) -> float:
    total = mass = 0.0
    for index in range(len(weights)):
        total += weights[index] * values[index]
        mass += weights[index]
    return total / mass
