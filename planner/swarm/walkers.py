"""The part of an epoch that touches the walkers' states: in Python for any simulator, or compiled."""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.compiled import Batch, CompiledSimulator
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import call_address, in_place, with_methods
from stepswarm.planner.support.random_numbers import Stream, fill_uniform, new_stream
from stepswarm.planner.swarm.history import NO_PARENT, History
from stepswarm.planner.swarm.recorder import Recorder
from stepswarm.planner.swarm.records import EPOCH, Records, inherit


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
        self.root = root
        self._context = context
        self._recorder = recorder
        self.records = records
        self.history = history
        self._noise = new_stream(context.noise)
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
        noise = np.empty(actions.shape[:2])
        lengths = self.records.lengths.copy()
        draw_noise(self._noise, self.records.shares_noise, noise)
        outcome = (self._recorder or self._context).advance(self.states, actions, lengths, noise)
        self.states = outcome.states
        self.keys = outcome.keys
        self.masks = outcome.masks
        self.features = np.ascontiguousarray(outcome.features.T, dtype=np.float64)
        self.rewards = outcome.rewards
        if len(self.history.parents):
            self.history = self.history.with_room(epoch, len(actions))
        return outcome

    def clone(self, sources: Integers) -> None:
        """Give each walker the state of its entry in `sources` (walkers,); NO_PARENT stands for the root."""
        root = self.root
        restarted = np.flatnonzero(sources == NO_PARENT)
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


class Moved(NamedTuple):
    """The parts of an `Outcome` that a compiled epoch reads."""

    rewards: Floats
    steps: Integers
    ended: Flags
    keys: Integers
    masks: Flags


@with_methods
class CompiledWalkers(NamedTuple):
    """`Walkers` for a compiled epoch. Their states are those of `batch`, and they keep no masks.

    Attributes:
        root_state: (numbers in a state,)
        features: The batch's.
    """

    records: Records
    history: History
    address: int
    model: Any
    batch: Batch
    noise: Stream
    root_state: Floats
    features: Floats

    @property
    def rewards(self) -> Floats:
        """(steps, walkers) those of the last move, and any before it that are on record."""
        history = self.history
        return history.rewards[: history.starts.max()] if len(history.parents) else self.batch.rewards

    def move(self, actions: Floats, epoch: int) -> Moved:
        batch = self.batch
        history = self.history
        # The kernel writes straight into the history, if there is one.
        room = history.rewards[history.starts[epoch] :] if len(history.parents) else batch.rewards
        rewards = room[: len(actions)]
        batch = Batch(batch.states, batch.lengths, batch.noise, rewards, *batch[4:])
        draw_noise(self.noise, self.records.shares_noise, batch.noise[: len(actions)])
        call_address(self.address, self.model, batch, actions)
        return Moved(rewards, batch.steps, batch.ended, batch.keys, batch.masks)

    def clone(self, sources: Integers) -> None:
        for row in range(len(self.root_state)):
            inherit(sources, self.records.spare, self.batch.states[row], self.root_state[row])


def compiled_walkers(
    simulator: CompiledSimulator,
    root: Root,
    context: Context,
    stride: int,
    records: Records,
    history: History,
) -> CompiledWalkers:
    simulator.check_states(root.state)
    batch = simulator.new_batch(root.state, records.lengths, np.empty((stride, len(records.scores))))
    model = (simulator.address(batch), simulator.model)
    noise = new_stream(context.noise)
    return CompiledWalkers(records, history, *model, batch, noise, batch.states[:, 0].copy(), batch.features)
