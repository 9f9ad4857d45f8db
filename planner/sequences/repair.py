"""Playing edited sequences, and repairing them where a mask forbids an action."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import kernel


class Played(NamedTuple):
    """What became of some plans.

    Attributes:
        scores, steps: (walkers,) a plan that runs out before its episode does scores minus infinity.
        n_repairs: The further calls of the simulator that masks caused.
    """

    scores: Floats
    steps: Integers
    n_repairs: int


def play_repaired(context: Context, root: Root, plans: Floats, scenario: Floats | None) -> Played:
    """Play `plans` (steps, walkers, width) on any `scenario` (steps,) of noise, and repair them in place."""
    depth, count, _ = plans.shape
    discount = context.settings.own_discount
    scores = np.zeros(count)
    times = np.zeros(count, np.int64)
    ended = np.zeros(count, np.bool_)
    moving = np.arange(count)
    states = root.state.repeat(count, axis=0)
    masks = None if root.mask is None else np.tile(root.mask, (count, 1))
    stride = depth if masks is None or context.simulator.checks_masks else 1
    n_repairs = -1
    while len(moving):
        n_repairs += 1
        now = times[moving]
        if masks is not None:
            _repair(context, plans, moving, now, masks)
        lengths = np.minimum(depth - now, stride)
        actions = _following(plans, moving, now, lengths) if stride < depth or now.any() else plans
        if scenario is None:
            noise = np.zeros(actions.shape[:2])
        else:
            noise = scenario.take(now + np.arange(len(actions))[:, None], mode="wrap")
        outcome = context.advance(states, actions, lengths, noise)
        scores[moving] += discount**now * score(context, outcome.rewards, outcome.steps, discount)
        times[moving] += outcome.steps
        ended[moving] = outcome.ended
        goes_on = ~outcome.ended & (times[moving] < depth)
        moving = moving[goes_on]
        states = outcome.states[goes_on]
        masks = None if outcome.masks is None else outcome.masks[goes_on]
    return Played(np.where(ended | (times == root.steps_left), scores, -np.inf), times, n_repairs)


def _repair(context: Context, plans: Floats, walkers: Integers, times: Integers, masks: Flags) -> None:
    """Make the action of each of `walkers` at its time obey its mask.

    A single choice that is forbidden goes to the end of its plan, as in a priority list. Any other is
    redrawn.
    """
    codec = context.codec
    if codec.width == 1:
        _postpone(plans[:, :, 0], walkers, times, masks, codec.low[0])
    plans[times, walkers] = codec.obey(masks, plans[times, walkers], context.redraws)


@kernel
def _postpone(plans: Floats, walkers: Integers, times: Integers, masks: Flags, low: float) -> None:
    for place, walker in enumerate(walkers):
        rest = plans[times[place] :, walker]
        for n_forbidden in range(len(rest)):
            if masks[place, int(rest[n_forbidden] - low)]:
                if n_forbidden:
                    before = rest.copy()
                    for step in range(len(rest)):
                        rest[step] = before[(step + n_forbidden) % len(rest)]
                break


@kernel
def _following(plans: Floats, walkers: Integers, times: Integers, lengths: Integers) -> Floats:
    """(steps, walkers, width) the actions of `walkers` from their `times` on."""
    actions = np.empty((lengths.max(), len(walkers), plans.shape[2]))
    for step in range(len(actions)):
        for place in range(len(walkers)):
            time = min(times[place] + step, len(plans) - 1)
            for column in range(plans.shape[2]):
                actions[step, place, column] = plans[time, walkers[place], column]
    return actions
