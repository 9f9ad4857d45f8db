"""What a network reads: a walker's features, and on a stochastic simulator the time and any memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.planner.learning.memory import LARGEST, Filter, exact_memory
from stepswarm.planner.rollouts.compiled import CompiledObserver
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.rollouts.starts import start_features
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, Singles, States
from stepswarm.planner.support.compiler import Call, address_of, addressable, call_as
from stepswarm.planner.support.errors import UserValueError

LARGEST_LATENT = 1e12  # Its square must stay finite as a single.
N_PARTICLES = 256  # That the memory at a root is computed from.


@dataclass(frozen=True)
class ObserverTuning:
    # The discount in an episode that outlasts the learning horizon. It keeps values in reach of rollouts.
    long_discount: float = 0.99
    # Steps over which the episode's end comes into a network's view, since the best action changes there.
    end_scales: tuple[int, int] = (2, 8)


TUNING = ObserverTuning()


class PlainObserver:
    """An `Observer` whose inputs are the features themselves, so that a policy holds in any episode."""

    root_inputs: Singles

    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = n_inputs

    def enter(self, context: Context, root: Root) -> None:
        self.root_inputs = self.inputs(root_features(context, root))

    def inputs(self, features: Floats) -> Singles:
        """(walkers, inputs) for `features` (walkers, features). One that is missing or not finite is 0."""
        inputs = np.zeros((len(features), self._n_inputs), np.float32)
        known = features[:, : self._n_inputs]
        inputs[:, : known.shape[1]] = np.where(abs(known) < LARGEST, known, 0)
        return inputs

    def __call__(self, before: StateBatch, actions: Floats, outcome: Outcome) -> Singles:
        return self.inputs(outcome.features)

    def first_inputs(self, batch: StateBatch, features: Floats) -> Singles:
        return self.inputs(features)


class HistoryObserver(CompiledObserver):
    """An `Observer` for the roots of one episode. Its inputs are the features, any memory, and the time.

    Attributes:
        root, first_root: The present one, and the one at which the time is 1.
        origin: (features,) inputs are offsets from these, and so keep their precision as singles.
        discount: The user's; or in a long episode, one that keeps values in reach of the rollouts.
        filter: Carries the memory on from the root, where something is hidden.
        played: (width,) the action that was chosen at the root, once it has been.
    """

    root: Root
    root_inputs: Singles
    filter: Filter | None = None
    played: Floats | None = None

    def __init__(self, context: Context, root: Root, origin: Floats | None = None) -> None:
        self.context = context
        self.first_root = root
        self._n_roots = 0
        self.origin = np.array(() if origin is None else origin, float).ravel()
        is_long = (root.steps_left or NO_LIMIT) > SIZING.learning_horizon
        self.discount = min(context.settings.discount, TUNING.long_discount if is_long else 1)

    @property
    def n_inputs(self) -> int:
        return int(self.root_inputs.shape[1])

    def enter(self, root: Root) -> None:
        """Start from `root` from now on. It may be the last root over again."""
        is_new = self._n_roots == 0 or root.state is not self.root.state
        context = self.context
        self.root = root
        self._n_roots = self._n_roots + is_new
        features = root_features(context, root)
        if self._n_roots == 1 and is_new and len(self.origin) == 0:
            self.origin = np.nan_to_num(some_features(context, root, features), posinf=0, neginf=0)
        if is_new:
            self._particles: list[Floats | None] = []
        inputs = self._inputs(features, np.zeros(1, np.int64), np.full(1, root.steps_left or NO_LIMIT))
        if self.filter is not None and self.filter.size:
            _set_memory(self.filter, inputs, self._root_memory(self.filter, inputs, is_new))
        self.root_inputs = inputs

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
            return self.root_inputs.T[len(own.origin) :][: own.size]
        return _next_memory(own, self.root_inputs, inputs, self.played[None], np.zeros(1))

    def _inputs(self, features: Floats, times: Integers, left: Integers) -> Singles:
        seen = np.ascontiguousarray(features.T, dtype=np.float64), times, left
        first_time = len(self.origin) if self.filter is None else self.filter.n_inputs
        inputs = np.zeros((first_time + N_TIMES, len(times)), np.float32)
        call_as(_describe, None, (self.origin, _NEARNESS, self._n_roots), seen, inputs)
        return inputs.T

    def observing(self) -> Call | None:
        """A memory is carried on in Python."""
        if self.filter is not None and self.filter.size:
            return None
        rules = self.origin, _NEARNESS, self._n_roots
        return Call(address_of(_describe, rules, *_EXAMPLES), rules)

    def __call__(self, before: StateBatch, actions: Floats, outcome: Outcome) -> Singles:
        inputs = self._inputs(outcome.features, before.times + outcome.steps, before.left - outcome.steps)
        if self.filter is not None and self.filter.size:
            memory = _next_memory(self.filter, before.inputs, inputs, actions, outcome.rewards[0])
            _set_memory(self.filter, inputs, memory)
        return inputs

    def first_inputs(self, batch: StateBatch, features: Floats) -> Singles:
        inputs = self._inputs(features, batch.times, batch.left)
        if self.filter is not None and self.filter.size:
            _set_memory(self.filter, inputs, self.filter.start(inputs.T[: len(self.origin)]))
        return inputs


def _next_memory(own: Filter, before: Singles, after: Singles, actions: Floats, rewards: Floats) -> Singles:
    """(memory, walkers) from the inputs (walkers, inputs) around a step by `actions` (walkers, width)."""
    n_features = len(own.origin)
    return own(before.T[: n_features + own.size], after.T[:n_features], actions.T, rewards)


def _set_memory(own: Filter, inputs: Singles, memory: Floats | Singles) -> None:
    """Write `memory` (memory, walkers) into `inputs` (walkers, inputs)."""
    inputs.T[len(own.origin) : own.n_inputs] = np.concatenate([memory, own.log_odds(memory)])


def root_features(context: Context, root: Root) -> Floats:
    """(1, features) as far as the simulator can describe a state that no step has led to."""
    return start_features(context, root.state, [root.observation])


def some_features(context: Context, root: Root, features: Floats) -> Floats:
    """(features,) the root's `features`; or if it has none, those of a next state."""
    if features.size == 0:
        rows = context.codec.centre[None].copy()
        rows = rows if root.mask is None else context.codec.obey(root.mask[None], rows, context.redraws)
        features = context.advance(root.state, rows[None], np.ones(1, np.int64), np.zeros((1, 1))).features
    return np.asarray(features[0])


# (scales, steps left) how near the episode's end is, since that changes what is worth doing.
_NEARNESS = np.exp(-np.arange(8 * max(TUNING.end_scales)) / np.array(TUNING.end_scales)[:, None])
_NEARNESS[_NEARNESS < 1e-3] = 0
NEARNESS = _NEARNESS.T  # (steps left, scales). The last row holds for any more steps.
N_TIMES = len(_NEARNESS) + 1  # The inputs that tell the time.
# Of the types that `_describe` takes.
_EXAMPLES = (np.zeros((1, 1)), np.zeros(1, np.int64), np.zeros(1, np.int64)), np.zeros((1, 1), np.float32)


@addressable
def _describe(rules: Any, seen: tuple[Floats, Integers, Integers], inputs: Singles) -> None:
    """Fill `inputs` (inputs, walkers), but for any memory. The last rows tell the time.

    A feature that is missing, or not finite, counts as its value at the origin.
    """
    origin, nearness, n_roots = rules
    features, times, left = seen
    for row in range(len(origin)):
        for walker in range(len(times)):
            inputs[row, walker] = 0
        for walker in range(len(times) if row < len(features) else 0):
            offset = features[row, walker] - origin[row]
            inputs[row, walker] = offset if abs(offset) < LARGEST else 0.0
    for scale in range(len(nearness)):
        row = len(inputs) - N_TIMES + scale
        for walker in range(len(times)):
            inputs[row, walker] = nearness[scale, np.uint32(min(left[walker], nearness.shape[1] - 1))]
    for walker in range(len(times)):
        inputs[-1, walker] = times[walker] + n_roots
