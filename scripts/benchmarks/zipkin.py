"""`prepare` and `to_policy` on Zipkin's (2008) 32 lost-sales systems, against his optimal costs."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.problems import Reset, Step
from stepswarm.scripts.benchmarks.shared import option_parser, run_all
from stepswarm.scripts.cli.shared.arguments import whole_number

MEAN_DEMAND = 5
MOST_ORDERED = 24
PERIODS = 2_000_000  # In a policy's test. The standard error of its cost is then about 0.1%.
# The optimal cost of a period, by the demand's law and the penalty, for lead times from 1 to 4.
OPTIMA = {
    ("Poisson", 4): (4.04, 4.40, 4.60, 4.73),
    ("Poisson", 9): (5.44, 6.09, 6.53, 6.84),
    ("Poisson", 19): (6.68, 7.66, 8.36, 8.89),
    ("Poisson", 39): (7.84, 9.11, 10.04, 10.79),
    ("geometric", 4): (9.82, 10.24, 10.47, 10.61),
    ("geometric", 9): (14.51, 15.50, 16.14, 16.58),
    ("geometric", 19): (19.22, 20.89, 22.06, 22.95),
    ("geometric", 39): (23.87, 26.21, 27.96, 29.36),
}


class Case(NamedTuple):
    law: str
    penalty: int
    lead_time: int


class System(Env):
    """Order stock that arrives after the lead time. A unit costs 1 to hold, and the penalty to lack."""

    def __init__(self, case: Case) -> None:
        self.is_poisson = case.law == "Poisson"
        self.penalty = case.penalty
        self.lead_time = case.lead_time
        self.action_space = Discrete(MOST_ORDERED + 1)
        self.observation_space = Box(0, np.inf, (case.lead_time,), np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.stock = 2 * MEAN_DEMAND
        self.pipeline = deque([MEAN_DEMAND] * (self.lead_time - 1))
        return np.array([self.stock, *self.pipeline], np.float32), {}

    def step(self, action: int) -> Step:
        self.pipeline.append(int(action))
        if self.is_poisson:
            demand = int(self.np_random.poisson(MEAN_DEMAND))
        else:
            demand = int(self.np_random.geometric(1 / (1 + MEAN_DEMAND))) - 1
        sold = min(self.stock, demand)
        cost = self.stock - sold + self.penalty * (demand - sold)
        self.stock += self.pipeline.popleft() - sold
        return np.array([self.stock, *self.pipeline], np.float32), -float(cost), False, False, {}


def mean_cost(env: System, policy: Callable[[np.ndarray], int], periods: int) -> float:
    order = functools.cache(lambda *state: policy(np.array(state, np.float32)))
    env.reset(seed=0)
    return -sum(env.step(order(env.stock, *env.pipeline))[1] for _ in range(periods)) / periods


def gap(steps: int, seed: int, case: Case) -> float:
    """The percentage by which the exported policy's cost is above the optimum."""
    env = System(case)
    agent = StepSwarmAgent(env, seed=seed, workers=1)
    agent.prepare(*env.reset(seed=seed), steps=steps, progress=False)
    cost = mean_cost(System(case), agent.to_policy(), PERIODS)
    agent.close()
    return 100 * (cost / OPTIMA[case.law, case.penalty][case.lead_time - 1] - 1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--steps", type=whole_number(1), default=16_000_000, help="for each system")
    options = parser.parse_args(argv)
    cases = [Case(*key, lead_time) for key, lead_time in itertools.product(OPTIMA, range(1, 5))]
    gaps = run_all(functools.partial(gap, options.steps, options.seed), cases, options.jobs)
    rows = [
        [law, str(penalty), *(f"{each:.2f}%" for each in row)]
        for (law, penalty), row in zip(OPTIMA, np.reshape(gaps, (-1, 4)), strict=True)
    ]
    print(
        format_table(["Demand", "Penalty", *(f"Lead time {time}" for time in range(1, 5))], rows, n_labels=2)
    )
    print(f"Mean: {np.mean(gaps):.2f}% above the optimum")


if __name__ == "__main__":
    main()
