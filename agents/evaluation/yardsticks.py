"""What agents are held against: random play, and in an env with a table, the exact optimum."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

import numpy as np

from stepswarm.agents.evaluation import tasks
from stepswarm.agents.evaluation.agent_entries import AgentEntry
from stepswarm.agents.evaluation.env_entries import EnvEntry
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.results import Result, Yardstick
from stepswarm.agents.evaluation.tasks import Cell, Task
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.conventions import step_env
from stepswarm.envs.simulators.wrappers import read_stack
from stepswarm.envs.tabular.reading import TableReader
from stepswarm.envs.tabular.solve import LONGEST_HORIZON, decision_regrets, expected_returns
from stepswarm.planner.arrays import Floats
from stepswarm.planner.checks import NotApplicableError


def regrets(env: Env, episodes: Sequence[Episode]) -> list[Floats]:
    """For each episode, (steps,) how much expected return each action gave up, by the exact action values.

    The episodes are replayed from their seeds in `env`, which needs a table and a time limit.
    """
    reader, decisions = TableReader(env), []
    model = reader.model()
    for episode in episodes:
        if episode.seed is None:
            raise ValueError("an episode that was played with no seed cannot be replayed")
        observation, total = env.reset(seed=episode.seed)[0], 0.0
        state, limit = reader.state(observation), read_stack(env).steps_left
        if limit is None or limit > LONGEST_HORIZON or reader.model() is not model:
            raise NotApplicableError(
                f"regret needs a fixed table, and a time limit of at most {LONGEST_HORIZON:,}"
            )
        for step, action in enumerate(episode.actions[:limit]):
            decisions.append((state, action, limit - step))
            observation, reward = step_env(env, action)[:2]
            # Reading a simulator's state is slow, and is needed only where the observation is not the state.
            plain = env.observation_space is env.unwrapped.observation_space and np.ndim(observation) == 0
            state, total = int(observation) if plain else reader.state(observation), total + reward
        if total != episode.total_reward or episode.steps > limit:
            raise ValueError(f"the episode with seed {episode.seed} does not replay in this env")
    found = decision_regrets(model.table, *np.array(decisions, dtype=np.int64).reshape(-1, 3).T)
    edges = itertools.accumulate((episode.steps for episode in episodes), initial=0)
    return [found[low:high] for low, high in itertools.pairwise(edges)]


def measure_env(
    label: str, entry: EnvEntry, seeds: range, results: Mapping[Cell, Result], needs_random: bool
) -> Yardstick:
    """Exact, for the starts that the seeds give, if the env has a table. Otherwise random play is sampled."""
    # An env that fails at some seed has had that reported by its episodes.
    with suppress(Exception), closing(entry.make()) as env:
        reader = TableReader(env)
        starts, models = [], []
        for seed in seeds:
            starts.append(reader.state(env.reset(seed=seed)[0]))
            models.append(reader.model())
        horizon = read_stack(env).steps_left
        if horizon is not None and horizon <= LONGEST_HORIZON and all(model is models[0] for model in models):
            random, optimum = (
                float(expected_returns(*models[0], horizon, optimal=optimal)[starts].mean())
                for optimal in (False, True)
            )
            return Yardstick(random, optimum, _regrets_by_cell(label, env, results))
    agent, cell = AgentEntry("random", {}), Cell(label, "", None)
    outcomes = [tasks.play(Task("", cell, seed, seed, entry, agent, {})) for seed in seeds if needs_random]
    returns = [outcome.total_reward for outcome in outcomes if isinstance(outcome, Episode)]
    return Yardstick(statistics.fmean(returns) if returns else None, None, {})


def _regrets_by_cell(label: str, env: Env, results: Mapping[Cell, Result]) -> dict[Cell, float]:
    played = {
        cell: result.episodes for cell, result in results.items() if cell.env == label and result.episodes
    }
    try:
        # All at once, so that the env is solved once.
        found = iter(regrets(env, [episode for episodes in played.values() for episode in episodes.values()]))
    except ValueError:
        return {}
    return {
        cell: float(np.concatenate([next(found) for _ in episodes]).mean())
        for cell, episodes in played.items()
    }
