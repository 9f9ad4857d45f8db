"""A SimPy job shop with random arrivals, which only a fork can copy, against a tuned dispatch rule.

The planner is granted the state: the jobs in the shop, and the time of the next arrival.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.chance import gain
from stepswarm.scripts.benchmarks.problems import Reset, Step
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, run_all, seeds, with_error
from stepswarm.scripts.cli.shared.arguments import add_keywords
from stepswarm.scripts.cli.shared.output import note

N_MACHINES = 3
N_JOBS = 12
N_SLOTS = 6  # The jobs at the head of a queue, among which the dispatcher chooses.
MEAN_GAP = 4.0  # Between two arrivals. An operation takes 5 on average.
TUNING_SEEDS = range(10_000, 10_200)
# The look-ahead of the apparent tardiness cost, and the weights of the work left and of the next queue.
RULE_GRID = ((0.5, 1.0, 2.0, 4.0, 8.0), (0.0, 0.5, 1.0, 2.0), (0.0, 0.02, 0.05, 0.1))


@dataclass
class Job:
    """`route` has the machine and the duration of each operation that is left."""

    route: list[tuple[int, float]]
    due: float
    weight: float


class Shop(Env):
    """When a free machine has several jobs waiting, choose one. The cost is the weighted tardiness."""

    def __init__(self) -> None:
        self.action_space = Discrete(N_SLOTS)
        self.observation_space = Box(-np.inf, np.inf, (N_SLOTS, 5), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        self.clock = simpy.Environment()
        self.queues: list[list[Job]] = [[] for _ in range(N_MACHINES)]
        self.is_busy = [False] * N_MACHINES
        self.open_jobs: list[Job] = []
        self.n_finished = 0
        self.cost = 0.0
        self.clock.process(self.arrivals())
        self.run_to_decision()
        return self.observe(), {}

    def arrivals(self) -> Generator[Any]:
        rng = self.np_random
        for _ in range(N_JOBS):
            route = [(int(machine), rng.uniform(1, 9)) for machine in rng.permutation(N_MACHINES)]
            due = self.clock.now + rng.uniform(1.2, 2.0) * sum(duration for _, duration in route)
            job = Job(route, due, float(rng.integers(1, 5)))
            self.open_jobs.append(job)
            self.queues[route[0][0]].append(job)
            yield self.clock.timeout(rng.exponential(MEAN_GAP))

    def work(self, job: Job) -> Generator[Any]:
        machine, duration = job.route[0]
        yield self.clock.timeout(duration)
        self.is_busy[machine] = False
        job.route.pop(0)
        if job.route:
            self.queues[job.route[0][0]].append(job)
        else:
            self.open_jobs.remove(job)
            self.n_finished += 1

    def start(self, slot: int) -> None:
        self.is_busy[self.machine] = True
        self.clock.process(self.work(self.queues[self.machine].pop(slot)))

    def run_to_decision(self) -> None:
        while self.n_finished < N_JOBS:
            for machine, queue in enumerate(self.queues):
                self.machine = machine
                if len(queue) > 1 and not self.is_busy[self.machine]:
                    return
                if queue and not self.is_busy[self.machine]:
                    self.start(0)
            for job in self.open_jobs:
                self.cost += job.weight * max(0, self.clock.peek() - max(self.clock.now, job.due))
            self.clock.step()

    def observe(self) -> np.ndarray:
        """For each waiting job: its duration, later work, time to go, weight, and the next queue's work."""
        seen = np.zeros((N_SLOTS, 5))
        for slot, job in enumerate(self.queues[self.machine][:N_SLOTS]):
            later = sum(duration for _, duration in job.route[1:])
            ahead = sum(other.route[0][1] for other in self.queues[job.route[1][0]]) if later else 0.0
            seen[slot] = job.route[0][1], later, job.due - self.clock.now, job.weight, ahead
        return seen

    def action_masks(self) -> np.ndarray:
        return np.arange(N_SLOTS) < max(1, len(self.queues[self.machine]))

    def step(self, slot: int) -> Step:
        self.start(slot)
        self.run_to_decision()
        reward = -self.cost
        self.cost = 0.0
        return self.observe(), reward, self.n_finished == N_JOBS, False, {}


def apparent_tardiness_cost(numbers: Sequence[float], seen: np.ndarray) -> int:
    """The rule of Vepsalainen and Morton (1987), with a term for the work in the next queue."""
    look_ahead, of_later, of_queue = numbers
    duration, later, to_go, weight, ahead = seen[seen[:, 0] > 0].T
    slack = np.maximum(to_go - duration - of_later * later, 0)
    return int(
        np.argmax(np.log(weight / duration) - slack / (look_ahead * duration.mean()) - of_queue * ahead)
    )


def play(env: Env, rule: Callable[[Any], Any], seed: int) -> tuple[float, int]:
    """The return of one episode, and its decisions."""
    seen, _ = env.reset(seed=seed)
    rewards = []
    is_over = False
    while not is_over:
        seen, reward, is_over, _, _ = env.step(rule(seen))
        rewards.append(float(reward))
    return sum(rewards), len(rewards)


def rule_returns(numbers: Sequence[float], episodes: range) -> np.ndarray:
    return np.array([play(Shop(), partial(apparent_tardiness_cost, numbers), seed)[0] for seed in episodes])


def plan(settings: dict[str, Any], seed: int) -> tuple[float, float, str]:
    """The return of a new agent, its seconds a decision, and what it saw."""
    env = Shop()
    started = time.perf_counter()
    with contextlib.closing(StepSwarmAgent(env, seed=seed + AGENT_SEEDS, sees="state", **settings)) as agent:
        total, n_decisions = play(env, agent.act, seed)
        seconds = (time.perf_counter() - started) / n_decisions
        note(f"seed {seed}: {total:.1f}")
        return total, seconds, agent.sees


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    add_keywords(parser, "--set", "a setting of the agent; repeatable")
    options = parser.parse_args(argv)
    episodes = seeds(options, 10)
    best = max(itertools.product(*RULE_GRID), key=lambda numbers: rule_returns(numbers, TUNING_SEEDS).mean())
    reference = rule_returns(best, episodes)
    note(f"the rule, with {best}: {reference.round(1)}")
    own, seconds, saw = zip(*run_all(partial(plan, dict(options.set)), episodes, options.jobs), strict=True)
    returns = np.array(own)
    row = [with_error(returns), with_error(reference), gain(returns, reference), f"{np.mean(seconds):.1f}"]
    headings = ["Saw", "Mean return", "The tuned rule's", "Gain on it", "Seconds a decision"]
    print(format_table(headings, [[saw[0], *row]]))


if __name__ == "__main__":
    main()
