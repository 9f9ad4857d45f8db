"""Rollouts of policies on common random numbers.

Siblings start from the same state and get the same noise at every step, so that their returns differ only by
what they do.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from stepswarm.planner.rollouts.compiled import CompiledObserver, CompiledPolicy, compiled_rollout
from stepswarm.planner.rollouts.policies import scripted
from stepswarm.planner.rollouts.rollout import Observer, Policy, Rollouts, StateBatch, rollout, score
from stepswarm.planner.rollouts.starts import at_starts
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.compiled import CompiledSimulator, as_compiled
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import refuse_rewards


def rollout_siblings(
    context: Context,
    start: StateBatch,
    n_siblings: int,
    policy: Policy,
    depth: int,
    given: Floats | None = None,
    observer: Observer | None = None,
    tracks: bool = False,
    *,
    needs_costs: bool = False,
) -> Rollouts:
    """A `rollout` of `n_siblings` from each of `start`, cut at the last step that any of them took.

    Walkers are laid out as (siblings, starts).
    """
    n_starts = len(start.times)
    noise, draws = (_for_each(n_siblings, numbers) for numbers in _draw(context, depth, n_starts))
    start = StateBatch.join([start] * n_siblings)
    actions = np.zeros((0, n_starts, context.codec.width))
    simulator = None if needs_costs else _compiled(context, start, observer)
    if context.simulator.is_quick and _is_kernel(observer) and not needs_costs:
        actions, policy = scripted(context, policy, depth, n_starts)
    actions = _for_each(n_siblings, actions)
    if given is not None:
        actions = np.concatenate([given, actions[len(given) :]])
    return _follow(context, simulator, start, actions, noise, draws, policy, observer, tracks)


def rollout_policies(
    context: Context,
    start: StateBatch,
    policies: Sequence[Policy],
    depth: int,
    observer: Observer | None,
    tracks: Sequence[bool],
) -> list[Rollouts]:
    """Each of `policies` is one sibling, with its own entry in `tracks`."""
    count = len(start.times)
    numbers = _draw(context, depth, count)
    scripts = [scripted(context, policy, depth, count) for policy in policies]
    if (simulator := _compiled(context, start, observer)) is not None:
        return [
            _follow(context, simulator, start, given, *numbers, policy, observer, keeps_track)
            for (given, policy), keeps_track in zip(scripts, tracks, strict=True)
        ]
    # Any other simulator is quicker for taking all the walkers in one batch.
    places = [slice(first, first + count) for first in range(0, len(policies) * count, count)]
    times = itertools.count()

    def act(context: Context, batch: StateBatch, draws: Floats) -> Floats:
        time = next(times)
        rows = [
            given[time] if time < len(given) else policy(context, batch.take(own), draws[own])
            for (given, policy), own in zip(scripts, places, strict=True)
        ]
        return np.concatenate(rows)

    noise, draws = (_for_each(len(policies), each) for each in numbers)
    starts = StateBatch.join([start] * len(policies))
    none = np.zeros((0, len(starts.times), context.codec.width))
    found = _follow(context, None, starts, none, noise, draws, act, observer, any(tracks))
    return [found.of(own) for own in places]


def whole_scores(
    context: Context, root: Root, observer: Observer, policy: Policy, n_siblings: int, count: int, depth: int
) -> Floats:
    """(siblings, count) the scores of up to `depth` steps from `root`, with no terminal value."""
    start = at_starts(context, root, count, observer)
    rollouts = rollout_siblings(context, start, n_siblings, policy, depth, None, observer)
    return score(context, rollouts.rewards, rollouts.steps).reshape(n_siblings, count)


def _draw(context: Context, depth: int, count: int) -> tuple[Floats, Floats]:
    """(depth, count) each: the simulator's noise, and a policy's."""
    return context.noise.random((depth, count)), context.rng.random((depth, count))


def _for_each(n_siblings: int, array: Floats) -> Floats:
    """(steps, siblings * starts, ...) from `array` (steps, starts, ...)."""
    return np.concatenate([array] * n_siblings, axis=1)


def _compiled(context: Context, start: StateBatch, observer: Observer | None) -> CompiledSimulator | None:
    """The simulator, if the step and any `observer` are kernels, and any masks are the step's own."""
    simulator = as_compiled(context.simulator)
    if simulator is None or simulator.gives_masks != (start.masks is not None):
        return None
    return simulator if _is_kernel(observer) else None


def _is_kernel(observer: Observer | None) -> bool:
    """Whether there is none, or one that need not see each step in Python."""
    return observer is None or (isinstance(observer, CompiledObserver) and observer.observing() is not None)


def _follow(
    context: Context,
    simulator: CompiledSimulator | None,
    start: StateBatch,
    given: Floats,
    noise: Floats,
    draws: Floats,
    policy: Policy,
    observer: Observer | None,
    tracks: bool,
) -> Rollouts:
    observing = observer.observing() if isinstance(observer, CompiledObserver) else None
    acting = policy.acting(len(start.times)) if simulator and isinstance(policy, CompiledPolicy) else None
    if simulator and observing and acting and (start.masks is None or acting.heeds_masks):
        found = compiled_rollout(context, simulator, start, given, noise, draws, acting, observing, tracks)
    else:
        later = iter(draws[len(given) :])
        found = rollout(
            context, start, given, noise, lambda batch: policy(context, batch, next(later)), observer, tracks
        )
    if not np.isfinite(found.rewards.sum()):
        refuse_rewards(found.rewards)
    taken = slice(found.steps.max())
    costs = None if found.costs is None else found.costs[taken]
    return found._replace(actions=found.actions[taken], rewards=found.rewards[taken], costs=costs)
