"""Return against time a decision, for StepSwarm at several budgets and for peers at several sizes.

All play the same episodes, warm and on one core. The time is the mean over all decisions, the first included.
"""

import argparse
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs.files import replacing
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.extras import import_extra
from stepswarm.scripts.benchmarks import shooting
from stepswarm.scripts.benchmarks.peers import SwarmPlayer, time_episode
from stepswarm.scripts.benchmarks.plants import Masses
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.rivals import Player, pytorch_mppi
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS
from stepswarm.scripts.benchmarks.shooting import Model, jax_shooting
from stepswarm.scripts.benchmarks.solver_rivals import cvxpy_masses, do_mpc_tanks
from stepswarm.scripts.benchmarks.working.problems import PROBLEMS as WORKING
from stepswarm.scripts.cli.shared.arguments import whole_number
from stepswarm.scripts.cli.shared.output import note

OURS = "StepSwarm"
BUDGETS = (256, 512, 1024, 2048, 8192, 32768, None)
SHORTFALL = 0.01  # A return that is within this share of another has reached it.
VIOLATION_COST = 1000  # For each unit of a plant's cost, so that breaking a limit never pays.
MakePlayer = Callable[[Env], Player]


class Contest(NamedTuple):
    """One problem, with each peer at all of its sizes, and our `settings`."""

    make: Callable[[], Env]
    n_episodes: int
    peers: dict[str, list[MakePlayer]]
    settings: dict[str, Any]


class Point(NamedTuple):
    seconds: float
    total_reward: float


def _sizes(make: Callable[..., Player], **choices: Sequence[Any]) -> list[MakePlayer]:
    """`make` with each combination of the `choices`."""
    rows = itertools.product(*choices.values())
    return [partial(make, **dict(zip(choices, row, strict=True))) for row in rows]


def _shooting(model: Model, **choices: Sequence[int]) -> dict[str, list[MakePlayer]]:
    return {"JAX shooting": _sizes(jax_shooting, model=[model], **choices)}


class _Penalised(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward - VIOLATION_COST * info.get("cost", 0), terminated, truncated, info


SHOTS = (64, 256, 1024, 4096)
CONTESTS = {
    "CartPole-v1": Contest(
        partial(gym.make, "CartPole-v1"),
        5,
        _shooting(Model(shooting.cart_pole), shots=SHOTS[:3], length=(24, 48, 96), repeat=(1, 2)),
        {},
    ),
    "Pendulum-v1": Contest(
        partial(gym.make, "Pendulum-v1"),
        10,
        _shooting(Model(shooting.pendulum, 1), shots=SHOTS, length=(16, 32), repeat=(2, 4))
        | {"pytorch-mppi": _sizes(pytorch_mppi, samples=SHOTS[:3], length=(15, 25))},
        {},
    ),
    "Acrobot-v1": Contest(
        partial(gym.make, "Acrobot-v1"),
        5,
        _shooting(Model(shooting.acrobot, 2), shots=SHOTS[1:], length=(80,), repeat=(4, 8)),
        {},
    ),
    "lost_sales": Contest(
        PROBLEMS["lost_sales"],
        10,
        _shooting(Model(shooting.lost_sales), shots=SHOTS[:3], length=(6, 8), scenarios=(16, 128)),
        {},
    ),
    "masses": Contest(
        lambda: TimeLimit(Masses(), Masses.steps),
        4,
        {"CVXPY": _sizes(cvxpy_masses, horizon=(10, 15, 20, 40))},
        {"constraints": Masses().supply, "cost_limit": 0},
    ),
    "four_tanks": Contest(
        WORKING["four_tanks"].make, 1, {"do-mpc": _sizes(do_mpc_tanks, horizon=(5, 10, 20, 30))}, {}
    ),
}


def measure(contest: Contest, make_player: MakePlayer, n_episodes: int) -> Point:
    env = contest.make()
    judged = _Penalised(env)
    player = make_player(env)
    time_episode(judged, player, n_episodes, 3)
    episodes = []
    for seed in range(n_episodes):
        if isinstance(player, SwarmPlayer):
            player.agent.reset(seed=seed + AGENT_SEEDS)  # Or it would keep what it has learnt.
        episodes.append(time_episode(judged, player, seed, None))
    _, seconds, total_reward = np.mean(episodes, axis=0)
    return Point(seconds, total_reward)


def run(name: str, most_episodes: int | None) -> dict[str, list[Point]]:
    contest = CONTESTS[name]
    n_episodes = min(contest.n_episodes, most_episodes or contest.n_episodes)
    ours = _sizes(partial(SwarmPlayer, **contest.settings), budget=BUDGETS)
    points = {}
    for label, players in ({OURS: ours} | contest.peers).items():
        points[label] = [measure(contest, player, n_episodes) for player in players]
        shown = (f"{point.total_reward:.4g} in {1000 * point.seconds:.2g} ms" for point in points[label])
        note(f"{name}, {label}: {', '.join(shown)}")
    return points


def time_to_reach(points: list[Point], total_reward: float) -> float:
    """The least of those that come within `SHORTFALL` of it; or infinity."""
    least = total_reward - SHORTFALL * abs(total_reward)
    return min((point.seconds for point in points if point.total_reward >= least), default=np.inf)


def compare(name: str, points: dict[str, list[Point]]) -> Iterator[list[str]]:
    """For each peer: its best return, and the time in which each side reaches that."""
    our_best = max(point.total_reward for point in points[OURS])
    for peer in CONTESTS[name].peers:
        best = max(point.total_reward for point in points[peer])
        theirs, ours = (time_to_reach(points[label], best) for label in (peer, OURS))
        times = (f"{1000 * seconds:.2g}" for seconds in (theirs, ours))
        yield [name, peer, f"{best:.4g}", *times, f"{ours / theirs:.2g}x", f"{our_best:.4g}"]


def draw(results: dict[str, dict[str, list[Point]]], path: str) -> None:
    """Each line is the best return within a time. Returns far below the best are cut off."""
    figure = import_extra("matplotlib.figure", "report").Figure((10, 5.6), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(2, 3).flat, results.items(), strict=False):
        for label, own in points.items():
            seconds, returns = np.transpose(sorted(own))
            axes.plot(1000 * seconds, np.maximum.accumulate(returns), marker="o", markersize=3, label=label)
        best = max(point.total_reward for own in points.values() for point in own)
        limits = best - 0.6 * abs(best), best + 0.05 * abs(best)
        axes.set(title=name, xscale="log", xlabel="ms a decision", ylabel="return", ylim=limits)
        axes.legend(frameon=False, loc="lower right")
    with replacing(path) as draft:
        figure.savefig(draft, dpi=90)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--episodes", type=whole_number(1), help="at most this many for each size")
    parser.add_argument("--plot", default="frontier.png", metavar="FILE")
    options = parser.parse_args(argv)
    results = {name: run(name, options.episodes) for name in options.problems}
    rows = [row for name, points in results.items() for row in compare(name, points)]
    header = ["Problem", "Peer", "Its best return", "Its ms", "Our ms", "Ratio", "Our best return"]
    print(format_table(header, rows, n_labels=2))
    draw(results, options.plot)


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        # JAX would spread over every core that it may use.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    main()
