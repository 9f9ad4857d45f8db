"""Physical laws under 10% relative noise: how often is the law chosen, with its units and without?

A formula counts as in `empirical`. The laws were written before the search took units.
"""

import argparse
import functools
from typing import NamedTuple

import numpy as np

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs import ProgramRegressor
from stepswarm.envs.programs.forms import read_form
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.benchmarks.empirical import is_law
from stepswarm.scripts.benchmarks.shared import run_all
from stepswarm.scripts.cli.shared.arguments import number, whole_number

NOISE, N_ROWS = 0.1, 60


class Law(NamedTuple):
    """`values` are those of a, b and c. `columns` has each one's unit and range, which is sampled evenly."""

    name: str
    form: str
    values: tuple[float, ...]
    unit: str
    columns: dict[str, tuple[str, float, float]]


LAWS = [
    Law("pendulum", "a*sqrt(L/g)", (6.283,), "s",
        {"L": ("m", 0.2, 3), "g": ("m/s**2", 1.6, 25), "m": ("kg", 0.1, 5)}),
    Law("drag", "a*rho*v**2*A", (0.235,), "N",
        {"rho": ("kg/m**3", 0.9, 1.3), "v": ("m/s", 5, 40), "A": ("m**2", 0.5, 3)}),
    Law("Poiseuille", "a*p*r**4/(mu*L)", (0.3927,), "m**3/s",
        {"p": ("Pa", 100, 900), "r": ("m", 0.001, 0.003), "mu": ("Pa*s", 0.001, 0.002), "L": ("m", 1, 1.5)}),
    Law("cantilever", "a*F*L**3/(E*I)", (0.3333,), "m",
        {"F": ("N", 100, 900), "L": ("m", 1, 3), "E": ("Pa", 1.5e11, 2.1e11), "I": ("m**4", 1e-6, 5e-6)}),
    Law("blast wave", "a*(E*t**2/rho)**0.2", (1.03,), "m",
        {"E": ("J", 1e12, 9e13), "t": ("s", 0.001, 0.06), "rho": ("kg/m**3", 0.4, 1.3)}),
    Law("gravitation", "a*m1*m2/r**2", (6.674e-11,), "N",
        {"m1": ("kg", 10, 200), "m2": ("kg", 0.5, 5), "r": ("m", 0.2, 1)}),
    Law("uniform acceleration", "a*v*t + b*g*t**2", (1, 0.5), "m",
        {"v": ("m/s", 1, 30), "g": ("m/s**2", 1, 10), "t": ("s", 0.5, 8)}),
    Law("mechanical energy", "a*m*v**2 + b*m*g*h", (0.5, 1), "J",
        {"m": ("kg", 1, 9), "v": ("m/s", 1, 15), "g": ("m/s**2", 2, 12), "h": ("m", 1, 15)}),
    Law("thin lens", "a*u*v/(u + b*v)", (1, 1), "m",
        {"u": ("m", 0.1, 2), "v": ("m", 0.1, 2)}),
    Law("Atwood machine", "a*g*(m1 - b*m2)/(m1 + c*m2)", (1, 1, 1), "m/s**2",
        {"g": ("m/s**2", 2, 12), "m1": ("kg", 2, 8), "m2": ("kg", 0.2, 1.9)}),
    Law("capacitor discharge", "a*V*exp(-b*t/(R*C))", (1, 1), "V",
        {"V": ("V", 2, 12), "t": ("s", 0.1, 3), "R": ("ohm", 1e3, 4e3), "C": ("F", 5e-4, 2e-3)}),
    Law("current in a coil", "a*V/R*(1 - exp(-b*R*t/L))", (1, 1), "A",
        {"V": ("V", 2, 12), "R": ("ohm", 5, 40), "t": ("s", 0.002, 0.05), "L": ("H", 0.1, 0.6)}),
    Law("barometric formula", "a*p*exp(-b*rho*g*h/p)", (1, 1), "Pa",
        {"p": ("Pa", 6e4, 1.2e5), "rho": ("kg/m**3", 0.7, 1.5), "g": ("m/s**2", 4, 12),
         "h": ("m", 500, 2e4)}),
    Law("impedance", "a*sqrt(R**2 + b*(w*L)**2)", (1, 1), "ohm",
        {"R": ("ohm", 10, 200), "w": ("1/s", 100, 1000), "L": ("H", 0.02, 0.3)}),
    Law("field of a ring", "a*q*z/(eps*(z**2 + b*r**2)**1.5)", (0.07958, 1), "V/m",
        {"q": ("C", 1e-9, 8e-9), "z": ("m", 0.02, 0.6), "r": ("m", 0.05, 0.3), "eps": ("F/m", 9e-12, 4e-11)}),
    Law("rocket equation", "a*u*log(b*m0/m1)", (1, 1), "m/s",
        {"u": ("m/s", 1500, 4500), "m0": ("kg", 1200, 2e4), "m1": ("kg", 200, 1000)}),
    Law("range of a projectile", "a*v**2*sin(b*theta)/g", (1, 2), "m",
        {"v": ("m/s", 5, 40), "theta": ("rad", 0.1, 1.45), "g": ("m/s**2", 2, 12)}),
    Law("diffusion from a point", "a*M/sqrt(D*t)*exp(-b*x**2/(D*t))", (0.2821, 0.25), "kg/m",
        {"M": ("kg", 1, 5), "D": ("m**2/s", 0.5, 2), "t": ("s", 1, 6), "x": ("m", 0.1, 4)}),
    Law("Doppler shift", "a*f*u/(u - b*v)", (1, 1), "Hz",
        {"f": ("Hz", 200, 900), "u": ("m/s", 300, 500), "v": ("m/s", 10, 250)}),
    Law("heat through a pipe wall", "a*k*L*T/log(b*r2/r1)", (6.283, 1), "W",
        {"k": ("W/(m*K)", 0.05, 0.5), "L": ("m", 1, 6), "T": ("K", 10, 90), "r1": ("m", 0.01, 0.03),
         "r2": ("m", 0.035, 0.15)}),
]  # fmt: skip


def attempt(with_units: bool, seconds: float, seed: int, law: Law) -> tuple[bool, str]:
    """Whether the chosen formula is the law, and the formula."""
    rng = np.random.default_rng([seed, *law.name.encode()])
    columns = {name: rng.uniform(low, high, N_ROWS) for name, (_, low, high) in law.columns.items()}
    X = import_extra("pandas", "csv").DataFrame(columns)
    form = read_form(law.form, list(columns))
    values = dict(zip("abc", law.values, strict=False))
    y = form.evaluate(X.to_numpy().T, [values[name] for name in form.names])
    y *= 1 + NOISE * rng.standard_normal(N_ROWS)
    units = [*(unit for unit, _, _ in law.columns.values()), law.unit] if with_units else None
    program = ProgramRegressor(seconds, units=units, random_state=seed).fit(X, y).program_
    return is_law(program, law.form, values, X.to_numpy()), str(program)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=10.0, help="for each search")
    parser.add_argument("--seed", type=whole_number(0), default=0)
    parser.add_argument("--jobs", type=whole_number(1), default=1)
    options = parser.parse_args(argv)
    results = [
        run_all(functools.partial(attempt, with_units, options.seconds, options.seed), LAWS, options.jobs)
        for with_units in (True, False)
    ]
    rows = [
        [law.name, row[0][1][:70], *("yes" if found else "no" for found, _ in row)]
        for law, *row in zip(LAWS, *results, strict=True)
    ]
    total = [f"found, of {len(LAWS)}", "", *(str(sum(found for found, _ in column)) for column in results)]
    print(format_table(["law", "formula with units", "with units", "without"], [*rows, total], 2))


if __name__ == "__main__":
    main()
