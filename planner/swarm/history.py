"""The walkers' ancestry, and the paths that are read from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import in_place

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


class History(NamedTuple):
    """Every epoch's moves, linked by parent index, so that cloning never copies a path.

    Attributes:
        starts: (epochs + 1,) each epoch's first row in `actions` and `rewards`.
        parents, steps, ended: (epochs, walkers)
        actions, rewards: (steps, walkers * width) and (steps, walkers)
    """

    starts: Integers
    parents: NDArray[np.int32]
    steps: NDArray[np.int32]
    ended: Flags
    actions: Floats
    rewards: Floats

    def with_room(self, epoch: int, n_steps: int) -> "History":
        """This history, or a larger copy, with room for `n_steps` in `epoch`."""
        n_steps += int(self.starts[epoch])
        if epoch < len(self.parents) and n_steps <= len(self.rewards):
            return self
        n_walkers = self.rewards.shape[1]
        larger = new_history(2 * epoch + 2, 2 * n_steps, n_walkers, self.actions.shape[1] // n_walkers)
        for name in self._fields:
            old = getattr(self, name)
            new = getattr(larger, name)
            new[: len(old)] = old[: len(new)]
        return larger

    def path(self, epoch: int, walker: int) -> Path:
        """The path of `walker` as it stood after moving in `epoch`, before it cloned."""
        most = self.starts[epoch + 1]
        width = self.actions.shape[1] // self.rewards.shape[1]
        actions = np.empty((most, width))
        rewards = np.empty(most)
        first, ended = _trace(tuple(self), epoch, walker, actions, rewards)
        return Path(actions[first:], rewards[first:], bool(ended))


def new_history(
    n_epochs: int, n_steps: int, n_walkers: int, width: int, sequences: Floats | None = None
) -> History:
    """With no epochs, it records nothing. `sequences` (steps, walkers, width) may serve as its actions."""
    shape = n_epochs, n_walkers
    moves = np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape, np.bool_)
    actions = np.empty((n_steps, n_walkers * width)) if sequences is None else sequences.reshape(n_steps, -1)
    return History(np.zeros(n_epochs + 1, np.int64), *moves, actions, np.empty((n_steps, n_walkers)))


@in_place
def log_moves(
    history: History,
    epoch: int,
    parents: Integers,
    actions: Floats,
    rewards: Floats,
    steps: Integers,
    ended: Flags,
) -> None:
    if len(history.parents) == 0:
        return
    start = history.starts[epoch]
    history.starts[epoch + 1] = start + len(actions)
    for walker in range(len(parents)):
        history.parents[epoch, walker] = parents[walker]
        history.steps[epoch, walker] = steps[walker]
        history.ended[epoch, walker] = ended[walker]
    for step in range(len(actions)):
        row = history.actions[start + step]
        earned = history.rewards[start + step]
        numbers = actions[step].flat
        for index in range(len(row) if row.ctypes.data != actions[step].ctypes.data else 0):
            row[index] = numbers[index]
        for walker in range(len(earned) if earned.ctypes.data != rewards[step].ctypes.data else 0):
            earned[walker] = rewards[step, walker]


@in_place
def _trace(history: Any, epoch: int, walker: int, actions: Floats, rewards: Floats) -> tuple[int, bool]:
    """Fill `actions` and `rewards` from the back. Returns where the path starts, and whether it has ended."""
    starts, parents, steps, endings, all_actions, all_rewards = history
    first, width = actions.shape
    ended = False
    while walker != NO_PARENT:
        first = first - steps[epoch, walker]
        ended = ended | endings[epoch, walker]
        for step in range(steps[epoch, walker]):
            rewards[first + step] = all_rewards[starts[epoch] + step, walker]
            for column in range(width):
                actions[first + step, column] = all_actions[starts[epoch] + step, walker * width + column]
        epoch, walker = epoch - 1, parents[epoch, walker]
    return int(first), ended
