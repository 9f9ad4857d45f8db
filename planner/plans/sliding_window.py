"""Local optimisation of a plan's continuous actions, before it warm-starts the swarm.

Cloning, or picking the best walker, learns a few bits from a whole swarm: too few to set dozens of numbers
precisely. So a window slides along the plan, and its actions move to a weighted mean of their better
variations, as in an evolution strategy. Later windows start where earlier ones left off, and so adapt to
them. The result is only a proposal, which the swarm's walkers and the vote still have to bear out.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.plans.evolution import Evolution, new_evolution, select, vary
from stepswarm.planner.rollouts.replay import replay
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.compiled import Batch, as_compiled
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.support.compiler import call_address, in_place, with_methods
from stepswarm.planner.swarm.records import Scoring, add_rewards, read_scoring
from stepswarm.planner.swarm.values import has_terminal_value, steady_return


@dataclass(frozen=True)
class WindowTuning:
    # Fewer variations in a generation give no direction.
    fewest_variations: int = 12
    # Generations for one window. The next decision goes on from the result.
    most_generations: int = 4
    # The window under noise. Further on, an open-loop plan says little.
    stochastic_window: int = 16
    # Steps of reward that a gait is credited for each step that it lasts, so that later falls rank higher.
    survival_steps: int = 4


TUNING = WindowTuning()


def can_optimise(context: Context, root: Root) -> bool:
    # A user's sampler may leave out actions on purpose, so its draws are never blended.
    can_blend = isinstance(context.sampler, SpaceSampler) and context.codec.any_ordered
    return can_blend and root.mask is None and context.settings.uses("optimisation")


def held(context: Context, plan: Floats | None, length: int) -> Floats:
    """(length, width) `plan`, with its last action held."""
    plan = context.centre[None] if plan is None else plan
    return plan[np.minimum(np.arange(length), len(plan) - 1)]


def optimise_windows(context: Context, root: Root, plan: Floats, budget: int, turn: int) -> Floats:
    """(steps, width) `plan`, or a better one that was found within `budget`."""
    length = len(plan)
    scale = timescale(context)
    window = scale.windows[turn % len(scale.windows)] or length
    window = TUNING.stochastic_window if context.reevaluates and not scale.is_continuing else window
    window = min(window, length) if context.settings.accumulate_rewards else length
    shift = max(1, window // 2)
    n_windows = 1 if context.reevaluates else len(range(0, length - window + shift, shift))
    most = max(SIZING.island_walkers, context.budget // 16)
    count = min((budget - 3 * length) // (n_windows * window), most)
    if count < TUNING.fewest_variations:
        return plan
    generations = min(TUNING.most_generations, count // TUNING.fewest_variations)

    evolution = new_evolution(context, window, count // generations)
    optimised = plan[:, None].copy()
    if (trials := _compiled_trials(context, root, evolution)) is None:
        _slide(Trials(context, root), evolution, optimised, n_windows, shift, generations)
    else:
        _slide_compiled(trials, evolution, optimised, n_windows, shift, generations)
        context.spent += int(trials.spent[0])
    if n_windows == 1:
        return optimised[:, 0]
    scores = score(context, *replay(context, root, np.concatenate([plan[:, None], optimised], axis=1), 1))[0]
    return optimised[:, 0] if scores[1] > scores[0] else plan


def _slide(
    trials: Any, evolution: Evolution, plan: Floats, n_windows: int, shift: int, generations: int
) -> None:
    """Improve `plan` (steps, 1, width) in place. Like an epoch, this runs in Python or compiled."""
    for start in range(0, n_windows * shift, shift):
        if start > 0 and not trials.pass_along(plan[start - shift : start]):
            return
        span = plan[start : start + len(evolution.mean)]
        for generation in range(generations):
            vary(evolution, span, generation == 0)
            if not trials.evaluate(evolution.candidates[: len(span)], evolution.values):
                return
            select(evolution, span)


_slide_compiled = in_place(_slide)


class Trials:
    """Rolls out actions from one state after another, in any simulator. Both methods say whether to go on."""

    def __init__(self, context: Context, root: Root) -> None:
        self._context = context
        self._here = root

    def evaluate(self, candidates: Floats, values: Floats) -> bool:
        """Fill `values` (walkers,) with the scores of `candidates` (steps, walkers, width)."""
        context = self._context
        if context.overdue:
            return False
        rewards, steps = replay(context, self._here, candidates, 1, shared=not context.reevaluates)
        values[:] = score(context, rewards, steps)[0]
        if timescale(context).is_continuing:
            # One that ends late is nearer to one that lasts, so its terminal value grows with its length.
            rate = max(0.0, values.max() / len(candidates))
            values += steady_return(rate, TUNING.survival_steps * steps[0], context.settings.discount)
        return True

    def pass_along(self, actions: Floats) -> bool:
        """Take `actions` (steps, 1, width), so that later trials start where they lead."""
        context = self._context
        here = self._here
        n_steps = len(actions)
        noise = context.noise.random((n_steps, 1))
        outcome = context.advance(here.state, actions, np.full(1, n_steps), noise)
        self._here = Root(outcome.states, here.steps_left and here.steps_left - n_steps, is_cut=here.is_cut)
        return not outcome.ended[0] and outcome.masks is None


@with_methods
class CompiledTrials(NamedTuple):
    """`Trials` in a compiled simulator with no noise. `here` is a batch of one, and `spent` counts steps."""

    address: int
    model: Any
    here: Batch
    batch: Batch
    scoring: Scoring
    weights: Floats
    spent: Integers

    def evaluate(self, candidates: Floats, values: Floats) -> bool:
        batch = self.batch
        for row in range(len(batch.states)):
            states = batch.states[row]
            start = self.here.states[row, 0]
            for walker in range(len(values)):
                states[walker] = start
        for walker in range(len(values)):
            batch.lengths[walker] = len(candidates)
            values[walker] = 0.0
            self.weights[walker] = self.scoring.sign
        call_address(self.address, self.model, batch, candidates)
        self.spent[0] += batch.steps.sum()
        return add_rewards(self.scoring, values, self.weights, batch.rewards[: len(candidates)], batch.steps)

    def pass_along(self, actions: Floats) -> bool:
        self.here.lengths[0] = len(actions)
        call_address(self.address, self.model, self.here, actions)
        self.spent[0] += self.here.steps[0]
        return not self.here.ended[0]


def _compiled_trials(context: Context, root: Root, evolution: Evolution) -> CompiledTrials | None:
    simulator = as_compiled(context.simulator)
    n_steps, count, _ = evolution.candidates.shape
    if simulator is None or simulator.random or simulator.gives_masks or has_terminal_value(context):
        return None
    simulator.check_states(root.state)
    here = simulator.new_batch(root.state, np.empty(1, np.int64), np.zeros((n_steps, 1)))
    batch = simulator.new_batch(root.state, np.empty(count, np.int64), np.zeros((n_steps, count)))
    scoring = read_scoring(context.settings)
    spent = np.zeros(1, dtype=np.int64)
    kernel = simulator.address(batch), simulator.model
    return CompiledTrials(*kernel, here, batch, scoring, np.empty(count), spent)
