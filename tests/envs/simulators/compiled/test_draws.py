"""A compiled step's random draws, against SciPy's distributions and NumPy's own generator."""

import numpy as np
import pytest
from scipy import stats

from generated_envs import compiled, generate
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
