"""Passing a planner's batches to a program, and its results back."""

from typing import Any

import jax
import numpy as np

from stepswarm.envs.simulators.functional.pool import SIZES, Pool, padded
from stepswarm.envs.simulators.functional.program import MOST_STEPS, Program
from stepswarm.planner import Outcome
from stepswarm.planner.support.arrays import Floats, Integers, States


class Device:
    """A program with its parameters and its states.

    Args:
        by_state: Whether features are the state's small arrays, in place of the observation.
    """

    def __init__(self, program: Program, parameters: Any, by_state: bool, pool: Pool | None) -> None:
        self.program = program
        self._parameters = parameters
        self._by_state = by_state
        self.pool = pool or Pool(len(program.layout.owners), program.layout.word)
        self._real = jax.dtypes.canonicalize_dtype(np.float64)

    def with_parameters(self, parameters: Any) -> "Device":
        return Device(self.program, parameters, self._by_state, self.pool)

    def in_particles(self, states: States, noise: Floats) -> Integers:
        """(walkers,) the slots of `states`, with the particle that its noise picks in place of each root."""
        slots = states.astype(np.int64)
        for root in np.intersect1d(list(self.pool.particles), slots).tolist() if self.pool.particles else []:
            walkers = np.flatnonzero(slots == root)
            particles = self.pool.particles[root]
            slots[walkers] = particles[(noise[walkers] * len(particles)).astype(np.int64)]
        return slots

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        """As `Simulator.advance`."""
        with self.pool.lock:
            slots = self.in_particles(states, noise[0])
            handles, targets = self.pool.allocate(len(slots))
            orders = np.stack([slots, targets, lengths], axis=1, dtype=np.int32)
            paid = np.zeros(noise.shape)
            steps = np.zeros(len(slots), np.int64)
            found = dict[str, Any]()
            moving = np.arange(len(slots))
            first = 0
            # Walkers that have stopped are left out, since the device would compute their steps too.
            while not found or len(moving):
                span = slice(first, first + MOST_STEPS)
                part = self._epoch(orders, actions[span, moving], noise[span, moving])
                paid[span, moving] = part.pop("rewards").T[: len(noise[span])]
                steps[moving] += part.pop("steps")
                found = found or {name: np.empty(each.shape, each.dtype) for name, each in part.items()}
                for name, each in part.items():
                    found[name][moving] = each
                moving = moving[~part["ended"] & (lengths[moving] > (first := first + MOST_STEPS))]
                orders = np.stack(
                    [targets[moving], targets[moving], lengths[moving] - first], 1, dtype=np.int32
                )
        # A root that has not moved is still the root, with all its particles.
        handles[lengths == 0] = states[lengths == 0]
        keys = found["hashes"].view(np.int64)[:, 0]
        features = found["features"].astype(np.float64)
        costs = found["costs"].astype(np.float64) if self.program.has_costs else None
        return Outcome(handles, paid, steps, found["ended"], features, keys, found.get("masks"), costs)

    def _epoch(self, orders: Any, actions: Floats, noise: Floats) -> dict[str, Any]:
        count = len(orders)
        n_steps, _, width = actions.shape
        if count > SIZES[-1]:
            spans = [slice(first, first + SIZES[-1]) for first in range(0, count, SIZES[-1])]
            parts = [self._epoch(orders[span], actions[:, span], noise[:, span]) for span in spans]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        whole = padded(orders)
        whole[count:, 2], whole[:count, 2] = -1, np.minimum(orders[:, 2], MOST_STEPS)
        rows = np.zeros((len(whole), MOST_STEPS, width), self._real)
        draws = np.zeros((len(whole), MOST_STEPS, 1))
        rows[:count, :n_steps] = actions.swapaxes(0, 1)
        draws[:count, :n_steps, 0] = noise.T
        self.pool.words, found = self.program.advance(
            self.pool.words, whole, rows, draws.view(np.uint32), self._parameters, by_state=self._by_state
        )
        return {name: np.asarray(each)[:count] for name, each in found.items()}

    def observe(self, states: States) -> list[Any]:
        words = padded(self.pool.get(states))
        # Noise in an observation is the same for the same state.
        bits = np.stack(
            [words.sum(axis=1, dtype=np.uint32), np.bitwise_xor.reduce(words, axis=1).astype(np.uint32)],
            axis=1,
        )
        leaves, tree = jax.tree.flatten(self.program.shows(words, bits, self._parameters))
        return [
            tree.unflatten(each)
            for each in zip(*(np.array(leaf)[: len(states)] for leaf in leaves), strict=True)
        ]
