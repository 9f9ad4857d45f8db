"""Certainty equivalence: sample every state and action alike, and solve the table that the samples give."""

import functools
from typing import Any

import numpy as np

from stepswarm.agents.baselines.planners.base import LONG_HORIZON, MAX_HORIZON, BaselineAgent, BaselinePlanner
from stepswarm.envs.simulators.families.tables import TableSimulator
from stepswarm.envs.tabular.solvers.solve import optimal_policies
from stepswarm.envs.tabular.table import Table
from stepswarm.planner import Decision, Root, Simulator
from stepswarm.planner.decision import sole_decision
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.toolkit import Context, Intention


class ModelBasedPlanner(BaselinePlanner):
    """Keeps each outcome that it has seen as a code, with its count and its total reward."""

    def __init__(self, context: Context, simulator: TableSimulator, horizon: int | None) -> None:
        self._simulator, self._version = simulator, 0
        super().__init__(context, horizon or MAX_HORIZON)

    def reset(self) -> None:
        super().reset()
        self._codes, self._turn = np.zeros(0, np.int64), 0
        self._counts: Any = np.zeros(0)
        self._totals: Any = np.zeros(0)

    def search(self, root: Root, horizon: int) -> Decision:
        state, masks = int(root.state[0]), self._simulator.masks
        if (version := (root.key or 0) - state) != self._version:  # The env's table has been edited.
            self._version = version
            self.reset()
        shape = self._simulator.n_states or 0, self.context.codec.n_choices
        allowed = np.ones(shape, np.bool_) if masks is None else masks.copy()
        self._sample(np.flatnonzero(allowed), *shape)
        allowed[state] &= True if root.mask is None else root.mask
        horizon = min(self._horizon or horizon, root.steps_left or MAX_HORIZON)
        policies = optimal_policies(self._estimate(*shape), allowed, horizon, self.context.settings.discount)
        stages = np.array(policies[: -LONG_HORIZON - 1 : -1])
        advise = functools.partial(_advise, stages, self._version)
        return sole_decision(
            self.context, root, Intention(stages[0, [state]] * 1.0, min(horizon, LONG_HORIZON), advise)
        )

    def _sample(self, pairs: Any, n_states: int, n_actions: int) -> None:
        """Spend the budget on `pairs`, each state * n_actions + action, in turn."""
        context, count = self.context, self.context.remaining
        pairs, self._turn = (
            pairs.take(self._turn + np.arange(count), mode="wrap"),
            (self._turn + count) % len(pairs),
        )
        states, actions = np.divmod(pairs, n_actions)
        lengths, noise = np.ones(count, np.int64), context.noise.random((1, count))
        outcome = context.advance(states, actions[None, :, None].astype(np.float64), lengths, noise)
        codes = np.append(self._codes, (pairs * n_states + outcome.states) * 2 + outcome.ended)
        self._codes, places = np.unique(codes, return_inverse=True)
        self._counts = np.bincount(places, np.append(self._counts, lengths))
        self._totals = np.bincount(places, np.append(self._totals, outcome.rewards))

    def _estimate(self, n_states: int, n_actions: int) -> Table:
        """A pair that has not been sampled stays where it is, for the lowest reward seen or else 0."""
        unseen = np.setdiff1d(np.arange(n_states * n_actions), self._codes // (2 * n_states))
        codes = np.append(self._codes, (unseen * n_states + unseen // n_actions) * 2)
        rewards = self._totals / self._counts
        order = codes.argsort()
        counts = np.append(self._counts, np.ones(len(unseen)))[order]
        rewards = np.append(rewards, np.full(len(unseen), rewards.min(initial=0)))[order]
        (pairs, reached), ends = np.divmod(codes[order] // 2, n_states), codes[order] % 2 == 1
        starts = np.append(0, np.bincount(pairs).cumsum())
        chances = counts / np.bincount(pairs, counts)[pairs]
        return Table(
            n_states, n_actions, starts, chances, reached, rewards, ends, None, np.zeros(n_states, np.bool_)
        )


class ModelBasedAgent(BaselineAgent):
    """Value iteration on a table that is estimated from the samples of the episode's decisions so far.

    It may start the simulator in any state, which the swarm may not. It needs one of our tabular envs, or
    Gymnasium's toy text. `horizon` is the episode's rest by default. `BaselineAgent` has the other arguments.
    """

    def _make_planner(self, simulator: Simulator, seed: int | None) -> ModelBasedPlanner:
        if not isinstance(simulator, TableSimulator):
            raise NotApplicableError(
                f"it needs an env whose states are numbered in a table, not the {simulator.name} simulator"
            )
        return ModelBasedPlanner(self._context(simulator, seed), simulator, self.horizon)


def _advise(stages: Integers, offset: int, times: Integers, keys: Any) -> tuple[Floats, Flags]:
    """The actions of `stages` (times, states), for states whose keys count from `offset`."""
    actions = stages[times.clip(0, len(stages) - 1), keys - offset, None]
    return actions.astype(np.float64), np.ones(len(times), np.bool_)
