"""Several agents on several envs, all meeting the same episode seeds."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from stepswarm.agents.base import Agent
from stepswarm.agents.evaluation.episodes import Episode, run_episode
from stepswarm.envs.simulators.base import Env

MakeEnv = Callable[[], Env]
MakeAgent = Callable[[Env], Agent]


@dataclass(frozen=True)
class Result:
    """One agent's episodes on one env."""

    env: str
    agent: str
    simulator: str
    episodes: tuple[Episode, ...]

    def summary(self) -> dict[str, Any]:
        """Plain values, fit for JSON. The standard error is None for a single episode."""
        returns = [episode.total_reward for episode in self.episodes]
        decisions = sum(episode.steps for episode in self.episodes)
        return {
            "env": self.env,
            "agent": self.agent,
            "simulator": self.simulator,
            "episodes": len(returns),
            "mean_return": statistics.fmean(returns),
            "standard_error": statistics.stdev(returns) / len(returns) ** 0.5 if len(returns) > 1 else None,
            "simulated_steps_per_decision": sum(episode.simulated_steps for episode in self.episodes)
            / decisions,
            "milliseconds_per_decision": 1000 * sum(episode.seconds for episode in self.episodes) / decisions,
            "seeds": [episode.seed for episode in self.episodes],
            "returns": returns,
            "lengths": [episode.steps for episode in self.episodes],
        }


def compare(
    envs: Mapping[str, MakeEnv],
    agents: Mapping[str, MakeAgent],
    seeds: Sequence[int],
    on_step: Callable[[str, str, int], object] = lambda env, agent, n_finished: None,
) -> list[Result]:
    """Play one episode for each env, agent and seed. `on_step` is told how many have finished in all."""
    pairs = [(env, agent) for env in envs for agent in agents]
    # One untimed decision each, so that a mistake shows at once and no agent is charged for compiling.
    for env, agent in pairs:
        _play(envs[env], agents[agent], seeds[:1], lambda index: None, max_steps=1)
    results: list[Result] = []
    for env, agent in pairs:

        def report(index: int, env: str = env, agent: str = agent) -> None:
            on_step(env, agent, len(results) * len(seeds) + index)

        results.append(Result(env, agent, *_play(envs[env], agents[agent], seeds, report)))
    return results


def _play(
    make_env: MakeEnv,
    make_agent: MakeAgent,
    seeds: Iterable[int],
    report: Callable[[int], None],
    max_steps: int | None = None,
) -> tuple[str, tuple[Episode, ...]]:
    episodes: list[Episode] = []
    with make_env() as env, closing(make_agent(env)) as agent:
        for seed in seeds:
            episodes.append(
                run_episode(env, agent, seed=seed, max_steps=max_steps, on_step=lambda: report(len(episodes)))
            )
        return agent.last_decision.simulator if agent.last_decision else "none", tuple(episodes)
