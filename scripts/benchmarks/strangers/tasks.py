"""How each env is made and played. `requirements.txt` lists their packages."""

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import gymnasium as gym
import numpy as np

from stepswarm.scripts.benchmarks.strangers import rules


class Task(NamedTuple):
    build: Callable[[], Any]
    rule: Callable[[Any, Any, int], Any]
    steps: int
    episodes: int

    def make(self) -> Any:
        """The env, with a time limit unless its `reset` follows the old Gym interface."""
        env = self.build()
        takes_seed = "seed" in inspect.signature(env.unwrapped.reset).parameters
        return gym.wrappers.TimeLimit(env, self.steps) if takes_seed else env


def _operations(name: str) -> Any:
    """These envs draw their instance in the constructor, with no seed. All players must get the same."""
    importlib.import_module("or_gymnasium")
    seeded = gym.utils.seeding.np_random
    with mock.patch.object(
        gym.utils.seeding, "np_random", lambda seed=None: seeded(7 if seed is None else seed)
    ):
        return gym.make(name)


def _reactor() -> Any:
    settings = {
        "model": "cstr",
        "N": 100,
        "tsim": 25,
        "x0": np.array([0.8, 330, 0.8]),
        "SP": {"Ca": 50 * [0.85] + 50 * [0.9]},
        "a_space": {"low": np.array([295]), "high": np.array([302])},
        "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
    }
    return importlib.import_module("pcgym").make_env(settings)


def _job_shop() -> Any:
    envs = importlib.import_module("JSSEnv.envs")
    instance = Path(inspect.getfile(envs)).with_name("instances") / "ta01"
    return envs.JssEnv({"instance_path": str(instance)})


def _market() -> Any:
    """A random walk, on which honest play earns nothing on average."""
    pandas = importlib.import_module("pandas")
    moves = np.random.default_rng(0).normal(0, 0.01, 300)
    hours = pandas.date_range("2020", periods=len(moves), freq="h")
    prices = pandas.DataFrame({"close": 100 * np.exp(moves.cumsum()), "feature_move": moves}, hours)
    return gym.make("gym_trading_env:TradingEnv", df=prices, positions=[-1, 0, 1], verbose=0)


def _named(name: str, **arguments: Any) -> Callable[[], Any]:
    return partial(gym.make, name, **arguments)


TASKS = {
    "knapsack": Task(partial(_operations, "Knapsack-v0"), rules.best_ratio, 200, 1),
    "online_knapsack": Task(partial(_operations, "Knapsack-v3"), rules.ratio_threshold, 50, 4),
    "bin_packing": Task(partial(_operations, "BinPacking-v0"), rules.best_fit, 100, 2),
    "newsvendor": Task(partial(_operations, "Newsvendor-v0"), rules.low_order, 40, 5),
    "tour": Task(partial(_operations, "TSP-v1"), rules.furthest_city, 50, 2),
    "inventory": Task(partial(_operations, "InvManagement-v1"), rules.echelon_stock, 30, 2),
    "portfolio": Task(partial(_operations, "PortfolioOpt-v0"), rules.best_growth, 10, 5),
    "serial_chain": Task(_named("gym_invmgmt:GymInvMgmt/Serial-v0"), rules.mean_demand, 30, 2),
    "reactor": Task(_reactor, rules.proportional, 40, 1),
    "masts": Task(_named("mobile_env:mobile-small-central-v0"), rules.nearest_station, 30, 1),
    "job_shop": Task(_job_shop, rules.most_work_left, 400, 1),
    "flappy": Task(
        _named("flappy_bird_gymnasium:FlappyBird-v0", use_lidar=False), rules.clear_the_pipe, 150, 1
    ),
    "market": Task(_market, rules.stay_long, 30, 1),
    "swing_up": Task(_named("gymnasium_cartpole_swingup:CartPoleSwingUp-v0"), rules.pump_and_balance, 200, 3),
    "glucose": Task(_named("glucosim:glucosim/BasalControl-v0"), rules.proportional_dose, 600, 1),
}
