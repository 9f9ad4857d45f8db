"""Shifting a policy's outputs until it just keeps its limits.

Training sees too few rare events to meet a small risk precisely, but one number can be set precisely. So the
constants of the last layer move along the direction in which costs fall, by bisection on whole episodes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.forecast.episodes import Allowance, Episodes, EpisodeSampler
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.learning.feedback import Feedback
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.settings.context import Context
from stepswarm.planner.support.arrays import Floats


@dataclass(frozen=True)
class CalibrationTuning:
    # The finite difference for a quantity, as a share of its range. It has to make rare costs common.
    difference: float = 0.15
    # The most directions that are tried. With more outputs, they are random.
    directions: int = 32
    # The first shift, in those differences. It is doubled until the limit is crossed.
    first_shift: float = 0.125
    # Samples in one search.
    samples: int = 10


TUNING = CalibrationTuning()


class Line(NamedTuple):
    """Policies along `direction` (outputs,). The limit was last seen to lie within `width` of `feedback`."""

    feedback: Feedback
    direction: Floats
    width: float = TUNING.first_shift

    def at(self, shift: float) -> Feedback:
        return self.feedback.with_controller(self.feedback.controller.shifted(shift * self.direction))


def safer_line(
    sampler: EpisodeSampler, feedback: Feedback, allowance: Allowance, steps: int, most: int
) -> Line:
    """Along it the costs fall, and most of all those that use most of their `allowance`."""
    differences = _differences(sampler, feedback)
    moves = np.eye(len(differences))
    if len(moves) > TUNING.directions:
        moves = np.random.default_rng(sampler.seed).choice((-0.5, 0.5), (TUNING.directions, len(moves)))
    shifts = differences * np.concatenate([moves, -moves])

    def act(context: Context, batch: StateBatch, draws: Floats) -> Floats:
        outputs = feedback.outputs(batch.inputs) + shifts.repeat(len(draws) // len(shifts), axis=0)
        return feedback.actions(outputs, batch.masks)

    intention = Intention.of_feedback(feedback)._replace(policy=act)
    tallies = sampler.sample(intention, steps, most, len(shifts)).tallies.mean(axis=1)
    raised, lowered = np.split(tallies, 2)
    gradients = (raised - lowered).T @ moves
    gradients /= np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300
    used = np.median(tallies, axis=0) + tallies.mean(axis=0) / len(tallies)
    direction = -(used / np.maximum(allowance.amounts, 1e-9 * used + 1e-300)) @ gradients
    return Line(feedback, differences * direction / (abs(direction).max() or 1))


def _differences(sampler: EpisodeSampler, feedback: Feedback) -> Floats:
    """(outputs,) a change that matters: a share of a quantity's range, or the spread of a choice's logits."""
    controller = feedback.controller
    context = Context(sampler.simulator, sampler.settings, 0)
    observer = Intention.of_feedback(feedback).observer_at(context, sampler.root)
    outputs = feedback.outputs(observer.root_inputs)[0]
    ranges = np.ptp(feedback.codec.span, axis=0)
    differences = np.ones(len(outputs))
    for column, logits in enumerate(np.split(outputs, controller.edges[1:])[:-1]):
        own = slice(*controller.edges[column : column + 2])
        is_quantity = np.isnan(controller.levels[own.start])
        differences[own] = TUNING.difference * ranges[column] if is_quantity else max(1, 1.5 * np.ptp(logits))
    return differences


def calibrate(
    sampler: EpisodeSampler, line: Line, allowance: Allowance, steps: int, most: int
) -> tuple[Line, Episodes]:
    """`line` through the best policy that was tried on it, and that policy's episodes."""
    tried: dict[float, Episodes] = {}
    shift = 0.0
    width = line.width
    safe = unsafe = None
    for _ in range(TUNING.samples if line.direction.any() else 1):
        found = sampler.sample(Intention.of_feedback(line.at(shift)), steps // TUNING.samples, most)
        tried[shift] = found
        if allowance.excess(found.needs) > 0:
            unsafe = shift
        elif unsafe is None and safe is not None and found.scores.mean() < tried[safe].scores.mean():
            break  # The limits do not bind.
        else:
            safe = shift
        if safe is not None and unsafe is not None:
            width = abs(safe - unsafe)
            shift = (safe + unsafe) / 2
        else:
            shift += width if safe is None else -width
            width *= 2
    best = min(tried, key=lambda shift: allowance.rank(tried[shift]))
    return Line(line.at(best), line.direction, min(4 * width, TUNING.first_shift)), tried[best]
