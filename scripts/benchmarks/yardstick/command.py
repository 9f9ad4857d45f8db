"""Play every family of problem on stored seeds, and compare with the stored returns, pair by pair.

It needs the extras atari, box2d, minigrid and mujoco. The exit code is 1 if a row or the mean is worse.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.scripts.benchmarks.shared import AGENT_SEEDS
from stepswarm.scripts.benchmarks.yardstick import results
from stepswarm.scripts.benchmarks.yardstick.results import Gain, Returns, mean_gain, paired_gain
from stepswarm.scripts.benchmarks.yardstick.tasks import BODIES, FAMILIES, TASKS
from stepswarm.scripts.cli.shared.arguments import add_keywords, whole_number
from stepswarm.scripts.cli.shared.output import note

FIRST_SEED = 5000  # Apart from the seeds of the published tables.
TOLERANCE = 3.0  # Percent that a row may lose, where that buys a simpler design.
BODY_TOLERANCE = 10.0  # The same for a body, whose gait depends on the seed.


def play(settings: dict[str, Any], episode: tuple[str, int]) -> tuple[float, float]:
    """The return and the seconds of one episode from nothing. `episode` is a task's name and a seed."""
    name, seed = episode
    task = TASKS[name]
    started = time.perf_counter()
    env = task.make()
    settings = {"workers": 1, **task.settings, **settings}
    agent = StepSwarmAgent(env, seed=seed + AGENT_SEEDS, **settings)
    observation, info = env.reset(seed=seed)
    total = 0.0
    # Each agent would say again what is hidden.
    with contextlib.closing(agent), contextlib.redirect_stderr(io.StringIO()):
        for _ in range(task.max_steps):
            observation, reward, terminated, truncated, info = env.step(agent.act(observation, info))
            total += float(reward)
            if terminated or truncated:
                break
    return total, time.perf_counter() - started


def _chosen_seeds(options: argparse.Namespace) -> dict[str, range]:
    names = [name for word in options.tasks or FAMILIES for name in FAMILIES.get(word, [word])]
    chosen = {}
    for name in names:
        task = TASKS[name]
        count = task.n_full if options.full else task.n_quick
        if count and not (options.tuning and task.is_held_out):
            chosen[name] = range(FIRST_SEED, FIRST_SEED + min(count, options.episodes or count))
    return chosen


def _play_all(
    chosen: dict[str, range], settings: dict[str, Any], jobs: int
) -> Iterator[tuple[str, dict[int, float], float]]:
    """For each task as it ends: its name, its returns by seed, and the seconds that they took."""
    episodes = [(name, seed) for name, seeds in chosen.items() for seed in seeds]
    with ProcessPoolExecutor(jobs) as pool:
        outcomes = pool.map(partial(play, settings), episodes)
        for name, seeds in chosen.items():
            totals, seconds = zip(*(next(outcomes) for _ in seeds), strict=True)
            yield name, dict(zip(seeds, totals, strict=True)), sum(seconds)


def _compare(name: str, totals: dict[int, float], stored: Returns) -> tuple[Gain | None, list[str]]:
    """The gain on the seeds that both have, and the row's cells."""
    label = name + (" *" if TASKS[name].is_held_out else "")
    seeds = [seed for seed in totals if seed in stored.get(name, {})]
    if not seeds:
        return None, [label, str(len(totals)), "-", f"{np.mean([*totals.values()]):.4g}", "-", "new"]
    new = [totals[seed] for seed in seeds]
    old = [stored[name][seed] for seed in seeds]
    gain = paired_gain(new, old)
    tolerance = BODY_TOLERANCE if name in FAMILIES[BODIES] else TOLERANCE
    verdict = "worse" if gain.is_loss(tolerance) else "same" if new == old else ""
    return gain, [label, str(len(seeds)), f"{np.mean(old):.4g}", f"{np.mean(new):.4g}", str(gain), verdict]


def _summary(gains: dict[str, Gain]) -> list[list[str]]:
    groups = {
        "Mean": list(gains.values()),
        "Mean of the held out (*)": [gain for name, gain in gains.items() if TASKS[name].is_held_out],
    }
    means = {label: mean_gain(group) for label, group in groups.items() if group}
    return [
        [label, "", "", "", str(mean), "worse" if mean.is_loss() else "", ""] for label, mean in means.items()
    ]


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="NAME", help="some families or tasks")
    parser.add_argument("--full", action="store_true", help="all seeds, and the slow rows")
    parser.add_argument("--tuning", action="store_true", help="leave out the tasks that are held out")
    parser.add_argument("--episodes", type=whole_number(1), help="at most this many for each task")
    parser.add_argument("--jobs", type=whole_number(1), default=1, help="processes")
    parser.add_argument("--against", type=Path, default=results.STORED, help="the returns to compare with")
    parser.add_argument("--store", type=Path, help="a file to put the new returns in, as they come")
    add_keywords(parser, "--set", "a setting of the agent; repeatable")
    options = parser.parse_args(argv)
    if unknown := [word for word in options.tasks if word not in FAMILIES and word not in TASKS]:
        parser.error(f"{unknown[0]} is not one of {', '.join([*FAMILIES, *TASKS])}")
    if not options.against.is_file():
        parser.error(f"there is no file {options.against}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    stored = results.read(options.against)
    kept = results.read(options.store) if options.store and options.store.is_file() else {}
    gains: dict[str, Gain] = {}
    rows = []
    for name, totals, seconds in _play_all(_chosen_seeds(options), dict(options.set), options.jobs):
        gain, cells = _compare(name, totals, stored)
        if gain is not None:
            gains[name] = gain
        rows.append([*cells, f"{seconds:.0f}"])
        note(" | ".join(rows[-1]))
        if options.store:
            kept[name] = kept.get(name, {}) | totals
            results.write(options.store, kept)
    rows += _summary(gains)
    print(format_table(["Task", "Seeds", "Stored", "Now", "Gain", "Verdict", "Seconds"], rows))
    return int(any("worse" in row for row in rows))
