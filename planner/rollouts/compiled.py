"""A network's rollout on a compiled simulator, as one compiled call.

It calls the simulator, the network and the observer by their addresses. So each of those is compiled once,
and the rollout in Python uses the same machine code.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.rollouts.rollout import Rollouts, StateBatch
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.compiled import Batch, CompiledSimulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Singles
from stepswarm.planner.support.compiler import Call, call_address, call_as, in_place
from stepswarm.planner.support.penalties import mark_forbidden


class Acting(NamedTuple):
    """A policy as two kernels, for some number of walkers.

    Attributes:
        network: From inputs (inputs, walkers), it fills `outputs` (outputs, walkers).
        readout: From those, masks (walkers, choices) and draws (walkers,), it fills actions (walkers, width).
        heeds_masks: Whether those actions always keep to the masks.
    """

    network: Call
    readout: Call
    outputs: Singles
    heeds_masks: bool


class CompiledPolicy(ABC):
    """A `Policy` that a compiled rollout can follow."""

    @abstractmethod
    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats: ...

    @abstractmethod
    def acting(self, n_walkers: int) -> Acting: ...


class CompiledObserver(ABC):
    """An `Observer` that a compiled rollout may be able to use."""

    @abstractmethod
    def observing(self) -> Call | None:
        """From features (features, walkers), times and steps left, it fills inputs (inputs, walkers)."""


class Walk(NamedTuple):
    """The arrays of a rollout.

    Attributes:
        states, inputs, masks: (places, rows, walkers), (places, inputs, walkers) and (places, walkers,
            choices). There is a place for the start and for each step; or one, which each step overwrites.
        times, left, ended: (walkers,) as they are now.
        actions, draws: (steps, walkers, width) and (steps, walkers)
        n_given: The steps whose actions are there already.
    """

    states: Floats
    inputs: Singles
    masks: Flags
    times: Integers
    left: Integers
    ended: Flags
    actions: Floats
    draws: Floats
    n_given: int


def compiled_rollout(
    context: Context,
    simulator: CompiledSimulator,
    start: StateBatch,
    given: Floats,
    noise: Floats,
    draws: Floats,
    acting: Acting,
    observing: Call,
    tracks: bool,
) -> Rollouts:
    """As `rollout`, but with no costs and no keys. `draws` (steps, walkers) are the policy's."""
    depth, count = noise.shape
    simulator.check_states(start.states)
    simulator.check_actions(given)
    batch = simulator.new_batch(start.states, np.empty(count, np.int64), noise)
    n_places = 1 + depth * tracks
    walk = Walk(
        _first_of(n_places, batch.states),
        _first_of(n_places, start.inputs.T),
        _first_of(n_places, batch.masks if start.masks is None else start.masks),
        start.times.copy(),
        start.left.copy(),
        np.zeros(count, np.bool_),
        np.zeros((depth, count, context.codec.width)),
        draws,
        len(given),
    )
    walk.actions[: len(given)] = given
    step = Call(simulator.address(batch), simulator.model)
    arguments = walk, batch, step, acting, observing
    # Given actions have to be checked against each new mask, and so are taken one at a time.
    stops = [*range(1, len(given)), depth] if start.masks is not None else [depth]
    n_taken = 0
    for stop in stops:
        if start.masks is not None and n_taken < len(given):
            masks = walk.masks[n_taken * tracks]
            walk.actions[n_taken] = context.codec.obey(masks, walk.actions[n_taken], context.redraws)
        n_taken = call_as(_take_steps, step.address, *arguments, n_taken, stop)
        if n_taken < stop:
            break
    steps = walk.times - start.times
    context.spent += int(steps.sum())
    context.simulator.check_faults()
    rewards = batch.rewards[:n_taken]
    mark_forbidden(rewards, context.settings.sign)
    track = _read_track(walk, start, n_taken if tracks else 0)
    return Rollouts(walk.actions[:n_taken], rewards, steps, walk.ended, None, track)


def _first_of(n_places: int, first: Any) -> Any:
    """(places, ...) with `first` in the first place."""
    array = np.empty((n_places, *first.shape), first.dtype)
    array[0] = first
    return array


def _read_track(walk: Walk, start: StateBatch, n_steps: int) -> StateBatch:
    """Where the walkers stood after each of `n_steps`; or with none, at the end."""
    places = slice(1, 1 + n_steps) if n_steps else slice(1)
    times = walk.times[None]
    if n_steps:
        times = np.minimum(times, start.times + np.arange(1, 1 + n_steps)[:, None])
    states = walk.states[places].swapaxes(1, 2)
    return StateBatch(
        states if start.states.ndim > 1 else states[..., 0].astype(start.states.dtype),
        times,
        start.left + start.times - times,
        None if start.masks is None else walk.masks[places],
        None,
        walk.inputs[places].swapaxes(1, 2),
    )


@in_place
def _take_steps(
    walk: Walk, batch: Batch, step: Call, acting: Acting, observing: Call, first: int, stop: int
) -> int:
    """Go on from the step `first` up to `stop`, or until no episode lasts. Returns the steps so far."""
    lengths = batch.lengths
    tracks = len(walk.states) > 1
    for time in range(first, stop):
        n_moving = 0
        for walker in range(len(lengths)):
            lengths[walker] = (walk.left[walker] > 0) & (not walk.ended[walker])
            n_moving += lengths[walker]
        if n_moving == 0 and time > 0:
            return time
        here = time * tracks
        there = here + tracks
        if time >= walk.n_given:
            call_address(acting.network.address, acting.network.data, walk.inputs[here], acting.outputs)
            shown = acting.outputs, walk.masks[here], walk.draws[time]
            call_address(acting.readout.address, acting.readout.data, shown, walk.actions[time])
        before = walk.states[here].flat
        after = walk.states[there].flat
        for index in range(walk.states[0].size * tracks):
            after[index] = before[index]
        span = slice(time, time + 1)
        move = Batch(
            walk.states[there],
            lengths,
            batch.noise[span],
            batch.rewards[span],
            *batch[4:8],
            walk.masks[there],
        )
        call_address(step.address, step.data, move, walk.actions[span])
        for walker in range(len(lengths)):
            walk.times[walker] += batch.steps[walker]
            walk.left[walker] -= batch.steps[walker]
            walk.ended[walker] |= batch.ended[walker]
        seen = batch.features, walk.times, walk.left
        call_address(observing.address, observing.data, seen, walk.inputs[there])
    return stop
