"""What a comparison found."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stepswarm.agents.evaluation.entries.sweeps import Variant
from stepswarm.agents.evaluation.episodes import Episode
from stepswarm.agents.evaluation.reports.papers import format_latex, format_markdown
from stepswarm.agents.evaluation.reports.report import format_html, save_report
from stepswarm.agents.evaluation.reports.tables import Row, format_text
from stepswarm.agents.evaluation.tasks import Cell, Failure
from stepswarm.agents.intervals import (
    AMPLE_SAMPLES,
    Estimate,
    are_equal,
    bounded_mean_of,
    interquartile_mean,
    mean_of,
    numbered,
)
from stepswarm.envs.inspection.conventions import COST
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.extras import import_extra


class Yardstick(NamedTuple):
    """An env's mean returns: of random play, and of exactly optimal play. None where unknown.

    Attributes:
        regrets: The mean for a decision, where the optimum is known.
        is_random: Whether the env may draw. It is found out only where some row's returns are all equal.
        is_repeatable: Whether a seed fixes the env's draws.
    """

    random: float | None
    optimum: float | None
    regrets: Mapping[Cell, float]
    is_random: bool = True
    is_repeatable: bool = True


@dataclass(frozen=True)
class Result:
    """One cell's episodes and failures, by seed; or why the agent cannot handle the env.

    Attributes:
        packages: By seed, the versions that played each episode.
    """

    episodes: dict[int, Episode]
    failures: dict[int, Failure]
    not_applicable: str | None = None
    packages: dict[int, Mapping[str, str]] = field(default_factory=dict)

    @property
    def returns(self) -> list[float]:
        return [each.total_reward for each in self.episodes.values()]

    @property
    def groups(self) -> list[int | None]:
        return [each.training_run for each in self.episodes.values()]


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
        variants: Mapping[str, Mapping[str, Variant]],
    ) -> None:
        self._results, self._yardsticks, self._baseline = dict(results), dict(yardsticks), baseline
        self.settings, self._variants = settings, variants

    def __str__(self) -> str:
        return format_text(self.rows(), self.scores())

    def _repr_html_(self) -> str:
        return format_html(self.rows(), self.scores())

    def rows(self) -> list[Row]:
        """Plain values for each env, agent and budget. docs/formats.md lists the keys."""
        return [self._row(cell, result) for cell, result in self._results.items()]

    def scores(self) -> list[Row]:
        """Each agent's interquartile mean of normalised scores. It needs at least two envs."""
        rows = []
        for (agent, budget), scores in self._normalised().items():
            if scores.shape[1] > 1:
                groups = [self._results[Cell(env, agent, budget)].groups for env in self.envs()]
                mean, low, high = interquartile_mean(scores, groups)
                row = {"agent": agent, "budget": budget, "envs": scores.shape[1]}
                rows.append(row | {"interquartile_mean": mean, "interval_low": low, "interval_high": high})
        return rows

    def to_pandas(self, *, episodes: bool = False) -> Any:
        """A DataFrame of `rows`, without their lists; or with a row for each episode."""
        pandas = import_extra("pandas", "report")
        if episodes:
            return pandas.DataFrame(
                self._labels(cell)
                | {
                    name: value
                    for name, value in vars(episode).items()
                    if name not in ("metrics", "forecasts")
                }
                | {f"info.{name}": value for name, value in episode.metrics.items()}
                for cell, result in self._results.items()
                for episode in result.episodes.values()
            )
        return pandas.DataFrame(self.rows()).drop(
            columns=["seeds", "returns", "lengths", "failures", "forecasts"]
        )

    def to_latex(self) -> str:
        """A `tabular` of the returns by env and agent, with each env's best in bold. It needs booktabs."""
        return format_latex(self.rows())

    def to_markdown(self) -> str:
        """The table of `to_latex`, as Markdown."""
        return format_markdown(self.rows())

    def to_rliable(self, *, normalise: bool = True) -> dict[str, Floats]:
        """(runs, tasks) scores for each agent that finished every episode, as rliable takes them.

        An agent with several budgets is keyed "agent@budget". Tasks are in the order of `envs`.
        """
        arrays = self._normalised() if normalise else self._arrays(self.envs(normalised=False))
        agents = [agent for agent, _ in arrays]
        return {
            agent if agents.count(agent) == 1 else f"{agent}@{budget}": array
            for (agent, budget), array in arrays.items()
        }

    def envs(self, *, normalised: bool = True) -> list[str]:
        """The envs that have normalised scores, which is where actions matter; or else all."""
        return list(self._scales() if normalised else self._yardsticks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report: a page (.html), charts (.png, .pdf, .svg) or a table (.csv, .tex, .md)."""
        save_report(path, self.rows(), self.scores(), self.settings)

    def _tracebacks(self) -> list[str]:
        """The first of each row, for errors that are no messages of ours."""
        traces = (
            [each.traceback for each in result.failures.values() if each.traceback]
            for result in self._results.values()
        )
        return list(dict.fromkeys(found[0] for found in traces if found))

    def _labels(self, cell: Cell) -> Row:
        """The cell; and in a sweep, the labels as they were given and a column for each parameter."""
        bases, values = {}, {}
        for kind, label in (("env", cell.env), ("agent", cell.agent)):
            variants = self._variants[kind]
            bases[f"base_{kind}"] = variants[label].base
            for name in dict.fromkeys(name for each in variants.values() for name in each.parameters):
                values[f"{kind}.{name}"] = variants[label].parameters.get(name)
        return cell._asdict() | (bases | values if values else {})

    def _row(self, cell: Cell, result: Result) -> Row:
        episodes = list(result.episodes.values())
        returns, decisions = [each.total_reward for each in episodes], sum(each.steps for each in episodes)
        yardstick, difference = self._yardsticks[cell.env], self._difference(cell, result)
        is_sure = not yardstick.is_random and all(each.actions == episodes[0].actions for each in episodes)
        is_sure = is_sure and are_equal(returns)
        mean = bounded_mean_of(returns, result.groups)
        mean = _certain(mean) if is_sure else mean
        versions = dict.fromkeys(each.get("stepswarm", "?") for each in result.packages.values())

        def per_decision(amounts: Sequence[float]) -> float | None:
            return sum(amounts) / decisions if decisions else None

        return self._labels(cell) | {
            "simulator": episodes[-1].simulator if episodes else None,
            "sees": ", ".join(dict.fromkeys(each.sees for each in episodes)) or None,
            "exact": all(each.exact for each in episodes) if episodes else None,
            "version": ", ".join(map(str, versions)) or None,
            "episodes": len(episodes),
            "training_runs": len(set(result.groups) - {None}) or None,
            "mean_return": mean.mean,
            "interval_low": mean.low,
            "interval_high": mean.high,
            "all_equal": are_equal(returns) and not is_sure,
            "too_few": len(episodes) > 1
            and len(set(numbered(result.groups))) < AMPLE_SAMPLES
            and not is_sure,
            "baseline": self._baseline,
            "difference": difference.mean,
            "difference_low": difference.low,
            "difference_high": difference.high,
            "paired": yardstick.is_repeatable,
            "simulated_steps_per_decision": per_decision([each.simulated_steps for each in episodes]),
            "milliseconds_per_decision": per_decision([1000 * each.seconds for each in episodes]),
            "training_steps": max((each.training_steps for each in episodes), default=None),
            "training_seconds": max((each.training_seconds for each in episodes), default=None),
            "optimum": self._yardsticks[cell.env].optimum,
            "regret_per_decision": self._yardsticks[cell.env].regrets.get(cell),
            **self._measures(result),
            "not_applicable": result.not_applicable,
            "failed_episodes": len(result.failures),
            "failures": [{"seed": seed, "reason": each.reason} for seed, each in result.failures.items()],
            "seeds": list(result.episodes),
            "returns": returns,
            "lengths": [each.steps for each in episodes],
            "forecasts": _mean_forecasts(episodes),
        }

    def _measures(self, result: Result) -> Row:
        """Those of `info`, and the prediction error: each, if it was asked for or any row has it."""
        played = [each for other in self._results.values() for each in other.episodes.values()]
        row, episodes = dict[str, Any](), list(result.episodes.values())
        has_costs = any(COST in each.metrics for each in played)
        for name in dict.fromkeys([COST] * has_costs + self.settings.get("metrics", [])):
            # An env may report a cost only when there is one.
            found = [each for each in episodes if name in each.metrics or (name == COST and has_costs)]
            values = [each.metrics.get(name, 0.0) for each in found]
            mean = bounded_mean_of(values, [each.training_run for each in found])
            row |= {f"info.{name}": mean.mean, f"info_low.{name}": mean.low, f"info_high.{name}": mean.high}
            row |= {"risk": float(np.mean(np.greater(values, 0))) if found else None} if name == COST else {}
        if any(each.prediction_error is not None for each in played):
            errors = [each.prediction_error for each in episodes if each.prediction_error is not None]
            row["prediction_error"] = float(np.mean(errors)) if errors else None
        return row

    def _difference(self, cell: Cell, result: Result) -> Estimate:
        """From the baseline at the same budget, or else at its largest; on seeds that both played alike."""
        rivals = [other for other in self._results if other[:2] == (cell.env, self._baseline)]
        rival = self._results[max(rivals, key=lambda other: (other.budget == cell.budget, other.budget or 0))]
        pairs = [
            (each, rival.episodes[seed])
            for seed, each in result.episodes.items()
            if seed in rival.episodes and rival.packages[seed] == result.packages[seed]
        ]
        if cell.agent == self._baseline or not pairs:
            return Estimate()
        own, other = zip(*pairs, strict=True)
        is_sure = all(first.actions == second.actions for first, second in pairs) or (
            not self._yardsticks[cell.env].is_random
            and all(each.actions == side[0].actions for side in (own, other) for each in side)
        )
        gaps = [first.total_reward - second.total_reward for first, second in pairs]
        if is_sure and are_equal(gaps):
            return _certain(mean_of(gaps, [None] * len(gaps)))
        # Either side may have training runs. The wider interval is taken.
        estimates = [mean_of(gaps, [each.training_run for each in side]) for side in (own, other)]
        return max(estimates, key=lambda each: np.inf if each.high is None else each.high)

    def _scales(self) -> dict[str, tuple[float, float]]:
        """The returns that count as 0 and as 1: random play's, and the optimum or else the best mean.

        Where nobody beats random play, the worst mean counts as -1.
        """
        scales, versions = (
            {},
            {str(each) for result in self._results.values() for each in result.packages.values()},
        )
        for env, (random, optimum, *_) in self._yardsticks.items() if len(versions) == 1 else ():
            played = [each for cell, each in self._results.items() if cell.env == env and not each.failures]
            means = [float(np.mean(each.returns)) for each in played if each.episodes]
            if not any(
                each.episodes or each.failures for cell, each in self._results.items() if cell.env == env
            ):
                continue
            if random is None or not means:
                return {}  # A score on the other envs alone would pass for one on all.
            gaps = (max(means) - random, random - min(means), 1.0) if optimum is None else (optimum - random,)
            if unit := next((gap for gap in gaps if gap > 1e-9 * abs(random)), None):
                scales[env] = (random, random + unit)
        return scales

    def _normalised(self) -> dict[tuple[str, int | None], Floats]:
        scales = self._scales()
        zeros, ones = np.reshape(list(scales.values()), (-1, 2)).T
        return {key: (array - zeros) / (ones - zeros) for key, array in self._arrays(list(scales)).items()}

    def _arrays(self, envs: list[str]) -> dict[tuple[str, int | None], Floats]:
        """(seeds, envs) returns by agent and budget, for those that finished every episode of `envs`."""
        arrays = {}
        for key in dict.fromkeys(cell[1:] for cell in self._results) if envs else ():
            results = [self._results[Cell(env, *key)] for env in envs]
            if all(each.episodes and not each.failures for each in results):
                arrays[key] = np.array([each.returns for each in results]).T
        return arrays


def _mean_forecasts(episodes: Sequence[Episode]) -> list[list[float]]:
    """At the steps for which every episode with forecasts has one, so that all means are over the same."""
    tables = [{row[0]: row for row in episode.forecasts} for episode in episodes if episode.forecasts]
    steps = set(tables[0]).intersection(*tables) if tables else ()
    return [np.mean([table[step] for table in tables], axis=0).tolist() for step in sorted(steps)]


def _certain(estimate: Estimate) -> Estimate:
    """With an interval of no width, where nothing else can happen."""
    return Estimate(estimate.mean, estimate.mean, estimate.mean)
