"""The list of problems."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.working import horizons, information, sequences, stocks, tanks
from stepswarm.scripts.benchmarks.working.stocks import Rule

# The shortest makespans of some instances in JSPLIB.
MAKESPANS = {"ft10": 930, "la16": 945, "la21": 1046, "ta01": 1231}


class Problem(NamedTuple):
    """An env and two rules for it, each made just after a reset.

    Attributes:
        reference: A strong rule, or the optimal return itself.
        discount: That of the return. Each player is told it.
    """

    make: Callable[[], Env]
    reference: Callable[[Env], Rule] | float
    naive: Callable[[Env], Rule]
    discount: float = 1.0


def _limited(kind: Any) -> Callable[[], Env]:
    return lambda: TimeLimit(kind(), kind.steps)


def _always(action: Any) -> Callable[[Env], Rule]:
    return lambda env: lambda seen: action


PROBLEMS = {
    "reservoir": Problem(
        _limited(horizons.Reservoir), horizons.reservoir_programme, _always(np.full(1, 0.85))
    ),
    "pension": Problem(horizons.Pension, horizons.pension_programme, _always(np.array([0.1, 0.6]))),
    "seasonal_store": Problem(
        _limited(horizons.SeasonalStore), horizons.store_programme, horizons.price_band
    ),
    "supply_chain": Problem(_limited(stocks.SupplyChain), stocks.echelon_stock, _always(np.full(4, 10))),
    "joint_replenishment": Problem(
        _limited(stocks.JointReplenishment), stocks.shared_truck, stocks.separate_orders
    ),
    "portfolio": Problem(_limited(stocks.Portfolio), stocks.riccati_trades, stocks.markowitz),
    "four_tanks": Problem(_limited(tanks.FourTanks), tanks.single_shooting, tanks.crossed_loops),
    "reentrant": Problem(
        _limited(stocks.Reentrant),
        partial(stocks.by_priority, (2, 1, 0)),
        partial(stocks.by_priority, (0, 1, 2)),
    ),
    "bin_packing": Problem(
        _limited(stocks.BinPacking), partial(stocks.by_fit, max), partial(stocks.by_fit, min)
    ),
    "tour": Problem(sequences.Tour, sequences.shortest_tour, sequences.nearest_city),
    "tour_100": Problem(partial(sequences.Tour, 100), sequences.shortest_tour, sequences.nearest_city),
    "job_shop": Problem(sequences.JobShop, -597, sequences.most_work_left),
    "light_dark": Problem(
        _limited(information.LightDark),
        partial(information.by_way_of, 10),
        partial(information.by_way_of, 0),
        0.95,
    ),
    "rock_sample": Problem(
        _limited(information.RockSample),
        information.check_and_fetch,
        _always(information.RockSample.EAST),
        0.95,
    ),
}


def find(name: str, shops: Path | None) -> Problem:
    """One of `PROBLEMS`, or one of `MAKESPANS` from the folder `shops`."""
    if shops is None or name in PROBLEMS:
        return PROBLEMS[name]
    return Problem(partial(sequences.JobShop.read, shops / name), -MAKESPANS[name], sequences.most_work_left)
