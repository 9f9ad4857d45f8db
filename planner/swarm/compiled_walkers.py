"""Walkers in a compiled simulator, for an epoch that Numba compiles."""

from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.simulation.compiled import Batch, CompiledSimulator
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.chance import Stream, new_stream
from stepswarm.planner.support.compiler import call_address, with_methods
from stepswarm.planner.swarm.guide import Guide
from stepswarm.planner.swarm.history import History
from stepswarm.planner.swarm.records import Records, inherit
from stepswarm.planner.swarm.walkers import draw_noise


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
        batch, history = self.batch, self.history
        # The kernel writes straight into the history, if there is one.
        room = history.rewards[history.starts[epoch] :] if len(history.parents) else batch.rewards
        rewards = room[: len(actions)]
        batch = Batch(batch.states, batch.lengths, batch.noise, rewards, *batch[4:])
        draw_noise(self.noise, self.records.shares_noise, batch.noise[: len(actions)])
        call_address(self.address, self.model, batch, actions)
        return Moved(rewards, batch.steps, batch.ended, batch.keys, batch.masks)

    def appraise(self, outcome: Moved) -> None:
        return

    def clone(self, sources: Integers) -> None:
        for row in range(len(self.root_state)):
            inherit(sources, self.records.spare, self.batch.states[row], self.root_state[row])


def compiled_walkers(
    simulator: CompiledSimulator, root: Root, guide: Guide, records: Records, history: History
) -> CompiledWalkers:
    simulator.check_states(root.state)
    batch = simulator.new_batch(root.state, records.lengths, np.empty((guide.stride, guide.n_walkers)))
    return CompiledWalkers(
        records,
        history,
        simulator.address(batch),
        simulator.model,
        batch,
        new_stream(guide.context.noise),
        batch.states[:, 0].copy(),
        batch.features,
    )
