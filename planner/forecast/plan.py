"""A schedule of actions, with what the simulator predicts of it."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.forecast.scenarios import Scenarios
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.support.extras import import_extra
from stepswarm.planner.support.penalties import shown

BAND = (0.05, 0.95)
MOST_COLUMNS = 1024  # An observation with more numbers is an image or the like, and gets no columns.


class Limits(NamedTuple):
    """What a plan was to keep to.

    Attributes:
        constraints: The planner's own form of them.
        cost: What was left of `cost_limit`: a number, or one for each name.
    """

    constraints: Any = None
    cost: float | dict[str, float] | None = None
    risk: float | None = None

    @property
    def amounts(self) -> Floats:
        """(limits,) for each cost, and then the risk. It is infinite where there is no limit."""
        costs = self.cost.values() if isinstance(self.cost, dict) else [self.cost]
        amounts = (*costs, None if self.risk == 1 else self.risk)
        return np.array([np.inf if each is None else each for each in amounts], float)

    def by_name(self, values: Floats) -> Any:
        """`values` (..., costs) in the form of `cost`: those of the only cost, or a dict."""
        columns = [column if column.ndim else float(column) for column in np.moveaxis(values, -1, 0)]
        return dict(zip(self.cost, columns, strict=False)) if isinstance(self.cost, dict) else columns[0]

    def left(self, allowances: Floats) -> "Limits":
        """These, with only `allowances` (limits,) of the costs."""
        return self if self.cost is None else self._replace(cost=self.by_name(np.maximum(0, allowances[:-1])))


class Plan:
    """Actions from one state on, with their predicted results. Entry `t` is that of the action `t`.

    Under noise it sums up scenarios. In each, the planner reacts as far as it has a policy to react by. A
    step's figures are then those of the scenarios that reach it: mean rewards and costs, the most typical
    action, and the mean observation if it is an array of reals, or else the most typical.

    Attributes:
        actions: In the env's own format.
        rewards: (steps,)
        costs: (steps,) of `info["cost"]`, or None if the env reports none. Where `cost_limit` names
            several, this and `total_cost` are dicts.
        reached: (steps,) the share of scenarios in which the episode lasts until that step.
        total_reward, total_cost: Means over the scenarios.
        risk: The share of scenarios with any cost; or for an agent with limits on costs, a bad ending.
        n_scenarios: 1 if there is no noise.
        simulated_steps: Those that this prediction took.
    """

    def __init__(self, scenarios: Scenarios, limits: Limits | None = None) -> None:
        self._scenarios = scenarios
        rollouts = scenarios.rollouts
        self.limits = limits or Limits()
        self._moved = rollouts.moved
        self._rewards = np.vectorize(shown, otypes=[float])(rollouts.rewards)
        self._rows = np.array(
            [
                rows[moved][_typical(rows[moved])]
                for rows, moved in zip(rollouts.actions, self._moved, strict=True)
            ]
        )
        self.actions: list[Any] = scenarios.simulator.codec.decode_all(self._rows)
        self.reached: Floats = self._moved.mean(axis=1)
        self.rewards: Floats = self._rewards.mean(axis=1, where=self._moved)
        self.costs: Any = None
        if rollouts.costs is not None:
            self.costs = self.limits.by_name(rollouts.costs.mean(axis=1, where=self._moved[..., None]))
        self.total_reward = float(self.rewards @ self.reached)
        self.total_cost = self.limits.by_name(scenarios.costs.mean(axis=0))
        self.risk = float(scenarios.violated.mean())
        self.n_scenarios = self._moved.shape[1]
        self.simulated_steps = scenarios.steps

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        cost = "" if self.costs is None else f", total_cost={format_costs(self.total_cost)}"
        totals = f"total_reward={self.total_reward:.4g}{cost}"
        return f"Plan(steps={len(self)}, {totals}, n_scenarios={self.n_scenarios})"

    @cached_property
    def _seen(self) -> list[list[Any]] | None:
        """For each step, the observations of the scenarios that reach it."""
        simulator = self._scenarios.simulator
        track = self._scenarios.rollouts.track.states
        seen = [
            simulator.observations(states[moved]) for states, moved in zip(track, self._moved, strict=True)
        ]
        return None if any(each is None for each in seen) else [each or [] for each in seen]

    @cached_property
    def observations(self) -> list[Any] | None:
        """What the env would show after each action; or None if the simulator does not compute that."""
        return None if self._seen is None else list(map(_central, self._seen))

    def quantiles(self, level: float) -> dict[str, Floats]:
        """For each column of `to_pandas`, (steps,) the value that this share of scenarios stays under."""
        check_real("level", level, minimum=0, maximum=1)
        return {
            name: np.array(
                [np.quantile(each, level, method="nearest") if len(each) else np.nan for each in steps]
            )
            for name, steps in self._samples.items()
        }

    def to_pandas(self, quantiles: Iterable[float] = BAND) -> Any:
        """A DataFrame of steps, with a column for each number. Under noise, it has `quantiles`."""
        pandas = import_extra("pandas", "report")
        columns = self.columns()
        if self.n_scenarios > 1:
            bands = {level: self.quantiles(level) for level in quantiles}
            table = {}
            for name, values in columns.items():
                table[name] = values
                table |= {f"{name} {100 * level:g}%": band[name] for level, band in bands.items()}
            columns = table | {"reached": self.reached}
        return pandas.DataFrame(columns, index=pandas.RangeIndex(len(self), name="step"))

    def columns(self) -> dict[str, Any]:
        """By name, (steps,) each number of the actions and observations, and the rewards and costs."""
        parts: dict[str, Any] = {"action": self.actions, "observation": self.observations or []}
        parts["reward"] = self.rewards
        parts |= cost_columns(self.costs)
        steps = [[_numbers(name, each) for each in values] for name, values in parts.items()]
        return {
            name: [each.get(name, np.nan) for each in part] for part in steps for name in (part or [{}])[0]
        }

    def constrained(self) -> tuple[Floats, Floats, Floats]:
        """(steps, constraints) what each constraint measures in the actions, and its two bounds."""
        constraints = self.limits.constraints
        seen = [self._scenarios.root.observation]
        seen += self.observations or seen * len(self)
        pairs = zip(seen, self._rows, strict=False) if constraints else ()
        steps = [constraints.at(observation).measure(row[None]) for observation, row in pairs]
        table = np.full((3, len(self), max((len(each[1]) for each in steps), default=0)), np.nan)
        for step, (values, lower, upper) in enumerate(steps):
            table[:, step, : len(lower)] = values[0], lower, upper
        return table[0], table[1], table[2]

    @cached_property
    def _samples(self) -> dict[str, list[Floats]]:
        """By column, for each step, its values in the scenarios that reach it."""
        rollouts = self._scenarios.rollouts
        codec = self._scenarios.simulator.codec
        samples: dict[str, Any] = {name: [[] for _ in range(len(self))] for name in self.columns()}
        for step, moved in enumerate(self._moved):
            parts = {
                "action": codec.decode_all(rollouts.actions[step][moved]),
                "reward": self._rewards[step, moved],
            }
            parts |= {} if self._seen is None else {"observation": self._seen[step]}
            parts |= (
                {}
                if rollouts.costs is None
                else cost_columns(self.limits.by_name(rollouts.costs[step, moved]))
            )
            for numbers in (_numbers(part, each) for part, values in parts.items() for each in values):
                for name in numbers.keys() & samples.keys():
                    samples[name][step].append(numbers[name])
        return {name: [np.array(each, np.float64) for each in steps] for name, steps in samples.items()}


def cost_columns(costs: Any) -> dict[str, Any]:
    """What `Limits.by_name` gave, or None, by names such as "cost" or "cost.energy"."""
    if isinstance(costs, dict):
        return {f"cost.{name}": values for name, values in costs.items()}
    return {} if costs is None else {"cost": costs}


def format_costs(costs: float | dict[str, float]) -> str:
    if isinstance(costs, dict):
        return "{" + ", ".join(f"{name}: {value:.4g}" for name, value in costs.items()) + "}"
    return f"{costs:.4g}"


def _numbers(name: str, value: Any) -> dict[str, Any]:
    """The numbers in an action or an observation, by names such as "action[2]" or "observation.level"."""
    if isinstance(value, (Mapping, tuple)):
        parts = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {
            key: number for part, each in parts for key, number in _numbers(f"{name}.{part}", each).items()
        }
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.size > MOST_COLUMNS:
        return {}
    numbers = array.ravel().tolist()
    return {name if array.ndim == 0 else f"{name}[{place}]": each for place, each in enumerate(numbers)}


def _typical(rows: Floats) -> int:
    """Which of `rows` (samples, numbers) lies nearest to their median."""
    return int((abs(rows - np.median(rows, axis=0)) / (rows.std(axis=0) + 1e-300)).sum(axis=1).argmin())


def _central(observations: list[Any]) -> Any:
    first = observations[0]
    if (
        isinstance(first, np.ndarray)
        and first.dtype.kind == "f"
        and len(set(map(np.shape, observations))) == 1
    ):
        return np.mean(observations, axis=0, dtype=np.float64).astype(first.dtype)
    rows = [list(_numbers("", each).values()) for each in observations]
    return observations[_typical(np.array(rows, np.float64))] if len(set(map(len, rows))) == 1 else first
