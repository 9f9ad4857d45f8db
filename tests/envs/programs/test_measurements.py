"""Formulas from noisy data, against SciPy's fits and the laws that made it."""

import json
import re

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from stepswarm.envs.programs import Program, ProgramRegressor
from stepswarm.envs.programs.admission import is_sound, nests_within
from stepswarm.envs.programs.forms import read_form
from stepswarm.envs.programs.listing import INTERCEPT, Builder

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(0.5, 30, (100, 1)), RNG.normal(size=100)
x = X[:, 0]


def fit(y, data=X, rounds=12, sample_weight=None, **options):
    return ProgramRegressor(None, max_rounds=rounds, random_state=0, **options).fit(data, y, sample_weight)


def saturation(x, a=12.0, b=4.7):
    return a * x / (b + x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "shift", "n_constants"),
    [
        (saturation, 0, 2),
        (lambda x: 3 * np.exp(-0.23 * x), 0, 2),
        (lambda x: 0.4 / (1 + ((x - 451) / 3) ** 2), 436, 3),
    ],
)
def test_noisy_laws_are_found_with_their_constants(law, shift, n_constants):
    model = fit(law(x + shift) * (1 + 0.03 * NOISE), X + shift, rounds=32)
    wider = np.linspace(0.5, 45, 50) + shift
    np.testing.assert_allclose(model.predict(wider[:, None]), law(wider), rtol=0.05)
    assert len(model.program_.constants) == n_constants
    assert model.program_.noise == "relative"


def test_an_exponent_is_snapped_only_where_the_data_allows():
    assert str(fit(365 * x**1.5 * (1 + 0.03 * NOISE), rounds=5).program_).endswith("*x0**(3/2)")
    values = fit(365 * x**1.43 * (1 + 0.03 * NOISE), rounds=5).program_.constants.values()
    assert min(value for value, _ in values) == pytest.approx(1.43, abs=0.01)


def test_even_errors_are_told_from_relative_ones():
    assert fit(2 * x + 0.5 * NOISE, rounds=3).program_.noise == "absolute"


@pytest.mark.parametrize("sigma", [None, 0.02 * x])
def test_a_form_has_scipys_constants_and_standard_errors(sigma):
    y = saturation(x) + NOISE * (0.3 if sigma is None else sigma)
    values, covariance = curve_fit(saturation, x, y, (10, 5), sigma=sigma, xtol=1e-14, ftol=1e-14)
    found = fit(y, form="a*x0/(b + x0)", sample_weight=None if sigma is None else sigma**-2).program_
    np.testing.assert_allclose(
        [found.constants[name] for name in "ab"], np.column_stack([values, np.diag(covariance) ** 0.5]), 1e-5
    )


def test_constants_that_the_data_cannot_tell_apart_have_no_finite_error():
    constants = fit(2 * x + NOISE, form="a*b*x0 + c").program_.constants
    assert [np.isfinite(error) for _, error in constants.values()] == [False, False, True]


def test_intervals_hold_their_share_of_new_measurements_and_are_saved(tmp_path):
    rng = np.random.default_rng(1)
    rows, fresh = rng.uniform(0.1, 30, (2, 4000))
    noisy, new = saturation(np.array([rows, fresh])) * rng.normal(1, 0.05, (2, 4000))
    fit(noisy, rows[:, None], form="a*x0/(b + x0)", loss="relative").program_.save(tmp_path / "p.json")
    low, high = Program.load(tmp_path / "p.json").predict_interval(fresh, 0.9)
    for part in (fresh < 5, fresh >= 5):
        assert ((low < new) & (new < high))[part].mean() == pytest.approx(0.9, abs=0.03)
    stored = json.loads((tmp_path / "p.json").read_text())
    stored["uncertainty"]["places"] = [99]
    (tmp_path / "p.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="does not match its constants"):
        Program.load(tmp_path / "p.json")


def test_the_robust_loss_ignores_outliers():
    y = saturation(x) + 0.05 * NOISE + 40 * (np.arange(100) % 17 == 0)
    np.testing.assert_allclose(fit(y, loss="robust").predict(X), saturation(x), atol=0.1)


def test_a_wave_that_the_rows_cannot_resolve_is_not_offered():
    def wave(frequency):
        builder = Builder(1)
        return builder.finish([builder.write("sin", builder.write("multiply", 0, frequency))])

    days = np.arange(30.0)[None]
    assert is_sound(wave(0.9), days)
    assert not is_sound(wave(0.9 + 2 * np.pi), days)


def test_nesting_is_limited():
    y, rule = np.sin(2 * np.sin(x / 4)), ({"sin"}, {"sin"}, 0)
    options = {"rounds": 4, "operations": ["arithmetic", "sin"], "initial_form": "sin(a*sin(b*x0))"}
    assert not nests_within(fit(y, **options).program_._listing, *rule)
    limited = fit(y, nesting={"sin": {"sin": 0}}, **options)
    assert all(nests_within(program._listing, *rule) for program, _ in limited.front_)


def test_a_warm_start_keeps_what_was_found():
    y = 3 * x**2.6 * np.exp(-0.45 * x) * (1 + 0.01 * NOISE)
    model = fit(y, rounds=0, initial_form="a*x0**b*exp(-c*x0)", loss="relative", warm_start=True)
    before = model.predict(X)
    np.testing.assert_allclose(before, y, rtol=0.04)
    np.testing.assert_allclose(model.set_params(initial_form=None).fit(X, y).predict(X), before, rtol=1e-3)
    with pytest.raises(ValueError, match="warm_start needs the columns"):
        model.fit(np.hstack([X, X]), y)


@pytest.mark.slow
def test_several_processes_add_their_rounds_and_a_seed_still_fixes_the_result():
    first, second = (fit(saturation(x) + 0.1 * NOISE, rounds=4, n_jobs=2) for _ in range(2))
    assert first.n_rounds_ == 8
    assert first.predict(X).tolist() == second.predict(X).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "__import__('os').getcwd()"}, "form cannot"),
        ({"form": "a*x0.real"}, "form cannot contain"),
        ({"form": "2 x0"}, "write each product with *"),
        ({"form": "a*t"}, "reads none of the columns"),
        ({"form": "a*x0", "guesses": {"b": 1}}, "guesses has ['b']"),
        ({"form": "a*log(-x0)"}, "no constants were found"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"nesting": {"sine": {"sin": 0}}}, "nesting names 'sine'"),
        ({"sample_weight": -x}, "none may be negative"),
    ],
)
def test_bad_requests_name_their_cause(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit(x, **options)


NUMBERS = st.sampled_from([-451.5, -3.0, -1.0, -0.0371, 0.5, 1.0, 2.0, 1.7e-9, 0.83, 451.5, 2.1e7])
NAMES = ["add", "subtract", "multiply", "divide", "power", "square", "sqrt", "exp", "log", "tanh"]
STEPS = st.tuples(st.sampled_from(NAMES), st.integers(0, 5) | NUMBERS, st.booleans())


@settings(max_examples=150)
@given(st.lists(STEPS, min_size=1, max_size=6), NUMBERS, NUMBERS, st.sampled_from([1.0, 450.0]))
def test_what_is_printed_or_exported_agrees_with_predict(steps, weight, offset, start):
    builder, last, points = Builder(1), 0, start + np.linspace(0.1, 3, 7)
    for name, other, swapped in steps:
        operands = (last, min(other, last) if isinstance(other, int) else other)
        is_unary = name in ("square", "sqrt", "exp", "log", "tanh")
        last = builder.write(name, *(operands[:1] if is_unary else operands[:: -1 if swapped else 1]))
    program = Program(("x",), "y", None, builder.finish([last, INTERCEPT]), np.array([[weight], [offset]]))
    # As any result of a search: defined, and no amplifier of rounding errors.
    assume(is_sound(program._listing, points[None]))
    expected, namespace = program.predict(points), {}
    assume(np.allclose(program.predict(points * (1 + 1e-13)), expected, rtol=1e-9, atol=0))
    exec(program.to_python(), namespace)
    with np.errstate(all="ignore"):
        results = [
            namespace["formula"](points),
            sympy.lambdify(sympy.Symbol("x"), program.to_sympy())(points),
            read_form(f"{program} + 0*x", ["x"]).evaluate(points[None]),
        ]
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-8 * abs(offset))
