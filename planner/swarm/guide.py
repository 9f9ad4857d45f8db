"""Guides: the part of a search that says what walkers try, and what cloning should favour."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.settings.sizing import longest_hold
from stepswarm.planner.simulation.simulator import Outcome
from stepswarm.planner.support.arrays import Floats, Integers
from stepswarm.planner.swarm.cloning import Group, new_cloning
from stepswarm.planner.swarm.proposals import Proposal, exploration
from stepswarm.planner.swarm.records import EPOCH
from stepswarm.planner.swarm.values import has_terminal_value, steady_return
from stepswarm.planner.swarm.walkers import Walkers


@dataclass(frozen=True)
class FMCTuning:
    # The longest action repeat of plain Fractal Monte Carlo, which has no horizon to derive one from.
    longest_repeat: int = 16


TUNING = FMCTuning()


class Guide(ABC):
    """Steers one search.

    Attributes:
        n_walkers, n_epochs: The size of the search.
        horizon: The time at which a walker ends, if its episode has not.
        discount: The factor by which a reward shrinks for each step.
        history_shape: The epochs and steps of history to make room for. With none, no paths can be read.
        sequences: (steps, walkers, width) if `draw` hands out the rows of this array in order.
        shares_noise: Whether all walkers get the same noise in a step: common random numbers.
        core: A `with_methods` record that stands in for this guide in a compiled epoch, if there is one.
        core_obeys: Whether `core` proposes only what masks allow.
        stride: The most steps that `core` proposes at once.
        proposals: Those that are to learn from each move.
    """

    history_shape = 0, 0
    sequences: Floats | None = None
    shares_noise = core_obeys = False
    core: Any = None
    stride = 1
    proposals: tuple[Proposal, ...] = ()

    def __init__(
        self, context: Context, groups: tuple[Group, ...], n_walkers: int, n_epochs: int, horizon: int
    ):
        self.context = context
        self.n_walkers = n_walkers
        self.n_epochs = n_epochs
        self.horizon = horizon
        settings = context.settings
        self.discount = settings.discount
        layout = _divide(groups, n_walkers, settings.score_exponent, settings.distance_exponent)
        self.cloning = new_cloning(*layout, settings, context.rng)

    @abstractmethod
    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        """Actions (steps, walkers, width) for this epoch, and how many of them each walker is to take."""

    def propose(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        """`draw`; or where there are masks, its first step, with forbidden actions drawn again."""
        actions, wanted = self.draw(walkers, epoch)
        if walkers.masks is not None:
            actions = self.context.codec.obey(walkers.masks, actions[0], self.context.redraws)[None]
        return actions, wanted

    def rate(self, walkers: Walkers, outcome: Outcome) -> tuple[Floats, Floats]:
        """The merits (walkers,) and features (features, walkers) on which the moved walkers are to clone.

        A walker that the search stops, while its episode goes on, first gets its terminal value.
        """
        if has_terminal_value(self.context):
            self._add_terminal_values(walkers, outcome)
        for proposal in self.proposals:
            proposal.learn(self.cloning, walkers.scores, walkers, outcome)
        return walkers.scores, walkers.features

    def _add_terminal_values(self, walkers: Walkers, outcome: Outcome) -> None:
        """The user's value function; or for a sustained motion, the walkers' mean score over again."""
        context = self.context
        records = walkers.records
        is_last = records.counts[EPOCH] == records.n_epochs or context.remaining == 0
        cut = (records.ended | is_last) & ~outcome.ended & (outcome.steps > 0)
        cut &= records.times != walkers.root.end
        if not cut.any():
            return
        if context.simulator.estimates:
            values = context.settings.sign * context.simulator.estimate(walkers.states[cut])
        else:
            rate = max(0.0, (records.scores[cut] / records.times[cut]).mean())
            values = steady_return(rate, records.times[cut], self.discount)
        records.scores[cut] += abs(records.weights[cut]) * values

    def restart(self, walkers: Walkers, sources: Integers) -> None:
        """Set `sources` (walkers,) to NO_PARENT for each walker that is to start again from the root."""
        return


@functools.lru_cache(maxsize=64)
def _divide(groups: tuple[Group, ...], n_walkers: int, *exponents: float) -> tuple[Integers, Floats]:
    """The edges and exponents of `Cloning`. The first group always has a walker, whatever its share."""
    table = np.array(groups, dtype=np.float64)
    shares = table[:, 0].cumsum() / table[:, 0].sum()
    edges = np.concatenate([[0], 1 + np.rint(shares * (n_walkers - 1))]).astype(np.int64)
    return edges, table[:, 1:] * exponents


class FMCGuide(Guide):
    """Fractal Monte Carlo as published: each epoch, a fresh action and hold time for every walker."""

    def __init__(self, context: Context, budget: int, steps_left: int | None) -> None:
        settings = context.settings
        horizon = steps_left or NO_LIMIT
        epochs = settings.step_epochs
        longest = min(TUNING.longest_repeat, longest_hold(context, horizon))
        # With both sizes given, only shorter holds can keep the search within its budget.
        affordable = budget // settings.least_budget if settings.n_walkers and epochs else longest
        self._longest = max(1, min(longest, affordable))
        mean_hold = max(1.0, self._longest / np.log1p(self._longest))
        usual_epochs = epochs or np.log2(budget + 1) + 5
        most = min(int(budget / (mean_hold * usual_epochs)), context.simulator.most_states)
        n_walkers = settings.n_walkers or max(1, most)
        super().__init__(context, ((1, 1, 1),), n_walkers, epochs or NO_LIMIT, horizon)
        self.history_shape = int(usual_epochs), int(usual_epochs) * self._longest
        self.proposals = (exploration(context),)
        self.proposals[0].members = slice(0, n_walkers)

    def draw(self, walkers: Walkers, epoch: int) -> tuple[Floats, Integers]:
        rows, holds = self.proposals[0].sampler(self.n_walkers, self._longest, self.context.rng)
        holds = np.minimum(holds, self.context.remaining // self.n_walkers or 1)
        return np.repeat(rows[None], holds.max(), axis=0), holds
