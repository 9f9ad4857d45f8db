"""Fitness and cloning, the selection step of Fractal Monte Carlo (arXiv 1803.05049).

    scale(x) = exp(z) for z <= 0, else 1 + ln(1 + z), where z is x's z-score among the living
    fitness  = scale(score) ** score_exponent * scale(distance) ** distance_exponent

The distance is to a random living companion. A walker becomes a copy of another random living
companion with probability (companion's fitness - own) / own; one that has ended always does.

Unlike the paper's, this swarm is divided into groups, each with its own exponents and companions.
"""

import math
from typing import NamedTuple

import numpy as np

from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Places
from stepswarm.planner.support.compiler import in_place, inlined, summing
from stepswarm.planner.support.random_numbers import Stream, fill_uniform, logarithm, new_stream

Group = tuple[float, float, float]  # A share of the walkers, and factors on the two exponents.
FITNESS, VALUES, DISTANCES, DRAWS = range(4)  # Rows of `Cloning.numbers`.
OTHERS, GROUP, EVERYONE = range(3)  # Rows of `Cloning.places`.


class Cloning(NamedTuple):
    """The rules of cloning, and room to work in.

    Attributes:
        edges: (groups + 1,) group b is the walkers from edges[b] up to edges[b + 1].
        exponents: (groups, 2) for score and for distance.
        active: If false, each walker stays itself.
        standardize: Whether to divide each feature by its spread before measuring distance.
        cull: Whether walkers far below the mean score count as ended.
        numbers, places, dropped: (4, walkers), (3, walkers) and (walkers,) scratch.
    """

    edges: Integers
    exponents: Floats
    active: bool
    standardize: bool
    cull: bool
    stream: Stream
    numbers: Floats
    places: Places
    dropped: Flags


def new_cloning(edges: Integers, exponents: Floats, settings: Settings, rng: np.random.Generator) -> Cloning:
    count = int(edges[-1])
    rules = (settings.uses("cloning"), settings.uses("standardizing"), settings.cull)
    scratch = np.empty((4, count)), np.empty((3, count), dtype=np.uint32), np.empty(count, dtype=np.bool_)
    return Cloning(edges, exponents, *rules, new_stream(rng), *scratch)


@in_place
def choose_sources(
    cloning: Cloning, scores: Floats, features: Floats, ended: Flags, sources: Integers
) -> None:
    """Set `sources` to whose copy each walker becomes: itself, if it does not clone or none is living.

    `features` is (features, walkers), and the rest are (walkers,).
    """
    for walker in range(len(sources)):
        sources[walker] = walker
    if cloning.cull:
        _cull(cloning, scores, ended)
        ended = cloning.dropped
    for group in range(len(cloning.exponents) if cloning.active else 0):
        start = cloning.edges[group]
        stop = cloning.edges[group + 1]
        members = cloning.places[GROUP][: stop - start]
        draws = cloning.numbers[DRAWS]
        living = members[: _sort_out(ended, start, members)]
        lost = members[len(living) :]
        donors = living
        if len(living) == 0 and len(lost) > 0:
            donors = cloning.places[EVERYONE][: _sort_out(ended, cloning.edges[0], cloning.places[EVERYONE])]
        fill_uniform(cloning.stream, draws[: len(lost)])
        for own in range(len(lost) if len(donors) else 0):
            sources[lost[own]] = donors[np.uint32(draws[own] * len(donors))]
        if len(living) < 2 or cloning.exponents[group, 0] == cloning.exponents[group, 1] == 0:
            continue

        rate_fitness(cloning, group, scores, features, living)
        fitness = cloning.numbers[FITNESS]
        others = cloning.places[OTHERS][: len(living)]
        _draw_companions(cloning, others)
        # The probability of cloning is exp(advantage) - 1, so an advantage has to pass ln(1 + draw).
        fill_uniform(cloning.stream, draws[: len(living)])
        for own in range(len(living)):
            draws[own] = fitness[own] + logarithm(1 + draws[own])
        for own in range(len(living)):
            other = others[own]
            sources[living[own]] = living[other if fitness[other] > draws[own] else np.uint32(own)]


@in_place
def rate_fitness(cloning: Cloning, group: int, scores: Floats, features: Floats, living: Places) -> None:
    """Put the logarithm of each of `living`'s fitness, which no exponent can overflow, in the row FITNESS."""
    count = len(living)
    fitness = cloning.numbers[FITNESS][:count]
    values = cloning.numbers[VALUES][:count]
    distances = cloning.numbers[DISTANCES][:count]
    for own in range(count):
        fitness[own], distances[own], values[own] = 0.0, 0.0, scores[living[own]]
    _add_log_scale(values, cloning.exponents[group, 0], fitness)
    if cloning.exponents[group, 1] == 0:
        return
    others = cloning.places[OTHERS][:count]
    _draw_companions(cloning, others)
    for column in range(len(features)):
        for own in range(count):
            values[own] = features[column, living[own]]
        spread = _mean_and_spread(values)[1]
        weight = 1 / spread if cloning.standardize else 1.0
        for own in range(count if spread > 0 else 0):
            gap = (values[own] - values[others[own]]) * weight
            distances[own] += gap * gap
    for own in range(count):
        distances[own] = math.sqrt(distances[own])
    _add_log_scale(distances, cloning.exponents[group, 1], fitness)


@inlined
def _sort_out(ended: Flags, start: int, members: Places) -> int:
    """Fill `members` with the walkers from `start` on, the living first. Returns how many those are."""
    front = 0
    back = len(members) - 1
    for walker in range(start, start + len(members)):
        # Writing to both ends is faster than a branch that cannot be predicted.
        members[np.uint32(front)] = members[np.uint32(back)] = walker
        lost = ended[np.uint32(walker)]
        front = front + 1 - lost
        back = back - lost
    return front


@inlined
def _draw_companions(cloning: Cloning, others: Places) -> None:
    """Fill each position of `others` with another position."""
    count = len(others)
    draws = cloning.numbers[DRAWS][:count]
    fill_uniform(cloning.stream, draws)
    for own in range(count):
        other = np.int32(draws[own] * (count - 1))
        others[own] = other + (other >= own)


@inlined
def _cull(cloning: Cloning, scores: Floats, ended: Flags) -> None:
    """Set `dropped` to `ended`, and those over one standard deviation below the mean score of the rest."""
    values = cloning.numbers[VALUES]
    count = 0
    for walker in range(len(scores)):
        values[count] = scores[walker]
        count += not ended[walker]
    mean, spread = _mean_and_spread(values[: max(1, count)])
    for walker in range(len(scores)):
        cloning.dropped[walker] = ended[walker] or (spread > 0 and scores[walker] < mean - spread)


@inlined
def _add_log_scale(values: Floats, exponent: float, total: Floats) -> None:
    mean, spread = _mean_and_spread(values) if exponent != 0 else (0.0, 0.0)
    weight = 1 / spread
    for index in range(len(values) if spread > 0 else 0):
        z = (values[index] - mean) * weight
        raised = logarithm(1 + logarithm(1 + abs(z)))
        total[index] += exponent * (z if z <= 0 else raised)


@summing
def _mean_and_spread(values: Floats) -> tuple[float, float]:
    """The spread is 0 where values differ by rounding alone, or are not all finite."""
    total = squares = 0.0
    for index in range(len(values)):
        offset = _offset(values[index], values[0])
        total += offset
        squares += offset * offset
    offset = total / len(values)
    mean = values[0] + offset
    spread = math.sqrt(max(squares / len(values) - offset * offset, 0.0))
    return mean, spread if 1e-13 * abs(mean) < spread < math.inf else 0.0


@inlined
def _offset(value: float, origin: float) -> float:
    """Offsets keep equal values exactly equal, and large ones from cancelling. So this is never reordered."""
    return value - origin
