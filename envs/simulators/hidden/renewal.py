"""Finding particles anew, when too few agree with what was shown.

A chain changes one thing at a time: a draw, or the particle that it starts from. It then replays a step, or
an episode from its reset. It keeps each change that agrees no worse, so whatever it finds is a state that the
env's own code can reach.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.hidden.conditioning import agrees
from stepswarm.envs.simulators.hidden.probe import ESSENTIAL, Moment, Probe, Shown, Values, stack
from stepswarm.envs.simulators.hidden.random_trace import DISTINCT, Change, RandomTrace

PATIENCE = 96  # Changes without progress, before a chain starts afresh.
MOST_CHANGES = 64  # On one trace. Each slows its replays.
ENOUGH = 64  # States that agree.
OTHER_START = 0.5  # The share of changes that take another particle, where there are several.
FAILED = 2**30  # Stands for the numbers wrong in a step that fails, or ends the episode.


class Event(NamedTuple):
    """A real step's action, or None for the reset; and what it showed."""

    action: Any
    shown: Shown


class Found(NamedTuple):
    """The states that came nearest to the last event, and whether they `agree` with it."""

    moments: list[Moment]
    agree: bool


def count_wrong(moment: Moment | None, seen: Shown) -> int:
    """How many numbers of the observation, the mask and the reward differ from those `seen` and not NaN."""
    if moment is None or moment.ended:
        return FAILED
    names = [name for name in ESSENTIAL if name in seen]
    own, real = stack([moment.with_reward, seen], names)
    return int((~agrees(own, real) & ~np.isnan(real)).sum())


def search(
    probe: Probe,
    first: Callable[[Values, RandomTrace], Moment | None],
    starts: Sequence[Values],
    events: Sequence[Event],
    budget: int,
    rng: np.random.Generator,
) -> Found:
    """States that `events` could have led to, found in about `budget` resets and steps.

    `first` plays the first event, from one of `starts`. The later ones must draw nothing.
    """
    found: list[Moment] = []
    start = starts[0]
    trace = RandomTrace(0)
    best = record = (0, -FAILED)
    perfect = (len(events), 0)
    n_idle = PATIENCE
    while budget > 0 and (record < perfect or len(found) < ENOUGH):
        is_fresh = n_idle >= PATIENCE or len(trace.changes) >= MOST_CHANGES or not any(trace.draws.values())
        other = start
        if len(starts) > 1 and (is_fresh or rng.random() < OTHER_START):
            other = starts[int(rng.integers(len(starts)))]
        if is_fresh:
            proposal = RandomTrace(int(rng.integers(2**30)))
        else:
            proposal = trace.changed(_any_change(trace, rng)) if other is start else trace.changed()
        moment, score = _replay(probe, first(other, proposal), events)
        budget -= 1 + score[0]
        n_idle = 0 if is_fresh or score > best else n_idle + 1
        is_new = is_fresh or other is not start or proposal.draws != trace.draws
        if is_new and (is_fresh or score >= best):
            start = other
            trace = proposal
            best = score
            if moment is not None and score >= record:
                found = [*found, moment] if score == record else [moment]
                record = score
    return Found(found, record == perfect)


def _any_change(trace: RandomTrace, rng: np.random.Generator) -> Change:
    draws = [(site, index) for site, values in trace.draws.items() for index in range(len(values))]
    site, index = draws[rng.integers(len(draws))]
    return Change(site, None if trace.kinds[site] == DISTINCT else index, int(rng.integers(1, 2**30)))


def _replay(
    probe: Probe, moment: Moment | None, events: Sequence[Event]
) -> tuple[Moment | None, tuple[int, int]]:
    """The last moment, if it is reached. Also the events that agree, and minus the numbers wrong next."""
    for time, event in enumerate(events):
        if time and moment is not None:
            moment = probe.step(moment, event.action, 0.0)
        if n_wrong := count_wrong(moment, event.shown):
            is_last = time == len(events) - 1 and n_wrong < FAILED
            return moment if is_last else None, (time, -n_wrong)
    return moment, (len(events), 0)
