"""Play on everyday random problems, paired by seed with a strong rule. Each row is also shown as it comes."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from stepswarm.agents.evaluation.entries.agents import AGENTS
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.planner.support.arrays import Floats
from stepswarm.scripts.benchmarks.problems import PROBLEMS
from stepswarm.scripts.benchmarks.rules import RULES
from stepswarm.scripts.benchmarks.shared import option_parser, seeds
from stepswarm.scripts.cli.shared.arguments import keyword
from stepswarm.scripts.cli.shared.output import note

EPISODES, LONG_EPISODES = 30, {"2048": 5}
ABLATIONS = {"no-actor": ("actor",), "no-critic": ("critic",), "no-learning": ("actor", "critic")}
PLAYERS = ("naive", "stepswarm", *ABLATIONS, "shooting", "cem", "mppi", "mcts", "rollout")


def play(problem: str, player: str, settings: dict[str, Any], seed: int) -> tuple[float, float, int]:
    """One episode from nothing: its return, the CPU seconds that its decisions took, and their number."""
    env = PROBLEMS[problem]()
    observation, info = env.reset(seed=seed)
    act: Callable[[Any, Any], Any]
    if player in ("reference", "naive"):
        rule = getattr(RULES[problem], player)(env)
        act = lambda observation, info: rule(observation)  # noqa: E731
    else:
        parts = {"without": ABLATIONS[player]} if player in ABLATIONS else {}
        # The agent's seed must say nothing of the env's draws.
        act = AGENTS["stepswarm" if parts else player][0](env, seed=seed + 2**20, **settings, **parts).act
    total, seconds, n_steps, is_over = 0.0, 0.0, 0, False
    while not is_over:
        started = time.process_time()
        action = act(observation, info)
        seconds += time.process_time() - started
        observation, reward, terminated, truncated, info = env.step(action)
        total, n_steps, is_over = total + float(reward), n_steps + 1, terminated or truncated
    return total, seconds, n_steps


def gain(returns: Floats, reference: Floats) -> str:
    """The mean paired difference, as a share of the reference's size, with its 95% interval."""
    gaps = 100 * (returns - reference) / abs(reference.mean())
    margin = stats.sem(gaps) * stats.t.ppf(0.975, len(gaps) - 1) if len(gaps) > 1 else np.nan
    return f"{gaps.mean():+.1f}% ± {margin:.1f}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--players", nargs="+", choices=PLAYERS, default=PLAYERS[:2])
    parser.add_argument(
        "--set", type=keyword, action="append", default=[], help="NAME=VALUE, for every planner"
    )
    options, rows = parser.parse_args(argv), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for problem in options.problems:
            episodes = seeds(options, LONG_EPISODES.get(problem, EPISODES))
            reference = np.array([play(problem, "reference", {}, seed)[0] for seed in episodes])
            for player in options.players:
                results = np.array(
                    list(pool.map(partial(play, problem, player, dict(options.set)), episodes))
                )
                returns, (seconds, n_steps) = results[:, 0], results[:, 1:].sum(axis=0)
                figures = f"{returns.mean():.4g}", f"{reference.mean():.4g}", gain(returns, reference)
                rows.append(
                    [problem, player, str(len(episodes)), *figures, f"{1000 * seconds / n_steps:.0f}"]
                )
                note(" | ".join(rows[-1]))
    headings = ["Problem", "Player", "Episodes", "Mean return", "Reference", "Gain on it", "ms a decision"]
    print(format_table(headings, rows, n_labels=2))


if __name__ == "__main__":
    main()
