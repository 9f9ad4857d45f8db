"""What a comparison found."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.intervals import interquartile_mean, mean_of
from stepswarm.agents.evaluation.report import format_html, save_report
from stepswarm.agents.evaluation.tables import Row, format_text
from stepswarm.agents.evaluation.tasks import Cell
from stepswarm.planner.arrays import Floats
from stepswarm.planner.extras import import_extra


class Yardstick(NamedTuple):
    """An env's mean returns: of random play, and of exactly optimal play. None where unknown.

    Attributes:
        regrets: The mean for a decision, where the optimum is known.
    """

    random: float | None
    optimum: float | None
    regrets: Mapping[Cell, float]


@dataclass(frozen=True)
class Result:
    """One cell's episodes and failures, by seed; or why the agent cannot handle the env."""

    episodes: dict[int, Episode]
    failures: dict[int, str]
    not_applicable: str | None = None


class Comparison:
    """What `compare` returns. Print it for a table, or display it in Jupyter.

    Attributes:
        settings: What was compared, as plain data.
    """

    def __init__(
        self,
        results: Mapping[Cell, Result],
        yardsticks: Mapping[str, Yardstick],
        baseline: str,
        settings: dict[str, Any],
    ) -> None:
        self._results, self._yardsticks, self._baseline = dict(results), dict(yardsticks), baseline
        self.settings = settings

    def __str__(self) -> str:
        return format_text(self.rows(), self.scores())

    def _repr_html_(self) -> str:
        return format_html(self.rows(), self.scores())

    def rows(self) -> list[Row]:
        """Plain values for each env, agent and budget. docs/comparing.md lists the keys."""
        return [self._row(cell, result) for cell, result in self._results.items()]

    def scores(self) -> list[Row]:
        """Each agent's interquartile mean of normalised scores. It needs at least two envs."""
        rows = []
        for (agent, budget), scores in self._normalised().items():
            if scores.shape[1] > 1:
                mean, low, high = interquartile_mean(scores)
                row = {"agent": agent, "budget": budget, "envs": scores.shape[1]}
                rows.append(row | {"interquartile_mean": mean, "interval_low": low, "interval_high": high})
        return rows

    def to_pandas(self, *, episodes: bool = False) -> Any:
        """A DataFrame of `rows`, without their lists; or with a row for each episode."""
        pandas = import_extra("pandas", "report")
        if episodes:
            return pandas.DataFrame(
                cell._asdict() | vars(episode)
                for cell, result in self._results.items()
                for episode in result.episodes.values()
            )
        return pandas.DataFrame(self.rows()).drop(columns=["seeds", "returns", "lengths", "failures"])

    def to_rliable(self, *, normalise: bool = True) -> dict[str, Floats]:
        """(runs, tasks) scores for each agent that played every env, as rliable takes them.

        An agent with several budgets is keyed "agent@budget". Tasks are in the order of `envs`.
        """
        arrays = self._normalised() if normalise else self._arrays(self.envs(normalised=False))
        agents = [agent for agent, _ in arrays]
        return {
            agent if agents.count(agent) == 1 else f"{agent}@{budget}": array
            for (agent, budget), array in arrays.items()
        }

    def envs(self, *, normalised: bool = True) -> list[str]:
        """The envs that have normalised scores, which is where someone beats random play; or else all."""
        return list(self._scales() if normalised else self._yardsticks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report: a self-contained page (.html), its charts (.png) or its table (.csv)."""
        save_report(path, self.rows(), self.scores(), self.settings)

    def _row(self, cell: Cell, result: Result) -> Row:
        episodes = list(result.episodes.values())
        returns, decisions = [each.total_reward for each in episodes], sum(each.steps for each in episodes)
        mean, rival = mean_of(returns), self._rival(cell)
        difference = mean_of(
            [
                each.total_reward - rival[seed].total_reward
                for seed, each in result.episodes.items()
                if seed in rival
            ]
        )

        def per_decision(amounts: Sequence[float]) -> float | None:
            return sum(amounts) / decisions if decisions else None

        return cell._asdict() | {
            "simulator": episodes[-1].simulator if episodes else None,
            "sees": ", ".join(dict.fromkeys(each.sees for each in episodes)) or None,
            "exact": all(each.exact for each in episodes) if episodes else None,
            "episodes": len(episodes),
            "mean_return": mean.mean,
            "interval_low": mean.low,
            "interval_high": mean.high,
            "baseline": self._baseline,
            "difference": difference.mean,
            "difference_low": difference.low,
            "difference_high": difference.high,
            "simulated_steps_per_decision": per_decision([each.simulated_steps for each in episodes]),
            "milliseconds_per_decision": per_decision([1000 * each.seconds for each in episodes]),
            "training_steps": max((each.training_steps for each in episodes), default=None),
            "optimum": self._yardsticks[cell.env].optimum,
            "regret_per_decision": self._yardsticks[cell.env].regrets.get(cell),
            "not_applicable": result.not_applicable,
            "failed_episodes": len(result.failures),
            "failures": [{"seed": seed, "reason": reason} for seed, reason in result.failures.items()],
            "seeds": list(result.episodes),
            "returns": returns,
            "lengths": [each.steps for each in episodes],
        }

    def _rival(self, cell: Cell) -> dict[int, Episode]:
        """The baseline's episodes at the same budget, or else at its largest."""
        if cell.agent == self._baseline:
            return {}
        rivals = [other for other in self._results if other[:2] == (cell.env, self._baseline)]
        return self._results[
            max(rivals, key=lambda other: (other.budget == cell.budget, other.budget or 0))
        ].episodes

    def _scales(self) -> dict[str, tuple[float, float]]:
        """The returns that count as 0 and as 1: random play's, and the optimum or else the best mean."""
        scales = {}
        for env, (random, optimum, _) in self._yardsticks.items():
            means = [
                float(np.mean([each.total_reward for each in result.episodes.values()]))
                for cell, result in self._results.items()
                if cell.env == env and result.episodes
            ]
            top = max(means, default=None) if optimum is None else optimum
            if means and random is not None and top is not None and top - random > 1e-9 * abs(top):
                scales[env] = (random, top)
        return scales

    def _normalised(self) -> dict[tuple[str, int | None], Floats]:
        scales = self._scales()
        zeros, ones = np.reshape(list(scales.values()), (-1, 2)).T
        return {key: (array - zeros) / (ones - zeros) for key, array in self._arrays(list(scales)).items()}

    def _arrays(self, envs: list[str]) -> dict[tuple[str, int | None], Floats]:
        """(seeds, envs) returns by agent and budget, on the seeds that it finished in all of `envs`."""
        arrays = {}
        for key in dict.fromkeys(cell[1:] for cell in self._results) if envs else ():
            played = [self._results[Cell(env, *key)].episodes for env in envs]
            if seeds := [seed for seed in played[0] if all(seed in episodes for episodes in played)]:
                arrays[key] = np.array(
                    [[episodes[seed].total_reward for episodes in played] for seed in seeds]
                )
        return arrays
