"""The small network and its matrix products, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.planner.learning.network import Network
from stepswarm.planner.learning.products import LANES, correlate, multiply
from stepswarm.planner.learning.regression import Regression


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.integers(0, 99))
def test_products_equal_numpys(rows, terms, blocks, seed):
    rng, count = np.random.default_rng(seed), blocks * LANES
    weights, inputs, errors = (
        rng.normal(size=shape).astype("f4") for shape in [(rows, terms), (terms, count), (rows, count)]
    )
    outputs, gradient = np.empty_like(errors), np.empty_like(weights)
    multiply(weights, inputs, outputs)
    correlate(errors, inputs, gradient)
    assert outputs == pytest.approx(weights @ inputs, abs=1e-4)
    assert gradient == pytest.approx(errors @ inputs.T, abs=1e-4)


def fitted():
    """To a kink and a line, from noisy targets, in awkward units."""
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(20_000, 2)) * (1e3, 1e-3) + (5e3, 0)).astype("f4")
    x, y = (inputs[:, 0] - 5e3) / 1e3, inputs[:, 1] * 1e3
    truth, network = 50 * np.stack([abs(x + y), x - y], axis=1), Network(2, 32, 2, rng)
    network.standardize(inputs, 50.0)
    targets = (truth + rng.normal(0, 25, truth.shape)).astype("f4")
    network.fit(inputs, targets, rng.integers(len(inputs), size=400_000), 0.003, 0.01)
    return network, inputs, truth


def test_it_averages_noise_away_and_finds_a_kink():
    network, inputs, truth = fitted()
    assert abs(network(inputs.T).T - truth).mean() < 1.5


def test_new_units_change_no_answer():
    network, inputs, _ = fitted()
    before = network(inputs[:501].T)
    network.standardize(inputs[inputs[:, 0] > 5e3], 3.0)
    assert network(inputs[:501].T) == pytest.approx(before, abs=0.01)


def test_a_critic_whose_first_targets_were_rounding_errors_learns_real_ones():
    rng = np.random.default_rng(0)
    regression = Regression(network := Network(1, 16, 1, rng), rng, is_critic=True)
    inputs = rng.normal(size=(1, 256)).astype(np.float32)
    for size in [0] * 3 + [1e-17] * 30 + [100] * 30:
        regression.learn(inputs, size * inputs.astype(float), 30, 0.01, 0.1)
    np.testing.assert_allclose(network(inputs), 100 * inputs, atol=10)
