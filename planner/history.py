"""The walkers' ancestry, and the bank of finished paths."""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.arrays import Flags, Floats, Integers, kernel
from stepswarm.planner.simulator import Outcome

NO_PARENT = -1


class Path(NamedTuple):
    """One way forward from the root.

    Attributes:
        actions: (steps, width) flattened; the simulator's `codec.decode` turns a row into an action.
        rewards: (steps,) as the simulator gave them.
        ended: Whether the last step ended the episode.
    """

    actions: Floats
    rewards: Floats
    ended: bool

    @property
    def total_reward(self) -> float:
        """The rewards, added up in order as an episode loop does."""
        return float(self.rewards.cumsum()[-1]) if len(self.rewards) else 0.0


class History:
    """Every epoch's moves, linked by parent index, so that cloning never copies a path."""

    def __init__(self) -> None:
        self._epochs: list[tuple[Integers, Floats, Floats, Integers, Flags]] = []

    def append(self, parents: Integers, actions: Floats, outcome: Outcome) -> None:
        self._epochs.append((parents, actions, outcome.rewards, outcome.steps, outcome.ended))

    def path(self, epoch: int, walker: int) -> Path:
        """The path of `walker` as it stood after moving in `epoch`, before it cloned."""
        ended = bool(self._epochs[epoch][4][walker])
        all_actions, all_rewards = [], []
        while walker != NO_PARENT:
            parents, actions, rewards, steps, _ = self._epochs[epoch]
            all_actions.append(actions[: steps[walker], walker])
            all_rewards.append(rewards[: steps[walker], walker])
            epoch, walker = epoch - 1, parents[walker]
        return Path(np.concatenate(all_actions[::-1]), np.concatenate(all_rewards[::-1]), ended)


class Bank:
    """The best path that has finished in each walker's place, so that the walker can be recycled.

    Attributes:
        scores: (walkers,) minus infinity where none has.
        epochs: (walkers,) when it finished.
        first_actions: (walkers, width)
    """

    def __init__(self, count: int, width: int) -> None:
        self.scores = np.full(count, -np.inf)
        self.epochs = np.zeros(count, dtype=np.int64)
        self.first_actions = np.zeros((count, width))

    def deposit(self, finished: Flags, scores: Floats, first_actions: Floats, epoch: int) -> None:
        _deposit(self.scores, self.epochs, self.first_actions, finished, scores, first_actions, epoch)


@kernel
def _deposit(
    best: Floats, epochs: Integers, kept: Floats, finished: Flags, scores: Floats, first: Floats, epoch: int
) -> None:
    for walker in range(len(scores)):
        if finished[walker] and scores[walker] > best[walker]:
            best[walker], epochs[walker] = scores[walker], epoch
            for column in range(first.shape[1]):
                kept[walker, column] = first[walker, column]
