"""From a network to a rule: imitate it by program search, choose by returns, and tune the constants."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.agents.exporting import Exporter
from stepswarm.agents.rules.formulas import Formulas, count_operations
from stepswarm.agents.rules.imitation import Imitation
from stepswarm.agents.rules.rule import Rule, number_names
from stepswarm.agents.rules.tuning import tune
from stepswarm.envs.programs import Program
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.forecast.episodes import Episodes
from stepswarm.planner.forecast.scenarios import roll_scenarios
from stepswarm.planner.standalone.calibration import calibrate, safer_lines
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.threads import one_blas_thread
from stepswarm.planner.toolkit import Context, Feedback, Intention, StateBatch, random_policy


@dataclass(frozen=True)
class RuleTuning:
    # States on which the network is imitated.
    states: int = 2000
    # The share of random actions on the way to them, so that a rule also learns how to recover.
    exploration: float = 0.05
    # Episodes that compare two rules.
    episodes: int = 256
    # A shorter formula is taken if it loses less than this share of the return, for each operation saved.
    operation_price: float = 0.0005
    # The significant digits of a constant.
    digits: int = 4


TUNING = RuleTuning()


@one_blas_thread()
def distil(
    exporter: Exporter, env: Env, constraints: Any, names: list[str], max_operations: int, seconds: float
) -> Rule:
    """`names` are those of the features. `seconds` are for the program searches."""
    network = exporter.choose(True)
    teacher = exporter.choose(False).feedback
    states, actions = _visit(exporter, teacher)
    targets = number_names("action", teacher.codec.space)
    imitation = Imitation(states, max_operations, seconds / len(targets), exporter.sampler.seed % 2**32)
    has_masks = exporter.sampler.root.mask is not None
    options = []
    for column, target in enumerate(targets):
        programs = imitation.of_number(teacher, column, actions[:, column], has_masks)
        options.append([dataclasses.replace(each, columns=tuple(names), target=target) for each in programs])
    search = RuleSearch(exporter, states)
    feedback, episodes = search.finish(search.choose(options))
    performance = exporter.report(episodes)
    taught = exporter.report(network.episodes)
    return Rule(feedback, env.observation_space, constraints, performance, taught, has_masks)


def _visit(exporter: Exporter, teacher: Feedback) -> tuple[Floats, Floats]:
    """(states, features) that `teacher` meets, and (states, width) its actions there."""
    sampler = exporter.sampler
    seen = []
    taken = []

    def explore(context: Context, batch: StateBatch, draws: Floats) -> Floats:
        rows = teacher(context, batch, draws)
        if batch.masks is not None:
            rows = teacher.codec.obey(batch.masks, rows, context.rng)
        seen.append(
            batch.inputs[:, : teacher.n_features] + (0 if teacher.memory is None else teacher.memory.origin)
        )
        taken.append(rows)
        is_random = context.rng.random(rows.shape) < TUNING.exploration
        return np.where(is_random, random_policy(context, batch, context.rng.random(len(rows))), rows)

    count = int(np.clip(min(4 * TUNING.states, exporter.steps) // sampler.length, 4, TUNING.episodes))
    intention = Intention.of_feedback(teacher)._replace(policy=explore, length=sampler.depth)
    n_starts, n_siblings = (count, 1) if sampler.root.starts else (1, count)
    played = roll_scenarios(sampler.simulator, sampler.root, intention, n_starts, sampler.seed, n_siblings)
    moved = played.rollouts.moved
    kept = np.random.default_rng(sampler.seed).permutation(np.flatnonzero(moved))[: TUNING.states]
    return np.concatenate(seen)[kept], np.concatenate(taken)[kept]


class RuleSearch:
    """Compares and tunes formulas in `exporter`'s simulator. `states` (samples, features) were visited."""

    def __init__(self, exporter: Exporter, states: Floats) -> None:
        self._sampler = exporter.sampler
        self._allowance = exporter.allowance
        self._steps = exporter.steps
        self._states = states

    def _play(self, formulas: Formulas, steps: int, most: int = TUNING.episodes) -> Episodes:
        return self._sampler.sample(Intention.of_feedback(self._feedback(formulas)), steps, most)

    def _feedback(self, formulas: Formulas) -> Feedback:
        return Feedback(formulas, None, self._sampler.simulator.codec)

    def _rank(self, formulas: Formulas, steps: int) -> tuple[float, float]:
        excess, loss = self._allowance.rank(self._play(formulas, steps))
        n_operations = sum(count_operations(each) * len(each.classes or [0]) for each in formulas.programs)
        return excess, loss + abs(loss) * TUNING.operation_price * n_operations

    def choose(self, options: list[list[Program]]) -> Formulas:
        """One of each number's `options`, by coordinate descent on the return from the closest imitations."""
        each = self._steps // sum(map(len, options))
        best = Formulas([programs[-1] for programs in options])
        least = self._rank(best, each)
        for column, programs in enumerate(options):
            for program in programs[:-1]:
                formulas = Formulas([*best.programs[:column], program, *best.programs[column + 1 :]])
                if (rank := self._rank(formulas, each)) < least:
                    best = formulas
                    least = rank
        return best

    def finish(self, formulas: Formulas) -> tuple[Feedback, Episodes]:
        """With tuned and rounded constants that keep any limits; and its episodes, on fresh noise."""
        sampler = self._sampler
        tuned = tune(sampler, formulas, self._states, self._allowance, 4 * self._steps)
        rounded = [
            each.with_numbers(np.array([float(f"{number:.{TUNING.digits}g}") for number in each.numbers]))
            for each in (tuned, formulas)
        ]
        sampler.seed += 1
        if not np.isfinite(self._allowance.amounts).any():
            best = min(rounded, key=lambda each: self._rank(each, self._steps // 2))
            sampler.seed += 1
            return self._feedback(best), self._play(best, self._steps, 4 * TUNING.episodes)
        (line,) = safer_lines(
            sampler, self._feedback(rounded[0]), self._allowance, self._steps // 8, TUNING.episodes
        )
        line, episodes = calibrate(sampler, line, self._allowance, self._steps, self._steps)
        return line.at(line.place), episodes
