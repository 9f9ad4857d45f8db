"""Samplers that learn, within one search, from how their draws fared."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats, Integers


class Learner(Protocol):
    """A `Sampler` for one search, which is told of each draw's result before it is asked for the next."""

    def __call__(
        self, count: int, longest_hold: int, rng: np.random.Generator
    ) -> tuple[Floats, Integers]: ...

    def learn(self, scores: Floats, virtual_rewards: Floats) -> None:
        """Both are (count,), for the walkers that took the last draw. Higher is better, and -inf is worst."""


class AdaptiveSampler(ABC):
    """Given as `sampler=`, it starts a `Learner` for each search. It has no state, so it can be shared."""

    @abstractmethod
    def check(self, codec: ActionCodec) -> None:
        """Raise an error if no learner can be started for these actions."""

    @abstractmethod
    def start(self, codec: ActionCodec, centre: Floats) -> Learner:
        """A learner whose first draws lie around the action `centre` (width,)."""
