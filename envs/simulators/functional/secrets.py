"""What a JAX env's reset draws and does not show, and worlds in which that is drawn anew.

States are rows of words. A word is tried by giving it the value that it has in another reset.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from stepswarm.envs.inspection.conventions import SimulatorError
from stepswarm.envs.simulators.functional.pool import SIZES, padded
from stepswarm.envs.simulators.functional.program import Program
from stepswarm.envs.simulators.hidden.series import follows_a_rule
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats, Integers

MOST_RESETS, MOST_WORDS, RESETS_A_WORLD = 4096, 2**22, 8
SERIES_STEPS, FEWEST_RECORDS = 96, 16  # Enough for four days of hours; and distinct values among them.
TRIES, WATCHED, WATCHED_STEPS = 8, 16, 8


class Secrets:
    """The hidden words of one program's states, for some values of its parameters.

    Attributes:
        places: (secrets,) their columns.
        steps: How many it has simulated.
    """

    def __init__(self, program: Program, codec: ActionCodec, parameters: Any) -> None:
        self._program, self._codec, self._parameters = program, codec, parameters
        self._rng, self.steps = np.random.default_rng(0), 0
        count = int(np.clip(MOST_WORDS // len(program.layout.owners), SIZES[0], MOST_RESETS))
        self._resets = self._batched(program.starts, self._bits(count))
        self._drawn = np.flatnonzero((self._resets != self._resets[0]).any(axis=0))
        self.places = self._unmoved(self._unshown())
        self._values: Any = None  # (worlds, secrets)
        if program.largest_table >= FEWEST_RECORDS and not program.is_picture:
            self._refuse_series()

    @property
    def names(self) -> list[str]:
        layout = self._program.layout
        return [f"state{layout.names[each]}" for each in np.unique(layout.owners[self.places])]

    def _bits(self, count: int) -> Any:
        return self._rng.integers(2**32, size=(count, 2), dtype=np.uint32)

    def _batched(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """In batches of one size, so that each function compiles once."""
        size, count = SIZES[1], len(arrays[0])
        parts = [
            function(*(padded(each[first : first + size], size) for each in arrays), self._parameters)
            for first in range(0, count, size)
        ]
        return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)

    def _look(self, words: Any) -> Floats:
        """(states, numbers) what they show, all with the same noise."""
        seen = self._batched(self._program.looks, words, np.zeros((len(words), 2), np.uint32))
        rows = [each.reshape(len(words), -1) for each in jax.tree.leaves(seen)]
        return np.nan_to_num(np.concatenate(rows, axis=1, dtype=np.float64))

    def _move(self, words: Any, rows: Floats) -> Any:
        self.steps += len(words)
        return self._batched(self._program.moves, words, self._bits(len(words)), rows)

    def _matter(self, view: Callable[[Any], Floats], states: Any, places: Integers, values: Any) -> Flags:
        """(places,) whether the `view` of any of `states` changes with its `values` (states, places)."""
        found = np.zeros(len(places), np.bool_)
        for state, own, seen in zip(states, values, view(states), strict=True):
            open_ = np.flatnonzero(~found & (own != state[places]))
            for tried in np.array_split(open_, -(-len(open_) // SIZES[1])) if len(open_) else []:
                variants = np.tile(state, (len(tried), 1))
                variants[np.arange(len(tried)), places[tried]] = own[tried]
                found[tried] = (view(variants) != seen).any(axis=1)
        return found

    def _unshown(self) -> Integers:
        """The drawn words that the first observation neither depends on nor gives away."""
        resets, places = self._resets, self._drawn
        for first in range(TRIES if len(places) else 0):
            other = (resets[:, places] != resets[first, places]).argmax(axis=0) if first % 2 else -1 - first
            places = places[~self._matter(self._look, resets[[first]], places, resets[other, places][None])]
        if len(places) == 0:
            return places
        _, firsts, groups = np.unique(self._look(resets), axis=0, return_index=True, return_inverse=True)
        is_told = (resets[:, places] == resets[firsts[groups]][:, places]).all(axis=0)
        return np.asarray(places[~is_told] if 2 * len(firsts) <= len(resets) else places)

    def _unmoved(self, places: Integers) -> Integers:
        """Those of `places` that steps keep, or pass along their array. The rest are the moving state."""
        if len(places) == 0:
            return places
        words, owners, is_kept = (
            self._resets[:WATCHED],
            self._program.layout.owners,
            np.ones(len(places), np.bool_),
        )
        for rows in SpaceSampler(self._codec)(WATCHED * WATCHED_STEPS, 1, self._rng)[0].reshape(
            WATCHED_STEPS, WATCHED, -1
        ):
            moved, _, _, ended = self._move(words, rows)
            for before, after in zip(words[~ended], moved[~ended], strict=True):
                for owner in np.unique(owners[places]):
                    own = owners[places] == owner
                    is_kept[own] &= 2 * np.isin(after[places[own]], before[places[own]]).mean() > 1
            words = np.where(ended[:, None], words, moved)
        return np.asarray(places[is_kept])

    def _refuse_series(self) -> None:
        """A recorded series shows as a number that follows no rule, nor the actions, chance or secrets."""
        words, sampler, shown = self._resets[[0, 0]], SpaceSampler(self._codec), list[Floats]()
        words[1, self.places] = self._resets[1, self.places]
        for _ in range(SERIES_STEPS):
            words, _, _, ended = self._move(words, sampler(2, 1, self._rng)[0])
            if ended.any():
                break
            shown.append(self._look(words))
        for number, (line, other) in enumerate(np.transpose(shown) if shown else []):
            if np.array_equal(line, other) and len(set(line)) >= FEWEST_RECORDS and not follows_a_rule(line):
                raise SimulatorError(
                    f"number {number} of the observation follows a recorded series, whose future a "
                    'planner would know. Draw each entry from the key, or grant them with sees="state".'
                )

    def begin(self, present: Any) -> None:
        """Take the secrets of the resets that are most like `present` (words,) in all else."""
        others = np.setdiff1d(self._drawn, self.places)
        gaps = (self._resets[:, others] != present[others]).sum(axis=1)
        count = len(self._resets) // RESETS_A_WORLD
        # Exact matches follow the true conditional law, if there are enough.
        count = min(count, n_exact) if (n_exact := int((gaps == 0).sum())) >= SIZES[0] else count
        self._values = self._resets[np.argsort(gaps, kind="stable")[:count]][:, self.places]

    def follow(self, present: Any, last: Any, row: Floats | None) -> None:
        """Mend the worlds that would not have shown what the env has. `row` may have led from `last`."""
        if row is not None and not self._program.is_random:

            def outcome(words: Any) -> Floats:
                moved, *rest = self._move(words, np.tile(row, (len(words), 1)))
                return np.column_stack([self._look(moved), *rest])

            if np.allclose(outcome(last[None])[:, :-3], self._look(present[None]), 1e-5, 1e-7):
                self._mend(outcome, last)
        self._mend(self._look, present)

    def _mend(self, view: Callable[[Any], Floats], truth: Any) -> None:
        agree = (view(self.worlds(truth)) == view(truth[None])).all(axis=1)
        if agree.all():
            return
        values, wrong = self._values, np.flatnonzero(~agree)
        tried = values[wrong[:: 1 + len(wrong) // TRIES]]
        columns = self._matter(view, np.tile(truth, (len(tried), 1)), self.places, tried)
        right = values[agree] if agree.any() else truth[None, self.places]
        values[np.ix_(wrong, columns)] = self._rng.choice(right, len(wrong))[:, columns]

    def worlds(self, present: Any) -> Any:
        """(worlds, words)"""
        words = np.tile(present, (len(self._values), 1))
        words[:, self.places] = self._values
        return words
