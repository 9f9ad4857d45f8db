"""Two kinds of learnt policy, which fail in different places.

Each proposes the actions with which a walker's siblings branch. Its `gradient_targets` move its outputs along
what their returns show. That move is linear in the returns, so noise averages out and a rare disaster counts
in full.

- `Gaussian` follows the gradient of an ordered action. It is precise, but stalls on a plateau.
- `Categorical` weighs every value of a discrete action, or some levels of a continuous one. It is coarse,
  but crosses plateaus and jumps between distant optima.
"""

import copy
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from stepswarm.planner.learning.controller import Controller
from stepswarm.planner.learning.network import Network, predict
from stepswarm.planner.learning.readout import BARRED, ENTRY, Readout, read_out
from stepswarm.planner.rollouts.compiled import Acting, CompiledPolicy
from stepswarm.planner.rollouts.rollout import StateBatch
from stepswarm.planner.sampling.coordinates import Coordinates
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats, Singles
from stepswarm.planner.support.compiler import Call, address_of, call_as

MOST_OUTPUTS = 1024


@dataclass(frozen=True)
class ActorTuning:
    # Adam's first rate for the Gaussian actor.
    gaussian_rate: float = 0.005
    # The same for the categorical actor. It is higher, since logits have far to go.
    categorical_rate: float = 0.015
    # The first step along the gradient, in those standard deviations.
    gaussian_step: float = 3.0
    # Its power of age, since a longer window averages larger steps.
    step_growth: float = 0.5
    # The most of a Newton step that it may be, since the curvature is estimated roughly.
    newton_share: float = 0.2
    # The first step of mirror descent, for an advantage of one standard deviation.
    categorical_step: float = 1.5
    # Its power of age, for the same reason as `step_growth`.
    logit_step_growth: float = 0.2
    # The share that logits lose at each step, so that a losing action can come back.
    logit_decay: float = 0.02
    # The most that a logit trails the best. From further back, an action could never return.
    largest_lag: int = 10
    # The first lag of a level outside the sampling range.
    outside_lag: float = 5.0
    # A sibling's weight is this power of its probability, so that known losers count for less.
    likelihood_power: float = 0.3
    # Levels of each number, in an action of up to two numbers.
    levels: int = 17
    # The same in a wider action, which would otherwise have too many outputs.
    few_levels: int = 5
    # A discrete number with no more values than this has a level for each.
    most_listed: int = 64
    # The share of a logit's move that neighbouring levels get, since their values are alike.
    shared_move: float = 0.8
    # Those neighbours lie within the range over this.
    sharing_parts: int = 8


TUNING = ActorTuning()


class Actor(CompiledPolicy):
    """A `Policy` that reads a network's outputs.

    Attributes:
        n_options: The most siblings that can each take another action.
        rate: Adam's, at first, for `gradient_targets`.
        span: The sampling range of actions when it was made.
        members: (members, weights) if each `LANES` walkers in turn are to have their own weights.
    """

    n_options = NO_LIMIT
    rate: float
    network: Network
    readout: Readout
    members: Singles | None = None

    def __init__(self, context: Context) -> None:
        self._codec = context.codec
        self._rng = context.rng
        self._variance = 0.0
        self.span = context.span

    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        return self.actions(self.network(batch.inputs.T, self.members), batch, draws)

    def actions(self, outputs: Singles, batch: StateBatch, draws: Floats | None = None) -> Floats:
        """(walkers, width) for a network's `outputs` (outputs, walkers). With no `draws`, the likeliest."""
        count = outputs.shape[1]
        readout = self.readout.for_walkers(count)
        if draws is None:
            readout = readout._replace(is_greedy=True)
            draws = np.zeros(count)
        masks = np.zeros((count, 0), np.bool_) if batch.masks is None else batch.masks
        actions = np.empty((count, self._codec.width))
        shown = np.ascontiguousarray(outputs), np.ascontiguousarray(masks, bool), np.ascontiguousarray(draws)
        call_as(read_out, None, readout, shown, actions)
        return actions

    def mode(self, start: StateBatch) -> Floats:
        """(width,) the likeliest action, for a batch of one."""
        return np.asarray(self.actions(self.network(start.inputs.T), start)[0])

    def acting(self, n_walkers: int) -> Acting:
        forward = self.network.forward(n_walkers, self.members)
        readout = self.readout.for_walkers(n_walkers)
        outputs = np.empty((self.network.shape[2], n_walkers), np.float32)
        shown = outputs, np.zeros((1, 1), np.bool_), np.zeros(1)
        return Acting(
            Call(address_of(predict, forward, outputs, outputs), forward),
            Call(address_of(read_out, readout, shown, np.zeros((1, 1))), readout),
            outputs,
            bool((readout.table[:, ENTRY] >= 0).any()),
        )

    @abstractmethod
    def branch(self, parents: StateBatch, n_siblings: int, spread: float) -> tuple[Floats, Any]:
        """(siblings * parents, width) actions to try, and what `gradient_targets` needs to know of them."""

    @abstractmethod
    def gradient_targets(self, tried: Any, scores: Floats, age: float, forgetting: float) -> Floats:
        """(outputs, parents) better outputs, given the `scores` (siblings, parents) of a branching."""

    @abstractmethod
    def controller(self) -> Controller:
        """Its `mode`."""

    def frozen(self) -> Self:
        """A copy to act by, which further learning leaves as it is."""
        twin = copy.copy(self)
        twin.network = copy.deepcopy(self.network)
        return twin

    def _standardized(self, advantages: Floats, forgetting: float) -> Floats:
        self._variance += (forgetting if self._variance else 1) * ((advantages**2).mean() - self._variance)
        return np.asarray(advantages / (np.sqrt(self._variance) or 1.0))


class Gaussian(Actor):
    """Its outputs are the action, in `Coordinates`."""

    rate = TUNING.gaussian_rate

    def __init__(self, context: Context, n_inputs: int, n_units: int, *, as_quantities: bool) -> None:
        super().__init__(context)
        self.coordinates = Coordinates(context.codec, context.span, as_quantities=as_quantities)
        self.network = Network(n_inputs, n_units, self.coordinates.size, self._rng)
        self.readout = _readout_of(self.coordinates, context.codec)
        self._curvature = np.zeros(2)

    @staticmethod
    def suits(context: Context, is_masked: bool) -> bool:
        """A discrete action with many values is usually a quantity."""
        codec = context.codec
        return not is_masked and bool((codec.ordered | (codec.high - codec.low >= TUNING.levels)).any())

    def controller(self) -> Controller:
        return Controller.of(self.network, *self.coordinates.readout())

    def branch(self, parents: StateBatch, n_siblings: int, spread: float) -> tuple[Floats, Any]:
        """Siblings come in mirrored pairs. With an odd number, the first takes the actor's own action."""
        return self._branch_around(self.network(parents.inputs.T), parents, n_siblings, spread)

    def _branch_around(
        self, outputs: Singles, parents: StateBatch, n_siblings: int, spread: float
    ) -> tuple[Floats, Any]:
        coordinates = self.coordinates
        means = coordinates.clip(outputs.T.astype(np.float64))
        spreads = np.maximum(spread, coordinates.least_steps)
        noise = self._rng.standard_normal((n_siblings, *means.shape))
        n_own = n_siblings % 2
        noise[:n_own] = 0
        noise[n_own + 1 :: 2] = -noise[n_own::2]
        masks = None if parents.masks is None else np.tile(parents.masks, (n_siblings, 1))
        actions = coordinates.rows((means + spreads * noise).reshape(1, -1, coordinates.size), masks)[0]
        return actions, (means, spreads, noise)

    def gradient_targets(self, tried: Any, scores: Floats, age: float, forgetting: float) -> Floats:
        means, spreads, noise = tried
        advantages = self._standardized(scores - scores.mean(axis=0), forgetting)
        lengths = (noise**2).sum(axis=2)
        # How much longer perturbations lose gives the curvature, and so the size of a Newton step.
        lengths -= lengths.mean(axis=0)
        self._curvature *= 1 - forgetting
        self._curvature += -2 * (lengths * advantages).sum(), (lengths**2).sum()
        newton = self._curvature[1] / self._curvature[0] if self._curvature[0] > 0 else np.inf
        step = min(TUNING.gaussian_step * age**TUNING.step_growth, TUNING.newton_share * newton)
        return np.asarray((means + step * spreads * (noise * advantages[..., None]).mean(axis=0)).T)


class Categorical(Actor):
    """Its outputs are a logit for each level of each component, and they move by mirror descent."""

    rate = TUNING.categorical_rate

    def __init__(self, context: Context, n_inputs: int, n_units: int, is_masked: bool) -> None:
        super().__init__(context)
        codec = self._codec
        levels = _levels(context, is_masked)
        sizes = list(map(len, levels))
        self._levels = np.concatenate(levels)
        self.network = Network(n_inputs, n_units, len(self._levels), self._rng)
        self._edges = np.cumsum([0, *sizes])
        self.n_options = max(sizes)
        maskable = (
            [] if not is_masked else [np.arange(*self._edges[at : at + 2]) for at, _ in codec.mask_slices()]
        )
        self._maskable = np.concatenate([np.zeros(0, np.int64), *maskable])
        low, high = context.span.repeat(sizes, axis=1)
        self._prior = -TUNING.outside_lag * ((self._levels < low) | (self._levels > high))[:, None]
        # Neighbouring levels share a part of each move. Where they have no order, that only slows learning.
        self._sharing = block_diag(*map(_sharing, sizes))
        entries = np.full(len(self._levels), -1)
        entries[self._maskable] = np.arange(len(self._maskable))
        table = np.column_stack([self._prior, np.ones(len(entries)), self._levels, entries])
        places = np.column_stack([self._edges[:-1], self._edges[1:]])
        self.readout = Readout(places, table, codec.grid, np.zeros(0), False)

    @staticmethod
    def suits(context: Context, is_masked: bool) -> bool:
        codec = context.codec
        if codec.width > MOST_OUTPUTS or (is_masked and codec.n_choices > MOST_OUTPUTS):
            return False
        return sum(map(len, _levels(context, is_masked))) <= MOST_OUTPUTS

    def controller(self) -> Controller:
        outputs = np.column_stack([np.eye(len(self._levels)), self._prior])
        return Controller.of(self.network, outputs, self._edges, self._levels)

    def branch(self, parents: StateBatch, n_siblings: int, spread: float) -> tuple[Floats, Any]:
        rng = self._rng
        width = self._codec.width
        count = len(parents.times)
        logits = self.network(parents.inputs.T).astype(np.float64)
        # The largest of these are a draw without replacement.
        keys = logits + self._prior + rng.gumbel(size=logits.shape)
        if parents.masks is not None and len(self._maskable):
            keys[self._maskable] = np.where(parents.masks.T, keys[self._maskable], BARRED)
        groups = np.arange(count)
        picks = np.empty((n_siblings, count, width), np.int64)
        for column, part in enumerate(np.split(keys, self._edges[1:-1])):
            # Siblings differ in about two components, or no return could be credited to any.
            ranks = np.arange(n_siblings)[:, None] * (rng.random(count) < 2 / width)
            ranks = rng.permuted(ranks, axis=0) % np.maximum(1, (part > BARRED).sum(axis=0))
            picks[..., column] = self._edges[column] + np.argsort(-part, axis=0)[ranks, groups]
        return self._levels[picks].reshape(-1, width), (logits, picks)

    def gradient_targets(self, tried: Any, scores: Floats, age: float, forgetting: float) -> Floats:
        logits, picks = tried
        groups = np.arange(scores.shape[1])[:, None]
        # An action that is known to be bad counts for less, so that it cannot drown the close calls.
        joint = logits[picks, groups].sum(axis=2)
        weights = np.exp(TUNING.likelihood_power * (joint - joint.max(axis=0)))
        weights /= weights.sum(axis=0)
        advantages = self._standardized(weights * (scores - (weights * scores).sum(axis=0)), forgetting)
        places = (picks * len(groups) + groups).ravel()
        moves = np.bincount(places, advantages.repeat(picks.shape[2]), logits.size).reshape(logits.shape)
        # An action that fell further behind could not come back once the rest of the policy had improved.
        floors = np.maximum.reduceat(logits, self._edges[:-1]) - TUNING.largest_lag
        logits = np.maximum(logits, floors.repeat(np.diff(self._edges), axis=0))
        step = TUNING.categorical_step * age**TUNING.logit_step_growth
        return np.asarray(
            (1 - TUNING.logit_decay) * logits + step * np.einsum("ij,jg->ig", self._sharing, moves)
        )


def _readout_of(coordinates: Coordinates, codec: ActionCodec) -> Readout:
    """That of a network whose outputs are a point in `coordinates`."""
    matrix, edges, levels = coordinates.readout()
    # Each row of the matrix reads a single output.
    outputs = matrix[:, :-1].argmax(axis=1)
    is_choice = ~np.isnan(levels)
    entries = np.where(is_choice, is_choice.cumsum() - 1, -1)
    table = np.column_stack([matrix[:, -1], matrix[:, :-1].max(axis=1), levels, entries])
    places = np.column_stack([outputs[edges[:-1]], outputs[edges[:-1]] + np.diff(edges)])
    return Readout(places, table[outputs.argsort()], codec.grid, np.zeros(0), True)


def _levels(context: Context, is_masked: bool) -> list[Floats]:
    """For each component, all its values if they are few or may be masked, or else some of its range."""
    codec = context.codec
    low, high = context.span
    count = TUNING.levels if codec.width <= 2 else TUNING.few_levels
    rows = codec.snap(np.linspace(low, high, count))
    sizes = codec.high - codec.low + 1
    listed = np.where(
        codec.ordered, codec.whole & (sizes <= count), is_masked | (sizes <= TUNING.most_listed)
    )
    return [
        np.arange(codec.low[at], codec.high[at] + 1) if listed[at] else np.unique(rows[:, at])
        for at in range(codec.width)
    ]


def _sharing(size: int) -> Floats:
    distances = (np.arange(size)[:, None] - np.arange(size)) * TUNING.sharing_parts / size
    return np.asarray(
        (1 - TUNING.shared_move) * np.eye(size) + TUNING.shared_move * np.exp(-(distances**2) / 2)
    )
