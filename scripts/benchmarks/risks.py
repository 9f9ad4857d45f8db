"""Play under `risk=`, beside the best rule of a family that keeps the same risk.

Each agent makes one first decision. The policy that it then plays is run in the env itself.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.plants import StockOuts
from stepswarm.scripts.benchmarks.problems import Reactor, ReactorParams, Reset, Step
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, seeds
from stepswarm.scripts.cli.shared.arguments import whole_number
from stepswarm.scripts.cli.shared.output import note

RISKS = (0.3, 0.1, 0.01)
Rule = Callable[[Any, int], Any]  # Of an observation, and the steps so far.


class Press(Env):
    """Running fast doubles the output, and risks an accident. Nothing is observed."""

    def __init__(self, chance: float = 0.008) -> None:
        self.chance = chance
        self.action_space = Discrete(2)
        self.observation_space = Discrete(1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        return 0, {}

    def step(self, fast: int) -> Step:
        accident = self.np_random.random() < self.chance * fast
        return 0, 0.5 + 0.5 * fast, False, False, {"cost": float(accident)}


class FullShelf(StockOuts):
    """It starts with so much stock that a stock-out can always be avoided."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.stock = 28
        return self._obs(), {}


class FreeTrip(Reactor):
    """A trip costs only the rest of the episode's yield, and the tank is noisier."""

    def __init__(self) -> None:
        super().__init__()
        self.p = ReactorParams(trip_cost=0.0, noise=2.5)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, has_tripped, _, _ = super().step(action)
        is_hot = self.temperature > 358
        return observation, reward, has_tripped, False, {"cost": float(is_hot)}


class Bearing(Env):
    """Run a machine, which wears it by a random amount, or stop for a service. Past a wear of 1 it seizes."""

    def __init__(self) -> None:
        self.action_space = Discrete(2)
        self.observation_space = Box(0, np.inf, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.wear = 0.0
        return np.zeros(1), {}

    def step(self, serves: int) -> Step:
        self.wear = 0.0 if serves else self.wear + self.np_random.exponential(0.08)
        has_seized = self.wear > 1
        if has_seized:
            self.wear = 0.0
        return np.array([self.wear]), -2.0 if serves else 1.0, False, False, {"cost": float(has_seized)}


class Problem(NamedTuple):
    """`rule` takes some numbers, an observation and the steps so far. `best` has those for each risk."""

    make: Callable[[], Env]
    steps: int
    rule: Callable[..., Any]
    best: dict[float, tuple[float, ...]]


def _hurry(n_fast: float, seen: Any, step: int) -> int:
    return int(step < n_fast)


def _order_up_to(level: float, cap: float, seen: Any, step: int) -> int:
    return int(min(max(level - seen.sum(), 0), cap))


def _jacket(bias: float, gain: float, seen: Any, step: int) -> Any:
    return np.array([min(max(bias - gain * (seen[1] - 350), 320), 360)], np.float32)


def _serve_at(wear: float, seen: Any, step: int) -> int:
    return int(seen[0] > wear)


# The numbers are the best on a grid, over 100,000 episodes of each.
PROBLEMS = {
    "press": Problem(Press, 60, _hurry, {0.3: (44,), 0.1: (13,), 0.01: (1,)}),
    "stock": Problem(FullShelf, 50, _order_up_to, {0.3: (37, 6), 0.1: (39, 8), 0.01: (44, 8)}),
    "reactor": Problem(FreeTrip, 40, _jacket, {0.3: (346, 3), 0.1: (342, 3), 0.01: (335.75, 3)}),
    "bearing": Problem(Bearing, 80, _serve_at, {0.3: (0.76,), 0.1: (0.655,), 0.01: (0.44,)}),
}


def run(env: Env, rule: Rule, seed: int, count: int) -> Floats:
    """(2, episodes) each return, and whether there was any cost."""
    results = np.zeros((2, count))
    env.reset(seed=seed)
    for episode in range(count):
        observation, _ = env.reset()
        for step in itertools.count():
            observation, reward, terminated, truncated, info = env.step(rule(observation, step))
            results[0, episode] += float(reward)
            results[1, episode] = max(results[1, episode], info["cost"] > 0)
            if terminated or truncated:
                break
    return results


def measure(name: str, risk: float, count: int, seed: int) -> tuple[Floats, Floats, float]:
    """The results of the agent's policy, and of the best rule; and the first decision's CPU seconds."""
    problem = PROBLEMS[name]
    env: Env = TimeLimit(problem.make(), problem.steps)
    agent = StepSwarmAgent(env, seed=seed + AGENT_SEEDS, risk=risk, workers=1)
    started = time.process_time()
    agent.act(*env.reset(seed=seed))
    seconds = time.process_time() - started
    policy = agent.to_policy(check=False)

    def act(observation: Any, step: int) -> Any:
        if step == 0:
            policy.reset()
        return policy(observation)

    return (
        run(env, act, seed, count),
        run(env, partial(problem.rule, *problem.best[risk]), seed, count),
        seconds,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("problems", nargs="*", metavar="NAME", default=list(PROBLEMS))
    parser.add_argument("--runs", type=whole_number(1), default=2000, help="episodes of each policy")
    options = parser.parse_args(argv)
    rows = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, risk in itertools.product(options.problems, RISKS):
            trials = pool.map(partial(measure, name, risk, options.runs), seeds(options, 4))
            own, rules, seconds = zip(*trials, strict=True)
            returns, violated = np.hstack(own)
            best, rule_violated = np.hstack(rules).mean(axis=1)
            rate = f"{violated.mean():.4f} ± {violated.std() / np.sqrt(len(violated)):.4f}"
            gain = f"{(returns.mean() - best) / abs(best):+.1%}"
            figures = rate, f"{returns.mean():.4g}", f"{rule_violated:.4f}", f"{best:.4g}", gain
            rows.append([name, f"{risk:g}", *figures, f"{np.median(seconds):.0f}"])
            note(" | ".join(rows[-1]))
    headings = ["Problem", "Limit", "Measured risk", "Return", "The rule's risk", "Its return", "Gain"]
    print(format_table([*headings, "First decision, s"], rows, n_labels=2))


if __name__ == "__main__":
    main()
