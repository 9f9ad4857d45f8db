"""The default agent beside other planners, on one core: whole decisions, warm, in alternating rounds."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks import rivals
from stepswarm.scripts.benchmarks.rivals import Player
from stepswarm.scripts.benchmarks.shooting import Model, cart_pole, jax_shooting
from stepswarm.scripts.cli.shared.arguments import whole_number

SHOOTING = partial(jax_shooting, model=Model(cart_pole), shots=1024, length=32)
# The env, the peer, and the most decisions to time in an episode: gymcts takes a tenth of a second for one.
MATCHES: dict[str, tuple[str, Callable[[Env], Player], int | None]] = {
    "gymcts": ("CartPole-v1", rivals.gymcts, 10),
    "jax-shooting": ("CartPole-v1", SHOOTING, None),
    "jax-shooting-double": ("CartPole-v1", partial(SHOOTING, precision=np.float64), None),
    "pytorch-mppi": ("Pendulum-v1", rivals.pytorch_mppi, None),
}


class Timed(NamedTuple):
    """One episode: simulated steps a second, seconds a decision, and the return."""

    rate: float
    seconds: float
    total_reward: float


class SwarmPlayer:
    """Our agent as a `Player`. It searches no whole episode, so that every decision has its work."""

    def __init__(self, env: Env, **settings: Any) -> None:
        self.agent = StepSwarmAgent(env, seed=0, workers=1, without="whole_episodes", **settings)

    def __call__(self, observation: Any) -> tuple[Any, int]:
        action = self.agent.act(observation)
        assert self.agent.last_decision is not None
        return action, self.agent.last_decision.simulated_steps


def time_episode(env: Env, player: Player, seed: int, max_steps: int | None) -> Timed:
    observation, _ = env.reset(seed=seed)
    steps, decisions, seconds, total, done = 0, 0, 0.0, 0.0, False
    while not done:
        started = time.perf_counter()
        action, simulated = player(observation)
        seconds += time.perf_counter() - started
        observation, reward, terminated, truncated, _ = env.step(action)
        steps, decisions, total = steps + simulated, decisions + 1, total + float(reward)
        done = terminated or truncated or decisions == max_steps
    return Timed(steps / seconds, seconds / decisions, total)


def match(peer: str, seeds: range) -> list[list[str]]:
    """A row for the peer, and one for the swarm, whose ratios are medians over the episodes."""
    name, make_peer, max_steps = MATCHES[peer]
    env = gym.make(name)
    players: dict[str, Player] = {peer: make_peer(env), "StepSwarm": SwarmPlayer(env)}
    for player in players.values():
        time_episode(env, player, 0, 5)
    rounds = [
        (
            time_episode(env, players[peer], seed, max_steps),
            time_episode(env, players["StepSwarm"], seed, None),
        )
        for seed in seeds
    ]
    rows = []
    for label, episodes in zip(players, zip(*rounds, strict=True), strict=True):
        rates, seconds, returns = np.array(episodes).T
        shown = "" if label == peer and max_steps else f"{returns.mean():.4g}"
        rate, milliseconds = format_number(round(np.median(rates), -2)), f"{1000 * np.median(seconds):.3g}"
        rows.append([name, label, shown, rate, milliseconds, "", ""])
    rows[1][-2:] = (
        f"{format_number(float(f'{statistics.median(ratios):.3g}'))}x"
        for ratios in zip(
            *((own.rate / its.rate, own.seconds / its.seconds) for its, own in rounds), strict=True
        )
    )
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=MATCHES, default=list(MATCHES))
    parser.add_argument("--episodes", type=whole_number(1), default=10)
    parser.add_argument("--seed", type=whole_number(0), default=0, help="the first episode's seed")
    options = parser.parse_args(argv)
    seeds = range(options.seed, options.seed + options.episodes)
    rows = [row for peer in options.peers for row in match(peer, seeds)]
    header = ["Environment", "Planner", "Return", "Steps a second", "ms a decision", "Steps", "Time"]
    print(format_table(header, rows, n_labels=2))


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        # JAX would spread over every core that it may use.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    main()
