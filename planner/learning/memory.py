"""A policy's memory: a recursive filter that estimates moments of the hidden state from what was shown.

    memory' = clip(memory + g(features, memory, next features, action, reward))

Each entry is a posterior moment of one of the simulator's `latents`: its mean, its variance, or the
probability of one of its values. So at a root the memory is computed from the particles, and the filter
carries it on from there, as in predictive-state inference machines (Sun et al., 2016). `filtering.py` fits g.
"""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.ridge import Ridge
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats, Integers, Singles, Stored, part, under
from stepswarm.planner.support.errors import UserValueError

MEAN, PROBABILITY, VARIANCE = range(3)  # Kinds of moment.
LATENT, KIND, LEVEL = range(3)  # Columns of a table of moments. A mean is an offset from its level.
LARGEST = 1e30  # An input must stay finite as a single.
SOFTNESS = 0.1  # Added to both sides of the odds, so that they do not magnify the filter's errors.


class Filter(NamedTuple):
    """Plain arrays, which need no simulator. Features are offsets from `origin`, as a network's inputs are.

    Attributes:
        moments: (memory, 3) what each entry estimates. There are none where the features suffice.
        origin: (features,)
        first: (memory, features + 1) from an episode's first features to its first memory.
        strides: (width + 1,) from an action to its group in `change`.
        limits: (2, memory) the lowest and highest value of each entry.
        change: g, whose inputs are in the order of the formula.
        n_latents: The columns of the simulator's `latents`.
        n_steps: Those that it was fitted to.
    """

    moments: Floats
    origin: Floats
    first: Floats
    strides: Floats
    limits: Singles
    change: Ridge
    n_latents: int
    n_steps: int

    @property
    def size(self) -> int:
        return len(self.moments)

    @property
    def n_inputs(self) -> int:
        """That a network reads: the features, the memory, and its `log_odds`."""
        return len(self.origin) + self.size + int((self.moments[:, KIND] == PROBABILITY).sum())

    @property
    def reads_rewards(self) -> bool:
        return bool(self.change.scaling[1, -1])

    def offsets(self, features: Floats) -> Singles:
        """(features, walkers) for `features` (walkers, features). One that is not finite counts as 0."""
        offsets = (features - self.origin).T
        return np.where(abs(offsets) < LARGEST, offsets, 0).astype(np.float32)

    def start(self, features: Singles) -> Singles:
        """(memory, walkers) at an episode's first `features` (features, walkers)."""
        return self._clip(self.first[:, :-1] @ features + self.first[:, -1:])

    def __call__(self, before: Singles, features: Singles, actions: Floats, rewards: Floats) -> Singles:
        """(memory, walkers) after one step.

        Args:
            before: (features + memory, walkers) before the step.
            features: (features, walkers) after it.
            actions, rewards: (width, walkers) and (walkers,)
        """
        inputs = np.concatenate([before, features, actions, rewards[None]], dtype=np.float32)
        return self._clip(before[len(features) :] + self.change(inputs, groups_of(self.strides, actions)))

    def log_odds(self, memory: Floats | Singles) -> Singles:
        """(odds, walkers) of the probabilities in `memory` (memory, walkers).

        Networks read these too: a smooth one cannot tell 0.97 from 0.85 finely enough for a costly bet.
        """
        chances = memory[self.moments[:, KIND] == PROBABILITY]
        return np.asarray(np.log((chances + SOFTNESS) / (1 + SOFTNESS - chances)), np.float32)

    def _clip(self, memory: Floats | Singles) -> Singles:
        return np.asarray(memory.clip(self.limits[0, :, None], self.limits[1, :, None]), np.float32)

    def stored(self) -> Stored:
        arrays = {name: np.asarray(value) for name, value in self._asdict().items() if name != "change"}
        return arrays | under("change", self.change._asdict())

    @classmethod
    def restored(cls, stored: Stored, codec: ActionCodec) -> "Filter | None":
        """None if nothing is `stored`. Raises `ValueError` or `LookupError` if it is damaged."""
        if not stored:
            return None
        change = Ridge(*(part("change", stored)[name].astype(np.float32) for name in Ridge._fields))
        arrays = [stored[name] for name in cls._fields[:5]]
        moments, origin, first, strides, limits = arrays
        n_latents = int(stored["n_latents"].item())
        n_inputs = 2 * len(origin) + len(moments) + codec.width + 1
        n_units = len(change.units)
        shapes = [
            (len(moments), 3),
            (len(origin),),
            (len(moments), len(origin) + 1),
            (codec.width + 1,),
            (2, len(moments)),
            (2, n_inputs),
            (n_units, n_inputs + 1),
            (max(1, len(change.weights)), len(moments), n_inputs + 1 + n_units),
        ]
        if [each.shape for each in (*arrays, *change)] != shapes:
            raise UserValueError("the shapes of the memory's arrays do not agree")
        if ((moments[:, LATENT] < 0) | (moments[:, LATENT] >= n_latents)).any():
            raise UserValueError("the memory is of a latent that does not exist")
        if groups_of(strides, codec.span.T).tolist() != [0, len(change.weights) - 1]:
            raise UserValueError("the memory is for other actions")
        return cls(moments, origin, first, strides, limits, change, n_latents, int(stored["n_steps"].item()))


def groups_of(strides: Floats, actions: Floats) -> Integers:
    """(walkers,) for `actions` (width, walkers)."""
    return np.asarray(strides[:-1] @ actions + strides[-1]).astype(np.int64)


def statistics(moments: Floats, latents: Floats) -> Floats:
    """(memory, samples) for `latents` (latents, samples): an indicator for a probability, else an offset."""
    offsets = latents[moments[:, LATENT].astype(np.int64)] - moments[:, LEVEL, None]
    return np.where(moments[:, KIND, None] == PROBABILITY, offsets == 0, offsets)


def exact_memory(moments: Floats, particles: Floats) -> Floats:
    """(memory,) of the belief that `particles` (latents, particles) stand for."""
    values = statistics(moments, particles)
    return np.asarray(np.where(moments[:, KIND] == VARIANCE, values.var(axis=1), values.mean(axis=1)))
