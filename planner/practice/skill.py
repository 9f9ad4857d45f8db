"""A policy and a value of the observation, and the branchings that they steer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.learning.controller import Controller
from stepswarm.planner.learning.memory import LARGEST
from stepswarm.planner.learning.network import Network
from stepswarm.planner.learning.rollouts import root_features, some_features
from stepswarm.planner.sampling.coordinates import Coordinates
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Flags, Floats, Integers, Singles, States, Stored, part, under
from stepswarm.planner.support.checks import refuse_rewards
from stepswarm.planner.support.errors import UserValueError

LONGEST_HOLD = 16


@dataclass(frozen=True)
class GaitTuning:
    # Units in a hidden layer, for observations of tens of numbers.
    units: int = 96
    # The action repeat. In a shorter one, actions would differ too little in value.
    repeat_seconds: float = 0.035
    # The time over which rewards are discounted. It covers a few strides.
    value_seconds: float = 1.4
    # The same, where a step has no duration.
    value_steps: int = 50
    # Steps of training at which each schedule is half-way from its first value to its last.
    anneal_steps: int = 500_000
    # Steps after which training tapers off, since the gait then changes little.
    ample_steps: int = 2_000_000
    # Steps of training before a search may lean on the critic.
    ready_steps: int = 100_000
    # By then, walkers must also end less often than this in one horizon.
    ready_hazard: float = 0.8
    # The discount starts at this power of its last value. With a long horizon from the start, learning
    # converges to standing still.
    first_discount_power: float = 2.0
    # If the body falls under the zero action, that power is doubled for about so many steps.
    short_horizon_steps: int = 60_000
    # The last penalty for an ending, in typical values. It starts at 0, for the same reason.
    ending_penalty: float = 0.6
    # A body that lasts so many horizons under the zero action is taken not to fall.
    idle_horizons: int = 3
    # Of the time that it takes to fall, the share in which it has hardly moved.
    idle_share: float = 0.3
    # The noise on a discrete value, whose rivals lie 1 behind, so that they are tried often.
    choice_spread: float = 0.9


TUNING = GaitTuning()


class Places(NamedTuple):
    """Where walkers stand: their states, (walkers, inputs) what they see, the steps left, and any masks."""

    states: States
    inputs: Singles
    left: Integers
    masks: Flags | None

    def take(self, walkers: Integers) -> "Places":
        masks = None if self.masks is None else self.masks[walkers]
        return Places(self.states[walkers], self.inputs[walkers], self.left[walkers], masks)


class Children(NamedTuple):
    """Where a branching led. Children lie along the first axis, with those of one parent together.

    Attributes:
        rows: (children, width) the action that each held.
        rewards, steps: (steps, children) as the simulator gave them, and (children,).
        scores, ended: (children,) the sum of those rewards as a score, and whether the episode has ended.
        track: The states after each step.
    """

    places: Places
    rows: Floats
    rewards: Floats
    steps: Integers
    scores: Floats
    ended: Flags
    track: list[States]


@dataclass
class Skill:
    """Time goes in segments, through each of which one action is held.

    Attributes:
        hold, final_discount: The steps in a segment, and an old skill's `discount`.
        is_body, topples: Whether its task is a sustained motion; and if so, whether resting ends it.
        rate, hazard: Lately, a practising walker's mean score in a segment, and its chance to end in one.
        experience, n_spans: The simulated steps that it has learnt from, and the spans that those formed.
        poise: The steps for which it can rest from the start and still be upright, if it topples.
    """

    coordinates: Coordinates
    actor: Network
    critic: Network
    hold: int
    final_discount: float
    is_body: bool
    topples: bool = False
    rate: float = 0.0
    experience: int = 0
    n_spans: int = 0
    hazard: float = 0.0
    poise: int = 0

    @classmethod
    def new(cls, context: Context, root: Root) -> "Skill":
        n_inputs = len(some_features(context, root, root_features(context, root)))
        coordinates = Coordinates(context.codec, context.span)
        seconds = context.simulator.step_seconds
        hold = 1 if seconds is None else int(np.clip(round(TUNING.repeat_seconds / seconds), 1, LONGEST_HOLD))
        reach = TUNING.value_steps if seconds is None else max(2, TUNING.value_seconds / (hold * seconds))
        actor, critic = (Network(n_inputs, TUNING.units, n, context.rng) for n in (coordinates.size, 1))
        discount = min(1 - 1 / reach, context.settings.discount**hold)
        return cls(coordinates, actor, critic, hold, discount, timescale(context).is_sustained)

    def stored(self) -> Stored:
        facts = np.array(
            [self.hold, self.final_discount, self.rate, self.experience, self.n_spans, self.hazard]
        )
        networks = under("actor", self.actor.stored()) | under("critic", self.critic.stored())
        size = self.actor.scaling.shape[1]
        controller = Controller.of(self.actor, np.eye(size, size + 1), *self.coordinates.readout())
        own = networks | {
            "facts": facts,
            "span": self.coordinates.span,
            "topples": np.array([self.topples], float),
        }
        return under("skill", own) | under("controller", controller._asdict())

    @classmethod
    def restored(cls, stored: Stored, context: Context) -> "Skill":
        """From the part "skill" of what was stored."""
        coordinates = Coordinates(context.codec, context.codec.snap(stored["span"].reshape(2, -1)))
        hold, discount, rate, experience, n_spans, hazard = stored["facts"].tolist()
        if not (1 <= hold <= LONGEST_HOLD and 0 <= discount < 1 and min(experience, n_spans) >= 0):
            raise UserValueError("the skill's hold, discount or experience is out of range")
        size = stored["actor.scaling"].shape[-1]
        actor = Network.restored(part("actor", stored), size, coordinates.size)
        critic = Network.restored(part("critic", stored), size, 1)
        experience = min(experience, TUNING.ample_steps)  # The env may have changed.
        topples = bool(stored["topples"].any()) if "topples" in stored else hazard > 0
        return cls(
            coordinates, actor, critic, int(hold), discount, timescale(context).is_sustained, topples, rate,
            int(experience), int(n_spans), hazard,
        )  # fmt: skip

    def try_resting(self, context: Context, place: Places) -> None:
        """Find out whether it topples, with at most half of what is left of the budget."""
        longest = min(
            int(TUNING.idle_horizons / (1 - self.final_discount)), context.remaining // 2 // self.hold
        )
        for segment in range(longest * self.is_body):
            child = self.branch(context, place, 1, 0.0, self.rest[0])
            place = child.places
            self.topples = bool(child.ended[0])
            if self.topples or not place.left[0]:
                self.poise = int(TUNING.idle_share * segment * self.hold)
                return

    @property
    def rest(self) -> Floats:
        """(1, size) the point in the middle of the range of actions."""
        return np.zeros((1, self.coordinates.size))

    @property
    def stands(self) -> bool:
        """Whether it is a body that can rest for as long as it likes."""
        return self.is_body and not self.topples

    @property
    def maturity(self) -> float:
        """From 0 towards 1. A young skill is bold, or it would settle for standing still."""
        return 1 - 1 / (1 + (self.experience / TUNING.anneal_steps) ** 2)

    @property
    def is_ready(self) -> bool:
        """Whether its walkers outlast the critic's horizon, so that a search may lean on it."""
        is_safe = self.hazard < TUNING.ready_hazard * (1 - self.final_discount)
        return is_safe and self.experience >= TUNING.ready_steps

    @property
    def discount(self) -> float:
        """The factor by which a score shrinks for each segment."""
        # With no fall to escape, a short view would only make a somersault look like a stride.
        if self.stands:
            return self.final_discount
        # A body that topples first finds a leap by looking no further, and else a stand or a slow dive.
        haste = 1 + self.topples / (1 + (self.experience / TUNING.short_horizon_steps) ** 4)
        return float(self.final_discount ** (haste * self.aged(TUNING.first_discount_power, 1)))

    def aged(self, young: float, old: float) -> float:
        return young + self.maturity * (old - young)

    def inputs(self, features: Floats) -> Singles:
        """(walkers, inputs) for `features` (walkers, features). One that is missing or not finite is 0."""
        inputs = np.zeros((len(features), self.actor.scaling.shape[1]), np.float32)
        known = features[:, : inputs.shape[1]]
        inputs[:, : known.shape[1]] = np.where(abs(known) < LARGEST, known, 0)
        return inputs

    def worth(self, scores: Floats | Singles, ended: Flags, inputs: Singles) -> Floats:
        """(...) segments' `scores`, with the value of the `inputs` (..., inputs) that they led to."""
        values = self.critic(inputs.reshape(-1, inputs.shape[-1]).T)[0].reshape(scores.shape)
        # An ending forfeits the rest of a long episode, of which a discounted value holds only the start.
        loss = TUNING.ending_penalty * self.maturity * max(0.0, self.rate) / (1 - self.discount)
        return np.asarray(scores + self.discount * np.where(ended, -loss, values))

    def branch(
        self, context: Context, parents: Places, n_children: int, spread: float, given: Floats | None = None
    ) -> Children:
        """The first child of each parent takes the actor's action, and the others add noise.

        `given` (size,) is the point of the first parent's last child.
        """
        coordinates = self.coordinates
        count = len(parents.left) * n_children
        noise = context.rng.standard_normal((len(parents.left), n_children, coordinates.size))
        noise[:, 0] = 0
        noise[:, 2::2] = -noise[:, 1:-1:2]
        means = coordinates.clip(self.actor(parents.inputs.T).T.astype(np.float64))
        points = (
            means[:, None] + np.where(coordinates.is_choice, TUNING.choice_spread, spread) * noise
        ).reshape(1, count, -1)
        if given is not None:
            points[0, n_children - 1] = given
        start = parents.take(np.arange(count) // n_children)
        actions = coordinates.rows(points, start.masks)
        states = start.states
        track = list[States]()
        rewards = np.zeros((self.hold, count))
        steps = np.zeros(count, np.int64)
        ended = np.zeros(count, np.bool_)
        for step in range(self.hold):
            lengths = (~ended & (step < start.left)).astype(np.int64)
            outcome = context.advance(states, actions, lengths, np.full((1, count), context.noise.random()))
            states = outcome.states
            rewards[step] = outcome.rewards[0]
            steps = steps + outcome.steps
            ended = ended | outcome.ended
            track = [*track, states]
        if not np.isfinite(scores := context.settings.sign * rewards.sum(axis=0)).all():
            refuse_rewards(rewards)
        places = Places(states, self.inputs(outcome.features), start.left - steps, outcome.masks)
        return Children(places, actions[0], rewards, steps, scores, ended, track)
