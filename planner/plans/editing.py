"""Local search on a plan whose actions have several numbers, such as a schedule for many machines.

Varying all its numbers at once nearly always breaks some limit, and hides the few changes that were good. So
each variation makes one small edit. Those that gain are then tried together, and the best plan goes on.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.plans.edits import N_KINDS, edit, suited_kinds
from stepswarm.planner.plans.sliding_window import TUNING as WINDOWS
from stepswarm.planner.plans.sliding_window import held
from stepswarm.planner.rollouts.replay import play_from
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.rollouts.safe_range import plain_actions
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers

MOST_NUMBERS = 2**21  # In the plans of one generation.


@dataclass(frozen=True)
class EditTuning:
    # Constant actions that may start a plan, evenly spaced over the range.
    start_levels: int = 5
    # Generations that a budget is divided into, since many small ones gain more than a few large.
    generations: int = 16
    # Variations in a generation. A larger budget goes on more generations.
    most_variations: int = 192
    # Gainful edits that are tried together. More would seldom be compatible.
    most_merged: int = 32
    # The least share of each kind of edit, so that one which has not gained lately is still tried.
    least_share: float = 0.015
    # A variation of a plan that ends may be longer by this factor, since it may need longer to get there.
    stretch: float = 1.1
    # It may also be longer by so many steps, which matters for a short plan.
    extra_steps: int = 4


TUNING = EditTuning()


def can_edit(context: Context, root: Root) -> bool:
    is_free = isinstance(context.sampler, SpaceSampler) and context.settings.uses("optimisation")
    is_schedule = context.codec.width > 1 and root.mask is None and not timescale(context).is_continuing
    return is_free and is_schedule and not context.reevaluates


class Editor:
    """Improves the plans of one episode. It favours the kinds of edit that have lately gained."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._suits = suited_kinds(context.codec)
        self._tallies = np.ones((2, N_KINDS))

    def improve(self, root: Root, plan: Floats | None, length: int, budget: int) -> Floats | None:
        """(steps, width) `plan`, or a better one of up to `length` steps that was found within `budget`."""
        context = self._context
        stop_at = self._context.spent + budget
        if WINDOWS.fewest_variations * length * context.codec.width > MOST_NUMBERS:
            return plan
        starts = np.tile(plain_actions(context, TUNING.start_levels), (length, 1, 1))
        if plan is not None:
            starts = np.concatenate([held(context, plan, length)[:, None], starts], 1)
        if budget < length * (starts.shape[1] + WINDOWS.fewest_variations):
            return plan
        scores, steps = self._try(root, starts)
        # Steps that no episode gets to would only slow the search.
        length = min(length, int(TUNING.stretch * steps.max()) + TUNING.extra_steps * (steps.max() < length))
        best = int(scores.argmax())
        plan = starts[:length, best]
        top = scores[best]
        n_steps = min(length, int(steps[best]))
        most = min(TUNING.most_variations, MOST_NUMBERS // plan.size, context.simulator.most_states)
        size = max(WINDOWS.fewest_variations, min(most, budget // (TUNING.generations * length)))
        while (count := min(size, (stop_at - context.spent) // length)) > 1 and not context.overdue:
            shares = self._suits * self._tallies[0] / self._tallies[1]
            shares = shares / shares.sum() + self._suits * TUNING.least_share
            kinds = context.rng.choice(len(shares), count, p=shares / shares.sum())
            plans = plan[:, None].repeat(count, axis=1)
            edit(context, plans, np.full(count, n_steps), kinds)
            scores, steps = self._try(root, plans)
            gains = scores - top - 1e-12 * abs(top)
            self._tallies = 0.9 * self._tallies + 0.1
            self._tallies += [np.bincount(kinds, each, len(shares)) for each in (gains > 0, None)]
            room = min(count // 4, (stop_at - context.spent) // length)
            if (merged := _merge(context, plan, plans, gains, room)) is not None:
                more = self._try(root, merged)
                plans = np.hstack([plans, merged])
                scores = np.append(scores, more[0])
                steps = np.append(steps, more[1])
            # Of equals, an edit takes over, so that the search can cross a plateau.
            if scores[best := int(scores.argmax())] >= top:
                plan = plans[:, best].copy()
                top = scores[best]
                n_steps = int(steps[best])
        return plan

    def _try(self, root: Root, plans: Floats) -> tuple[Floats, Integers]:
        """The scores and lengths (plans,) of `plans` (steps, plans, width), which are repaired in place."""
        noise = self._context.noise.random((len(plans), 1)).repeat(plans.shape[1], axis=1)
        rewards, steps = play_from(self._context, root, plans, noise)
        return score(self._context, rewards, steps), steps


def _merge(context: Context, plan: Floats, plans: Floats, gains: Floats, count: int) -> Floats | None:
    """(steps, at most `count`, width) `plan` with several of the edits in `plans` that gained, or None."""
    order = np.argsort(-gains)[: min(TUNING.most_merged, int((gains > 0).sum()))]
    if len(order) < 2 or count < 1:
        return None
    changes = plans[:, order] - plan[:, None]
    # Edits at one step compete for its limits, so the first mix has only the best at each.
    taken = np.zeros(len(plan), np.bool_)
    is_apart = np.zeros(len(order), np.bool_)
    for place, steps in enumerate(np.asarray(changes.any(axis=2)).T):
        is_apart[place] = not (taken & steps).any()
        taken |= steps & is_apart[place]
    count = min(count, 2 * len(order) - 3)
    chances = context.rng.random((count, 1)) * np.where(is_apart, 1.5, context.rng.random((count, 1)) ** 2)
    chosen = context.rng.random(chances.shape) < chances
    chosen[0] = is_apart
    chosen[:, 0] = True
    return context.codec.snap(plan[:, None] + chosen.astype(np.float64) @ changes)
