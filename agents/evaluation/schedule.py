"""Which episodes of a comparison are still to be played, and by which agents."""

import uuid
from collections.abc import Container, Mapping, Sequence
from contextlib import closing

from stepswarm.agents.evaluation.entries.agents import AgentEntry
from stepswarm.agents.evaluation.entries.envs import EnvEntry
from stepswarm.agents.evaluation.entries.fingerprints import Digester, fingerprint, package_versions
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.results import Result
from stepswarm.agents.evaluation.store import Played
from stepswarm.agents.evaluation.tasks import Cell, Failure, Task
from stepswarm.envs.simulators.base import SimulatorError
from stepswarm.envs.simulators.choice import REGISTERED
from stepswarm.planner.support.checks import NotApplicableError


class Schedule:
    """Whether an agent learns shows only once it is built. So its first tasks are laid out as if it did.

    Attributes:
        outcomes: By cell and seed, those known so far.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        seeds: range,
        training_runs: int,
        envs: Mapping[str, EnvEntry],
        agents: Mapping[str, AgentEntry],
        metrics: tuple[str, ...],
    ) -> None:
        self._cells = cells
        self._seeds = seeds
        self._n_runs = training_runs
        self._envs = envs
        self._agents = agents
        self._metrics = metrics
        self.outcomes: dict[tuple[Cell, int], Played | Failure] = {}
        self._refusals: dict[Cell, str] = {}
        self._name = uuid.uuid4().hex
        self._packages = package_versions()

    def n_episodes(self) -> int:
        return (len(self._cells) - len(self._refusals)) * len(self._seeds)

    def try_building(self) -> None:
        """Build each of our own agents, so that a bad setting is raised before any episode is played."""
        for label, entry in self._envs.items():
            with closing(entry.make()) as env:
                for cell in self._cells:
                    if cell.env == label and self._agents[cell.agent].is_ours():
                        try:
                            with self._agents[cell.agent].built(entry, env, self._seeds[0], cell.budget):
                                pass
                        except (NotApplicableError, SimulatorError) as error:
                            self._refusals[cell] = str(error)

    def fingerprints(self) -> dict[Cell, str]:
        envs = {label: entry.fingerprint() for label, entry in self._envs.items()}
        agents = {label: fingerprint(entry.digests(Digester())) for label, entry in self._agents.items()}
        return {cell: f"{envs[cell.env]} {agents[cell.agent]}" for cell in self._cells}

    def record(self, cell: Cell, seed: int, outcome: Episode | Failure) -> None:
        self.outcomes[cell, seed] = (
            Played(outcome, self._packages) if isinstance(outcome, Episode) else outcome
        )

    def next_tasks(self, skipped: Container[tuple[Cell, int]]) -> list[Task]:
        return [task for cell in self._cells for task in self._tasks_of(cell, skipped)]

    def _tasks_of(self, cell: Cell, skipped: Container[tuple[Cell, int]]) -> list[Task]:
        result = self.result(cell)
        agent = self._agents[cell.agent]
        first = self._seeds[0]
        if result.not_applicable is not None:
            return []
        missing = [
            seed for seed in self._seeds if not ((cell, seed) in self.outcomes or (cell, seed) in skipped)
        ]
        has_trained = any(each.training_run is not None for each in result.episodes.values())
        may_train = not agent.models and (has_trained or not (result.episodes or result.failures))
        count = len(agent.models) or self._n_runs
        groups = dict[int, list[int]]()
        for seed in missing:
            groups.setdefault(first + (seed - first) % count if may_train else seed, []).append(seed)
        setup = self._envs[cell.env], agent, dict(REGISTERED), self._metrics
        return [
            Task(
                self._name,
                cell,
                tuple(seeds),
                key if has_trained else seeds[0],
                (key - first) % count,
                *setup,
            )
            for key, seeds in groups.items()
        ]

    def result(self, cell: Cell) -> Result:
        found = {seed: self.outcomes.get((cell, seed)) for seed in self._seeds}
        played = {seed: each for seed, each in found.items() if isinstance(each, Played)}
        failures = {seed: each for seed, each in found.items() if isinstance(each, Failure)}
        # An agent that turns down only some episodes has failed in them.
        reasons = (each.reason for each in failures.values() if each.not_applicable)
        if not played and (refusal := self._refusals.get(cell) or next(reasons, None)):
            return Result({}, {}, refusal)
        episodes = {seed: each.episode for seed, each in played.items()}
        return Result(episodes, failures, None, {seed: each.packages for seed, each in played.items()})
