"""Walkers at the states in which episodes begin, for a root that lists some."""

from typing import Any, Protocol, cast

import numpy as np

from stepswarm.planner.rollouts.rollout import Observer, StateBatch
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, States

STARTS_A_ROOT = 4  # In training, so many walkers begin at the listed starts for each one at the root itself.


class StartObserver(Observer, Protocol):
    """The observer of a policy that is trained or measured from `Starts`."""

    def first_inputs(self, batch: StateBatch, features: Floats) -> Any:
        """(walkers, inputs) for walkers that begin an episode, and are shown `features`."""


def at_starts(context: Context, root: Root, count: int, observer: Observer | None) -> StateBatch:
    """`count` walkers at the root's `starts`, drawn without replacement; or with none, at the root."""
    starts = root.starts
    if starts is None:
        return StateBatch.at(root, count, observer)
    picks = np.resize(context.noise.permutation(len(starts.states)), count)
    batch = StateBatch(
        starts.states[picks],
        np.full(count, -(root.elapsed or 0)),
        np.full(count, starts.steps_left or NO_LIMIT),
        None if starts.masks is None else starts.masks[picks],
    )
    if observer is None:
        return batch
    features = start_features(context, batch.states, [starts.observations[pick] for pick in picks])
    return batch._replace(inputs=cast(StartObserver, observer).first_inputs(batch, features))


def restarts(context: Context, root: Root, observer: Observer) -> StateBatch:
    """Where a learner's walkers begin: at the root, and at each of its `starts`."""
    if root.starts is None:
        return StateBatch.at(root, 1, observer)
    count = len(root.starts.states)
    own = StateBatch.at(root, 1 + count // STARTS_A_ROOT, observer)
    return StateBatch.join([own, at_starts(context, root, count, observer)])


def start_features(context: Context, states: States, observations: list[Any]) -> Floats:
    """(states, features) as far as the simulator can describe states that no step has led to."""
    count = len(states)
    actions = np.tile(context.codec.centre, (1, count, 1))
    features = context.advance(states, actions, np.zeros(count, np.int64), np.zeros((1, count))).features
    if not np.isfinite(features).all() and np.size(observations[0]) == features.shape[1]:
        return np.asarray(observations, dtype=np.float64).reshape(features.shape)
    return features
