"""A short, untuned rule for each env. Each takes the unwrapped env, its observation, and the steps so far."""

from typing import Any

import numpy as np


def _action(*numbers: float, low: float = -1, high: float = 1) -> np.ndarray:
    return np.clip(numbers, low, high).astype(np.float32)


def best_ratio(env: Any, seen: Any, step: int) -> int:
    ratios = (env.item_values + 1e-3) / env.item_weights
    return int(np.argmax(ratios * seen["action_mask"]))


def ratio_threshold(env: Any, seen: Any, step: int) -> int:
    weight, value = seen["state"][2:4]
    return int(seen["action_mask"][1] and value > 2.2 * weight)


def best_fit(env: Any, seen: Any, step: int) -> int:
    fitting = [level for level in range(1, 10 - env.item_size) if env.bin_levels[level]]
    return max(fitting, default=0)


def low_order(env: Any, seen: Any, step: int) -> np.ndarray:
    return _action(env.mu - 3 * np.sqrt(env.mu), low=0, high=np.inf)


def furthest_city(env: Any, seen: Any, step: int) -> int:
    """The env pays for distance."""
    distances = env.distance_matrix[env.current_node]
    return int(np.argmax(np.where(env.visit_log > 0, -1, distances)))


def echelon_stock(env: Any, seen: Any, step: int) -> Any:
    positions = np.cumsum(env.I[step] + env.T[step])
    return np.clip(np.array([90, 200, 380]) - positions, 0, env.supply_capacity).astype(np.int16)


def best_growth(env: Any, seen: Any, step: int) -> np.ndarray:
    trades = np.zeros(3, np.float32)
    if step < 9:
        growth = env.asset_price_means[:, step + 1] / np.maximum(seen[1:4], 0.01)
        trades[:] = -2000
        trades[growth.argmax()] = 2000
    return trades


def mean_demand(env: Any, seen: Any, step: int) -> np.ndarray:
    return np.full(env.action_space.shape, 20 if step < 22 else 0, env.action_space.dtype)


def proportional(env: Any, seen: Any, step: int) -> np.ndarray:
    error = env.state[0] - env.SP["Ca"][env.t]
    return _action(0.3 + 30 * error)


def nearest_station(env: Any, seen: Any, step: int) -> np.ndarray:
    choices = []
    for user in env.users.values():
        stations = list(env.stations.values())
        nearest = stations[np.argmin([np.hypot(each.x - user.x, each.y - user.y) for each in stations])]
        choices.append(0 if user in env.connections[nearest] else nearest.bs_id + 1)
    return np.array(choices)


def most_work_left(env: Any, seen: Any, step: int) -> int:
    is_legal = env.legal_actions[:-1]
    work = env.jobs_length - env.total_perform_op_time_jobs
    return int(np.argmax(is_legal * (1 + work)) if is_legal.any() else env.jobs)


def clear_the_pipe(env: Any, seen: Any, step: int) -> int:
    ahead = [(pipe["x"], pipe["y"]) for pipe in env._lower_pipes if pipe["x"] + 52 > env._player_x]
    return int(env._player_y + env._player_vel_y + 32 > min(ahead)[1])


def stay_long(env: Any, seen: Any, step: int) -> int:
    return 2


def pump_and_balance(env: Any, seen: Any, step: int) -> np.ndarray:
    place, speed, angle, spin = seen
    if abs(angle) < 0.5:
        return _action(0.06 * place + 0.14 * speed - 2.2 * angle - 0.55 * spin)
    energy = 0.02 * spin**2 + np.cos(angle) - 1
    return _action(-0.25 * energy * spin * np.cos(angle) - 0.1 * (place + speed))


def proportional_dose(env: Any, seen: Any, step: int) -> np.ndarray:
    return _action(1 + (seen[0] - 120) / 30, low=0, high=3)
