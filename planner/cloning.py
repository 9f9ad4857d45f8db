"""Fitness and cloning, the selection step of Fractal Monte Carlo (arXiv 1803.05049).

    scale(x) = exp(z) for z <= 0, else 1 + ln(1 + z), where z is x's z-score among the living
    fitness  = scale(score) ** score_exponent * scale(distance) ** distance_exponent

The distance is to a random living companion. A walker becomes a copy of another random living
companion with probability (companion's fitness - own) / own; one that has ended always does.

Unlike the paper's, this swarm is divided into bands, each with its own exponents and companions.
"""

import math

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel


@kernel
def choose_sources(
    scores: Floats,
    features: Floats,
    ended: Flags,
    edges: Integers,
    exponents: Floats,
    standardize: bool,
    draws: Floats,
) -> Integers:
    """(walkers,) whose copy each walker becomes: itself, if it does not clone or none is living.

    Args:
        scores, ended: (walkers,)
        features: (walkers, features)
        edges: (bands + 1,) band b is the walkers from edges[b] up to edges[b + 1].
        exponents: (bands, 2) for score and for distance.
        standardize: Whether to divide each feature by its spread before measuring distance.
        draws: (3, walkers) uniform in [0, 1).
    """
    sources = np.arange(len(scores))
    everyone = _living(ended, 0, len(ended))
    for band in range(len(exponents)):
        living = _living(ended, edges[band], edges[band + 1])
        donors = living if len(living) else everyone
        for walker in range(edges[band], edges[band + 1]):
            if ended[walker] and len(donors):
                sources[walker] = donors[int(draws[1, walker] * len(donors))]
        if len(living) < 2 or exponents[band, 0] == exponents[band, 1] == 0:
            continue

        fitness = log_fitness(scores, features, living, exponents[band], standardize, draws[0])
        for own, walker in enumerate(living):
            other = _companion(own, len(living), draws[1, walker])
            advantage = fitness[other] - fitness[own]
            if advantage > 0 and draws[2, walker] < math.exp(advantage) - 1:
                sources[walker] = living[other]
    return sources


def culled(scores: Floats, ended: Flags) -> Flags:
    """(walkers,) `ended`, and those over one standard deviation below the mean score, unless that is all."""
    if ended.all():
        return ended
    mean, spread = _mean_and_spread(scores[~ended])
    dropped = ended | (scores < mean - spread)
    return dropped if spread > 0 and not dropped.all() else ended


@kernel
def log_fitness(
    scores: Floats, features: Floats, living: Integers, exponents: Floats, standardize: bool, draws: Floats
) -> Floats:
    """(living,) the logarithm of fitness, which no exponent can overflow."""
    fitness = np.zeros(len(living))
    values = np.empty(len(living))
    if exponents[0] != 0:
        for own, walker in enumerate(living):
            values[own] = scores[walker]
        _add_log_scale(values, exponents[0], fitness)
    if exponents[1] != 0:
        _add_log_scale(_distances(features, living, standardize, draws), exponents[1], fitness)
    return fitness


@kernel
def _living(ended: Flags, start: int, stop: int) -> Integers:
    living = np.empty(stop - start, dtype=np.int64)
    count = 0
    for walker in range(start, stop):
        living[count] = walker
        count += not ended[walker]
    return living[:count]


@kernel
def _companion(own: int, count: int, draw: float) -> int:
    other = int(draw * (count - 1))
    return other + (other >= own)


@kernel
def _distances(features: Floats, living: Integers, standardize: bool, draws: Floats) -> Floats:
    count = len(living)
    others = np.empty(count, dtype=np.int64)
    for own, walker in enumerate(living):
        others[own] = _companion(own, count, draws[walker])
    distances = np.zeros(count)
    values = np.empty(count)
    for column in range(features.shape[1]):
        for own, walker in enumerate(living):
            values[own] = features[walker, column]
        spread = _mean_and_spread(values)[1]
        if spread > 0:
            weight = 1 / spread if standardize else 1.0
            for own in range(count):
                distances[own] += ((values[own] - values[others[own]]) * weight) ** 2
    for own in range(count):
        distances[own] = math.sqrt(distances[own])
    return distances


@kernel
def _add_log_scale(values: Floats, exponent: float, total: Floats) -> None:
    mean, spread = _mean_and_spread(values)
    if spread > 0:
        for index in range(len(values)):
            z = (values[index] - mean) / spread
            total[index] += exponent * (z if z <= 0 else math.log(1 + math.log(1 + z)))


@kernel
def _mean_and_spread(values: Floats) -> tuple[float, float]:
    """The spread is 0 where values differ by rounding alone, or are not all finite."""
    # Offsets from one member keep equal values exactly equal, and large ones from cancelling.
    total = squares = 0.0
    for value in values:
        total += value - values[0]
        squares += (value - values[0]) ** 2
    offset = total / len(values)
    mean, spread = values[0] + offset, math.sqrt(max(squares / len(values) - offset**2, 0.0))
    return mean, spread if 1e-13 * abs(mean) < spread < math.inf else 0.0
