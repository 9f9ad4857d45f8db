"""Finding particles anew, when none is left that agrees with the history of an env whose steps draw nothing.

A chain changes the draws of a reset one at a time, and replays the episode. It keeps each change that gets no
less far, so whatever it finds is a state that the env's own code can reach.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.hidden.conditioning import agrees
from stepswarm.envs.simulators.hidden.probe import ESSENTIAL, Moment, Probe, Shown, stack
from stepswarm.envs.simulators.hidden.random_trace import DISTINCT, Change, RandomTrace

PATIENCE = 96  # Changes without progress, before a chain starts afresh.
MOST_CHANGES = 64  # On one trace. Each slows its resets.
ENOUGH = 64  # States that agree.


class Event(NamedTuple):
    """A real step's action, or None for the reset; and what it showed."""

    action: Any
    shown: Shown


def search(probe: Probe, history: Sequence[Event], budget: int, rng: np.random.Generator) -> list[Moment]:
    """States that `history` could have led to, found in about `budget` resets and steps."""
    found: list[Moment] = []
    trace = RandomTrace(0)
    best = (0, 0)
    n_idle = PATIENCE
    while budget > 0 and len(found) < ENOUGH:
        is_fresh = n_idle >= PATIENCE or len(trace.changes) >= MOST_CHANGES or not any(trace.draws.values())
        proposal = (
            RandomTrace(int(rng.integers(2**30))) if is_fresh else trace.changed(_any_change(trace, rng))
        )
        moment, score = _replay(probe, proposal, history)
        budget -= 1 + score[0]
        n_idle = 0 if is_fresh or score > best else n_idle + 1
        if is_fresh or score >= best:
            is_idle = not is_fresh and proposal.draws == trace.draws
            trace = trace if is_idle else proposal
            best = score
            found += [moment] if moment is not None and not is_idle else []
    return found


def _any_change(trace: RandomTrace, rng: np.random.Generator) -> Change:
    draws = [(site, index) for site, values in trace.draws.items() for index in range(len(values))]
    site, index = draws[rng.integers(len(draws))]
    return Change(site, None if trace.kinds[site] == DISTINCT else index, int(rng.integers(1, 2**30)))


def _replay(
    probe: Probe, trace: RandomTrace, history: Sequence[Event]
) -> tuple[Moment | None, tuple[int, int]]:
    """The last moment, if all agree. Also the events that do, and minus the numbers wrong in the next."""
    moment = probe.reset(trace.number, trace=trace)
    for time, event in enumerate(history):
        if time and moment is not None:
            moment = probe.step(moment, event.action, 0.0)
        if moment is None or moment.ended:
            return None, (time, -(2**30))
        names = [name for name in ESSENTIAL if name in event.shown]
        if n_wrong := int((~agrees(*stack([moment.with_reward, event.shown], names))).sum()):
            return None, (time, -n_wrong)
    return moment, (len(history), 0)
