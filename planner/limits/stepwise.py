"""Advancing a batch one step at a time, for a simulator around another that has to see every step."""

from collections.abc import Callable

import numpy as np

from stepswarm.planner.simulation.compiled import Batch, as_compiled
from stepswarm.planner.simulation.simulator import Outcome, Simulator, Stale
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.compiler import Call, call_address, call_as, in_place

Advance = Callable[[States, Floats, Integers, Floats], Outcome]
# An outcome, and the costs (steps, walkers, costs) of all its steps, if there are any.
Costed = tuple[Outcome, Floats | None]


def stepwise(step: Advance, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Costed:
    """As `Simulator.advance`, by one call of `step` for each step."""
    count = len(states)
    rewards = np.zeros(noise.shape)
    taken = actions.copy()
    steps = np.zeros(count, np.int64)
    ended = np.zeros(count, np.bool_)
    costs = None
    for time in range(len(actions)):
        span = slice(time, time + 1)
        moving = (time < lengths) & ~ended
        if time and not moving.any():
            break
        try:
            outcome = step(states, actions[span], moving.astype(np.int64), noise[span])
        except Stale as stale:
            stale.steps += int(steps.sum())
            raise
        states = outcome.states
        rewards[span] = outcome.rewards
        steps += outcome.steps
        ended |= outcome.ended
        if outcome.actions is not None:
            taken[span] = outcome.actions
        if outcome.costs is not None:
            paid = outcome.costs.reshape(count, -1)
            costs = np.zeros((len(actions), *paid.shape)) if costs is None else costs
            costs[time] = paid
    return outcome._replace(rewards=rewards, steps=steps, ended=ended, actions=taken), costs


def advance_with_costs(
    simulator: Simulator, states: States, actions: Floats, lengths: Integers, noise: Floats
) -> Costed:
    """`stepwise` on `simulator`. A compiled step that reports costs takes all the steps in one call."""
    compiled = as_compiled(simulator)
    if compiled is None or compiled.cost_rows is None or len(actions) == 1:
        return stepwise(simulator.advance, states, actions, lengths, noise)
    batch = compiled.checked_batch(states, actions, lengths, noise)
    rows = np.arange(len(batch.states))[compiled.cost_rows]
    costs = np.zeros((*noise.shape, len(rows)))
    step = Call(compiled.address(batch), compiled.model)
    scratch = np.empty((2, len(states)), np.int64), np.empty(len(states), np.bool_)
    call_as(
        _take_steps, step.address, step, batch, np.ascontiguousarray(actions, float), rows, costs, scratch
    )
    simulator.check_faults()
    return compiled.read_outcome(batch, states), costs


@in_place
def _take_steps(
    step: Call, batch: Batch, actions: Floats, rows: Integers, costs: Floats, scratch: tuple[Integers, Flags]
) -> None:
    """Fill `batch`, and `costs` (steps, walkers, costs) from those `rows` of the states after each step."""
    lengths = scratch[0][0]
    steps = scratch[0][1]
    ended = scratch[1]
    for walker in range(len(lengths)):
        batch.steps[walker] = 0
        batch.ended[walker] = False
    for time in range(len(actions)):
        for walker in range(len(lengths)):
            lengths[walker] = (time < batch.lengths[walker]) & (not batch.ended[walker])
        span = slice(time, time + 1)
        move = Batch(batch.states, lengths, batch.noise[span], batch.rewards[span], steps, ended, *batch[6:])
        call_address(step.address, step.data, move, actions[span])
        for walker in range(len(lengths)):
            batch.steps[walker] += steps[walker]
            batch.ended[walker] |= ended[walker]
            for place in range(len(rows)):
                costs[time, walker, place] = batch.states[rows[place], walker]
