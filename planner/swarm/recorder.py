"""Growing a `Tree` as a swarm moves."""

from typing import Any

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.simulation.simulator import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, States
from stepswarm.planner.swarm.history import NO_PARENT
from stepswarm.planner.swarm.records import Archive, scores_after
from stepswarm.planner.swarm.tree import ROOT, Tree


def add_steps(tree: Tree, settings: Settings, parents: Integers, rewards: Floats, **columns: Any) -> Integers:
    """Add a step from each of the nodes `parents`, and return the new nodes."""
    times = tree.times[parents]
    scores = scores_after(settings, tree.scores[parents], times, rewards[None].copy(), np.ones_like(times))
    return tree._add(parents=parents, rewards=rewards, scores=scores, times=times + 1, **columns)


class Recorder:
    """Takes a swarm's moves one step at a time, to see every state. The moves come out the same.

    Attributes:
        places: (walkers,) the node where each walker stands.
        archived: (walkers,) the last node of the path that is archived in each walker's place.
    """

    def __init__(self, context: Context, root: Root, archive: Archive) -> None:
        self._context = context
        self._archive = archive
        self.tree = Tree(context.simulator, root)
        n_walkers = len(archive.scores)
        self.places = np.full(n_walkers, ROOT)
        self.archived = np.full(n_walkers, ROOT)
        self._size_when_pruned = n_walkers

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        """As `Context.advance`."""
        rewards = np.zeros(noise.shape)
        steps = np.zeros_like(lengths)
        ended = np.zeros(len(states), dtype=np.bool_)
        features = np.zeros((0, 0))
        moving = lengths > 0
        for time in range(len(actions)):
            span = slice(time, time + 1)
            outcome = self._context.advance(states, actions[span], moving.astype(np.int64), noise[span])
            self._add(np.flatnonzero(moving), actions[time], outcome)
            states = outcome.states
            rewards[time] = outcome.rewards[0]
            # A simulator need not describe a walker that stood still.
            known = features.shape == outcome.features.shape
            features = np.where(moving[:, None], outcome.features, features) if known else outcome.features
            steps += outcome.steps
            ended |= outcome.ended
            moving = (steps < lengths) & ~ended
            if not moving.any():
                break
        return Outcome(states, rewards, steps, ended, features, outcome.keys, outcome.masks)

    def _add(self, walkers: Integers, actions: Floats, outcome: Outcome) -> None:
        self.places[walkers] = add_steps(
            self.tree,
            self._context.settings,
            self.places[walkers],
            outcome.rewards[0, walkers],
            actions=actions[walkers],
            states=outcome.states[walkers],
            ended=outcome.ended[walkers],
            _keys=0 if outcome.keys is None else outcome.keys[walkers],
        )

    def clone(self, sources: Integers, epoch: int) -> None:
        """As `Walkers.clone`, at the end of `epoch`."""
        tree = self.tree
        places = self.places
        np.copyto(self.archived, places, where=self._archive.epochs == epoch)
        cloned = (sources != np.arange(len(sources))) & (sources != NO_PARENT)
        tree.replaced[places[cloned]] = tree.copied[places[sources[cloned]]] = True
        self.places = np.where(sources == NO_PARENT, ROOT, places[sources])
        # Pruning reads the whole tree, so it waits until that has grown by half.
        if len(tree) > 1.5 * self._size_when_pruned:
            self.prune()

    def prune(self) -> None:
        """Drop the branches that lead neither to a walker nor to a archived path, unless all are wanted."""
        if self._context.settings.history == "pruned":
            numbers = self.tree._prune(np.concatenate([self.places, self.archived]))
            self.places = numbers[self.places]
            self.archived = numbers[self.archived]
            self._size_when_pruned = len(self.tree)
