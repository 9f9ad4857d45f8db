"""Walkers in any simulator: the part of an epoch that touches their states."""

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.chance import Stream, fill_uniform, new_stream
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.swarm.history import NO_PARENT, History
from stepswarm.planner.swarm.recorder import Recorder
from stepswarm.planner.swarm.records import EPOCH, Records


class Walkers:
    """All of a swarm's walkers. `Records` explains the properties.

    Attributes:
        states: (walkers, ...) in the simulator's format.
        keys, masks: As in `Outcome`.
        features, rewards: (features, walkers) and (steps, walkers) of the last move, before cloning.
    """

    def __init__(
        self, context: Context, root: Root, records: Records, history: History, recorder: Recorder | None
    ) -> None:
        self._root, self._context, self._recorder = root, context, recorder
        self.records, self.history, self._noise = records, history, new_stream(context.noise)
        count = len(records.scores)
        self.states = np.repeat(root.state, count, axis=0)
        self.keys = None if root.key is None else np.full(count, root.key)
        self.masks = None if root.mask is None else np.tile(root.mask, (count, 1))
        self.features, self.rewards = np.zeros((2, 0, count))

    @property
    def scores(self) -> Floats:
        return self.records.scores

    @property
    def times(self) -> Integers:
        return self.records.times

    @property
    def ended(self) -> Flags:
        return self.records.ended

    @property
    def parents(self) -> Integers:
        return self.records.parents

    @property
    def first_actions(self) -> Floats:
        """(walkers, width)"""
        return self.records.first_actions.T

    def move(self, actions: Floats, epoch: int) -> Outcome:
        """Take as many of `actions` (steps, walkers, width) as have been allotted."""
        noise, lengths = np.empty(actions.shape[:2]), self.records.lengths.copy()
        draw_noise(self._noise, self.records.shares_noise, noise)
        outcome = (self._recorder or self._context).advance(self.states, actions, lengths, noise)
        self.states, self.keys, self.masks = outcome.states, outcome.keys, outcome.masks
        self.features = np.ascontiguousarray(outcome.features.T, dtype=np.float64)
        self.rewards = outcome.rewards
        if len(self.history.parents):
            self.history = self.history.with_room(epoch, len(actions))
        return outcome

    def appraise(self, outcome: Outcome) -> None:
        """Credit what lies beyond to each walker that the search stops, while its episode goes on."""
        simulator, records = self._context.simulator, self.records
        if not simulator.estimates and simulator.step_seconds is None:
            return
        is_last = records.counts[EPOCH] == records.n_epochs or self._context.remaining == 0
        stopped = (records.ended | is_last) & ~outcome.ended & (outcome.steps > 0)
        stopped &= records.times != self._root.steps_left
        if stopped.any() and simulator.estimates:
            records.scores[stopped] += records.weights[stopped] * simulator.estimate(self.states[stopped])
        elif stopped.any():
            # A jointed body that is still up can be expected to earn as much again.
            records.scores[stopped] += max(0, records.scores[stopped].mean())

    def clone(self, sources: Integers) -> None:
        """Give each walker the state of its entry in `sources` (walkers,); NO_PARENT stands for the root."""
        root, restarted = self._root, np.flatnonzero(sources == NO_PARENT)
        self.states = self.states.take(sources, axis=0)
        self.keys = None if self.keys is None else self.keys.take(sources)
        self.masks = None if self.masks is None else self.masks.take(sources, axis=0)
        if len(restarted):
            self.states[restarted] = root.state
            if self.keys is not None:
                self.keys[restarted] = root.key
            if self.masks is not None:
                self.masks[restarted] = True if root.mask is None else root.mask
        if self._recorder is not None:
            self._recorder.clone(sources, int(self.records.counts[EPOCH]) - 1)


@in_place
def draw_noise(stream: Stream, shared: bool, noise: Floats) -> None:
    """Fill `noise` (steps, walkers); if `shared`, with one draw for all the walkers in a step."""
    for step in range(len(noise)):
        row = noise[step]
        fill_uniform(stream, row[: 1 if shared else len(row)])
        first = row[0]
        for walker in range(len(row) if shared else 0):
            row[walker] = first
