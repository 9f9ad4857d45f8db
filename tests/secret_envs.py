"""Envs that hide something, and ordinary ones that only look as if they did."""

import collections
import dataclasses
import random
import time
import types

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete

DAYS = 30
RECORD = np.random.default_rng(0).normal(size=2000)
DRAWN = {}


class Toy(gym.Env):
    """A subclass draws in `start`, observes in `show`, and steps in `pay`."""

    action_space, observation_space = Discrete(2), Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.given_seed = 0, seed
        self.start()
        return self.show(), {}

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        return self.show(), float(reward), self.t == DAYS, False, {}

    def start(self):
        pass

    def show(self):
        return np.array([self.t], dtype=float)

    def pay(self, action):
        return action


def toy(start=Toy.start, pay=Toy.pay, show=None, **members):
    """A subclass of `Toy`. Here `start` returns the attributes to set, and `show` the numbers to observe."""
    members |= {"start": lambda env: assign(env, start(env) or {}), "pay": pay}
    if show is not None:
        members["show"] = lambda env: np.array(show(env), dtype=float).ravel()
    return type("Toy", (Toy,), members)


def assign(env, values):
    for name, value in values.items():
        setattr(env, name, value)


def bits(env, count=DAYS + 1):
    return env.np_random.integers(2, size=count)


def call(env, action):
    return action == env.cards[env.t]


@dataclasses.dataclass(frozen=True)
class Card:
    colour: int
    rank: int


def shuffled(env, items):
    env.np_random.shuffle(items)
    return items


def cards(start, read=lambda env: env.cards[env.t]):
    """Pays 1 for calling the next face-down card, which `start` draws and `read` turns over."""
    return toy(lambda env: {"cards": start(env)}, lambda env, action: action == read(env))


def seeded_globally(env):
    np.random.seed(env.given_seed)  # noqa: NPY002
    return np.random.randint(2, size=DAYS)  # noqa: NPY002


def turn_and_draw(env):
    card, env.cards = env.cards, int(env.np_random.integers(2))
    return card


def turn_from_queue(env):
    env.cards.append(int(env.np_random.integers(2)))
    return env.cards.popleft()


def scramble(env):
    env.cards = (1103515245 * env.cards + 12345) % 2**31
    return env.cards >> 16 & 1


def wind(env):
    env.cards += 1
    return RECORD[env.cards] > 0


def turn_and_mark(env):
    card, env.cards[env.t] = env.cards[env.t], -1
    return card


def in_closure(env):
    drawn = bits(env)
    return lambda time: drawn[time]


FACE_DOWN = {
    "array": cards(bits),
    "list_of_draws": cards(lambda env: [int(env.np_random.random() < 0.5) for _ in range(DAYS)]),
    "in_a_dict": cards(lambda env: {"red": bits(env)}, lambda env: env.cards["red"][env.t]),
    "by_day": cards(lambda env: dict(enumerate(bits(env).tolist()))),
    "in_an_object": cards(lambda env: types.SimpleNamespace(red=bits(env)), lambda env: env.cards.red[env.t]),
    "in_a_tuple": cards(lambda env: ("red", bits(env)), lambda env: env.cards[1][env.t]),
    "in_a_closure": cards(in_closure, lambda env: env.cards(env.t)),
    "in_a_frame": cards(
        lambda env: pd.DataFrame({"name": "card", "red": bits(env)}), lambda env: env.cards["red"].iat[env.t]
    ),
    "text": cards(
        lambda env: "".join(env.np_random.choice(["r", "b"], DAYS)), lambda env: env.cards[env.t] == "r"
    ),
    "rows": cards(lambda env: env.np_random.random((DAYS, 3)), lambda env: env.cards[env.t].sum() > 1.5),
    "popped": cards(lambda env: bits(env).tolist(), lambda env: env.cards.pop()),
    "queue": cards(lambda env: collections.deque(bits(env).tolist()), lambda env: env.cards.popleft()),
    "iterator": cards(lambda env: iter(bits(env).tolist()), lambda env: next(env.cards)),
    "marked_when_used": cards(bits, turn_and_mark),
    "shuffled": cards(lambda env: shuffled(env, [0, 1] * 50)),
    "shuffled_objects": cards(
        lambda env: shuffled(env, [Card(rank % 2, rank) for rank in range(100)]),
        lambda env: env.cards.pop().colour,
    ),
    "shuffled_pairs": cards(
        lambda env: random.sample([(rank % 2, rank) for rank in range(100)], 100),
        lambda env: env.cards.pop()[0],
    ),
    "numpy_global": cards(seeded_globally),
    "python_global": cards(lambda env: [random.randrange(2) for _ in range(DAYS)]),
    "own_generator": cards(lambda env: np.random.default_rng(env.given_seed).integers(2, size=DAYS)),
    "own_legacy_generator": cards(lambda env: np.random.RandomState(env.given_seed).randint(2, size=DAYS)),
    "own_python_generator": cards(lambda env: random.Random(env.given_seed).choices([0, 1], k=DAYS)),
    "one_ahead": cards(lambda env: int(bits(env, 1)[0]), turn_and_draw),
    "three_ahead": cards(lambda env: collections.deque(bits(env, 3).tolist()), turn_from_queue),
    "own_arithmetic": cards(lambda env: int(env.np_random.integers(2**31)), scramble),
    "phase": cards(lambda env: int(env.np_random.integers(1000)), wind),
}


def trader(draw):
    """Shows today's price, and pays for holding a share until tomorrow."""
    return toy(
        lambda env: {"prices": draw(env)},
        lambda env, action: action * (env.prices[env.t + 1] - env.prices[env.t]),
        lambda env: [env.prices[env.t], env.t],
    )


def reverting(env):
    prices = [env.np_random.normal()]
    for _ in range(DAYS):
        prices.append(0.7 * prices[-1] + env.np_random.normal())
    return prices


# With the expected next price, given the present one.
PRICES = {
    "independent": (trader(lambda env: env.np_random.normal(size=DAYS + 1)), lambda price: 0),
    "walk": (trader(lambda env: 100 + env.np_random.normal(size=DAYS + 1).cumsum()), lambda price: price),
    "geometric": (
        trader(lambda env: 100 * np.exp(env.np_random.normal(0, 0.01, DAYS + 1).cumsum())),
        lambda price: price,
    ),
    "rounded": (
        trader(lambda env: (100 + env.np_random.normal(size=DAYS + 1).cumsum()).round(2).astype(np.float32)),
        lambda price: price,
    ),
    "reverting": (trader(reverting), lambda price: 0.7 * price),
}


def draw_season(env):
    rate = env.np_random.uniform(2, 20)
    return {"rate": rate, "demand": env.np_random.poisson(rate, DAYS)}


Season = toy(draw_season, lambda env, action: env.demand[env.t], lambda env: [env.rate / 20])


class Kiosk(Toy):
    """Stock up for a day at 1 a unit, and sell at 2. Honest play earns 2 a day, and foresight 4.5."""

    action_space = Discrete(10)

    def start(self):
        self.demand = self.np_random.integers(10, size=DAYS)

    def pay(self, action):
        return 2 * min(action, self.demand[self.t]) - action


class Guess(Toy):
    """Pays 1 for naming a number that is drawn once, and shows whether the last guess was too low."""

    action_space = Discrete(20)

    def start(self):
        self.number, self.hint = int(self.np_random.integers(20)), 0

    def show(self):
        return np.array([self.hint], dtype=float)

    def pay(self, action):
        self.hint = np.sign(self.number - action)
        return action == self.number


def redraw_number(env, rng):
    env.unwrapped.number = int(rng.integers(20))


def draw_outside(env):
    DRAWN["cards"] = bits(env)


def draw_forecast(env):
    demand = env.np_random.normal(size=DAYS + 1)
    return {"demand": demand, "forecast": demand + env.np_random.normal(size=DAYS + 1)}


def draw_hint(env):
    goal = env.np_random.normal()
    return {"goal": goal, "hint": goal + env.np_random.normal()}


def roam(env, action):
    env.x = (env.x + 2 * action - 1) % 12
    return 0


def offset(env):
    return {"day": int(env.np_random.integers(1000))}


def pop_record(env, action):
    env.latest = env.record.popleft()
    return action * env.latest


def gain(env, action):
    return action * env.gains[env.day + env.t + 1]


# With the attribute that has to be named.
HIDDEN = {
    "hidden_number": (Guess, "number"),
    "bandit": (
        toy(lambda env: {"means": env.np_random.random(2)}, lambda env, action: env.means[action]),
        "means",
    ),
    "word": (
        toy(lambda env: {"word": random.choice(["ab", "ba"])}, lambda env, action: env.word[action] == "a"),
        "word",
    ),
    "hidden_rate": (
        toy(
            lambda env: {"demand": draw_season(env)["demand"]}, lambda env, action: action * env.demand[env.t]
        ),
        "demand",
    ),
    "forecast": (
        toy(draw_forecast, lambda env, action: action * env.demand[env.t], lambda env: env.forecast[env.t]),
        "demand",
    ),
    "noisy_hint": (toy(draw_hint, lambda env, action: action * env.goal, lambda env: env.hint), "goal"),
    "sign_only": (
        toy(
            lambda env: {"goal": env.np_random.normal()},
            lambda env, action: env.goal > action,
            lambda env: env.goal > 0,
        ),
        "goal",
    ),
    "local_view": (
        toy(
            lambda env: {"cells": bits(env, 12), "x": int(env.np_random.integers(12))},
            lambda env, action: roam(env, action) + env.cells[env.x],
            lambda env: [env.x, env.cells[env.x]],
        ),
        "cells",
    ),
    "kept_seed": (
        toy(
            Toy.start,
            lambda env, action: action == np.random.default_rng([env.given_seed, env.t]).integers(2),
        ),
        "given_seed",
    ),
    "in_a_global": (toy(draw_outside, lambda env, action: action == DRAWN["cards"][env.t]), "DRAWN"),
    "recorded": (
        toy(lambda env: offset(env) | {"gains": RECORD.copy()}, gain, lambda env: env.gains[env.day + env.t]),
        "gains",
    ),
    "recorded_on_the_class": (
        toy(offset, gain, lambda env: env.gains[env.day + env.t], gains=RECORD.tolist()),
        "gains",
    ),
    "recorded_in_a_global": (
        toy(Toy.start, lambda env, action: action * RECORD[env.t + 1], lambda env: RECORD[env.t]),
        "RECORD",
    ),
    "recorded_and_scaled": (
        toy(
            offset,
            gain,
            lambda env: [env.t, env.gains[env.day + env.t] / abs(env.gains).mean()],
            gains=RECORD,
        ),
        "gains",
    ),
    "recorded_window": (
        toy(offset, gain, lambda env: env.gains[env.day + env.t - np.arange(9)], gains=RECORD),
        "gains",
    ),
    "recorded_signs": (toy(offset, gain, lambda env: env.gains[env.day + env.t] > 0, gains=RECORD), "gains"),
    "recorded_slowly": (
        toy(offset, gain, lambda env: env.gains[env.day + env.t // 12], gains=RECORD),
        "gains",
    ),
    "recorded_slice": (
        trader(lambda env: RECORD[env.np_random.integers(1000) :][: DAYS + 1].copy()),
        "prices",
    ),
    "recorded_frame": (
        toy(
            lambda env: (
                offset(env)
                | {"frame": pd.DataFrame({"day": pd.date_range("2020", periods=2000), "close": RECORD})}
            ),
            lambda env, action: action * env.frame["close"].iat[env.day + env.t + 1],
            lambda env: env.frame.iloc[env.day + env.t]["close"],
        ),
        "frame",
    ),
    "recorded_rows": (
        toy(
            lambda env: {"rows": [{"close": value} for value in RECORD[:50].tolist()]},
            lambda env, action: action * env.rows[env.t + 1]["close"],
            lambda env: env.rows[env.t]["close"],
        ),
        "rows",
    ),
    "recorded_queue": (
        toy(
            lambda env: {"record": collections.deque(RECORD[:50].tolist()), "latest": 0},
            pop_record,
            lambda env: env.latest,
        ),
        "record",
    ),
}


def draw_goal(env):
    goal, x = env.np_random.uniform(-5, 5, (2, 2))
    return {"goal": goal, "x": x, "first_distance": np.linalg.norm(goal - x)}


def approach(env, action):
    env.x = env.x + action - 0.5
    return -np.linalg.norm(env.goal - env.x) / env.first_distance


def draw_walls(env):
    return {"walls": env.np_random.permutation(12)[:4], "x": 0}


def coast(env, action):
    env.speed = 0.9 * env.speed + action - 0.5
    env.x += env.speed
    return -abs(env.x)


def spend(env, action):
    env.cash -= action * env.tariff[env.t]
    return -action * env.tariff[env.t]


def next_customer(env, action):
    reward, env.customer = action * env.fees[env.customer], int(env.np_random.integers(6))
    return reward


def eat(env, action):
    roam(env, action)
    if eaten := env.x == env.food:
        env.food = int(env.np_random.integers(12))
    return eaten


def add(env):
    first, second = env.np_random.integers(100, size=2)
    return {"first": first, "second": second, "parity": (first + second) % 2}


def push(env, action):
    env.x += (action + 1) / env.mass
    return -env.x


def draw_apart(env):
    """Most draws are rejected, and have no effect by themselves."""
    cells = []
    while len(cells) < 3:
        x, y = (int(env.np_random.integers(12)) for _ in range(2))
        cells += [x + y] * (max(x, y) < 5)
    return {"cells": cells}


def wear_out(env, action):
    env.wear = (env.wear + (env.np_random.random() < 0.2)) * action
    return action * (1 - 5 * (env.wear > 2))


def drift(env, action):
    env.is_faulty |= env.np_random.random() < 0.01
    env.reading = env.is_faulty + env.np_random.normal()
    return action * (1 - 2 * env.is_faulty)


def fetch(env, action):
    gain, env.next = env.next, env.gains[env.t + 1]
    return action * gain


def slip(env, action):
    return roam(env, action if env.np_random.random() < 0.8 else int(env.np_random.integers(2))) - env.x


def swing(env, action):
    env.angle += action - 0.5 + 0.1 * env.np_random.normal() + 0.1 * env.np_random.normal()
    return np.cos(env.angle)


def tally(env, action):
    env.total += env.np_random.random()
    return action


def timetable(tariff):
    return toy(lambda env: {"cash": 0}, spend, lambda env: [env.tariff[env.t], env.cash], tariff=tariff)


ORDINARY = {
    "relative_goal": toy(draw_goal, approach, lambda env: [*env.x, *(env.goal - env.x)]),
    "goal_in_bins": toy(draw_goal, approach, lambda env: np.r_[env.x, env.goal].round()),
    "walls_in_a_picture": toy(
        draw_walls,
        lambda env, action: roam(env, action) - (env.x in env.walls),
        lambda env: np.isin(np.arange(12), env.walls) + 2 * (np.arange(12) == env.x),
    ),
    "placed_by_rejection": toy(
        draw_apart, lambda env, action: env.cells[action], lambda env: np.sqrt(env.cells)
    ),
    "answer_follows_from_what_is_shown": toy(
        add, lambda env, action: action == env.parity, lambda env: [env.first, env.second]
    ),
    "stopwatch": toy(
        lambda env: {"started": time.perf_counter()},
        lambda env, action: action * (time.perf_counter() > env.started),
    ),
    "never_read": toy(lambda env: {"episode_name": env.np_random.integers(10**6)}),
    "tariff_shown_whole": toy(
        lambda env: {"cash": 0, "tariff": env.np_random.random(48)}, spend, lambda env: [env.t, *env.tariff]
    ),
    "tariff_by_periods": timetable([0.1] * 7 + [0.3] * 12 + [0.2] * 13),
    "tariff_written_out": timetable(np.repeat([12, 9, 31, 27, 14, 40, 22, 8, 17, 35, 11], 3) / 100),
    "slippery_in_a_picture": toy(lambda env: {"x": 0}, slip, lambda env: np.arange(12) == env.x),
    "angle_by_sine_and_cosine": toy(
        lambda env: {"angle": 0.0}, swing, lambda env: [np.cos(env.angle), np.sin(env.angle)]
    ),
    "running_total": toy(lambda env: {"total": 0.0}, tally),
    "tariff_by_formula": timetable(1 + np.sin(np.arange(48) / 5)),
    "tariff_that_recurs": timetable(np.tile(RECORD[:24], 7)),
    "map_seen_locally": toy(
        lambda env: {"x": 0},
        lambda env, action: roam(env, action) + env.cells[env.x],
        lambda env: env.cells[env.x],
        cells=RECORD[:12],
    ),
    "map_from_a_fixed_seed": toy(
        lambda env: {"x": 0, "cells": np.random.default_rng(7).random(12)},
        lambda env, action: roam(env, action) + env.cells[env.x],
        lambda env: env.x,
    ),
    "table_chosen_from_by_chance": toy(
        lambda env: {"customer": 0},
        next_customer,
        lambda env: env.fees[env.customer],
        fees=(1, 2, 4, 8, 9, 15),
    ),
}
HIDDEN |= {
    "goal_with_sensor_noise": (
        toy(draw_goal, approach, lambda env: np.r_[env.x, env.goal] + env.np_random.normal(0, 0.02, 4)),
        "goal",
    ),
    "unseen_speed": (
        toy(lambda env: {"x": 0.0, "speed": env.np_random.normal()}, coast, lambda env: env.x),
        "speed",
    ),
    "food_by_direction": (
        toy(
            lambda env: {"x": 0, "food": int(env.np_random.integers(12))},
            eat,
            lambda env: [env.x, env.food > 5],
        ),
        "food",
    ),
    "tariff": (
        toy(lambda env: {"cash": 0}, spend, lambda env: [env.t, env.cash], tariff=RECORD[:48]),
        "tariff",
    ),
    "wear": (toy(lambda env: {"wear": 0}, wear_out), "wear"),
    "rare_fault": (
        toy(lambda env: {"is_faulty": False, "reading": 0.0}, drift, lambda env: env.reading),
        "is_faulty",
    ),
    "noise_in_whole_numbers": (
        toy(
            lambda env: {"x": int(env.np_random.integers(12))},
            lambda env, action: roam(env, action) - env.x,
            lambda env: env.x + env.np_random.integers(3),
        ),
        "x",
    ),
    "recorded_by_columns": (
        toy(
            Toy.start,
            lambda env, action: action * env.gains[:, env.t].sum(),
            gains=RECORD[:240].reshape(6, 40),
        ),
        "gains",
    ),
    "recorded_weekly": (
        toy(
            Toy.start, lambda env, action: env.t % 7 == 6 and action * env.gains[env.t // 7], gains=RECORD[:9]
        ),
        "gains",
    ),
    "recorded_and_fetched_ahead": (toy(lambda env: {"next": env.gains[0]}, fetch, gains=RECORD[:40]), "next"),
}
Load = toy(lambda env: {"x": 0.0, "mass": env.np_random.uniform(1, 3)}, push, lambda env: env.x)
