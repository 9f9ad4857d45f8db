"""Simulators whose step is a kernel, so that a whole search can run without returning to Python.

A search calls the kernel by its address. So the search is compiled once, and not for each environment.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepswarm.planner.simulation.simulator import Outcome, Simulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.compiler import address_of


class Batch(NamedTuple):
    """The arrays of `Simulator.advance` and its `Outcome`, laid out for vector instructions.

    Attributes:
        states: (numbers in a state, walkers) changed in place.
        noise, rewards: (steps, walkers) of which as many rows count as there are actions.
        features, masks: (features, walkers) and (walkers, choices). With no columns, `masks` allows all.
        lengths, steps, ended, keys: (walkers,)
    """

    states: Floats
    lengths: Integers
    noise: Floats
    rewards: Floats
    steps: Integers
    ended: Flags
    features: Floats
    keys: Integers
    masks: Flags


class CompiledSimulator(Simulator):
    """A subclass sets these attributes, and writes `check_states`.

    Attributes:
        kernel: An `addressable` function of (model, batch, actions), which fills the batch.
        model: Whatever else the kernel needs.
        n_features, gives_keys, gives_masks: What it fills in.
        callable_by_address: Whether the kernel can take every action of the space, and `model` is of the one
            type that all searches use with it.
        threads: How many may share a large search.
    """

    kernel: Callable[[Any, Batch, Floats], None]
    model: Any
    n_features: int
    gives_keys = gives_masks = False
    callable_by_address = True
    threads = 1
    step_nanoseconds = 10.0

    @property
    def is_quick(self) -> bool:
        return True

    def check_states(self, states: States) -> None:
        """Refuse states that would send the kernel out of bounds."""
        raise NotImplementedError

    def check_actions(self, actions: Floats) -> None:
        """Refuse actions that the kernel cannot take. A search draws none."""
        return

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_states(states)
        self.check_actions(actions)
        self.check_batch(states, states.shape[1:], actions, lengths, noise)
        lengths = np.ascontiguousarray(lengths, np.int64)
        noise = np.ascontiguousarray(noise, float)
        batch = self.new_batch(states, lengths, noise)
        self.kernel(self.model, batch, np.ascontiguousarray(actions, float))
        reached = batch.states.T if states.ndim > 1 else batch.states[0].astype(states.dtype)
        keys = batch.keys if self.gives_keys else None
        masks = batch.masks if self.gives_masks else None
        return Outcome(reached, batch.rewards, batch.steps, batch.ended, batch.features.T, keys, masks)

    def new_batch(self, states: States, lengths: Integers, noise: Floats) -> Batch:
        """For `states` (walkers, ...), or for copies of a single one."""
        count = len(lengths)
        rows = states.T if states.ndim > 1 else states[None]
        columns = np.empty((len(rows), count))
        columns[:] = rows
        return Batch(
            columns,
            lengths,
            noise,
            rewards=np.empty(noise.shape),
            steps=np.empty(count, dtype=np.int64),
            ended=np.empty(count, dtype=np.bool_),
            features=np.empty((self.n_features, count)),
            keys=np.empty(count, dtype=np.int64),
            masks=np.empty((count, self.gives_masks * self.codec.n_choices), dtype=np.bool_),
        )

    def address(self, batch: Batch) -> int:
        """What `call_address` needs."""
        return address_of(self.kernel, self.model, batch, np.empty((1, 1, 1)))


def as_compiled(simulator: Simulator) -> CompiledSimulator | None:
    """`simulator`, if calling its kernel is all that stepping it means: nothing has replaced `advance`."""
    if simulator.compiled is not None and "advance" not in vars(simulator):
        simulator = simulator.compiled
    if not isinstance(simulator, CompiledSimulator) or not simulator.callable_by_address:
        return None
    is_plain = getattr(simulator.advance, "__func__", None) is _ADVANCE
    return simulator if is_plain else None


_ADVANCE = CompiledSimulator.advance
