"""The law in a short table: logarithms, limits of constants, and the price of digits."""

import numpy as np
import pandas as pd
import pytest

from stepswarm.envs.programs import Program, ProgramRegressor
from stepswarm.envs.programs.admission import is_sound
from stepswarm.envs.programs.criterion import correlation_saving, fitting_length
from stepswarm.envs.programs.data import read_data
from stepswarm.envs.programs.estimation import estimate
from stepswarm.envs.programs.fitting.units import with_scales
from stepswarm.envs.programs.fitting.views import look, write_out
from stepswarm.envs.programs.forms import read_form
from stepswarm.envs.programs.listing import INTERCEPT, Builder, Listing
from stepswarm.envs.programs.operations import BUILT_IN
from stepswarm.envs.programs.search.mutations import Mutator
from stepswarm.scripts.benchmarks.empirical import is_law

RNG = np.random.default_rng(0)
WIDE = 10 ** RNG.uniform(-2, 3, (30, 2))
NOISE = RNG.normal(size=30)
a, b = WIDE.T


def fit(y, data=WIDE, rounds=5, **options):
    return ProgramRegressor(None, max_rounds=rounds, random_state=0, **options).fit(data, y).program_


def names(listing):
    return [operation.name for operation, _ in listing.instructions]


@pytest.mark.parametrize(("link", "sign"), [("exp", 1), ("exp_minus", -1)])
def test_a_sum_in_the_exponential_of_y_is_written_as_its_logarithm(link, sign):
    y = sign * np.log(3 * a + b)
    view = look(link, WIDE.T, y[None])
    listing = Listing(2, (), (0, 1))
    weights = np.linalg.lstsq(view.design(listing).T, view.targets[0])[0]
    logarithm, _ = write_out(listing, link, weights, WIDE.T, set(BUILT_IN)).run(WIDE.T)
    assert np.ptp(sign * logarithm - y) < 1e-12


def test_a_logarithm_needs_an_intercept_and_no_scale():
    builder = Builder(1)
    scaled = with_scales(builder.finish([builder.write("log", 0)]))
    assert (names(scaled), scaled.terms) == (["log"], (1, INTERCEPT))


def test_the_weight_of_a_logarithm_is_snapped_as_an_exponent_is():
    found = fit(np.log(a / b) + 4.3 + 0.1 * NOISE)
    assert [value for value, _ in found.constants.values()] == [pytest.approx(4.3, abs=0.05)]
    np.testing.assert_allclose(found.predict([[1e9, 1e-9]]), np.log(1e18) + 4.3, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "values"),
    [("a - log(1/x0 + 1/x1)", {"a": 2.3}), ("a + b*log(x0) - c*x0", {"a": 15.2, "b": -0.7, "c": 0.004})],
)
def test_laws_whose_target_is_a_logarithm_are_chosen(law, values):
    y = read_form(law, ["x0", "x1"]).evaluate(WIDE.T, list(values.values())) + 0.03 * NOISE
    assert is_law(fit(y, rounds=20), law, values, WIDE)


@pytest.mark.slow
def test_one_distant_row_buys_no_constant():
    # Jupiter's five inner large moons: the distance in 1,000 km and the period in days, the last 0.3% long.
    distances = np.array([181.4, 421.7, 671.0, 1070.4, 1882.7])
    periods = np.array([0.498, 1.769, 3.551, 7.155, 16.689 * 1.003])
    assert fit(periods, distances[:, None], rounds=20).form == "c1*x0**(3/2)"


def test_the_limits_of_an_exponent_are_the_base_its_logarithm_and_its_exponential():
    builder = Builder(1)
    power = builder.finish([builder.write("power", 0, 0.054)])
    assert list(map(names, Mutator(1, BUILT_IN, None, 0).limits(power))) == [[], ["log", "add"], ["exp"]]
    assert list(map(names, Mutator(1, ["multiply", "power"], None, 0).limits(power))) == [[]]


def test_constants_that_nearly_cancel_are_dear():
    x = np.linspace(1, 9, 200)
    data = read_data(x, np.log(x))

    def length(form, values):
        return fitting_length(read_form(form, ["x0"]).model(values), data)

    assert length("a*log(x0) + b", [1, 0.1]) < 0.5
    # Each further zero in the exponent takes another digit of both weights.
    lengths = [length("a*x0**c - b", [1 / c, c, 1 / c]) for c in (1e-3, 1e-4)]
    assert lengths[1] - lengths[0] == pytest.approx(2 * 7, abs=0.1)


def test_a_formula_that_fits_rounding_errors_is_not_offered():
    def softplus(shift):
        builder = Builder(1)
        tail = builder.write("exp", builder.write("subtract", shift, 0))
        return builder.finish([builder.write("log", builder.write("add", tail, 1.0))])

    x = np.linspace(0, 3, 20)[None]
    assert is_sound(softplus(-3.3), x)
    assert not is_sound(softplus(-33.3), x)


def test_only_errors_that_follow_each_other_save_anything():
    noise = np.random.default_rng(1).normal(size=20_001)
    assert correlation_saving(noise[1:] + noise[:-1]) == pytest.approx(np.log(1.25 / 0.75), abs=0.03)
    assert correlation_saving(noise[1:] - noise[:-1]) == 0


def test_equal_factors_of_one_quantity_become_one_constant_and_are_saved_so(tmp_path):
    x = np.geomspace(0.01, 30, 30)
    data = read_data(x, -0.37 * x - np.log(1 - np.exp(-0.37 * x)) + 0.05 * NOISE)
    builder = Builder(1)
    decay = builder.write("exp", builder.write("multiply", 0, -0.4))
    listing = builder.finish([0, builder.write("log", builder.write("subtract", 1.0, decay))])
    start = Program(("x0",), "y", None, listing, np.array([[-0.3], [-0.9]]))
    estimate(start, data, "absolute").save(tmp_path / "p.json")
    found = Program.load(tmp_path / "p.json")
    assert found.form == "c1*x0 - log(1 - exp(c1*x0))"
    assert found.constants["c1"].value == pytest.approx(-0.37, abs=0.005)


@pytest.mark.parametrize(
    ("form", "verdict"), [("2*log(x0) + 3", True), ("2*x0**0.05 + 1", False), ("3 + 0*x0", False)]
)
def test_the_benchmark_counts_only_the_law_itself(form, verdict):
    X = pd.DataFrame({"x0": a})
    assert is_law(fit(a, X, form=form), "b1*log(x0) + b2", {"b1": 1, "b2": 1}, X.to_numpy()) is verdict
