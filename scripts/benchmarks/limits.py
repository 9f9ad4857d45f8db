"""Play plants with limits, and a twin with wrong physics. Each row is also shown as it comes."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.scripts.benchmarks.chance import gain
from stepswarm.scripts.benchmarks.plants import Canal, Depot, Masses, StockOuts
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS, option_parser, seeds, with_error
from stepswarm.scripts.benchmarks.solver_rivals import cvxpy_masses
from stepswarm.scripts.cli.shared.output import note

Act = Callable[[Any, Info], Any]
PERIODS = 50
STOCK_EPISODES = 1000  # For each agent.


class Result(NamedTuple):
    """Of one episode. `seconds` is the CPU time of a decision."""

    total: float
    cost: float
    seconds: float


def play(env: Env, act: Act, seed: int) -> Result:
    observation, info = env.reset(seed=seed)
    total = cost = seconds = 0.0
    n_steps, is_over = 0, False
    while not is_over:
        started = time.process_time()
        action = act(observation, info)
        seconds += time.process_time() - started
        observation, reward, terminated, truncated, info = env.step(action)
        total, cost = total + float(reward), cost + info.get("cost", 0)
        n_steps, is_over = n_steps + 1, terminated or truncated
    return Result(total, cost, seconds / n_steps)


def plan(env: Env, seed: int, **limits: Any) -> Result:
    return play(env, StepSwarmAgent(env, seed=seed + AGENT_SEEDS, **limits).act, seed)


def depot(is_declared: bool, seed: int) -> tuple[Result, Result]:
    (env := Depot()).reset(seed=seed)
    best = Result(env.optimum(), 0, np.nan)
    return plan(env, seed, constraints=env.supply if is_declared else None), best


def canal(is_declared: bool, seed: int) -> tuple[Result, Result]:
    env = Canal(seed=seed)
    supply = env.supply if is_declared else None
    found = plan(TimeLimit(env, env.days), seed, constraints=supply, known=("worth",))
    return found, Result(env.optimum(), 0, np.nan)


def stock(limit: dict[str, Any], level: int, cap: int, seed: int) -> tuple[Result, Result]:
    """Means over many episodes of the policy that an agent plays, and of the best rule that keeps `limit`.

    Under a limit on risk, the cost is the share of episodes that have any.
    """
    env: gym.Env[Any, Any] = TimeLimit(StockOuts(), PERIODS)
    agent = StepSwarmAgent(env, seed=seed + AGENT_SEEDS, **limit)
    seconds = play(env, agent.act, seed).seconds
    policy = agent.to_policy(check=False)

    def means(act: Act) -> tuple[float, float]:
        results = []
        for episode in range(STOCK_EPISODES):
            policy.reset()
            results.append(play(env, act, STOCK_EPISODES * seed + episode))
        totals, costs, _ = np.transpose(results)
        return totals.mean(), (costs > 0).mean() if "risk" in limit else costs.mean()

    rule = means(lambda seen, _: int(np.clip(level - seen.sum(), 0, cap)))
    return Result(*means(lambda seen, _: policy(seen)), seconds), Result(*rule, np.nan)


def set_pendulum(twin: Any, observation: Any) -> None:
    twin.unwrapped.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]], np.float64)


def pendulum(adapt: Any, seed: int) -> tuple[Result, Result]:
    """Beside a twin with the plant's gravity. The cost is the relative error of the twin's, at the end."""
    plant, results = gym.make("Pendulum-v1", g=12.0), []
    for gravity, bounds in ((10.0, adapt), (12.0, None)):
        twin: Any = gym.make("Pendulum-v1", g=gravity)
        agent = StepSwarmAgent(twin, seed=seed + AGENT_SEEDS, sync=set_pendulum, adapt=bounds)
        results.append(play(plant, agent.act, seed)._replace(cost=abs(twin.unwrapped.g / 12 - 1)))
    return results[0], results[1]


def masses(seed: int) -> tuple[Result, Result]:
    """Beside model predictive control by CVXPY, which has the equations, and a horizon of a whole episode."""
    env: gym.Env[Any, Any] = TimeLimit(plant := Masses(), Masses.steps)
    solver = cvxpy_masses(env, plant.steps)
    solver(env.reset(seed=seed)[0])
    ours = plan(env, seed, constraints=plant.supply, cost_limit=0)
    return ours, play(env, lambda observation, _: solver(observation)[0], seed)


ROWS: dict[str, tuple[Callable[[int], tuple[Result, Result]], int]] = {
    "depot": (partial(depot, False), 20),
    "depot-declared": (partial(depot, True), 20),
    "canal": (partial(canal, False), 10),
    "canal-declared": (partial(canal, True), 10),
    "stock-cost": (partial(stock, {"cost_limit": 2}, 33, 7), 4),
    "stock-risk": (partial(stock, {"risk": 0.3}, 39, 9), 4),
    "pendulum": (partial(pendulum, None), 20),
    "pendulum-adapt": (partial(pendulum, {"g": (5, 15)}), 20),
    "masses": (masses, 10),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    options, rows = parser.parse_args(argv), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.rows:
            ours, theirs = np.array(list(pool.map(ROWS[name][0], seeds(options, ROWS[name][1])))).transpose(
                1, 2, 0
            )
            returns = f"{ours[0].mean():.4g}", f"{theirs[0].mean():.4g}", gain(ours[0], theirs[0])
            # The median leaves out compiling.
            times = (f"{1000 * np.median(each[2]):.3g}".replace("nan", "-") for each in (ours, theirs))
            rows.append([name, str(ours.shape[1]), *returns, with_error(ours[1]), *times])
            note(" | ".join(rows[-1]))
    headings = ["Plant", "Episodes", "Mean return", "Reference", "Gain on it", "Mean cost"]
    print(format_table([*headings, "ms a decision", "The reference's"], rows))


if __name__ == "__main__":
    main()
