"""Units: reading them, dimensional analysis, and what the search makes of them."""

import re
import sys

import numpy as np
import pandas as pd
import pytest

from stepswarm.envs.programs import ProgramRegressor, quantities
from stepswarm.envs.programs.data import read_data
from stepswarm.envs.programs.fitting.dimensions import (
    Product,
    count_dimensional,
    dimension_numbers,
    find_products,
)
from stepswarm.envs.programs.forms import read_form
from stepswarm.envs.programs.quantities import with_units


def dimensions(names, units=None):
    """Of a table whose last column is the target."""
    data = read_data(np.ones((2, len(names) - 1)), [1, 2])
    return with_units(data._replace(names=tuple(names[:-1]), target=names[-1]), units).dimensions


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("mass [kg]", "g"),
        ("m[ kg ] ", "g"),
        ("m (kg)", "g"),
        ("mass(kg)", "g"),
        ("g [m/s²]", "m/s**2"),
        ("g (m/s2)", "m/s**2"),
        ("rho [kg m-3]", "kg/m^3"),
        ("k (W/(m·K))", "W/m/K"),
        ("T (°C)", "K"),
        ("size [µm]", "mile"),
        ("share [%]", ""),
        ("ratio [-]", "rad"),
    ],
)
def test_a_header_gives_its_unit(header, unit):
    first, second = dimensions([header, "y"], {"y": unit})
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize(
    "headers",
    [
        ["price [old]", "x[0]", "f(t)", "log(P)", "log10(P)", "speed(t)"],
        ["u[t-1]", "v[t]", "dose (a)", "dose (b)"],
        ["a [9**9**9**9]", "b [(]", "c [1/0]", "d [__import__('os')]", "e []", "f [2 m]"],
    ],
)
def test_brackets_that_hold_no_unit_are_part_of_the_name(headers):
    assert dimensions(headers) is None


def test_units_overrule_headers():
    names = ["L [s]", "w [kg]", "y"]
    found = dimensions(names, {"L": "m", "w [kg]": None, "y": "km**2"})
    np.testing.assert_array_equal(found, [[1], [np.nan], [2]])
    np.testing.assert_array_equal(dimensions(names, ["m", None, "km**2"]), found)


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"x0": "furlongs_a_week"}, "units has 'furlongs_a_week' for 'x0'"),
        ({"mass": "kg"}, "units names 'mass', which is not one of the columns ['x0', 'y']"),
        (["m", "s", "kg"], "a list with one for each of ['x0', 'y']"),
        ("kg", "units must be a dict"),
    ],
)
def test_bad_units_name_their_cause(units, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ProgramRegressor(units=units).fit([[1], [2]], [1, 2])


def test_without_pint_units_name_the_install_and_headers_only_warn(monkeypatch):
    monkeypatch.setitem(sys.modules, "pint", None)
    monkeypatch.setattr(quantities, "_registry", quantities._registry.__wrapped__)
    with pytest.raises(ImportError, match=re.escape(".[programs]")):
        dimensions(["m", "y"], {"m": "kg"})
    with pytest.warns(UserWarning, match="Units in headers are not read"):
        assert dimensions(["m [kg]", "y"]) is None


def test_the_drag_on_a_sphere_has_the_reynolds_number_as_its_only_group():
    found = dimensions(["rho [kg/m**3]", "v [m/s]", "d [m]", "mu [Pa s]", "colour", "F [N]"])
    (group,), scales = find_products(found)
    assert group.factors in ({0: 1, 1: 1, 2: 1, 3: -1}, {0: -1, 1: -1, 2: -1, 3: 1})
    # Newton's drag and Stokes's.
    assert Product({0: 1, 1: 2, 2: 2}, 1) in scales
    assert Product({1: 1, 2: 1, 3: 1}, 1) in scales


@pytest.mark.parametrize(
    ("form", "count"),
    [
        ("1.1*v*t + x", 0),
        ("sqrt(x*v*t)*exp(-0.3*v*t/x)", 0),
        ("v + t", 2),
        ("x*exp(-0.3*t)", 1),
        ("x + 0.7*t", 1),
        ("0.7*t + x", 1),
        ("x**1.3", 1),
        ("sqrt(x)*x**0.434", 1),
        ("(x**5)**0.202", 0),
    ],
)
def test_the_constants_that_need_a_unit_are_counted(form, count):
    numbers = dimension_numbers(dimensions(["x [m]", "v [m/s]", "t [s]", "y [m]"]))
    assert count_dimensional(read_form(form, ["x", "v", "t"]).model([]).listing, numbers) == count


@pytest.mark.slow
def test_units_bring_in_a_column_that_the_noise_hides():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"L": rng.uniform(0.2, 3, 30), "g": rng.uniform(9.7, 9.9, 30)})
    y = 2 * np.pi * np.sqrt(X.L / X.g) * rng.normal(1, 0.05, 30)

    def inputs(units):
        return ProgramRegressor(None, max_rounds=8, units=units, random_state=0).fit(X, y).program_.inputs

    assert inputs(None) == ("L",)
    assert inputs({"L": "m", "g": "m/s**2", "y": "s"}) == ("L", "g")
