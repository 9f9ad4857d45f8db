"""What agents are held against: random play, and in an env with a table, the exact optimum."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

import numpy as np

from stepswarm.agents.evaluation import tasks
from stepswarm.agents.evaluation.entries.agents import AgentEntry
from stepswarm.agents.evaluation.entries.envs import EnvEntry, own_objects
from stepswarm.agents.evaluation.entries.histories import PROBE_SEED, Habits, draws, opening
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.results import Result, Yardstick
from stepswarm.agents.evaluation.tasks import Cell, Task
from stepswarm.agents.intervals import are_equal
from stepswarm.envs.inspection.conventions import step_env
from stepswarm.envs.inspection.wrappers import has_limit, read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.table_reader import TableReader
from stepswarm.envs.tabular.solvers.endings import Endless
from stepswarm.envs.tabular.solvers.solve import LONGEST_HORIZON, decision_regrets, expected_returns
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.errors import UserValueError


def regrets(env: Env, episodes: Sequence[Episode]) -> list[Floats]:
    """For each episode, (steps,) how much expected return each action gave up, by the exact action values.

    The episodes are replayed from their seeds in `env`, which needs a table.
    """
    reader = TableReader(env)
    decisions = []
    model = reader.model()
    for episode in episodes:
        if episode.seed is None:
            raise UserValueError("an episode that was played with no seed cannot be replayed")
        observation = env.reset(seed=episode.seed)[0]
        total = 0.0
        state = reader.state(observation)
        limit = read_stack(env).steps_left
        if (limit or 0) > LONGEST_HORIZON or reader.model() is not model:
            raise NotApplicableError(
                f"regret needs a fixed table, and no time limit above {LONGEST_HORIZON:,}"
            )
        for step, action in enumerate(episode.actions[:limit]):
            decisions.append((state, action, (limit or 0) - step))
            observation, reward = step_env(env, action)[:2]
            # Reading a simulator's state is slow, and is needed only where the observation is not the state.
            plain = env.observation_space is env.unwrapped.observation_space and np.ndim(observation) == 0
            state = int(observation) if plain else reader.state(observation)
            total = total + reward
        if total != episode.total_reward or episode.steps > (limit or episode.steps):
            raise UserValueError(f"the episode with seed {episode.seed} does not replay in this env")
    states, actions, steps_left = np.array(decisions, dtype=np.int64).reshape(-1, 3).T
    try:
        found = decision_regrets(model.table, states, actions, steps_left if has_limit(env) else None)
    except Endless as error:
        raise NotApplicableError(f"regret needs a time limit here: from some state, {error}") from None
    edges = itertools.accumulate((episode.steps for episode in episodes), initial=0)
    return [found[low:high] for low, high in itertools.pairwise(edges)]


def measure_env(
    label: str, entry: EnvEntry, seeds: range, results: Mapping[Cell, Result], needs_random: bool
) -> Yardstick:
    """Exact, for the starts that the seeds give, if the env has a table. Otherwise random play is sampled."""
    results = {cell: result for cell, result in results.items() if cell.env == label and result.episodes}
    # An env that fails at some seed has had that reported by its episodes.
    with suppress(Exception):
        if entry.habits == Habits() and (exact := _read_table(entry, seeds, results)) is not None:
            return exact
    is_random = True
    has_equals = any(are_equal(each.returns) for each in results.values())
    if has_equals and entry.habits == Habits():
        with suppress(Exception), closing(entry.make(0)) as env, closing(entry.make(1)) as other:
            is_random = draws(env, own_objects(env)) or opening(env) != opening(other, PROBE_SEED + 1)
    agent = AgentEntry("random", {})
    cell = Cell(label, "", None)
    returns = []
    for seed in seeds if needs_random else ():
        ((_, outcome),) = tasks.play(Task("", cell, (seed,), seed, None, entry, agent, {}, ()))
        returns += [outcome.total_reward] if isinstance(outcome, Episode) else []
    random = statistics.fmean(returns) if returns else None
    return Yardstick(random, None, {}, is_random, entry.habits.is_repeatable)


def _read_table(entry: EnvEntry, seeds: range, results: Mapping[Cell, Result]) -> Yardstick | None:
    """None if the table changes, or is not the one that `results` were played on."""
    with closing(entry.make()) as env:
        reader = TableReader(env)
        starts = []
        models = []
        for seed in seeds:
            starts.append(reader.state(env.reset(seed=seed)[0]))
            models.append(reader.model())
        horizon = read_stack(env).steps_left
        episodes = [each for result in results.values() for each in result.episodes.values()]
        if (horizon or 0) > LONGEST_HORIZON or any(model is not models[0] for model in models):
            return None
        if any(not each.terminated and each.steps != horizon for each in episodes):
            return None
        # All at once, so that the env is solved once.
        found = iter(regrets(env, episodes))
        means = {
            cell: float(np.concatenate([next(found) for _ in each.episodes]).mean())
            for cell, each in results.items()
        }
        random, optimum = (
            float(expected_returns(*models[0], horizon, optimal=optimal)[starts].mean())
            for optimal in (False, True)
        )
        base = env.unwrapped
        shares = getattr(base, "initial_state_distrib", getattr(base, "initial_distribution", (1, 1)))
        return Yardstick(
            random, optimum, means, models[0].table.is_random or int(np.count_nonzero(shares)) > 1
        )
