"""Random numbers, logarithms and exponentials for compiled loops, in forms that use vector instructions.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). Its n-th number is a hash of seed + n * GAMMA, so
no draw has to wait for the one before it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import in_place, inlined

Stream = NDArray[np.uint64]  # (1,) the counter.

GAMMA = np.uint64(0x9E3779B97F4A7C15)
BITS_OF_ONE = np.float64(1).view(np.uint64)
BITS_OF_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.int64)
HALVES = np.uint64(0x0000FFFF0000FFFF)


def new_stream(rng: np.random.Generator) -> Stream:
    return rng.bit_generator.random_raw(1)


@inlined
def scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@in_place
def fill_uniform(stream: Stream, draws: Floats) -> None:
    """Fill the flat `draws` with numbers in [0, 1)."""
    counter = stream[0]
    for index in range(len(draws)):
        counter += GAMMA
        draws[index] = np.uint64(scramble(counter) >> np.uint64(12) | BITS_OF_ONE).view(np.float64) - 1
    stream[0] = counter


@inlined
def fill_bell(stream: Stream, draws: Floats) -> None:
    """Fill the flat `draws` with nearly normal numbers of variance 1: each is a sum of four uniform ones."""
    counter = stream[0]
    for index in range(len(draws)):
        counter += GAMMA
        bits = scramble(counter)
        pairs = (bits & HALVES) + (bits >> np.uint64(16) & HALVES)
        draws[index] = (np.int32(pairs + (pairs >> np.uint64(32))) - 2 * 65535.0) * (math.sqrt(3) / 65536)
    stream[0] = counter


@inlined
def logarithm(value: float) -> float:
    """Of a positive, finite `value`, to within 1e-10. A call to the library would stop vectorisation."""
    bits = np.float64(value).view(np.int64)
    power = (bits - BITS_OF_ROOT_HALF) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    fourth = square * square
    series = 2 + 2 / 3 * square + fourth * (2 / 5 + 2 / 7 * square + fourth * (2 / 9 + 2 / 11 * square))
    return float(np.int32(power) * math.log(2) + ratio * series)


@inlined
def exponential(power: float) -> float:
    """For random scales: a little too low, by under 0.01% where `power` is within 4 of zero."""
    part = power / 64
    result = 1 + part + part * part * (1 / 2 + part * (1 / 6))
    result *= result
    result *= result
    result *= result
    result *= result
    result *= result
    return result * result
