"""gymnax's envs: speed against a bare jitted rollout, and play against mctx at equal time a decision.

It needs `pip install gymnax mctx`. On a CPU it keeps to one core.
"""

import functools
import os
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.entries.envs import GYMNAX, EnvEntry
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.scripts.benchmarks.peers import SwarmPlayer, time_episode
from stepswarm.scripts.benchmarks.rivals import Player, import_peer
from stepswarm.scripts.benchmarks.shared import option_parser, seeds, with_error
from stepswarm.scripts.cli.shared.arguments import whole_number
from stepswarm.scripts.cli.shared.output import note

GAMES = [f"{name}-MinAtar" for name in ("Asterix", "Breakout", "Freeway", "SpaceInvaders")]
BARE_STEPS, ROUNDS, DECISIONS, DISCOUNT = 64, 5, 20, 0.99
ROLLOUTS = ((1, 10), (1, 30), (8, 30))  # For mctx's values: how many, and how long.


def bare_rate(env: Any, count: int) -> Any:
    """A function that times `count` random rollouts in one jitted call, and gives their steps a second."""
    jax, pure, parameters = import_peer("jax"), env._env, env.env_params

    def step(state: Any, inputs: Any) -> Any:
        return pure.step(inputs[0], state, inputs[1], parameters)[1:3]

    def roll_out(key: Any, state: Any) -> Any:
        actions = jax.random.randint(key, (BARE_STEPS,), 0, pure.num_actions)
        return jax.lax.scan(step, state, (jax.random.split(key, BARE_STEPS), actions))[1].sum()

    run, keys = jax.jit(jax.vmap(roll_out, (0, None))), jax.random.split(jax.random.key(0), count)

    def rate() -> float:
        started = time.perf_counter()
        for _ in range(4):
            run(keys, env.env_state).block_until_ready()
        return 4 * count * BARE_STEPS / (time.perf_counter() - started)

    rate()
    return rate


def speeds(name: str) -> list[str]:
    """The batch is the mean of those that the agent's decisions give to the simulator."""
    env = EnvEntry(GYMNAX + name, {}).make()
    agent, sizes = StepSwarmAgent(env, seed=0), list[tuple[int, int]]()
    simulator: Any = agent._simulator
    advance, observation = simulator.advance, env.reset(seed=0)[0]

    def noted(states: Any, actions: Any, lengths: Any, noise: Any) -> Any:
        sizes.append((len(states), lengths.sum()))
        return advance(states, actions, lengths, noise)

    def play() -> float:
        nonlocal observation
        steps, seconds = 0, 0.0
        for _ in range(DECISIONS):
            started, action = time.perf_counter(), agent.act(observation)
            assert agent.last_decision is not None
            seconds, steps = (
                seconds + time.perf_counter() - started,
                steps + agent.last_decision.simulated_steps,
            )
            observation = env.step(action)[0]
        return steps / seconds

    simulator.advance = noted
    play()
    del simulator.advance
    counts, weights = np.array(sizes).T
    bare = bare_rate(env, batch := round(np.average(counts, weights=weights)))
    rounds = [(bare(), play()) for _ in range(ROUNDS)]
    rates = (format_number(round(statistics.median(column), -3)) for column in zip(*rounds, strict=True))
    return [name, str(batch), *rates, f"{statistics.median(own / other for other, own in rounds):.2f}x"]


def gumbel(env: Any, n_simulations: int, n_rollouts: int, depth: int) -> Player:
    """mctx's Gumbel search, with uniform priors and the mean return of random rollouts as values."""
    jax, search, numpy = map(import_peer, ("jax", "mctx", "jax.numpy"))
    pure, parameters = env._env, env.env_params
    priors, key = numpy.zeros((1, pure.num_actions)), jax.random.key(0)

    def roll_out(key: Any, state: Any) -> Any:
        def step(carried: Any, inputs: Any) -> Any:
            _, moved, reward, ended, _ = pure.step_env(inputs[0], carried[0], inputs[1], parameters)
            return (moved, carried[1] * DISCOUNT * ~ended), carried[1] * reward

        actions = jax.random.randint(key, (depth,), 0, pure.num_actions)
        return jax.lax.scan(step, (state, 1.0), (jax.random.split(key, depth), actions))[1].sum()

    def value(key: Any, state: Any) -> Any:
        return jax.vmap(roll_out, (0, None))(jax.random.split(key, n_rollouts), state).mean()[None]

    def expand(_: None, key: Any, actions: Any, states: Any) -> Any:
        (own, other), state = jax.random.split(key), jax.tree.map(lambda each: each[0], states)
        _, moved, reward, ended, _ = pure.step_env(own, state, actions[0], parameters)
        found = search.RecurrentFnOutput(
            reward=1.0 * reward[None],
            discount=DISCOUNT * ~ended[None],
            prior_logits=priors,
            value=value(other, moved),
        )
        return found, jax.tree.map(lambda each: numpy.asarray(each)[None], moved)

    def choose(key: Any, state: Any) -> Any:
        key, own, other = jax.random.split(key, 3)
        batch = jax.tree.map(lambda each: each[None], state)
        root = search.RootFnOutput(prior_logits=priors, value=value(own, state), embedding=batch)
        # No Gumbel noise, as its authors advise for evaluation.
        return key, search.gumbel_muzero_policy(
            None, other, root, expand, n_simulations, gumbel_scale=0.0
        ).action[0]

    decide = jax.jit(choose)

    def play(observation: Any) -> tuple[Any, int]:
        nonlocal key
        key, action = decide(key, env.env_state)
        return int(action), n_simulations * (1 + n_rollouts * depth)

    return play


def within(env: Any, seconds: float, n_rollouts: int, depth: int) -> tuple[int, Player]:
    """The number of simulations that take about so long, and that player."""
    count = 64
    for _ in range(3):
        time_episode(env, player := gumbel(env, count, n_rollouts, depth), 0, 2)
        ratio = seconds / time_episode(env, player, 0, DECISIONS).seconds
        if 0.85 < ratio <= 1.05:
            return count, player
        count = max(4, round(count * ratio**0.85))
    time_episode(env, player := gumbel(env, count, n_rollouts, depth), 0, 2)
    return count, player


def match(name: str, episodes: range, budget: int | None, max_steps: int) -> list[list[str]]:
    env, rows = EnvEntry(GYMNAX + name, {}).make(), list[list[str]]()

    def row(label: str, players: Any) -> float:
        _, seconds, returns = np.array([time_episode(env, players(), seed, max_steps) for seed in episodes]).T
        rows.append([name, label, with_error(returns), f"{1000 * seconds.mean():.3g}"])
        note(" | ".join(rows[-1]))
        return float(seconds.mean())

    time_episode(env, SwarmPlayer(env, budget=budget), 0, DECISIONS)
    seconds = row("StepSwarm", functools.partial(SwarmPlayer, env, budget=budget))
    for n_rollouts, depth in ROLLOUTS:
        count, player = within(env, seconds, n_rollouts, depth)
        row(f"mctx: {count} simulations, {n_rollouts} x {depth} steps", lambda player=player: player)
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("kind", choices=("speed", "play"))
    parser.add_argument("envs", nargs="*", metavar="ENV")
    parser.add_argument("--budget", type=whole_number(1), help="StepSwarm's, for play")
    parser.add_argument("--max-steps", type=whole_number(1), default=250)
    options = parser.parse_args(argv)
    if options.kind == "speed":
        rows = list(map(speeds, options.envs or [*GAMES, "CartPole-v1"]))
        print(format_table(["Environment", "Batch", "Bare rollout", "act()", "Ratio"], rows))
        return
    settings = seeds(options, 3), options.budget, options.max_steps
    rows = [row for name in options.envs or GAMES for row in match(name, *settings)]
    print(format_table(["Game", "Planner", "Return", "ms a decision"], rows, n_labels=2))


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    main()
