"""Textbook laws under 5% relative noise: does the chosen formula hold beyond the data?

A law is kept if the formula is within 5% of it everywhere, on a range half again as wide as the data's.
"""

import argparse
import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.programs import ProgramRegressor
from stepswarm.envs.programs.forms import read_form
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.formulas import operon
from stepswarm.scripts.benchmarks.shared import run_all
from stepswarm.scripts.cli.shared.arguments import number, whole_number

NOISE, TOLERANCE, WIDER = 0.05, 0.05, 1.5


class Law(NamedTuple):
    """`values` are those of a, b, c and so on. A range of over 50-fold is sampled evenly in its logarithm."""

    name: str
    form: str
    values: tuple[float, ...]
    low: float
    high: float

    def points(self, shares: Floats, width: float = 1.0) -> Floats:
        high = self.low + width * (self.high - self.low)
        if 0 < 50 * self.low < self.high:
            return np.asarray(self.low * (high / self.low) ** shares)
        return self.low + shares * (high - self.low)

    def truth(self, points: Floats) -> Floats:
        form = read_form(self.form, ("x0",))
        return form.evaluate(points[None], [self.values["abcde".index(name)] for name in form.names])


# The search was tuned on the first set, and not on the second.
LAWS = {
    "tuned": [
        Law("Michaelis-Menten", "a*x0/(b + x0)", (12.3, 4.7), 0.2, 40),
        Law("Hill", "a*x0**c/(b**c + x0**c)", (96, 7.5, 2.7), 1, 30),
        Law("substrate inhibition", "a*x0/(b + x0 + x0**2/c)", (8.2, 1.9, 23), 0.1, 100),
        Law("Arrhenius", "a*exp(-b/x0)", (3.1e9, 7400), 280, 400),
        Law("second-order reaction", "a/(1 + b*x0)", (0.82, 0.037), 0, 300),
        Law("first-order product", "a*(1 - exp(-b*x0))", (54, 0.13), 0.5, 24),
        Law("consecutive reactions", "a*(exp(-b*x0) - exp(-c*x0))", (17, 0.11, 0.93), 0.25, 12),
        Law("Langmuir with a background", "a*x0/(b + x0) + c", (3.4, 120, 0.45), 2, 1500),
        Law("exponential growth", "a*exp(b*x0)", (230, 0.087), 0, 50),
        Law("logistic growth", "a/(1 + exp(-b*(x0 - c)))", (740, 0.42, 13), 0, 30),
        Law("Gompertz growth", "a*exp(-b*exp(-c*x0))", (38, 4.6, 0.19), 0, 30),
        Law("von Bertalanffy weight", "a*(1 - exp(-b*x0))**3", (9.4, 0.31), 0.5, 15),
        Law("Ricker recruitment", "a*x0*exp(-b*x0)", (5.3, 0.0021), 40, 1800),
        Law("radioactive decay", "a*exp(-b*x0)", (8500, 0.0231), 0, 200),
        Law("Newton's cooling", "a + b*exp(-c*x0)", (21.5, 68, 0.074), 0, 70),
        Law("two-compartment decay", "a*exp(-b*x0) + c*exp(-d*x0)", (42, 1.3, 7.7, 0.085), 0, 20),
        Law("stretched exponential", "a*exp(-(x0/b)**c)", (1.9, 14, 0.62), 0.1, 100),
        Law("screened potential", "a*exp(-b*x0)/x0", (14.4, 0.71), 0.2, 6),
        Law("Gaussian peak", "a*exp(-(x0 - b)**2/(2*c**2))", (0.38, 451.5, 4.1), 440, 462),
        Law("Lorentzian peak", "a/(1 + ((x0 - b)/c)**2)", (27, 6.3, 0.85), 2, 11),
        Law("Gaussian on a background", "a*exp(-(x0 - b)**2/(2*c**2)) + d", (120, 33, 2.8, 14), 20, 46),
        Law("log-normal peak", "a*exp(-log(x0/b)**2/(2*c**2))", (5.6, 18, 0.7), 3, 90),
        Law("Maxwell speeds", "a*x0**2*exp(-b*x0**2)", (3.3e-8, 5.6e-6), 30, 1000),
        Law("Planck", "a*x0**3/(exp(b*x0) - 1)", (2.4, 0.57), 0.3, 14),
        Law("Kepler", "a*x0**1.5", (365.25,), 0.3, 40),
        Law("Kleiber", "a*x0**b", (3.4, 0.74), 0.02, 4000),
        Law("Stefan-Boltzmann", "a*x0**4", (5.67e-8,), 250, 2000),
        Law("inverse square with a background", "a/x0**2 + b", (910, 3.2), 1, 45),
        Law("Curie-Weiss", "a/(x0 - b)", (1.7, 58), 70, 300),
        Law("van Deemter", "a + b/x0 + c*x0", (0.9, 2.6, 0.11), 0.4, 60),
    ],
    "other": [
        Law("Eyring", "a*x0*exp(-b/x0)", (2.1e6, 5200), 270, 380),
        Law("dose and response", "d + a/(1 + (x0/b)**c)", (88, 3.1, 1.4, 9), 0.03, 300),
        Law("Holling type III", "a*x0**2/(b + x0**2)", (31, 210), 2, 80),
        Law("Antoine", "exp(a - b/(x0 + c))", (16.3, 3820, 227), 5, 120),
        Law("Weibull growth", "a*(1 - exp(-(x0/b)**c))", (66, 9.5, 2.2), 1, 25),
        Law("logistic in years", "a/(1 + exp(-b*(x0 - c)))", (91, 0.33, 2003), 1990, 2024),
        Law("Omori", "a/(x0 + b)**c", (340, 0.6, 1.15), 0.05, 200),
        Law("Fermi-Dirac", "a/(1 + exp((x0 - b)/c))", (2.2, 5.5, 0.31), 4, 6.8),
        Law("gamma peak", "a*x0**b*exp(-c*x0)", (0.7, 2.6, 0.45), 0.5, 20),
        Law("low-pass filter", "a/sqrt(1 + (x0/b)**2)", (9.8, 1600), 20, 50000),
        Law("resonance", "a/sqrt((b**2 - x0**2)**2 + (c*x0)**2)", (5200, 31, 6.5), 5, 70),
        Law("Hall-Petch", "a + b/sqrt(x0)", (70, 740), 1, 400),
        Law("heat capacity of a metal", "a*x0 + b*x0**3", (0.69, 0.048), 0.3, 14),
        Law("diode", "a*(exp(b*x0) - 1)", (2.5e-9, 21), 0.01, 0.45),
        Law("seasons", "a + b*sin(c*x0 + d)", (14, 7.5, 0.5236, 1.1), 0, 48),
    ],
}


def attempt(method: str, seconds: float, seed: int, law: Law) -> tuple[float, str]:
    """The largest relative error on the wider range, and the formula if it is ours."""
    rng = np.random.default_rng([seed, *law.name.encode()])
    X = law.points(rng.random(rng.integers(60, 151)))[:, None]
    y = law.truth(X[:, 0]) * (1 + NOISE * rng.standard_normal(len(X)))
    fresh, text = law.points(np.linspace(0, 1, 400), WIDER), ""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if method == "pyoperon":
            # It takes no weights, so it is given the logarithm, and told the size of the noise there.
            values = np.exp(operon(X, np.log(y), seconds, seed, uncertainty=[NOISE])[0](fresh[:, None]))
        else:
            options: dict[str, Any] = {"form": law.form, "loss": "relative"} if method == "true-form" else {}
            model = ProgramRegressor(seconds, random_state=seed, **options).fit(X, y)
            values, text = model.predict(fresh[:, None]), str(model.program_)
        error = abs(values / law.truth(fresh) - 1).max()
    return float(np.nan_to_num(error, nan=np.inf)), text


def main(argv: list[str] | None = None) -> None:
    methods = ["stepswarm", "true-form", "pyoperon"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="?", choices=LAWS, default="tuned")
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seconds", type=number(0.01, 1e5), default=10.0, help="for each law")
    parser.add_argument("--seed", type=whole_number(0), default=0)
    parser.add_argument("--jobs", type=whole_number(1), default=1)
    options = parser.parse_args(argv)
    laws = LAWS[options.laws]
    results = [
        run_all(functools.partial(attempt, method, options.seconds, options.seed), laws, options.jobs)
        for method in options.methods
    ]
    rows = [
        [law.name, row[0][1][:70], *(f"{100 * error:.3g}%" for error, _ in row)]
        for law, *row in zip(laws, *results, strict=True)
    ]
    kept = [str(sum(error <= TOLERANCE for error, _ in column)) for column in results]
    print(
        format_table(["law", "formula", *options.methods], [*rows, [f"kept, of {len(laws)}", "", *kept]], 2)
    )


if __name__ == "__main__":
    main()
