"""Random generators whose every draw is a function of uniform numbers, in plain Python that can be traced.

Most invert a distribution function, so equal noise gives like draws where parameters differ. Each kind of
draw has a stream of its own, so a branch that draws one kind does not shift the others.

An `assert` fails the step for parameters that the real method refuses, and for those too extreme to follow.
"""

import math
from typing import Any

import numpy as np

TAIL = 8  # Standard deviations below the mean at which a search starts. Less than 1e-15 lies beyond.
MOST_TRIALS = 2**31  # Past this, rounding in the logarithm of a binomial coefficient distorts the chances.
# How far from 1 NumPy lets probabilities sum: the square root of their type's precision.
SUM_TOLERANCE = 2.0**-26
SINGLE_SUM_TOLERANCE = 2.0**-11.5
SINGLE_STEPS = 2**24  # A uniform float32 is a multiple of one over this.


def _is_unsigned(parameter: float) -> bool:
    """NumPy refuses a scale or shape of -0.0 as it does a negative one."""
    return math.copysign(1, parameter) > 0


def _is_numeric(item: Any) -> bool:
    return isinstance(item, (int, float, list, tuple, np.generic, np.ndarray)) and not isinstance(item, str)


class Draws:
    """The methods that NumPy's two generators share."""

    def next_uniform(self, stream: str) -> float:
        """A number between 0 and 1. Whoever runs these methods supplies it."""
        raise NotImplementedError

    def _fill(self, draw: Any, kind: Any, size: Any, *parameters: Any) -> Any:
        if size is None and all(np.ndim(each) == 0 for each in parameters):
            return draw(*[float(each) for each in parameters])
        shape = np.broadcast_shapes(*[np.shape(each) for each in parameters]) if size is None else size
        found = np.zeros(shape, kind)
        columns = [np.broadcast_to(each, found.shape) for each in parameters]
        for place in np.ndindex(found.shape):
            found[place] = draw(*[float(column[place]) for column in columns])
        return found

    def _uniform(self, low: float, high: float) -> float:
        assert math.isfinite(high - low)
        return low + (high - low) * self.next_uniform("uniform")

    def _standard_normal(self, stream: str = "normal") -> float:
        """Box and Muller's method."""
        radius = math.sqrt(-2 * math.log(self.next_uniform(stream)))
        return radius * math.cos(2 * math.pi * self.next_uniform(stream))

    def _normal(self, loc: float, scale: float) -> float:
        assert _is_unsigned(scale)
        return loc + scale * self._standard_normal()

    def _whole(self, low: int, high: int, stream: str = "integers") -> int:
        assert high > low
        return low + int((high - low) * self.next_uniform(stream))

    def _integers(self, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool) -> Any:
        def draw(low: float, high: float) -> int:
            # NumPy cuts each bound toward zero.
            first = int(low)
            last = int(high) if endpoint else int(high) - 1
            if np.dtype(dtype) != np.int64:
                # These raise for a bound that the type cannot hold.
                assert np.array(first, dtype).item() == first
                assert np.array(last, dtype).item() == last
            return self._whole(first, last + 1)

        assert np.dtype(dtype).kind in "iub"
        bounds = (0, low) if high is None else (low, high)
        found = self._fill(draw, dtype, size, *bounds)
        if isinstance(found, np.ndarray):
            return found
        return dtype(found) if dtype is int or dtype is bool else np.dtype(dtype).type(found)

    def _exponential(self, scale: float) -> float:
        assert _is_unsigned(scale)
        return -scale * math.log1p(-self.next_uniform("exponential"))

    def _poisson(self, mean: float) -> int:
        left = self.next_uniform("poisson")
        count = max(0, int(mean - TAIL * math.sqrt(mean)))
        chance = math.exp(count * math.log(max(mean, 1e-300)) - mean - math.lgamma(count + 1))
        while left > chance > 0:
            left = left - chance
            count = count + 1
            chance *= mean / count
        return count

    def _binomial(self, trials: float, p: float) -> int:
        n = int(trials)
        assert (n >= 0) & (p >= 0) & (p <= 1)
        left = self.next_uniform("binomial")
        rare = min(p, 1 - p)
        left = left if p <= 0.5 else 1 - left
        count = max(0, int(n * rare - TAIL * math.sqrt(n * rare)))
        assert (count == 0) | (n < MOST_TRIALS)
        ways = math.lgamma(n + 1) - math.lgamma(count + 1) - math.lgamma(n - count + 1) if count else 0.0
        chance = math.exp(ways + count * math.log(max(rare, 1e-300)) + (n - count) * math.log1p(-rare))
        while left > chance > 0 and count < n:
            left = left - chance
            count = count + 1
            chance *= (n - count + 1) / count * (rare / (1 - rare))
        return count if p <= 0.5 else n - count

    def _gamma(self, shape: float, scale: float) -> float:
        """Marsaglia and Tsang's method (2000)."""
        assert _is_unsigned(shape) & _is_unsigned(scale) & math.isfinite(shape)
        if shape == 0:
            return scale * 0.0
        scale *= self.next_uniform("gamma") ** (1 / shape if shape < 1 else 0.0)
        centre = shape + (shape < 1) - 1 / 3
        cube = 0.0
        is_accepted = False
        while not is_accepted:
            normal = self._standard_normal("gamma")
            root = 1 + normal / math.sqrt(9 * centre)
            bar = math.log(self.next_uniform("gamma"))
            cube = root * root * root
            is_accepted = cube > 0 and bar < normal * normal / 2 + centre * (1 - cube + math.log(cube))
        return float(scale * centre * cube)

    def _beta(self, a: float, b: float) -> float:
        assert (a > 0) & (b > 0)
        first = self._gamma(a, 1.0)
        return first / (first + self._gamma(b, 1.0))

    def _geometric(self, p: float) -> int:
        assert (p > 0) & (p <= 1)
        return 1 + int(math.log1p(-self.next_uniform("geometric")) / math.log1p(-min(p, 1 - 1e-16)))

    def _triangular(self, left: float, mode: float, right: float) -> float:
        assert (left <= mode) & (mode <= right) & (left < right) & math.isfinite(right - left)
        share = self.next_uniform("triangular")
        width = right - left
        if share * width <= mode - left:
            return left + math.sqrt(share * width * (mode - left))
        return right - math.sqrt((1 - share) * width * (right - mode))

    def _weighted(self, weights: Any) -> int:
        sums = np.cumsum(weights)
        assert (sums[-1] > 0) & np.isfinite(sums[-1])
        return int(np.sum(sums[:-1] <= self.next_uniform("choice") * sums[-1]))

    def _order(self, count: int) -> Any:
        order = np.arange(count)
        for place in range(len(order) - 1):
            other = self._whole(place, len(order), "order")
            order[place], order[other] = order[other], order[place]
        return order

    def random(self, size: Any = None) -> Any:
        return self._fill(lambda: self.next_uniform("uniform"), float, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._uniform, float, size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._normal, float, size, loc, scale)

    def standard_normal(self, size: Any = None) -> Any:
        return self._fill(self._standard_normal, float, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._fill(lambda loc, scale: math.exp(self._normal(loc, scale)), float, size, mean, sigma)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._exponential, float, size, scale)

    def standard_exponential(self, size: Any = None) -> Any:
        return self._fill(self._exponential, float, size, 1.0)

    def _weibull(self, shape: float) -> float:
        assert shape > 0
        return float(self._exponential(1.0) ** (1 / shape))

    def _negative_binomial(self, n: float, p: float) -> int:
        assert (n > 0) & (p > 0) & (p <= 1)
        return self._poisson(self._gamma(n, (1 - p) / p))

    def weibull(self, a: Any, size: Any = None) -> Any:
        return self._fill(self._weibull, float, size, a)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return self._fill(self._gamma, float, size, shape, 1.0)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._fill(self._negative_binomial, int, size, n, p)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._poisson, int, size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        assert not isinstance(n, np.ndarray) or n.dtype.kind != "f"
        return self._fill(self._binomial, int, size, n, p)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._gamma, float, size, shape, scale)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._fill(self._beta, float, size, a, b)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return self._fill(self._geometric, int, size, p)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        return self._fill(self._triangular, float, size, left, mode, right)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        is_count = isinstance(a, (int, np.integer))
        assert not isinstance(a, (str, dict))
        count = int(a) if is_count else len(a)
        if p is not None:
            is_single = isinstance(p, np.ndarray) and p.dtype == np.float32
            weights = np.array(p, float)
            assert (weights.ndim == 1) & (len(weights) == count) & (weights.min() >= 0)
            assert abs(weights.sum() - 1) <= (SINGLE_SUM_TOLERANCE if is_single else SUM_TOLERANCE)

            def draw() -> int:
                place = self._weighted(weights)
                if not replace:
                    weights[place] = 0
                return place

            places = self._fill(draw, int, size)
        elif replace or size is None:
            places = self._fill(lambda: self._whole(0, count, "choice"), int, size)
        else:
            places = self._order(count)[: np.zeros(size).size].reshape(size)
        if is_count:
            return places
        # NumPy makes an array of `a`. That leaves texts or objects as they are, if all items are such.
        if size is None and not _is_numeric(a[0]):
            is_text = isinstance(a[0], str)
            assert all(isinstance(item, str) == is_text and not _is_numeric(item) for item in a)
            return a[places]
        found = np.asarray(a)[places]
        return found.copy() if isinstance(found, np.ndarray) else found

    def permutation(self, x: Any) -> Any:
        return self._order(int(x)) if isinstance(x, (int, np.integer)) else np.asarray(x)[self._order(len(x))]

    def shuffle(self, x: Any) -> None:
        x[:] = x[self._order(len(x))] if isinstance(x, np.ndarray) else [x[at] for at in self._order(len(x))]


class GeneratorDraws(Draws):
    """In place of `np.random.Generator`."""

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        return self._integers(low, high, size, dtype, endpoint)

    def _uniform(self, low: float, high: float) -> float:
        assert _is_unsigned(high - low)
        return Draws._uniform(self, low, high)

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        if np.dtype(dtype) == np.float64:
            return Draws.random(self, size)
        assert np.dtype(dtype) == np.float32
        return self._fill(lambda: self._whole(0, SINGLE_STEPS, "uniform") / SINGLE_STEPS, dtype, size)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        assert np.dtype(dtype).kind == "f"
        return self._fill(lambda: float(np.dtype(dtype).type(self._standard_normal())), dtype, size)


class RandomStateDraws(Draws):
    """In place of `np.random.RandomState`, and of the functions in `np.random`."""

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self._integers(low, high, size, dtype, False)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        assert isinstance(a, (int, np.integer, str)) or not isinstance(a[0], (list, tuple, np.ndarray))
        return Draws.choice(self, a, size, replace, p)

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self.random(size)


class PythonDraws:
    """In place of `random.Random`, and of the functions in `random`."""

    next_uniform: Any = Draws.next_uniform
    _whole: Any = Draws._whole
    _weighted: Any = Draws._weighted
    _order: Any = Draws._order
    _standard_normal: Any = Draws._standard_normal

    def random(self) -> Any:
        return self.next_uniform("uniform")

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * self.next_uniform("uniform")

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + self._standard_normal() * sigma

    normalvariate = gauss

    def expovariate(self, lambd: Any) -> Any:
        return -math.log1p(-self.next_uniform("exponential")) / lambd

    def randint(self, a: Any, b: Any) -> Any:
        return self.randrange(a, b + 1)

    def randrange(self, start: Any, stop: Any = None) -> Any:
        low, high = (0, start) if stop is None else (start, stop)
        assert (low == int(low)) & (high == int(high))
        return self._whole(int(low), int(high))

    def shuffle(self, x: Any) -> None:
        assert (
            not isinstance(x, np.ndarray) or x.ndim == 1
        )  # Python swaps rows through views, which loses some.
        x[:] = [x[at] for at in self._order(len(x))]

    def choice(self, seq: Any) -> Any:
        return seq[self._whole(0, len(seq), "choice")]

    def choices(self, population: Any, weights: Any = None, *, k: int = 1) -> Any:
        if weights is None:
            return [self.choice(population) for _ in range(k)]
        weights = np.array(list(weights), float)
        assert (len(weights) == len(population)) & (weights.min() >= 0)
        return [population[self._weighted(weights)] for _ in range(k)]
