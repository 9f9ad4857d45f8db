"""Giving a policy a margin, until it just keeps its limits.

Training sees too few rare events to meet a small risk precisely, but one number can be set precisely. So
constants are added to the policy's outputs, or to what it reads, along the direction in which costs fall.
Their size is found by bisection on whole episodes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.forecast.episodes import Allowance, Episodes, EpisodeSampler
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.learning.controller import Controller
from stepswarm.planner.learning.feedback import Control, Feedback
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats


@dataclass(frozen=True)
class CalibrationTuning:
    # The finite difference for a quantity, as a share of its range. It has to make rare costs common.
    output_difference: float = 0.15
    # The same for a choice, as a multiple of the spread of its logits.
    logit_difference: float = 1.5
    # The same for a feature, in its standard deviations.
    input_difference: float = 1.0
    # The most directions that are tried. With more numbers to shift, they are random.
    directions: int = 32
    # The first shift, in those differences. It is doubled until the limit is crossed.
    first_shift: float = 0.125
    # Samples in one search.
    samples: int = 10


TUNING = CalibrationTuning()


class Line(NamedTuple):
    """The policies that `shifted` makes from multiples of `direction`.

    Attributes:
        place, width: The multiple that is best so far, and the distance within which the limit may lie.
    """

    feedback: Feedback
    shifted: Callable[[Floats], Control]
    direction: Floats
    place: float = 0.0
    width: float = TUNING.first_shift

    def at(self, place: float) -> Feedback:
        return self.feedback.with_controller(self.shifted(place * self.direction))


def safer_lines(
    sampler: EpisodeSampler, feedback: Feedback, allowance: Allowance, steps: int, most: int
) -> list[Line]:
    """One for the outputs; and for a network, one for the features."""
    controller = feedback.controller

    def direction(differences: Floats, outputs: Callable[[Floats, Floats], Floats]) -> Floats:
        """Along it the costs fall, and most of all those that use most of their allowance."""
        moves = np.eye(len(differences))
        if len(moves) > TUNING.directions:
            moves = np.random.default_rng(sampler.seed).choice((-0.5, 0.5), (TUNING.directions, len(moves)))
        shifts = differences * np.concatenate([moves, -moves])

        def act(context: Context, batch: StateBatch, draws: Floats) -> Floats:
            own = shifts.repeat(len(draws) // len(shifts), axis=0)
            return feedback.actions(outputs(batch.inputs, own), batch.masks)

        intention = Intention.of_feedback(feedback)._replace(policy=act)
        tallies = sampler.sample(intention, steps // 2, most, len(shifts)).tallies.mean(axis=1)
        raised, lowered = np.split(tallies, 2)
        gradients = (raised - lowered).T @ moves
        gradients /= np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300
        used = np.median(tallies, axis=0) + tallies.mean(axis=0) / len(tallies)
        descent = -(used / np.maximum(allowance.amounts, 1e-9 * used + 1e-300)) @ gradients
        return np.asarray(differences * descent / (abs(descent).max() or 1))

    def shift_outputs(states: Floats, shifts: Floats) -> Floats:
        return feedback.outputs(states) + shifts

    def shift_features(states: Floats, shifts: Floats) -> Floats:
        states = states.copy()
        states[:, : feedback.n_features] += shifts
        return feedback.outputs(states)

    lines = [
        Line(feedback, controller.shifted, direction(_output_differences(sampler, feedback), shift_outputs))
    ]
    if (
        isinstance(controller, Controller)
        and (gains := controller.standard.diagonal()[: feedback.n_features]).any()
    ):
        differences = TUNING.input_difference / np.where(gains != 0, gains, np.inf)
        lines.append(Line(feedback, controller.misreading, direction(differences, shift_features)))
    return lines


def _output_differences(sampler: EpisodeSampler, feedback: Feedback) -> Floats:
    """(outputs,)"""
    controller = feedback.controller
    context = Context(sampler.simulator, sampler.settings, 0)
    observer = Intention.of_feedback(feedback).observer_at(context, sampler.root)
    outputs = feedback.outputs(observer.root_inputs)[0]
    differences = np.ones(len(outputs))
    for column, size in enumerate(np.ptp(feedback.codec.span, axis=0)):
        own = slice(*controller.edges[column : column + 2])
        if np.isnan(controller.levels[own.start]):
            differences[own] = TUNING.output_difference * size
        else:
            differences[own] = max(1, TUNING.logit_difference * np.ptp(outputs[own]))
    return differences


def calibrate(
    sampler: EpisodeSampler, line: Line, allowance: Allowance, steps: int, most: int
) -> tuple[Line, Episodes]:
    """`line` at the best place that was tried, and the episodes there.

    All samples share their noise. Where costs fall along the line, a bound at that place then holds although
    the place was chosen by it.
    """
    tried: dict[float, Episodes] = {}
    place = line.place
    width = line.width
    safe = unsafe = None
    for _ in range(TUNING.samples if line.direction.any() else 1):
        found = sampler.sample(Intention.of_feedback(line.at(place)), steps // TUNING.samples, most)
        tried[place] = found
        if allowance.excess(found.needs) > 0:
            unsafe = place
        elif unsafe is None and safe is not None and found.scores.mean() < tried[safe].scores.mean():
            break  # The limits do not bind.
        else:
            safe = place
        if safe is not None and unsafe is not None:
            width = abs(safe - unsafe)
            place = (safe + unsafe) / 2
        else:
            place += width if safe is None else -width
            width *= 2
    best = min(tried, key=lambda place: allowance.rank(tried[place]))
    return line._replace(place=best, width=min(8 * width, TUNING.first_shift)), tried[best]
