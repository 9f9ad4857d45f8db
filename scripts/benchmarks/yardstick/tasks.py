"""The yardstick's problems, by family. A third of them are held out of all tuning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from gymnasium.wrappers import TimeLimit

from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.partial_problems import Bandit, Maintenance, NoisySensor, Tiger
from stepswarm.scripts.benchmarks.plants import Depot, Masses, StockOuts
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.yardstick.held_out import (
    Crane,
    Fishery,
    Heating,
    Knapsack,
    Polling,
    Pricing,
)

BODIES = "bodies"  # The family whose seeds differ most, and whose rows may lose more.


@dataclass(frozen=True)
class Task:
    """One row.

    Attributes:
        n_quick, n_full: The seeds of the quick version, and of the full one.
        settings: Of the agent.
        max_steps: The episode is cut here. The agent is not told, so it plays as in a whole one.
        is_held_out: Whether no setting may be tuned on it.
    """

    make: Callable[[], Env]
    n_quick: int
    n_full: int
    settings: dict[str, Any] = field(default_factory=dict)
    max_steps: int = 1000
    is_held_out: bool = False


def _made(name: str, **keywords: Any) -> Callable[[], Env]:
    return partial(gym.make, name, **keywords)


def _limited(kind: Any) -> Callable[[], Env]:
    return lambda: TimeLimit(kind(), kind.steps)


_held_out = partial(Task, is_held_out=True)

FAMILIES: dict[str, dict[str, Task]] = {
    "control": {
        "CartPole-small-budget": Task(_made("CartPole-v1"), 10, 20, {"budget": 512}),
        "MountainCar": Task(_made("MountainCar-v0"), 20, 40),
        "Acrobot": Task(_made("Acrobot-v1"), 20, 40),
        "Pendulum": Task(_made("Pendulum-v1"), 10, 20),
        "MountainCarContinuous": Task(_made("MountainCarContinuous-v0"), 10, 20),
        "crane": _held_out(_limited(Crane), 10, 20),
    },
    "tables": {
        "FrozenLake8x8": Task(_made("FrozenLake8x8-v1"), 40, 100),
        "Taxi": Task(_made("Taxi-v4"), 20, 40),
        "RandomMDP": Task(_made("stepswarm/RandomMDP-v0"), 10, 20),
        "rainy-Taxi": _held_out(_made("Taxi-v4", is_rainy=True), 20, 40),
        "FourRooms": _held_out(_made("stepswarm/FourRooms-v0", slip=0.2), 10, 20),
        "random-lake": _held_out(_made("FrozenLake-v1", desc=generate_random_map(6, 0.9, seed=7)), 40, 100),
    },
    "sequences": {
        "job_shop": Task(PROBLEMS["job_shop"], 6, 16),
        "ProgramPolynomial": Task(_made("stepswarm/ProgramPolynomial-v0"), 2, 6),
        "knapsack": _held_out(Knapsack, 6, 16),
    },
    "stochastic": {
        "lost_sales": Task(PROBLEMS["lost_sales"], 8, 24),
        "regulator": Task(PROBLEMS["regulator"], 6, 16),
        "wide_regulator": Task(PROBLEMS["wide_regulator"], 4, 12),
        "reactor": Task(PROBLEMS["reactor"], 6, 16),
        "battery": Task(PROBLEMS["battery"], 8, 24),
        "admission": Task(PROBLEMS["admission"], 8, 24),
        "lost_sales-copied": Task(PROBLEMS["lost_sales"], 2, 6, {"simulator": "copy"}),
        "fishery": _held_out(_limited(Fishery), 6, 16),
        "heating": _held_out(_limited(Heating), 6, 16),
        "polling": _held_out(_limited(Polling), 6, 16),
    },
    "hidden": {
        "tiger": Task(_limited(Tiger), 4, 12),
        "maintenance": Task(_limited(Maintenance), 3, 8),
        "noisy_sensor": Task(_limited(NoisySensor), 3, 8),
        "bandit": Task(_limited(Bandit), 2, 6),
        "pricing": _held_out(_limited(Pricing), 4, 12),
        "Blackjack": _held_out(_made("Blackjack-v1"), 20, 100),
    },
    "plants": {
        "depot": Task(Depot, 3, 8, {"constraints": Depot().supply}),
        "masses": Task(_limited(Masses), 3, 8, {"constraints": Masses().supply, "cost_limit": 0}),
        "stock-outs": Task(lambda: TimeLimit(StockOuts(), 50), 3, 10, {"cost_limit": 2}),
        "crane-short-horizon": _held_out(_limited(Crane), 4, 10, {"horizon": 20}),
    },
    "games": {
        "light-lander-start": _held_out(
            _made("LunarLander-v3", continuous=True, gravity=-6.0), 0, 2, max_steps=100
        ),
        "DoorKey": Task(_made("minigrid:MiniGrid-DoorKey-5x5-v0"), 2, 6, max_steps=40),
        "LunarLander": Task(_made("LunarLander-v3"), 0, 3, max_steps=400),
        "Breakout": _held_out(_made("ale_py:ALE/Breakout-v5"), 0, 2, max_steps=200),
        "LavaGap": _held_out(_made("minigrid:MiniGrid-LavaGapS6-v0"), 2, 6, max_steps=40),
    },
    BODIES: {
        "HalfCheetah-start": Task(_made("HalfCheetah-v5"), 2, 2, max_steps=100),
        "HalfCheetah": Task(_made("HalfCheetah-v5"), 0, 5),
        "Hopper": Task(_made("Hopper-v5"), 0, 5),
        "Walker2d": Task(_made("Walker2d-v5"), 0, 5),
        "costly-Hopper-start": _held_out(_made("Hopper-v5", ctrl_cost_weight=0.1), 0, 2, max_steps=200),
        "HumanoidStandup-start": _held_out(_made("HumanoidStandup-v5"), 0, 2, max_steps=30),
    },
}
TASKS = {name: task for tasks in FAMILIES.values() for name, task in tasks.items()}
