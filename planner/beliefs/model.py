"""A table of sampled transitions between true states, each with the symbol of what it showed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.settings.context import Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers, States

UNKNOWN = -1
BATCH = 2**16  # Samples in one call of the simulator.


@dataclass(frozen=True)
class ModelTuning:
    # The most states. A value for each is kept in every one of a thousand plans.
    most_states: int = 2**14
    # Tries of each action in the pass that only counts the states.
    first_tries: int = 2
    # The fewest and the most tries in the table. With fewer, probabilities would be too rough.
    tries: tuple[int, int] = (16, 2048)
    # Samples in the table, where those bounds allow. More would mostly cost time.
    samples: int = 2**20
    # Tries for each symbol of a continuous reading. With fewer, chance alone would seem to tell states apart.
    tries_a_symbol: int = 16


TUNING = ModelTuning()


class Transitions(NamedTuple):
    """Sampled steps, sorted by origin. Those that ended the episode count only in `rewards`.

    Attributes:
        rewards: (origins, actions) mean scores.
        starts: (origins + 1,) where each origin's entries begin.
        origins, actions, reached, symbols, chances: (entries,)
    """

    rewards: Floats
    starts: Integers
    origins: Integers
    actions: Integers
    reached: Integers
    symbols: Integers
    chances: Floats


class Samples(NamedTuple):
    """Steps from some origins. All but the `rewards` (origins, actions) are of those that went on."""

    rewards: Floats
    pairs: Integers
    keys: Floats
    features: Floats


class Model:
    """What can be reached from a root by the actions of `menu` (actions, width).

    Attributes:
        table: The transitions, once it is built.
        n_symbols: Those of observations. The last stands for any that was never seen.
    """

    table: Transitions

    def __init__(self, context: Context, menu: Floats) -> None:
        self._context = context
        self.menu = menu

    def build(self, root: Root, depth: int) -> bool:
        """Tabulate the states within `depth` steps. Returns False if they are too many for the budget."""
        fewest, most = TUNING.tries
        if self._explore(root, depth, TUNING.first_tries, fewest) is None:
            return False
        wanted = min(TUNING.samples, self._context.remaining // 2) // (len(self._keys) * len(self.menu))
        n_tries = max(fewest, min(most, wanted))
        samples = self._explore(root, depth, n_tries, n_tries)
        if samples is None or samples.features.size == 0:
            return False
        self._choose_symbols(samples.features, n_tries // TUNING.tries_a_symbol)
        self.table = self._tabulate(samples, n_tries)
        return True

    def from_root(self, root: Root) -> Transitions | None:
        """With the root as the only origin; or None, if the table lacks most of the next states."""
        n_tries = max(1, min(TUNING.tries[1], self._context.remaining // (2 * len(self.menu))))
        samples = self._sample(root.state, n_tries)[0]
        n_unknown = np.count_nonzero(_places(self._keys, samples.keys) == UNKNOWN)
        return None if 2 * n_unknown > len(samples.keys) else self._tabulate(samples, n_tries)

    def symbols(self, features: Floats) -> Integers:
        """(walkers,) for `features` (walkers, features)."""
        return _places(self._symbol_keys, self._binned(features)) % self.n_symbols

    def _explore(self, root: Root, depth: int, n_tries: int, n_reserved: int) -> Samples | None:
        """Sample states breadth first, unless the budget cannot afford `n_reserved` tries of each."""
        context = self._context
        n_actions = len(self.menu)
        samples, states = self._sample(root.state, min(TUNING.tries[1], context.remaining // (4 * n_actions)))
        most_states = min(TUNING.most_states, context.remaining // (n_reserved * n_actions))
        size = max(1, BATCH // (n_tries * n_actions))
        self._keys = np.zeros(0)
        found = [_distinct(samples.keys, states)]
        parts: list[Samples] = []
        for _ in range(depth):
            keys, states = _distinct(*map(np.concatenate, zip(*found, strict=True)))
            is_new = ~np.isin(keys, self._keys)
            origins = states[is_new]
            n_known = len(self._keys)
            self._keys = np.append(self._keys, keys[is_new])
            if len(self._keys) > most_states or context.overdue:
                return None
            if len(origins) == 0:
                break
            found = []
            for first in range(0, len(origins), size):
                samples, states = self._sample(origins[first : first + size], n_tries)
                parts.append(samples._replace(pairs=samples.pairs + (n_known + first) * n_actions))
                found.append(_distinct(samples.keys, states))
        return Samples(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    def _sample(self, origins: States, n_tries: int) -> tuple[Samples, States]:
        """All pairs get the same evenly spread noise, so that alike states are sampled alike."""
        context = self._context
        n_pairs = len(origins) * len(self.menu)
        actions = np.tile(self.menu.repeat(n_tries, axis=0), (1, len(origins), 1))
        noise = np.tile((np.arange(n_tries) + 0.5) / n_tries, (1, n_pairs))
        starts = origins.repeat(len(self.menu) * n_tries, axis=0)
        outcome = context.advance(starts, actions, np.ones(len(starts), np.int64), noise)
        rewards = context.settings.sign * outcome.rewards.reshape(len(origins), -1, n_tries).mean(axis=2)
        live = np.flatnonzero(~outcome.ended)
        states = outcome.states[live]
        latents = context.simulator.latents(states, noise[0, live])
        keys = _keys(np.zeros((len(live), 0)) if latents is None else latents)
        return Samples(rewards, live // n_tries, keys, outcome.features[live]), states

    def _choose_symbols(self, features: Floats, n_levels: int) -> None:
        """A number with few values keeps them. Others share `n_levels` quantiles between them."""
        some = features[:: 1 + len(features) // BATCH]
        values = [np.unique(column) for column in some.T]
        is_real = [len(each) > max(n_levels, np.sqrt(len(some))) for each in values]
        count = max(2, int(n_levels ** (1 / max(1, sum(is_real)))))
        self._edges = [
            np.quantile(column, np.arange(1, count) / count) if real else (each[1:] + each[:-1]) / 2
            for column, each, real in zip(some.T, values, is_real, strict=True)
        ]
        self._symbol_keys = np.unique(self._binned(features))
        self.n_symbols = len(self._symbol_keys) + 1

    def _binned(self, features: Floats) -> Floats:
        return _keys(np.column_stack(list(map(np.searchsorted, self._edges, features.T))))

    def _tabulate(self, samples: Samples, n_tries: int) -> Transitions:
        """A state that the table lacks is left out, and the other samples stand in for it."""
        reached = _places(self._keys, samples.keys)
        is_known = reached != UNKNOWN
        shape = (samples.rewards.size, len(self._keys), self.n_symbols)
        codes = np.ravel_multi_index((samples.pairs, reached, self.symbols(samples.features)), shape, "clip")
        codes, counts = np.unique(codes[is_known], return_counts=True)
        pairs, reached, symbols = np.unravel_index(codes, shape)
        weights = np.bincount(samples.pairs)[pairs] / np.bincount(pairs, counts)[pairs]
        origins, actions = np.divmod(pairs, len(self.menu))
        starts = origins.searchsorted(np.arange(len(samples.rewards) + 1))
        return Transitions(
            samples.rewards, starts, origins, actions, reached, symbols, weights * counts / n_tries
        )


def _distinct(keys: Floats, states: States) -> tuple[Floats, States]:
    keys, firsts = np.unique(keys, return_index=True)
    return keys, states[firsts]


def _keys(rows: Floats) -> Floats:
    """(rows,) equal for equal `rows` (rows, numbers), and almost never for others."""
    keys = np.zeros(len(rows))
    for place, column in enumerate(rows.T):
        keys += column * np.exp(np.sin(1 + place))
    return keys


def _places(known: Floats, keys: Floats) -> Integers:
    """(keys,) where each is in `known`, or UNKNOWN."""
    order = known.argsort()
    places = order[known[order].searchsorted(keys).clip(max=len(known) - 1)]
    return np.where(known[places] == keys, places, UNKNOWN)
