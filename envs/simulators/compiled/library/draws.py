"""Random generators whose every draw is a function of uniform numbers, in plain Python that can be traced.

Most invert a distribution function, so equal noise gives like draws where parameters differ. Each kind of
draw has a stream of its own, so a branch that draws one kind does not shift the others.
"""

import math
from typing import Any

import numpy as np

TAIL = 8  # Standard deviations below the mean at which a search starts. Less than 1e-15 lies beyond.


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
        return low + (high - low) * self.next_uniform("uniform")

    def _normal(self, loc: float, scale: float) -> float:
        assert scale >= 0
        radius = math.sqrt(-2 * math.log(self.next_uniform("normal")))
        return loc + scale * radius * math.cos(2 * math.pi * self.next_uniform("normal"))

    def _whole(self, low: float, high: float, stream: str = "integers") -> int:
        assert high > low
        return int(low) + int((high - low) * self.next_uniform(stream))

    def _exponential(self, scale: float) -> float:
        assert scale >= 0
        return -scale * math.log1p(-self.next_uniform("exponential"))

    def _poisson(self, mean: float) -> int:
        left, count = self.next_uniform("poisson"), max(0, int(mean - TAIL * math.sqrt(mean)))
        chance = math.exp(count * math.log(max(mean, 1e-300)) - mean - math.lgamma(count + 1))
        while left > chance > 0:
            left, count = left - chance, count + 1
            chance *= mean / count
        return count

    def _binomial(self, n: float, p: float) -> int:
        assert n >= 0
        left, rare = self.next_uniform("binomial"), min(p, 1 - p)
        left = left if p <= 0.5 else 1 - left
        count = max(0, int(n * rare - TAIL * math.sqrt(n * rare)))
        ways = math.lgamma(n + 1) - math.lgamma(count + 1) - math.lgamma(n - count + 1) if count else 0.0
        chance = math.exp(ways + count * math.log(max(rare, 1e-300)) + (n - count) * math.log1p(-rare))
        while left > chance > 0 and count < n:
            left, count = left - chance, count + 1
            chance *= (n - count + 1) / count * (rare / (1 - rare))
        return count if p <= 0.5 else int(n) - count

    def _gamma(self, shape: float, scale: float) -> float:
        """Marsaglia and Tsang's method (2000)."""
        assert shape > 0
        assert scale >= 0
        scale *= self.next_uniform("gamma") ** (1 / shape if shape < 1 else 0.0)
        centre = shape + (shape < 1) - 1 / 3
        while True:
            radius = math.sqrt(-2 * math.log(self.next_uniform("gamma")))
            normal = radius * math.cos(2 * math.pi * self.next_uniform("gamma"))
            root, bar = 1 + normal / math.sqrt(9 * centre), math.log(self.next_uniform("gamma"))
            cube = root * root * root
            if cube > 0 and bar < normal * normal / 2 + centre * (1 - cube + math.log(cube)):
                return float(scale * centre * cube)

    def _beta(self, a: float, b: float) -> float:
        first = self._gamma(a, 1.0)
        return first / (first + self._gamma(b, 1.0))

    def _geometric(self, p: float) -> int:
        return 1 + int(math.log1p(-self.next_uniform("geometric")) / math.log1p(-min(p, 1 - 1e-16)))

    def _triangular(self, left: float, mode: float, right: float) -> float:
        share, width = self.next_uniform("triangular"), right - left
        if share * width <= mode - left:
            return left + math.sqrt(share * width * (mode - left))
        return right - math.sqrt((1 - share) * width * (right - mode))

    def _weighted(self, weights: Any) -> int:
        sums = np.cumsum(weights)
        return int(np.sum(sums[:-1] <= self.next_uniform("choice") * sums[-1]))

    def _order(self, count: int) -> Any:
        order = np.arange(count)
        for place in range(len(order) - 1):
            other = self._whole(place, len(order), "order")
            order[place], order[other] = order[other], order[place]
        return order

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return self._fill(self._uniform, dtype, size, 0.0, 1.0)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._uniform, float, size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._normal, float, size, loc, scale)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return self._fill(self._normal, dtype, size, 0.0, 1.0)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._fill(lambda loc, scale: math.exp(self._normal(loc, scale)), float, size, mean, sigma)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._exponential, float, size, scale)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._fill(self._poisson, int, size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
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
        count = a if is_count else len(a)
        if p is not None:
            weights = np.array(p, float)
            assert (len(weights) == count) & (abs(weights.sum() - 1) < 1e-6) & (weights.min() >= 0)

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
        is_numeric = size is not None or isinstance(a[0], (int, float, list, tuple, np.generic, np.ndarray))
        return np.asarray(a)[places] if is_numeric else a[places]

    def permutation(self, x: Any) -> Any:
        return self._order(int(x)) if isinstance(x, (int, np.integer)) else np.asarray(x)[self._order(len(x))]

    def shuffle(self, x: Any) -> None:
        x[:] = x[self._order(len(x))] if isinstance(x, np.ndarray) else [x[at] for at in self._order(len(x))]


class GeneratorDraws(Draws):
    """In place of `np.random.Generator`."""

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        found = self._fill(self._whole, dtype, size, low, np.add(high, endpoint))
        return found if isinstance(found, np.ndarray) else dtype(found)


class RandomStateDraws(Draws):
    """In place of `np.random.RandomState`, and of the functions in `np.random`."""

    def randint(self, low: Any, high: Any = None, size: Any = None) -> Any:
        return self._fill(self._whole, int, size, *((0, low) if high is None else (low, high)))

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
    _normal: Any = Draws._normal
    shuffle: Any = Draws.shuffle

    def random(self) -> Any:
        return self.next_uniform("uniform")

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * self.next_uniform("uniform")

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return self._normal(mu, sigma)

    normalvariate = gauss

    def expovariate(self, lambd: Any) -> Any:
        return -math.log1p(-self.next_uniform("exponential")) / lambd

    def randint(self, a: Any, b: Any) -> Any:
        return self._whole(a, b + 1)

    def randrange(self, start: Any, stop: Any = None) -> Any:
        return self._whole(0, start) if stop is None else self._whole(start, stop)

    def choice(self, seq: Any) -> Any:
        return seq[self._whole(0, len(seq), "choice")]

    def choices(self, population: Any, weights: Any = None, *, k: int = 1) -> Any:
        if weights is None:
            return [self.choice(population) for _ in range(k)]
        return [population[self._weighted(weights)] for _ in range(k)]
