"""Closed-loop rollouts: walkers act on the state that they are in, and siblings share their noise.

Walkers are laid out as (members, groups). The members of a group get the same noise at every step, so that
their returns differ only by what they do: common random numbers.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from stepswarm.planner.learning.memory import LARGEST, Filter, exact_memory
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Singles, States
from stepswarm.planner.support.checks import refuse_rewards
from stepswarm.planner.support.compiler import kernel
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.swarm.values import Leaves, ModelValue

LARGEST_LATENT = 1e12  # Its square must stay finite as a single.
N_PARTICLES = 256  # That the memory at a root is computed from.


@dataclass(frozen=True)
class RolloutTuning:
    # The discount in an episode that outlasts the learning horizon. It keeps values in reach of rollouts.
    long_discount: float = 0.99
    # Steps over which the episode's end comes into a network's view, since the best action changes there.
    end_scales: tuple[int, int] = (2, 8)


TUNING = RolloutTuning()


class Positions(NamedTuple):
    """Where walkers stand. Each field's first axis is the walkers'.

    Attributes:
        inputs: (walkers, inputs) what a network sees: the simulator's features, any memory, and the time.
        times: Steps since the root.
        masks, keys: As in `Outcome`.
    """

    states: States
    inputs: Singles
    times: Integers
    masks: Flags | None
    keys: Integers | None

    def take(self, walkers: Integers) -> "Positions":
        parts: list[Any] = [None if part is None else part.take(walkers, axis=0) for part in self]
        return Positions(*parts)

    def part(self, walkers: slice) -> "Positions":
        parts: list[Any] = [None if part is None else part[walkers] for part in self]
        return Positions(*parts)


class Policy(Protocol):
    def __call__(self, positions: Positions, draws: Floats) -> Floats:
        """(walkers, width) the actions to take. `draws` (walkers,) is uniform, and equal among siblings."""


Value = Callable[[Positions], Floats]  # (walkers,) the score to come.


class Rollouts(NamedTuple):
    """What became of some walkers. There are as many steps as the longest-lived one took.

    Attributes:
        rewards, moved: (steps, walkers) each reward, and whether the step was taken.
        lasts: (steps, walkers) whether the episode goes on after it.
        costs: (steps, walkers) or None, if the simulator gives none.
        actions: For each step, (walkers, width).
        track: The positions after each step; or only after the last, unless all were asked for.
    """

    rewards: Floats
    moved: Flags
    lasts: Flags
    costs: Floats | None
    actions: list[Floats]
    track: list[Positions]

    def of(self, walkers: Integers) -> "Rollouts":
        """Those of some walkers."""
        rewards = self.rewards[:, walkers]
        moved = self.moved[:, walkers]
        lasts = self.lasts[:, walkers]
        actions = [each[walkers] for each in self.actions]
        track = [each.take(walkers) for each in self.track]
        return Rollouts(
            rewards, moved, lasts, None if self.costs is None else self.costs[:, walkers], actions, track
        )


class Course:
    """Rolls walkers out from the roots of one episode, and describes every state in the same terms.

    Attributes:
        root, start: The present root, and the same as one walker's position.
        origin: (features,) inputs are offsets from these, and so keep their precision as singles.
        steps_left: From there, or `NO_LIMIT`.
        discount: The user's; or in a long episode, one that keeps values in reach of the rollouts.
        filter: Carries the memory on from the root, where something is hidden.
        played: (width,) the action that was chosen at the root, once it has been.
    """

    root: Root
    filter: Filter | None = None
    played: Floats | None = None

    def __init__(self, context: Context, root: Root, origin: Floats | None = None) -> None:
        self.context = context
        self._n_roots = 0
        self.origin = np.array(() if origin is None else origin, float).ravel()
        is_long = (root.steps_left or NO_LIMIT) > SIZING.learning_horizon
        self.discount = min(context.settings.discount, TUNING.long_discount if is_long else 1)

    @property
    def n_inputs(self) -> int:
        return int(self.start.inputs.shape[1])

    def enter(self, root: Root) -> bool:
        """Start from `root` from now on. Returns False if that is the last root over again."""
        is_new = self._n_roots == 0 or root.state is not self.root.state
        context = self.context
        self.root = root
        self.steps_left = root.steps_left or NO_LIMIT
        self._n_roots = self._n_roots + is_new
        times = np.zeros(1, np.int64)
        features = root_features(context, root)
        if self._n_roots == 1 and is_new and len(self.origin) == 0:
            self.origin = np.nan_to_num(some_features(context, root, features), posinf=0, neginf=0)
        masks = None if root.mask is None else root.mask[None]
        keys = None if root.key is None else np.full(1, root.key)
        if is_new:
            self._particles: list[Floats | None] = []
        inputs = self._inputs(features, times)
        if self.filter is not None and self.filter.size:
            _set_memory(self.filter, inputs, self._root_memory(self.filter, inputs, is_new))
        self.start = Positions(root.state, inputs, times, masks, keys)
        return is_new

    def use(self, new: Filter) -> None:
        """Go on from the same root with another filter."""
        self.filter = new
        self.enter(self.root)

    def latents(self, states: States, noise: Floats) -> Floats | None:
        """(latents, walkers) `Simulator.latents`, checked."""
        simulator = self.context.simulator
        if (latents := simulator.latents(states, noise)) is None:
            return None
        if latents.shape[:-1] != noise.shape or not np.isfinite(latents).all():
            raise UserValueError(f"the {simulator.name} simulator's latents must be finite, a row a walker")
        return latents.T.astype(np.float64).clip(-LARGEST_LATENT, LARGEST_LATENT)

    def particles(self) -> Floats | None:
        """(latents, particles) of the root. The simulator is asked once."""
        if not self._particles:
            noise = (np.arange(N_PARTICLES) + 0.5) / N_PARTICLES
            states = np.broadcast_to(self.root.state, (N_PARTICLES, *self.root.state.shape[1:]))
            self._particles = [self.latents(states, noise)]
        return self._particles[0]

    def _root_memory(self, own: Filter, inputs: Singles, is_new: bool) -> Floats | Singles:
        """(memory, 1) from the particles; or while the simulator gives none, from the last root's."""
        if (particles := self.particles()) is not None and len(particles) == own.n_latents:
            return exact_memory(own.moments, particles)[:, None]
        if self._n_roots == 1:
            return own.start(inputs.T[: len(own.origin)])
        if not is_new or self.played is None or own.reads_rewards:
            return self.start.inputs.T[len(own.origin) :][: own.size]
        return _next_memory(own, self.start.inputs, inputs, self.played[None], np.zeros(1))

    def _inputs(self, features: Floats, times: Integers) -> Singles:
        columns = np.ascontiguousarray(features.T, dtype=np.float64)
        left = np.minimum(self.steps_left - times, _NEARNESS.shape[1] - 1)
        first_time = len(self.origin) if self.filter is None else self.filter.n_inputs
        return _describe(columns, self.origin, first_time, _NEARNESS, left, times + self._n_roots).T

    def roll_out(
        self,
        start: Positions,
        n_members: int,
        policy: Policy,
        depth: int,
        first: Floats | None = None,
        *,
        tracks: bool = False,
    ) -> Rollouts:
        """Take up to `depth` steps, with `n_members` siblings from each of the positions in `start`.

        If `first` (members, groups or 1, width) is given, they begin with those actions.
        """
        context = self.context
        codec = self.context.codec
        n_groups = len(start.times)
        groups = np.tile(np.arange(n_groups), n_members)
        here = start.take(groups)
        alive = np.ones(len(groups), np.bool_)
        rewards = np.zeros((depth, len(groups)))
        moved, lasts = np.zeros((2, depth, len(groups)), np.bool_)
        actions = list[Floats]()
        track = list[Positions]()
        costs = None
        # Past the user's horizon, only the user's value function says anything.
        end = self.steps_left + (self.root.is_cut and context.simulator.estimates)
        for step in range(depth):
            if step == 0 and first is not None:
                rows = (
                    np.broadcast_to(first, (n_members, n_groups, codec.width)).reshape(len(groups), -1).copy()
                )
            else:
                rows = policy(here, context.rng.random(n_groups).take(groups))
            if here.masks is not None:
                rows = codec.obey(here.masks, rows, context.redraws)
            noise = context.noise.random(n_groups).take(groups)[None]
            outcome = context.advance(here.states, rows[None], alive.astype(np.int64), noise)
            times = here.times + outcome.steps
            rewards[step] = outcome.rewards[0]
            moved[step] = alive
            if outcome.costs is not None:
                costs = np.zeros(rewards.shape) if costs is None else costs
                costs[step] = np.where(alive, outcome.costs, 0)
            lasts[step] = alive & ~outcome.ended & (times < end)
            alive = lasts[step] & (times < self.steps_left)
            inputs = self._inputs(outcome.features, times)
            if self.filter is not None and self.filter.size:
                memory = _next_memory(self.filter, here.inputs, inputs, rows, rewards[step])
                _set_memory(self.filter, inputs, memory)
            here = Positions(outcome.states, inputs, times, outcome.masks, outcome.keys)
            actions.append(rows)
            track[len(track) if tracks else 0 :] = [here]
            if not alive.any():
                break
        if not np.isfinite(rewards.sum()):
            refuse_rewards(rewards)
        taken = slice(len(actions))
        return Rollouts(
            rewards[taken],
            moved[taken],
            lasts[taken],
            costs if costs is None else costs[taken],
            actions,
            track,
        )

    def scores(self, rollouts: Rollouts, discount: float, value: Value | None) -> Floats:
        """(walkers,) of `rollouts`, with `value` where they stop before the episode does."""
        weights = discount ** np.arange(len(rollouts.rewards))
        lasts = rollouts.lasts[-1]
        scores = self.context.settings.sign * np.einsum("s,sw->w", weights, rollouts.rewards)
        if value is not None and lasts.any():
            scores[lasts] += discount * weights[-1] * value(rollouts.track[-1].take(np.flatnonzero(lasts)))
        return np.asarray(scores)


def _next_memory(own: Filter, before: Singles, after: Singles, actions: Floats, rewards: Floats) -> Singles:
    """(memory, walkers) from the inputs (walkers, inputs) around a step by `actions` (walkers, width)."""
    n_features = len(own.origin)
    return own(before.T[: n_features + own.size], after.T[:n_features], actions.T, rewards)


def _set_memory(own: Filter, inputs: Singles, memory: Floats | Singles) -> None:
    """Write `memory` (memory, walkers) into `inputs` (walkers, inputs)."""
    inputs.T[len(own.origin) : own.n_inputs] = np.concatenate([memory, own.log_odds(memory)])


def root_features(context: Context, root: Root) -> Floats:
    """(1, features) as far as the simulator can describe a state that no step has led to."""
    actions = np.array([[context.codec.centre]])
    lengths = np.zeros(1, np.int64)
    features = context.advance(root.state, actions, lengths, np.zeros((1, 1))).features
    if not np.isfinite(features).all() and np.size(root.observation) == features.size:
        return np.asarray(root.observation, dtype=np.float64).reshape(features.shape)
    return features


def some_features(context: Context, root: Root, features: Floats) -> Floats:
    """(features,) the root's `features`; or if it has none, those of a next state."""
    if features.size == 0:
        rows = context.codec.centre[None].copy()
        rows = rows if root.mask is None else context.codec.obey(root.mask[None], rows, context.redraws)
        features = context.advance(root.state, rows[None], np.ones(1, np.int64), np.zeros((1, 1))).features
    return np.asarray(features[0])


def user_value(context: Context) -> Value | None:
    """The terminal value that the simulator brings, if any."""
    return functools.partial(_estimate, context) if context.simulator.estimates else None


def _estimate(context: Context, positions: Positions) -> Floats:
    return ModelValue(context)(Leaves(positions.states))


# (scales, steps left) how near the episode's end is, since that changes what is worth doing.
_NEARNESS = np.exp(-np.arange(8 * max(TUNING.end_scales)) / np.array(TUNING.end_scales)[:, None])
_NEARNESS[_NEARNESS < 1e-3] = 0


@kernel
def _describe(
    features: Floats, origin: Floats, first_time: int, nearness: Floats, left: Integers, times: Integers
) -> Singles:
    """(inputs, walkers), with the time from the row `first_time` on.

    A feature that is missing, or not finite, counts as its value at `origin`.
    """
    inputs = np.zeros((first_time + len(nearness) + 1, len(times)), np.float32)
    for row in range(min(len(origin), len(features))):
        for walker in range(len(times)):
            offset = features[row, walker] - origin[row]
            inputs[row, walker] = offset if abs(offset) < LARGEST else 0.0
    for walker in range(len(times)):
        for scale in range(len(nearness)):
            inputs[first_time + scale, walker] = nearness[scale, left[walker]]
        inputs[-1, walker] = times[walker]
    return inputs
