"""A strong rule and a naive one for each of the eight problems."""

from collections.abc import Callable
from functools import cache
from math import comb
from typing import Any, NamedTuple

import numpy as np

from stepswarm.scripts.benchmarks.problems import AdmissionParams, BatteryParams, JobShop, slide

Policy = Callable[[Any], Any]
MakePolicy = Callable[[Any], Policy]  # From an env that has just been reset.


def base_stock(level: int, cap: int) -> MakePolicy:
    """Order up to `level`, counting the pipeline, but at most `cap` at once."""
    return lambda env: lambda obs: int(min(cap, max(0, level - obs.sum())))


def lqr(env: Any) -> Policy:
    """The finite-horizon Riccati gains."""
    e = env.unwrapped
    cost, gains = np.zeros_like(e.Q), list[Any]()
    for _ in range(e.steps):
        gains.insert(0, np.linalg.solve(e.R + e.B.T @ cost @ e.B, e.B.T @ cost @ e.A))
        cost = e.Q + e.A.T @ cost @ (e.A - e.B @ gains[0])
    low, high = e.action_space.low, e.action_space.high
    return lambda obs: (-gains[min(int(obs[2]), e.steps - 1)] @ obs[:2]).clip(low, high).astype(np.float32)


def soft_pd(env: Any) -> Policy:
    """A stable controller with gains that are too low."""
    return lambda obs: np.array([-0.5 * obs[0] - 0.5 * obs[1]], dtype=np.float32)


def jacket_rule(bias: float, gain: float) -> MakePolicy:
    """Proportional control around 360 K; with no gain, a constant set point."""
    return lambda env: lambda obs: np.clip([bias - gain * (obs[1] - 360)], 320, 360).astype(np.float32)


@cache
def solve_battery(p: BatteryParams) -> tuple[np.ndarray, float]:
    """The best flow by hour, tenth of a MWh and price deviation (-60 to 60), and the start's value."""
    deviations, moves = np.arange(-60.0, 61.0), np.arange(-10, 11)
    chance = np.exp(-0.5 * ((deviations - p.persistence * deviations[:, None]) / p.noise) ** 2)
    chance /= chance.sum(axis=1, keepdims=True)
    top, flows = round(10 * p.capacity), moves[:, None] / 10
    after = np.arange(top + 1)[:, None] + moves
    barred = np.where((after < 0) | (after > top), -np.inf, 0)[..., None]
    bought = np.where(flows > 0, flows / p.efficiency, flows * p.efficiency)
    value, best = np.zeros((top + 1, len(deviations))), []
    for hour in reversed(range(p.hours)):
        profit = -(p.usual_price(hour) + deviations) * bought - p.wear * flows**2
        q = profit + barred + (value @ chance.T)[after.clip(0, top)]
        value = q.max(axis=1)
        best.append(moves[q.argmax(axis=1)] / 10)
    return np.array(best[::-1], dtype=np.float32), float(value[0, 60])


def battery_dp(env: Any) -> Policy:
    """Dynamic programming on a grid."""
    p = env.unwrapped.p
    best = solve_battery(p)[0]

    def policy(obs: np.ndarray) -> np.ndarray:
        hour, charge, price = obs.tolist()
        column = min(120, max(0, round(price - p.usual_price(hour)) + 60))
        return np.array([best[min(int(hour), p.hours - 1), round(10 * charge), column]])

    return policy


def battery_timer(env: Any) -> Policy:
    """Charge in the four cheapest hours of a usual day, and sell in the four dearest."""
    return lambda obs: np.array([int(4 <= obs[0] % 24 < 8) - int(16 <= obs[0] % 24 < 20)], dtype=np.float32)


@cache
def solve_admission(p: AdmissionParams) -> tuple[np.ndarray, float]:
    """Whether to accept by step, busy servers and customer, and the start's value."""
    counts, stay = range(p.servers + 1), 1 - p.finish
    chance = np.array([[comb(n, k) * stay**k * p.finish ** (n - k) for k in counts] for n in counts])
    value, best = np.zeros((len(counts), len(p.fees))), []
    for _ in range(p.steps):
        reject = (chance @ value.mean(axis=1))[:, None]
        accept = np.vstack([reject[1:], [-np.inf]]) + p.fees
        value = np.maximum(accept, reject)
        best.append(accept > reject)
    return np.array(best[::-1], dtype=int), float(value[0, 0])


def admission_dp(env: Any) -> Policy:
    """Exact dynamic programming."""
    best = solve_admission(env.unwrapped.p)[0]
    return lambda obs: int(best[min(int(obs[0]), len(best) - 1), int(obs[1]), int(obs[2])])


SNAKE = 0.7 ** np.array([0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12])


def snake_search(env: Any) -> Policy:
    """Look two moves ahead, ignoring new tiles, for free cells and big tiles in a snake from one corner."""

    def worth(board: list[list[int]]) -> float:
        tiles = [tile for row in board for tile in row]
        return float(SNAKE @ tiles + 4.0 * tiles.count(0))

    def policy(obs: np.ndarray) -> int:
        board = obs.reshape(4, 4).astype(int).tolist()
        options = {move: after for move in range(4) if (after := slide(board, move)[0]) != board}
        scores = {m: worth(b) + max(worth(slide(b, n)[0]) for n in range(4)) for m, b in options.items()}
        return max(scores, key=scores.__getitem__, default=0)

    return policy


def first_move(env: Any) -> Policy:
    """Left if that shifts anything, or else up, right or down."""
    return lambda obs: next((m for m in (0, 2, 1, 3) if slide(obs.tolist(), m)[0] != obs.tolist()), 0)


DISPATCH_RULES: dict[str, Callable[[np.ndarray], float]] = {
    "shortest operation": lambda left: left[0],
    "longest operation": lambda left: -left[0],
    "most work left": lambda left: -left.sum(),
    "most work after this": lambda left: -left[1:].sum(),
    "most operations left": lambda left: -len(left),
}


def dispatch(env: Any, rule: str = "longest operation") -> Policy:
    """Among the operations that can start soonest, the one that `rule` prefers."""
    shop = env.unwrapped

    def policy(obs: np.ndarray) -> int:
        progress, job_free, machine_free = np.split(obs.astype(int), [shop.jobs, 2 * shop.jobs])
        ranks = [
            (
                max(job_free[j], machine_free[shop.routes[j, k]]),
                DISPATCH_RULES[rule](shop.durations[j, k:]),
                j,
            )
            for j, k in enumerate(progress)
            if k < shop.machines
        ]
        return int(min(ranks)[2]) if ranks else 0

    return policy


def best_dispatch(env: Any) -> Policy:
    """Try each rule on this shop, and follow the one with the shortest makespan."""
    shop = env.unwrapped

    def score(rule: str) -> float:
        trial = JobShop(shop.jobs, shop.machines)
        trial.reset(seed=0)
        trial.routes, trial.durations = shop.routes, shop.durations
        policy = dispatch(trial, rule)
        return sum(trial.step(policy(trial._obs()))[1] for _ in range(shop.routes.size))

    return dispatch(env, max(DISPATCH_RULES, key=score))


class Rules(NamedTuple):
    """`is_optimal` says that no policy beats `reference` by 1% in the mean."""

    reference: MakePolicy
    naive: MakePolicy
    is_optimal: bool = False


RULES = {
    "lost_sales": Rules(base_stock(29, 5), base_stock(35, 15)),
    "regulator": Rules(lqr, soft_pd, True),
    "wide_regulator": Rules(lqr, soft_pd, True),
    "reactor": Rules(jacket_rule(343, 3), jacket_rule(342, 0)),
    "battery": Rules(battery_dp, battery_timer, True),
    "admission": Rules(admission_dp, lambda env: lambda obs: 1, True),
    "job_shop": Rules(best_dispatch, dispatch),
    "2048": Rules(snake_search, first_move),
}
