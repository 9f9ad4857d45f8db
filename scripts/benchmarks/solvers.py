"""The exact solver beside QuantEcon's, at one tolerance; and a million states, from file to play."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from stepswarm.agents import StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.envs import MDP
from stepswarm.envs.tabular.table import Outcomes
from stepswarm.scripts.cli.shared.arguments import whole_number

TOLERANCE = 1e-6
PATIENCE = (
    10.0  # Seconds. QuantEcon's policy iteration fills in its matrix on a random graph, and never ends.
)


def make(task: str, n_states: int, seed: int) -> MDP:
    if task == "random":
        return MDP.from_env(gym.make("stepswarm/RandomMDP-v0", n_states=n_states, n_successors=3, seed=seed))
    side = int((n_states / 0.625) ** 0.5)
    slip = 0.2 if task == "slippery maze" else 0.0
    return MDP.from_env(gym.make("stepswarm/Maze-v0", size=side, loops=0.5, slip=slip, seed=seed))


def to_quantecon(mdp: MDP, discount: float) -> Any:
    """The same MDP as a `DiscreteDP`. If episodes can end, they go to an extra, last state."""
    pairs, shares, next_states, rewards, ends = (getattr(mdp._table, name) for name in Outcomes._fields)
    n_states, n_pairs = mdp.n_states + int(ends.any()), mdp.n_states * mdp.n_actions
    matrix = sparse.csr_matrix(
        (shares, (pairs, np.where(ends, n_states - 1, next_states))), (n_pairs, n_states)
    )
    states, actions = np.nonzero(mdp.action_mask)
    matrix, paid = (
        matrix[mdp.action_mask.ravel()],
        np.bincount(pairs, shares * rewards)[mdp.action_mask.ravel()],
    )
    if ends.any():
        matrix, paid = (
            sparse.vstack([matrix, sparse.eye(1, n_states, n_states - 1)]).tocsr(),
            np.append(paid, 0),
        )
        states, actions = np.append(states, n_states - 1), np.append(actions, 0)
    return import_module("quantecon.markov").DiscreteDP(paid, matrix, discount, states, actions)


def fastest(work: Callable[[], Any]) -> tuple[float, Any]:
    """The least time of nine runs, or of fewer if they are slow; and the result."""
    times: list[float] = []
    while len(times) < 9 and sum(times) < 1:
        seconds, result = _timed(work)
        times.append(seconds)
    return min(times), result


def _rival(problem: Any, method: str) -> tuple[float, Any]:
    # Its values are within half of its epsilon.
    return fastest(lambda: problem.solve(method, epsilon=2 * TOLERANCE, max_iter=10**6).v)


def race(task: str, n_states: int, discount: float, seed: int) -> list[str]:
    mdp = make(task, n_states, seed)
    # A new MDP each time, so that nothing is cached.
    seconds, solution = fastest(lambda: MDP._of(mdp._parts).solve(discount, tolerance=TOLERANCE))
    problem, rivals = to_quantecon(mdp, discount), {}
    for method in ("mpi", "vi", "pi"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            result = pool.apply_async(_rival, (problem, method))
            result.wait(PATIENCE)
            if result.ready():
                rivals[method], values = result.get()
                assert abs(values[: mdp.n_states] - solution.values).max() <= 2 * TOLERANCE
    best = min(rivals, key=rivals.__getitem__, default="none")
    least = rivals.get(best, PATIENCE)
    return [
        task,
        f"{mdp.n_states:,}",
        str(discount),
        f"{1000 * seconds:,.1f}",
        f"{1000 * least:,.1f}",
        best,
        f"{least / seconds:.1f}x",
    ]


def _write(path: Path, n_states: int, seed: int) -> str:
    start, mdp = time.perf_counter(), make("random", n_states, seed)
    mdp.save(path)
    return f"built from a sparse matrix, and saved: {time.perf_counter() - start:.1f} s, peak {_peak()}"


def _use(path: Path, seed: int) -> str:
    loading, mdp = _timed(lambda: MDP.load(path))
    solving, solution = _timed(lambda: mdp.solve(0.99, tolerance=TOLERANCE))
    env = gym.make("stepswarm/Tabular-v0", mdp=mdp, max_episode_steps=100)
    playing, episode = _timed(lambda: run_episode(env, StepSwarmAgent(env), seed=seed))
    best, random = (
        mdp.solve(horizon=100).values[0],
        mdp.evaluate(np.full((mdp.n_states, 4), 0.25), horizon=100)[0],
    )
    return (
        f"loaded in {loading:.1f} s, solved to {solution.error_bound:.1g} in {solving:.1f} s, and played in "
        f"{playing:.1f} s for {episode.total_reward:.1f} (optimum {best:.1f}, random {random:.1f}): "
        f"peak {_peak()}"
    )


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), work()
    return time.perf_counter() - start, result


def _peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=whole_number(100), nargs="+", default=[10_000, 100_000])
    parser.add_argument(
        "--large", type=whole_number(100), default=1_000_000, help="states, for the memory check"
    )
    parser.add_argument("--seed", type=whole_number(0), default=0)
    options = parser.parse_args(argv)
    # New processes, so that each has its own peak.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        path = Path(folder, "large.npz")
        print(f"{options.large:,} states x 4 actions x 3 successors")
        print(pool.submit(_write, path, options.large, options.seed).result())
        print(pool.submit(_use, path, options.seed).result(), end="\n\n")

    for task in ("maze", "slippery maze"):
        warm = make(task, 100, 0)
        warm.solve(0.99)
    for method in ("mpi", "vi", "pi"):
        _rival(to_quantecon(warm, 0.9), method)
    cases = (("random", 0.95), ("random", 0.999), ("maze", 0.99), ("slippery maze", 0.99))
    rows = [race(task, size, discount, options.seed) for task, discount in cases for size in options.states]
    print(format_table(["MDP", "states", "discount", "ours, ms", "QuantEcon, ms", "its best", "ratio"], rows))


if __name__ == "__main__":
    main()
