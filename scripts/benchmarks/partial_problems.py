"""Partially observed problems, each with a judge that knows the Bayes-optimal play."""

from functools import cache
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Box, Discrete

from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.problems import Reset, Step


class Judge(Protocol):
    """Follows one episode. It is told each observation, and then the action taken."""

    def regret(self, observation: Any, action: Any) -> float:
        """How much less the rest of the episode is expected to pay than after the best action."""

    def naive(self, observation: Any) -> Any:
        """The action of a simple rule."""


class Tiger(Env):
    """Open one of two doors, or listen. The tiger hides anew after each opening (Kaelbling et al., 1998)."""

    steps = 50
    accuracy = 0.85
    LISTEN = SILENCE = 2

    def __init__(self) -> None:
        self.action_space = Discrete(3)
        self.observation_space = Discrete(3)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.SILENCE, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        if action == self.LISTEN:
            is_misheard = self.np_random.random() >= self.accuracy
            return 1 - self.side if is_misheard else self.side, -1.0, False, False, {}
        is_eaten = action == self.side
        self.side = int(self.np_random.integers(2))
        return self.SILENCE, -100.0 if is_eaten else 10.0, False, False, {}


@cache
def tiger_values() -> Floats:
    """(steps left, leads, actions), where a lead, from -steps, is how much more often side 1 was heard."""
    leads = np.arange(-Tiger.steps, Tiger.steps + 1)
    chance = 1 / (1 + ((1 - Tiger.accuracy) / Tiger.accuracy) ** leads)
    hears_one = chance * Tiger.accuracy + (1 - chance) * (1 - Tiger.accuracy)
    values = [np.zeros((len(leads), 3))]
    for _ in range(Tiger.steps):
        later = values[-1].max(axis=1)
        listening = hears_one * np.roll(later, -1) + (1 - hears_one) * np.roll(later, 1) - 1
        opening = 10 + later[Tiger.steps]
        values.append(np.column_stack([opening - 110 * (1 - chance), opening - 110 * chance, listening]))
    return np.array(values)


class TigerJudge:
    def __init__(self) -> None:
        self._left = Tiger.steps
        self._lead = 0

    def regret(self, observation: int, action: int) -> float:
        self._lead = 0 if observation == Tiger.SILENCE else self._lead + 2 * observation - 1
        values = tiger_values()[self._left, Tiger.steps + self._lead]
        self._left -= 1
        return float(values.max() - values[action])

    def naive(self, observation: int) -> int:
        return Tiger.LISTEN


class Maintenance(Env):
    """Run, inspect or replace a machine. Its wear shows only on inspection, or when it breaks."""

    steps = 100
    wear_chance = 0.2
    broken = 4
    inspection_cost = 2.0
    replacement_cost = 10.0
    breakdown_cost = 60.0
    RUN, INSPECT, REPLACE = range(3)

    def __init__(self) -> None:
        self.action_space = Discrete(3)
        self.observation_space = Box(0, np.inf, (2,), np.float32)

    def _renew(self) -> None:
        self.wear = 0
        self.reading = 0
        self.age = 0  # Of the reading.

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self._renew()
        return np.zeros(2, np.float32), {}

    def step(self, action: int) -> Step:
        cost = 0.0
        if action == self.INSPECT:
            cost += self.inspection_cost
            self.reading = self.wear
            self.age = 0
        elif action == self.REPLACE:
            cost += self.replacement_cost
            self._renew()
        self.age += 1
        self.wear += int(self.np_random.random() < self.wear_chance)
        if self.wear == self.broken:
            cost += self.breakdown_cost
            self._renew()
        return np.array([self.reading, self.age], np.float32), -cost, False, False, {}


@cache
def maintenance_costs() -> Floats:
    """(steps left, readings, ages, actions) to the episode's end. A reading and its age give the belief."""
    from scipy.stats import binom

    env = Maintenance
    levels, ages = np.arange(env.broken), np.arange(env.steps + 2)
    beliefs = binom.pmf(levels - levels[:, None, None], ages[:, None], env.wear_chance)
    beliefs /= beliefs.sum(axis=2, keepdims=True)
    hazard = env.wear_chance * beliefs[..., -1]
    costs = [np.zeros((len(levels), len(ages), 3))]
    for _ in range(env.steps):
        later = costs[-1].min(axis=2)
        running = hazard * (env.breakdown_cost + later[0, 0]) + (1 - hazard) * np.roll(later, -1, axis=1)
        inspecting = env.inspection_cost + beliefs @ running[:, 0]
        replacing = np.full(running.shape, env.replacement_cost + running[0, 0])
        costs.append(np.stack([running, inspecting, replacing], axis=2))
    return np.array(costs)


class MaintenanceJudge:
    def __init__(self) -> None:
        self._left = Maintenance.steps

    def regret(self, observation: Floats, action: int) -> float:
        costs = maintenance_costs()[self._left, int(observation[0]), int(observation[1])]
        self._left -= 1
        return float(costs[action] - costs.min())

    def naive(self, observation: Floats) -> int:
        """Replace every ten steps."""
        return Maintenance.REPLACE if observation[1] >= 10 else Maintenance.RUN


class NoisySensor(Env):
    """Hold a mass at the origin against random pushes. Only its position is measured, with noise."""

    steps = 60
    drift = np.array([[1.0, 0.2], [0.0, 1.0]])
    response = np.array([0.02, 0.2])
    pushes = np.array([0.05, 0.2])
    sensor_noise = 0.5
    weights = np.array([1.0, 0.1])
    effort = 0.1

    def __init__(self) -> None:
        self.action_space = Box(-10, 10, (1,), np.float32)
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float32)

    def _measure(self) -> Any:
        return np.array([self.state[0] + self.sensor_noise * self.np_random.normal()], np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.state = np.zeros(2)
        return self._measure(), {}

    def step(self, action: Floats) -> Step:
        force = float(action[0])
        cost = self.weights @ self.state**2 + self.effort * force**2
        self.state = (
            self.drift @ self.state + self.response * force + self.pushes * self.np_random.normal(size=2)
        )
        return self._measure(), -float(cost), False, False, {}


class SensorJudge:
    """Kalman's filter and Riccati's equation.

    Attributes:
        mean, covariance: Of the state, given all that it has been told.
    """

    def __init__(self) -> None:
        env = NoisySensor
        self.mean = np.zeros(2)
        self.covariance = np.zeros((2, 2))
        self._smoothed = 0.0
        self._stages: list[tuple[float, Floats]] = []
        cost = np.zeros((2, 2))
        for _ in range(env.steps):
            curvature = env.effort + env.response @ cost @ env.response
            gain = env.response @ cost @ env.drift / curvature
            cost = np.diag(env.weights) + env.drift.T @ cost @ env.drift - curvature * np.outer(gain, gain)
            self._stages.append((curvature, gain))

    def measure(self, observation: Floats) -> None:
        blend = self.covariance[0] / (self.covariance[0, 0] + NoisySensor.sensor_noise**2)
        self.mean = self.mean + blend * (observation[0] - self.mean[0])
        self.covariance = self.covariance - np.outer(blend, self.covariance[0])

    def push(self, action: Floats) -> None:
        env = NoisySensor
        self.mean = env.drift @ self.mean + env.response * action[0]
        self.covariance = env.drift @ self.covariance @ env.drift.T + np.diag(env.pushes**2)

    def regret(self, observation: Floats, action: Floats) -> float:
        self.measure(observation)
        curvature, gain = self._stages.pop()
        error = action[0] + gain @ self.mean
        self.push(action)
        return float(curvature * error**2)

    def best(self, observation: Floats) -> Any:
        """The optimal action, which it takes to be played."""
        self.measure(observation)
        _, gain = self._stages.pop()
        action = np.array([-gain @ self.mean], np.float32)
        self.push(action.astype(float))
        return action

    def naive(self, observation: Floats) -> Any:
        """A proportional-derivative rule on the smoothed reading."""
        change = 0.3 * (observation[0] - self._smoothed)
        self._smoothed += change
        return np.array([-0.5 * self._smoothed - 5 * change], np.float32)


class Bandit(Env):
    """Five arms, whose chances each episode draws uniformly. It shows the wins and the losses of each."""

    steps = 100
    arms = 5

    def __init__(self) -> None:
        self.action_space = Discrete(self.arms)
        self.observation_space = Box(0, np.inf, (2 * self.arms,), np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.chances = self.np_random.random(self.arms)
        self.tally = np.zeros(2 * self.arms)
        return self.tally.astype(np.float32), {}

    def step(self, action: int) -> Step:
        has_won = self.np_random.random() < self.chances[action]
        self.tally[action if has_won else self.arms + action] += 1
        return self.tally.astype(np.float32), float(has_won), False, False, {}


class BanditJudge:
    """No exact values are known, so it judges by rollouts of a tuned upper-confidence rule.

    Their regrets then add up to the expected gap to that rule, and may be negative.
    """

    optimism = 0.75
    rollouts = 2000

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def _rule(self, tallies: Floats) -> Any:
        """(rollouts,) for `tallies` (rollouts, 2, arms), which start from 1."""
        pulls = tallies.sum(axis=1)
        mean = tallies[:, 0] / pulls
        share_left = 1 - (pulls[0].sum() - 2 * Bandit.arms) / Bandit.steps
        return np.argmax(mean + self.optimism * np.sqrt(share_left * mean * (1 - mean) / (pulls + 1)), axis=1)

    def regret(self, observation: Floats, action: int) -> float:
        tally = 1.0 + observation.reshape(2, Bandit.arms)
        preferred = int(self._rule(tally[None])[0])
        if preferred == action:
            return 0.0
        # Both first actions meet the same chances, and the same outcome at each arm's n-th pull.
        chances = self._rng.beta(tally[0], tally[1], (self.rollouts, Bandit.arms))
        wins = self._rng.random((Bandit.steps + 2, *chances.shape)) < chances
        rollouts, totals = np.arange(self.rollouts), []
        for first in (preferred, action):
            tallies = np.tile(tally, (self.rollouts, 1, 1))
            total = np.zeros(self.rollouts)
            for time in range(Bandit.steps - int(observation.sum())):
                arms = self._rule(tallies) if time else np.full(self.rollouts, first)
                pull = tallies[rollouts, :, arms].sum(axis=1).astype(np.int64)
                tallies[rollouts, 1 - wins[pull, rollouts, arms], arms] += 1
                total += chances[rollouts, arms]
            totals.append(total.mean())
        return float(totals[0] - totals[1])

    def naive(self, observation: Floats) -> int:
        """Each arm in turn."""
        return int(observation.sum()) % Bandit.arms


PROBLEMS: dict[str, tuple[Any, type[Judge]]] = {
    "tiger": (Tiger, TigerJudge),
    "maintenance": (Maintenance, MaintenanceJudge),
    "noisy_sensor": (NoisySensor, SensorJudge),
    "bandit": (Bandit, BanditJudge),
}
