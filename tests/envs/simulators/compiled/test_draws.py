"""A compiled step's random draws, against SciPy's distributions and NumPy's own generator."""

import ast
from contextlib import suppress
from math import inf, nan

import numpy as np
import pytest
from scipy import stats

from expressions import Declined, Expression
from generated_envs import compiled, generate
from stepswarm.envs.simulators.compiled.tracing.inputs import GENERATORS
from support import simulate

COUNT = 20_000
DRAWS = {
    "self.np_random.uniform(-1, 3)": stats.uniform(-1, 4),
    "self.np_random.normal(2, 0.5, 3)[2]": stats.norm(2, 0.5),
    "self.np_random.lognormal(0.3, 0.5)": stats.lognorm(0.5, scale=np.exp(0.3)),
    "self.np_random.exponential(2)": stats.expon(scale=2),
    "self.np_random.gamma(0.4, 2)": stats.gamma(0.4, scale=2),
    "self.np_random.gamma(7.5)": stats.gamma(7.5),
    "self.np_random.beta(2, 5)": stats.beta(2, 5),
    "self.np_random.triangular(0, 1, 4)": stats.triang(0.25, scale=4),
    "self.np_random.integers(-2, 5, endpoint=True)": stats.randint(-2, 6),
    "self.np_random.poisson(self.gain)": stats.poisson(0.75),
    "self.np_random.poisson([2, 900])[1]": stats.poisson(900),
    "self.np_random.binomial(self.n, 0.8)": stats.binom(3, 0.8),
    "self.np_random.binomial(5000, 0.3)": stats.binom(5000, 0.3),
    "self.np_random.geometric(0.2)": stats.geom(0.2),
    "self.np_random.choice([0, 1, 2], p=[0.25, 0.5, 0.25])": stats.binom(2, 0.5),
    "self.np_random.choice(6, 3, replace=False)[2]": stats.randint(0, 6),
    "self.np_random.permutation(5)[4]": stats.randint(0, 5),
    "sum(self.np_random.random() < 0.5 for _ in range(4))": stats.binom(4, 0.5),
    "np.random.randint(4)": stats.randint(0, 4),
    "random.gauss(1, 2)": stats.norm(1, 2),
    "random.choices([0, 1], [3, 1])[0]": stats.bernoulli(0.25),
}


def rewards(env, action=0):
    simulator, root = compiled(env)
    noise = np.random.default_rng(0).random(COUNT)
    return simulate(simulator, root.state.repeat(COUNT, axis=0), [action], noise).rewards[0]


def assert_follows(sample, law):
    values, counts = np.unique(sample, return_counts=True)
    assert abs(counts.cumsum() / COUNT - law.cdf(values)).max() < 2 / np.sqrt(COUNT)


@pytest.mark.parametrize("draw", DRAWS)
def test_a_draw_has_its_distribution(draw, tmp_path):
    assert_follows(rewards(generate(tmp_path, f"r = {draw}")), DRAWS[draw])


def test_draws_in_a_loop_are_independent(tmp_path):
    env = generate(tmp_path, "for _ in range(25):\n    r += self.np_random.normal()")
    assert_follows(rewards(env), stats.norm(0, 5))


def test_walkers_that_act_differently_meet_the_same_demand(tmp_path):
    body = """
    if a == 1:
        self.x += self.np_random.normal() + self.np_random.random()
        r = self.np_random.poisson(5)
    else:
        r = self.np_random.poisson(5 + a)
    """
    env = generate(tmp_path, body)
    idle, busy, raised = (rewards(env, action) for action in range(3))
    assert (idle == busy).all()
    assert (raised >= idle).all()
    assert idle.std() > 2


def both(call, ordinary=((),), edges=()):
    """A method that NumPy's two generators share."""
    return {f"{name}.{call}": (ordinary, edges) for name in ("RNG", "LEGACY")}


SCALES = [(-1.0,), (-0.0,), (nan,)]
BOUNDS = [(0.0, 2.5), (0.0, 1.9), (-2.5, 1.5), (-3.0, -0.5), (0.0, 2.0**32)]
BAD_BOUNDS = [(0.0, 0.5), (3.0, 1.0), (0.0, nan), (0.0, inf), (0.0, 2.0**62)]
CHANCES = [(0.25, 0.75), (0.0, 1.0), (1.0, 0.0), (0.3, 0.7 + 1e-9)]
BAD_CHANCES = [(0.3, 0.7 + 1e-7), (-0.5, 1.5), (nan, 1.0), (0.0, 0.0)]
# For each, values of x, y and z that must not fault; then some that may, and must if the real call raises.
CALLS = {
    **both("random(2)"),
    **both("standard_normal()"),
    **both("uniform(x, y)", [(-1.0, 3.0), (2.0, 2.0)], [(3.0, 1.0), (0.0, inf), (nan, 1.0), (0.0, -0.0)]),
    **both("normal([0, 5], x)", [(2.0,), (0.0,)], SCALES),
    **both("lognormal(0.5, x)", [(2.0,), (0.0,)], [*SCALES, (500.0,)]),
    **both("exponential(x)", [(2.0,), (0.0,)], SCALES),
    **both("gamma(x, 2)", [(0.0,), (0.05,), (1.0,), (1e6,)], SCALES),
    **both("standard_gamma(x)", [(0.5,), (3.0,)], SCALES),
    **both("standard_exponential()"),
    **both("weibull(x)", [(0.7,), (3.0,)], [*SCALES, (0.0,)]),
    **both("negative_binomial(x, y)", [(3.0, 0.4), (0.5, 1.0)], [(0.0, 0.5), (2.0, 0.0), (2.0, 1.5)]),
    **both("gamma(2, x)", [(0.0,)], SCALES),
    **both("beta(x, y)", [(0.3, 0.3), (1.0, 900.0)], [(0.0, 1.0), (1.0, -1.0), (1e-4, 1e-4), (nan, 1.0)]),
    **both("triangular(x, y, z)", [(0.0, 0.0, 1.0), (0.0, 1.0, 1.0)], [(0.0, 2.0, 1.0), (1.0, 1.0, 1.0)]),
    **both("poisson(x)", [(0.0,), (0.01,), (64.5,), (1e5,)], [(-1.0,), (nan,), (inf,), (1e12,)]),
    **both(
        "binomial(x, y)",
        [(2.7, 0.8), (0.9, 0.5), (-0.5, 0.5), (5.0, 0.0), (5.0, 1.0), (1e4, 0.9), (1e12, 1e-12)],
        [(-1.0, 0.5), (3.0, 1.5), (3.0, -0.1), (3.0, nan), (nan, 0.5), (1e13, 1e-11)],
    ),
    **both("binomial(np.array([x]), 0.5)", [], [(2.0,)]),
    **both("geometric(x)", [(1.0,), (1e-6,)], [(0.0,), (1.5,), (-1.0,), (nan,), (1e-18,)]),
    **both("choice(int(x))", [(1.0,), (5.0,)], [(0.0,), (-1.0,)]),
    **both("choice([1, 2.5], p=[x, y])", CHANCES, BAD_CHANCES),
    **both("choice(2, p=np.float32([x, y]))", [(0.3, 0.7001)], [(0.3, 0.71)]),
    **both("choice(3, 2, False, [x, y, 0.5])", [(0.1, 0.4), (0.5, 0.0)]),
    **both("choice(2, 2, False, [x, y])", [(0.1, 0.9)], [(1.0, 0.0)]),
    **both("choice(4, (2, 2), replace=False)"),
    **both("choice(2, 3, replace=False)", [], [()]),
    **both("choice(['a', 'bb']) == 'a'"),
    **both("choice(['a', 1]) == 1", [], [()]),
    **both("choice('ab') == 'a'", [], [()]),
    **both("choice([[1, 2], [3, 4]])", [], [()]),
    **both("permutation([1.5, 2, 7])"),
    **{f"v = [1, 2, 7]; {name}.shuffle(v); v": ([()], []) for name in ("RNG", "LEGACY", "PYTHON")},
    **{f"v = np.eye(3); {name}.shuffle(v); v": ([], [()]) for name in ("RNG", "PYTHON")},
    "v = np.eye(2); RNG.choice(v)[0] = 5; v": ([()], []),
    "RNG.random(2, np.float32) * 2**24 % 2": ([()], []),
    "RNG.random(dtype=int)": ([], [()]),
    "RNG.standard_normal(2, np.float32)": ([()], []),
    "RNG.integers(x, y)": (BOUNDS, BAD_BOUNDS),
    "RNG.integers(x, [y, 5], endpoint=True)": ([*BOUNDS, (0.0, 0.5)], BAD_BOUNDS),
    "RNG.integers(x, y, dtype='uint8')": ([(250.0, 256.0)], [(250.0, 257.0), (-1.0, 2.0)]),
    "RNG.integers(x, dtype=bool)": ([(2.0,)], [(3.0,)]),
    "LEGACY.randint(x, y)": (BOUNDS, BAD_BOUNDS),
    "LEGACY.randint(x, size=2, dtype=np.int8)": ([(128.0,)], [(129.0,)]),
    "LEGACY.rand(), LEGACY.randn(), LEGACY.random_sample()": ([()], []),
    "PYTHON.random(), PYTHON.uniform(x, y)": ([(1.0, 3.0), (3.0, 1.0)], []),
    "PYTHON.gauss(1, x), PYTHON.normalvariate(1, x)": ([(2.0,), (-2.0,), (0.0,)], []),
    "PYTHON.expovariate(x)": ([(2.0,), (-2.0,)], [(0.0,)]),
    "PYTHON.randint(int(x), 2), PYTHON.randrange(int(y))": (
        [(-2.0, 3.0), (2.0, 1.0)],
        [(3.0, 1.0), (1.0, 0.0)],
    ),
    "PYTHON.randint(0, x)": ([], [(2.5,)]),
    "PYTHON.choice([1, 2, 7][: int(x)])": ([(1.0,), (3.0,)], [(0.0,)]),
    "PYTHON.choices([1, 2], k=2)": ([()], []),
    "PYTHON.choices([1, 2], [x, y], k=2)": ([*CHANCES, (3.0, 5.0)], [*BAD_CHANCES, (inf, 1.0)]),
    "PYTHON.choices([1, 2, 3], [1, 1])": ([], [()]),
}
N_COMPARED = 2000


def assert_draws_alike(expression, numbers):
    """By Kolmogorov and Smirnov's distance, for each number drawn and for a sum that mixes them."""
    values = dict(zip("xyz", numbers, strict=False))
    real = expression.real(values)
    if isinstance(real, Exception):
        with pytest.raises(Declined):
            expression.compiled(values)
        return
    found = expression.samples(values, N_COMPARED)
    one = expression.compiled(values)
    assert (np.shape(one), np.asarray(one).dtype) == (np.shape(real), np.asarray(real).dtype)
    expected = expression.real_samples(values, N_COMPARED)
    if np.isnan(expected).any():
        assert np.isnan(expected).mean() == np.isnan(found).mean()
        return
    weights = np.sqrt(np.arange(found.shape[1]) + 2)
    for ours, theirs in [*zip(found.T, expected.T, strict=True), (found @ weights, expected @ weights)]:
        ours = np.sort(ours.round(9))
        theirs = np.sort(theirs.round(9))
        points = np.concatenate([ours, theirs])
        gaps = np.searchsorted(ours, points, "right") - np.searchsorted(theirs, points, "right")
        assert abs(gaps).max() < 2.5 * np.sqrt(2 * N_COMPARED), numbers


@pytest.mark.parametrize(
    "call", [pytest.param(call, marks=[pytest.mark.slow] * ("LEGACY" in call)) for call in CALLS]
)
def test_a_draw_follows_the_real_generator_or_faults(call, tmp_path):
    expression = Expression(tmp_path, call)
    ordinary, edges = CALLS[call]
    for numbers in ordinary:
        assert_draws_alike(expression, numbers)
    for numbers in edges:
        with suppress(Declined):
            assert_draws_alike(expression, numbers)


def test_every_draw_has_a_case():
    nodes = [node for call in CALLS for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Attribute)]
    called = {ast.unparse(node) for node in nodes}
    for name, kind in zip(("RNG", "LEGACY", "PYTHON"), GENERATORS.values(), strict=True):
        methods = {method for method in dir(kind) if not method.startswith("_")} - {"next_uniform"}
        assert {f"{name}.{method}" for method in methods} <= called
