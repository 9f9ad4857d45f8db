"""The rollout: a batch of walkers takes some given actions, and then follows a policy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.checks import refuse_rewards
from stepswarm.planner.swarm.records import add_rewards, read_scoring


class StateBatch(NamedTuple):
    """Where walkers stand. Each field's first axis is the walkers'.

    Attributes:
        times: Steps since the root.
        left: Steps until the time limit.
        masks, keys: As in `Outcome`.
        inputs: (walkers, inputs) what a network reads, if there is an `Observer`.
    """

    states: States
    times: Integers
    left: Integers
    masks: Flags | None = None
    keys: Integers | None = None
    inputs: Any = None

    @classmethod
    def at(cls, root: Root, count: int = 1, observer: "Observer | None" = None) -> "StateBatch":
        """`count` walkers at `root`, which `observer` must have entered."""
        return cls(
            root.state.repeat(count, axis=0),
            np.zeros(count, np.int64),
            np.full(count, root.steps_left or NO_LIMIT),
            None if root.mask is None else np.tile(root.mask, (count, 1)),
            None if root.key is None else np.full(count, root.key),
            None if observer is None else observer.root_inputs.repeat(count, axis=0),
        )

    @classmethod
    def join(cls, batches: Sequence["StateBatch"]) -> "StateBatch":
        """The walkers of all `batches`. Masks and keys are kept only if all have them."""
        fields: list[Any] = [
            None if any(part is None for part in parts) else np.concatenate(parts)
            for parts in zip(*batches, strict=True)
        ]
        return cls(*fields)

    def take(self, index: Any) -> "StateBatch":
        """Each field at `index`."""
        fields: list[Any] = [None if field is None else field[index] for field in self]
        return StateBatch(*fields)

    def flattened(self) -> "StateBatch":
        """A track as one batch, in the order (steps, walkers)."""
        size = self.times.size
        fields: list[Any] = [
            None if field is None else field.reshape(size, *field.shape[2:]) for field in self
        ]
        return StateBatch(*fields)

    def as_root(self, start: Root) -> Root:
        """A batch of one that has come from `start`."""
        return Root(
            self.states,
            start.steps_left and int(self.left[0]),
            None if start.elapsed is None else start.elapsed + int(self.times[0]),
            None if self.masks is None else self.masks[0],
            None if self.keys is None else int(self.keys[0]),
        )


class Observer(Protocol):
    """Turns what walkers are shown into a network's inputs.

    Attributes:
        root_inputs: (1, inputs)
    """

    root_inputs: Any

    def __call__(self, before: StateBatch, actions: Floats, outcome: Outcome) -> Any:
        """(walkers, inputs) after `actions` (walkers, width)."""


class Policy(Protocol):
    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        """(walkers, width) the actions to take. `draws` (walkers,) is uniform, and equal among siblings."""


# Gives (walkers,) the score to come.
Value = Callable[[Context, StateBatch], Floats]


class Rollouts(NamedTuple):
    """What became of some walkers.

    Attributes:
        actions, rewards: (steps, walkers, width) and (steps, walkers)
        steps, ended: (walkers,) the steps that each took, and whether the last of them ended its episode.
        costs: (steps, walkers, costs) or None, if the simulator gives none. They need single steps.
        track: Where the walkers stood after each step; or only at the end, unless all were asked for. Its
            fields have a first axis for those steps.
    """

    actions: Floats
    rewards: Floats
    steps: Integers
    ended: Flags
    costs: Floats | None
    track: StateBatch

    @property
    def last(self) -> StateBatch:
        """Where the walkers stand at the end."""
        return self.track.take(-1)

    @property
    def moved(self) -> Flags:
        """(steps, walkers) whether each step was taken."""
        return np.arange(len(self.rewards))[:, None] < self.steps

    @property
    def lasts(self) -> Flags:
        """(steps, walkers) whether the episode goes on after each step."""
        is_over = self.ended | (self.track.left[-1] == 0)
        return np.asarray(np.arange(len(self.rewards))[:, None] < self.steps - is_over)

    def of(self, walkers: Integers | slice) -> "Rollouts":
        """Those of some walkers."""
        return Rollouts(
            self.actions[:, walkers],
            self.rewards[:, walkers],
            self.steps[walkers],
            self.ended[walkers],
            None if self.costs is None else self.costs[:, walkers],
            self.track.take(np.s_[:, walkers]),
        )


def rollout(
    context: Context,
    start: StateBatch,
    given: Floats,
    noise: Floats,
    act: Callable[[StateBatch], Floats] | None = None,
    observer: Observer | None = None,
    tracks: bool = False,
) -> Rollouts:
    """Take a step for each row of `noise` (steps, walkers), as far as episodes last.

    Args:
        given: (steps or fewer, walkers, width) the first actions. Any that a mask forbids are drawn again.
        act: Gives the actions after those.
        tracks: Whether to keep where the walkers stand after every step.
    """
    depth, count = noise.shape
    actions = given
    if len(given) < depth:
        actions = np.zeros((depth, count, context.codec.width))
        actions[: len(given)] = given
    # Where nothing has to be seen on the way, one call to the simulator takes all the steps.
    stride = depth if len(given) >= depth and start.masks is None and not tracks else 1
    rewards = np.zeros(noise.shape)
    costs = None
    ended = np.zeros(count, np.bool_)
    here = start
    track: list[StateBatch] = []
    for time in range(0, depth, stride):
        lengths = np.minimum(here.left, stride) * ~ended
        if time and not lengths.any():
            break
        if act is not None and time >= len(given):
            actions[time] = act(here)
        if here.masks is not None:
            actions[time] = context.codec.obey(here.masks, actions[time], context.redraws)
        span = slice(time, time + stride)
        outcome = context.advance(here.states, actions[span], lengths, noise[span])
        rewards[span] = outcome.rewards
        ended |= outcome.ended
        if outcome.costs is not None:
            paid = outcome.costs.reshape(count, -1)
            costs = np.zeros((depth, *paid.shape)) if costs is None else costs
            costs[time] = np.where(lengths[:, None], paid, 0)
        inputs = None if observer is None else observer(here, actions[time], outcome)
        times = here.times + outcome.steps
        left = here.left - outcome.steps
        here = StateBatch(outcome.states, times, left, outcome.masks, outcome.keys, inputs)
        track.append(here)
        if not tracks:
            del track[:-1]
    return Rollouts(actions, rewards, here.times - start.times, ended, costs, _stacked(track))


def _stacked(batches: list[StateBatch]) -> StateBatch:
    batches = [batch.take(None) for batch in batches]
    return StateBatch.join(batches) if len(batches) > 1 else batches[0]


def terminal_values(context: Context, root: Root, rollouts: Rollouts, value: Value | None) -> Floats:
    """(walkers,) `value` for those that took every step, and whose episode goes on; or else 0."""
    values = np.zeros(len(rollouts.steps))
    if value is None:
        return values
    last = rollouts.last
    # Past the user's horizon, only the user's value function says anything.
    goes_on = (last.left > 0) | (root.is_cut and context.simulator.estimates)
    leaves = np.flatnonzero(goes_on & ~rollouts.ended & (rollouts.steps == len(rollouts.rewards)))
    if len(leaves) == len(values):
        return value(context, last)
    if len(leaves):
        values[leaves] = value(context, last.take(leaves))
    return values


def valued_rewards(
    context: Context, root: Root, rollouts: Rollouts, value: Value | None, discount: float
) -> Floats:
    """(steps, walkers) the rewards, with any terminal value added to the last."""
    if value is None:
        return rollouts.rewards
    rewards = rollouts.rewards.copy()
    rewards[-1] += context.settings.sign * discount * terminal_values(context, root, rollouts, value)
    return rewards


def score(context: Context, rewards: Floats, steps: Integers, discount: float | None = None) -> Floats:
    """(...) the scores of the first `steps` (...) of `rewards` (steps, ...). Higher is better."""
    settings = context.settings
    scoring = read_scoring(settings, discount)
    scores = np.zeros(steps.size)
    rewards = np.ascontiguousarray(rewards).reshape(len(rewards), -1)
    if not add_rewards(scoring, scores, np.full(steps.size, settings.sign), rewards, steps.ravel()):
        refuse_rewards(rewards)
    return scores.reshape(steps.shape)
