"""Proposals: where a group of walkers gets its actions. Only simulated rewards decide between them."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.sampling.samplers import AdaptiveSampler, Learner
from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Outcome
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.cloning import FITNESS, Cloning, Group, rate_fitness
from stepswarm.planner.swarm.walkers import Walkers


@dataclass(frozen=True)
class ProposalTuning:
    # A group is (share of walkers, score exponent, distance exponent). One group ignores the score, which
    # keeps walkers near the start where effort costs and the goal is far.
    explorers: tuple[Group, ...] = ((1, 0, 1), (1, 1, 1))
    # Walkers that follow the user's policy do not clone, so that its rollouts are judged whole.
    policy_followers: Group = (1, 0, 0)


TUNING = ProposalTuning()


class Proposal:
    """By itself, the sampler's draws as they are. A subclass changes them for its own walkers.

    Attributes:
        groups: The cloning groups that take this proposal.
        members: Their walkers. The guide sets it.
        is_open_loop: Whether `prepare` is all that it does, so that the search can be compiled.
    """

    groups: tuple[Group, ...] = TUNING.explorers
    members = slice(0)
    is_open_loop = True

    def __init__(self, context: Context) -> None:
        self.context = context
        self.sampler = context.sampler

    def prepare(self, sequences: Floats) -> None:
        """Before the search, change the members' part of `sequences` (steps, walkers, width)."""

    def revise(self, actions: Floats, walkers: Walkers, time: int) -> None:
        """Change the members' part of `actions` (steps, walkers, width), which start at step `time`."""

    def learn(self, cloning: Cloning, scores: Floats, walkers: Walkers, outcome: Outcome) -> None:
        """Take note of the `scores` (walkers,) after a move."""


class Adaptive(Proposal):
    """In each epoch, each member holds a fresh draw of an adaptive sampler, which learns from the result."""

    is_open_loop = False

    def __init__(self, context: Context, learner: Learner) -> None:
        self.context = context
        self.sampler = learner
        self._learner = learner

    def revise(self, actions: Floats, walkers: Walkers, time: int) -> None:
        actions[:, self.members] = self.sampler(len(walkers.scores[self.members]), 1, self.context.rng)[0]

    def learn(self, cloning: Cloning, scores: Floats, walkers: Walkers, outcome: Outcome) -> None:
        members = np.arange(len(scores), dtype=np.uint32)[self.members]
        moved = outcome.steps[members] > 0
        living = moved & ~outcome.ended[members]
        virtual_rewards = np.where(living, 0.0, -np.inf)
        if living.sum() > 1:
            group = int(np.searchsorted(cloning.edges, members[-1], side="right")) - 1
            rate_fitness(cloning, group, scores, walkers.features, members[living])
            virtual_rewards[living] = cloning.numbers[FITNESS, : living.sum()]
        self._learner.learn(np.where(moved, scores[members], -np.inf), virtual_rewards)


class Policy(Proposal):
    """Members take the simulator's `suggest`, each after a random start of its own length."""

    groups, is_open_loop = (TUNING.policy_followers,), False

    def prepare(self, sequences: Floats) -> None:
        count = sequences[:, self.members].shape[1]
        self._starts = (len(sequences) ** self.context.rng.random(count) ** 2).astype(np.int64)
        self._starts[:1] = 0

    def revise(self, actions: Floats, walkers: Walkers, time: int) -> None:
        context = self.context
        due = self.members.start + np.flatnonzero(self._starts <= time)
        if len(due):
            masks = None if walkers.masks is None else walkers.masks[due]
            actions[0, due] = context.simulator.suggest_allowed(
                walkers.states[due], masks, context.noise.random()
            )


def exploration(context: Context) -> Proposal:
    """The proposal that the setting `sampler` asks for."""
    sampler = context.settings.sampler
    codec = context.codec
    if isinstance(sampler, AdaptiveSampler):
        return Adaptive(context, sampler.start(codec, codec.centre))
    return Proposal(context)
