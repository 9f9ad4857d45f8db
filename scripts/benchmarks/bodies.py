"""MuJoCo bodies on one core: a first episode from nothing, or play after `prepare` beside SAC and PPO.

It needs the extras mujoco and sb3. Each row is also shown as it comes.
"""

import importlib
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.agents import PolicyAgent, StepSwarmAgent, run_episode
from stepswarm.agents.evaluation.reports.tables import format_number, format_table
from stepswarm.scripts.benchmarks.shared import option_parser, seeds
from stepswarm.scripts.cli.shared.arguments import keyword
from stepswarm.scripts.cli.shared.output import note

PREPARED_STEPS, PREPARED_BUDGET, N_TESTS = 1_000_000, 256, 3
HEADINGS = {
    "first": ["Return", "Steps played", "Million simulated", "CPU s"],
    "prepared": ["CPU s to prepare", "At 256 steps", "Policy alone", "µs a call"],
}


def first(name: str, settings: dict[str, Any], seed: int) -> list[float]:
    env, started = gym.make(name), time.process_time()
    settings = {"workers": 1} | settings
    episode = run_episode(env, StepSwarmAgent(env, **settings), seed=seed)
    return [episode.total_reward, episode.steps, episode.simulated_steps / 1e6, time.process_time() - started]


def prepared(name: str, rivals: Sequence[str], seed: int) -> list[float]:
    """Returns are means over `N_TESTS` other starts."""
    env = gym.make(name)
    agent = StepSwarmAgent(env, seed=seed, budget=PREPARED_BUDGET, workers=1)
    observation, started = env.reset(seed=seed)[0], time.process_time()
    agent.prepare(observation, steps=PREPARED_STEPS, progress=False)
    seconds, policy = time.process_time() - started, agent.to_policy()

    def mean_return(player: Any) -> float:
        tests = range(1000 + N_TESTS * seed, 1000 + N_TESTS * (seed + 1))
        return float(np.mean([run_episode(env, player, seed=each).total_reward for each in tests]))

    started = time.process_time()
    for _ in range(1000):
        policy(observation)
    microseconds = 1000 * (time.process_time() - started)
    figures = [seconds, mean_return(agent), mean_return(PolicyAgent(env, policy=policy)), microseconds]
    return figures + [
        mean_return(PolicyAgent(env, policy=train(each, name, seconds, seed))) for each in rivals
    ]


def train(algorithm: str, name: str, seconds: float, seed: int) -> Any:
    """A policy from so much CPU time. SAC has the library's defaults, and PPO those and normalisation."""
    library: Any = importlib.import_module("stable_baselines3")
    vectors: Any = importlib.import_module("stable_baselines3.common.vec_env")
    importlib.import_module("torch").set_num_threads(1)
    env = vectors.DummyVecEnv([partial(gym.make, name)] * (8 if algorithm == "PPO" else 1))
    env = vectors.VecNormalize(env, norm_obs=algorithm == "PPO", norm_reward=algorithm == "PPO")
    # Eight envs share PPO's usual batch, which is quicker.
    model = getattr(library, algorithm)(
        "MlpPolicy", env, seed=seed, **{"n_steps": 256} if algorithm == "PPO" else {}
    )
    deadline = time.process_time() + seconds
    model.learn(10**9, callback=lambda *_: time.process_time() < deadline)
    return lambda observation: model.predict(env.normalize_obs(observation), deterministic=True)[0]


def main(argv: Sequence[str] | None = None) -> None:
    parser = option_parser(__doc__)
    parser.add_argument("kind", choices=HEADINGS)
    parser.add_argument("envs", nargs="*", default=["HalfCheetah-v5", "Hopper-v5"], metavar="ENV")
    parser.add_argument("--rivals", nargs="*", choices=("SAC", "PPO"), default=["SAC", "PPO"])
    parser.add_argument(
        "--set", type=keyword, action="append", default=[], help="NAME=VALUE, for a first episode"
    )
    options, rows = parser.parse_args(argv), []
    episodes, rivals = seeds(options, 3), options.rivals * (options.kind == "prepared")
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.envs:
            plays = {
                "first": partial(first, name, dict(options.set)),
                "prepared": partial(prepared, name, rivals),
            }
            for seed, figures in zip(episodes, pool.map(plays[options.kind], episodes), strict=True):
                rows.append([name, str(seed), *map(format_number, figures)])
                note(" | ".join(rows[-1]))
    print(format_table(["Environment", "Seed", *HEADINGS[options.kind], *rivals], rows))


if __name__ == "__main__":
    main()
