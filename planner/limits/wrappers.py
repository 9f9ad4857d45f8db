"""Simulators around another: one repairs every action, and one takes the price of costs off the rewards."""

import copy
import dataclasses
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from stepswarm.planner.limits.constraints import Constraints
from stepswarm.planner.limits.stepwise import Costed, advance_with_costs, stepwise
from stepswarm.planner.simulation.simulator import Outcome, Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States
from stepswarm.planner.support.errors import UserValueError

MIRRORED = (
    *("name", "random", "default_budget", "state_bytes", "holds_help", "step_seconds", "response_steps"),
    *("luck_matters", "learning_helps", "estimates", "suggests", "codec"),
)
SLOW_BUDGET = 8192  # Where each step calls the user's constraints.
VIOLATIONS = -1  # The column of a tally that follows those of the costs.
PRICING_NANOSECONDS = 300.0  # What pricing adds to a step.


class Wrapper(Simulator):
    """Passes all on to `inner`. A subclass writes `advance`."""

    def __init__(self, inner: Simulator) -> None:
        self.inner = inner
        self._mirror()

    @property
    def is_quick(self) -> bool:
        return self.inner.is_quick

    @property
    def parameters(self) -> Hashable:
        return self.inner.parameters

    def _mirror(self) -> None:
        vars(self).update({name: getattr(self.inner, name) for name in MIRRORED})

    def enter(self, root: Root) -> Root:
        """The innermost simulator's `root`, in this one's format."""
        root = self.inner.enter(root)
        self._mirror()
        return root

    def frozen(self) -> Self:
        twin = copy.copy(self)
        twin.inner = self.inner.frozen()
        return twin

    def unconstrained(self) -> Simulator:
        twin = copy.copy(self)
        twin.inner = self.inner.unconstrained()
        return twin

    def _inner_states(self, states: States) -> States:
        return states

    def observe(self, states: States) -> list[Any]:
        return self.inner.observe(self._inner_states(states))

    def observations(self, states: States) -> list[Any] | None:
        return self.inner.observations(self._inner_states(states))

    def latents(self, states: States, noise: Floats) -> Floats | None:
        return self.inner.latents(self._inner_states(states), noise)

    def allowed(self, root: Root, rows: Floats) -> Floats:
        return self.inner.allowed(root, rows)

    def estimate(self, states: States) -> Floats:
        return self.inner.estimate(self._inner_states(states))

    def suggest_allowed(self, states: States, masks: Flags | None, noise: float) -> Floats:
        return self.inner.suggest_allowed(self._inner_states(states), masks, noise)


class Constrained(Wrapper):
    """Takes the feasible action nearest to each one given. A state that has none is forbidden.

    Where actions can be masked, a state is `inner`'s with its mask, since a repair has to keep to that too.

    Args:
        sign: That of `Settings`.
    """

    def __init__(self, inner: Simulator, constraints: Constraints, sign: float) -> None:
        self._constraints = constraints
        self._sign = sign
        self._repairs = True
        self._has_masks = False
        super().__init__(inner)

    def _mirror(self) -> None:
        super()._mirror()
        self.default_budget = min(self.default_budget, 2**62 if self._constraints.is_quick else SLOW_BUDGET)

    @property
    def is_quick(self) -> bool:
        return self.inner.is_quick and self._constraints.is_quick

    def enter(self, root: Root) -> Root:
        self._constraints.forget()
        self._has_masks |= root.mask is not None
        if (
            self._repairs
            and root.steps_left != 0
            and (self._constraints.fixed is None or root.mask is not None)
        ):
            where = f" at the observation {root.observation}"
            self._constraints.at(root.observation).require_an_action(where, root.mask)
        root = super().enter(root)
        starts = root.starts and root.starts._replace(
            states=self._pack(root.starts.states, root.starts.masks)
        )
        return dataclasses.replace(root, state=self._pack(root.state, root.mask), starts=starts)

    def unconstrained(self) -> Simulator:
        twin = copy.copy(self)
        twin._repairs = False
        return twin

    def allowed(self, root: Root, rows: Floats) -> Floats:
        return self._constraints.repair_at(rows, root.observation, root.mask) if self._repairs else rows

    def _inner_states(self, states: States) -> States:
        return states["inner"] if self.codec.n_choices else states

    def _pack(self, inner: States, masks: Flags | None) -> States:
        if not self.codec.n_choices:
            return inner
        fields = [("inner", inner.dtype, inner.shape[1:]), ("mask", np.bool_, (self.codec.n_choices,))]
        states = np.empty(len(inner), fields)
        states["inner"] = inner
        states["mask"] = True if masks is None else masks
        return states

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        return self.advance_with_costs(states, actions, lengths, noise, are_wanted=False)[0]

    def advance_with_costs(
        self, states: States, actions: Floats, lengths: Integers, noise: Floats, are_wanted: bool = True
    ) -> Costed:
        """Constraints that are the same in every state let all the actions be repaired at once."""
        if self._repairs and (self._constraints.fixed is None or self._has_masks):
            outcome, costs = stepwise(self._step, states, actions, lengths, noise)
        else:
            if self._repairs:
                rows = actions.reshape(-1, self.codec.width)
                actions = self._constraints.repair(rows, [])[0].reshape(actions.shape)
            move = self._inner_states(states), actions, lengths, noise
            outcome, costs = (
                advance_with_costs(self.inner, *move) if are_wanted else (self.inner.advance(*move), None)
            )
            outcome = self._packed(outcome, states, actions)
        self.random = self.inner.random
        return outcome, costs

    def _step(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        taken = actions.copy()
        is_stuck = np.zeros(len(states), np.bool_)
        if len(moving := np.flatnonzero(lengths)):
            seen = [] if self._constraints.fixed else self.observations(states[moving]) or [None]
            masks = states["mask"][moving] if self._has_masks else None
            taken[0, moving], holds = self._constraints.repair(actions[0, moving], seen, masks)
            is_stuck[moving] = ~holds
        outcome = self.inner.advance(self._inner_states(states), taken, lengths * ~is_stuck, noise)
        outcome.rewards[0, is_stuck] = -self._sign * np.inf
        outcome = outcome._replace(steps=outcome.steps + is_stuck, ended=outcome.ended | is_stuck)
        return self._packed(outcome, states, taken)

    def _packed(self, outcome: Outcome, before: States, taken: Floats) -> Outcome:
        masks = outcome.masks
        if masks is not None:
            self._has_masks = True
            masks = np.where(outcome.steps[:, None] > 0, masks, before["mask"])
        return outcome._replace(states=self._pack(outcome.states, masks), actions=taken)


class Priced(Wrapper):
    """A state is `inner`'s, with the time, and a tally of each cost and the violations since the root.

    A violation is a step with any cost, or a bad ending. That is an ending which other walkers outlive, and
    whose score is no more than twice the `usual` one: so a crash or a fall, but not a goal or a last day.

    Attributes:
        multipliers: (limits,) the score that is lost for a unit in each column of the tally.
        allowances, penalties: (limits,) past the first, each unit loses the second too, and so does passing
            it at all.
        usual: The mean score of a step that ends nothing.
        now, latest: The root's time, and the latest at which a walker has gone on.
        is_free: Whether rewards are left as they are.
    """

    is_free = False

    def __init__(self, inner: Simulator, sign: float, n_costs: int) -> None:
        super().__init__(inner)
        self.sign = sign
        self.usual = 0.0
        self.now = 0
        self.latest = 0
        self.multipliers = np.zeros(n_costs + 1)
        self.allowances = np.full(n_costs + 1, np.inf)
        self.penalties = np.zeros(n_costs + 1)
        self._mixers = np.random.default_rng(0).integers(2**62, size=2 * n_costs + 2) * 2 + 1

    def _mirror(self) -> None:
        super()._mirror()
        self.step_nanoseconds = self.inner.step_nanoseconds + PRICING_NANOSECONDS

    @property
    def is_noisy(self) -> bool:
        return self.random and self.luck_matters

    def enter(self, root: Root) -> Root:
        root = super().enter(root)
        starts = root.starts and root.starts._replace(states=self._pack(root.starts.states, 0, 0.0))
        entered = dataclasses.replace(root, state=self._pack(root.state, self.now, 0.0), starts=starts)
        return self.priced_anew(entered, root.key)

    def priced_anew(self, root: Root, key: int | None) -> Root:
        """`root`, whose innermost key is `key`, once multipliers or allowances have changed."""
        return (
            root
            if key is None
            else dataclasses.replace(root, key=int(self._keys(np.full(1, key), root.state)[0]))
        )

    def frozen(self) -> Self:
        """It gives the env's own rewards."""
        twin = super().frozen()
        twin.is_free = True
        return twin

    def _inner_states(self, states: States) -> States:
        return states["inner"]

    def _pack(self, inner: States, times: Any, tallies: Any) -> States:
        fields = [
            ("inner", inner.dtype, inner.shape[1:]),
            ("time", np.int64),
            ("tally", np.float64, self.multipliers.shape),
        ]
        states = np.empty(len(inner), fields)
        states["inner"] = inner
        states["time"] = times
        states["tally"] = tallies
        return states

    @property
    def salt(self) -> int:
        """What the keys of a root differ by from `inner`'s. With no allowances, all keys do."""
        return int(self._salts(np.zeros((1, len(self.multipliers))))[0])

    def _keys(self, keys: Integers, states: States) -> Integers:
        return np.asarray(
            keys ^ (self._salts(states["tally"]) if np.isfinite(self.allowances).any() else self.salt)
        )

    def _salts(self, tallies: Floats) -> Integers:
        """Rewards differ under other multipliers, and with what is left of an allowance."""
        left = np.maximum(0, self.allowances - tallies).round(9)
        prices = np.broadcast_to(self.multipliers + self.penalties, left.shape)
        terms = np.column_stack([left, prices]).view(np.int64)
        return np.asarray((terms ^ terms >> 29) @ self._mixers)

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        inner = self.inner
        move = states["inner"], actions, lengths, noise
        if isinstance(inner, Constrained):
            outcome, costs = inner.advance_with_costs(*move)
        else:
            outcome, costs = advance_with_costs(inner, *move)
        self.random = inner.random
        added = self._tally_steps(states["time"], outcome, costs)
        # Summed in order, so that a path's tally does not depend on how its steps were batched.
        tallies = np.concatenate([states["tally"][None], added]).cumsum(axis=0)
        reached = self._pack(outcome.states, states["time"] + outcome.steps, tallies[-1])
        keys = None if outcome.keys is None else self._keys(outcome.keys, reached)
        if self.is_free:
            return outcome._replace(states=reached, keys=keys)
        losses = added @ self.multipliers
        if self.penalties.any():
            excess = np.maximum(0, tallies - self.allowances)
            has_passed = ((excess[:-1] == 0) & (excess[1:] > 0)).any(axis=2)
            losses += (excess[1:] - excess[:-1]) @ self.penalties + has_passed * self.penalties[VIOLATIONS]
        return outcome._replace(states=reached, rewards=outcome.rewards - self.sign * losses, keys=keys)

    def _tally_steps(self, starts: Integers, outcome: Outcome, costs: Floats | None) -> Floats:
        """(steps, walkers, limits) what each step adds to the tally, for walkers at the times `starts`."""
        scores = self.sign * outcome.rewards
        counts = np.arange(1, 1 + len(scores))[:, None]
        has_moved = counts <= outcome.steps
        added = np.zeros((*scores.shape, len(self.multipliers)))
        if costs is not None:
            np.copyto(added[..., :VIOLATIONS], costs, where=has_moved[..., None])
            if not (np.isfinite(added.sum()) and added.min(initial=0) >= 0):
                raise UserValueError("a cost in info must be one finite number that is not negative")
        times = starts + outcome.steps
        survived = times - outcome.ended
        self.latest = max(self.latest, int(survived.max(initial=0, where=survived > starts)))
        ends_early = outcome.ended & (times <= self.latest)
        is_bad = ends_early & (counts == outcome.steps) & (scores <= 2 * self.usual)
        added[..., VIOLATIONS] = is_bad | (added @ np.ones(added.shape[2]) > 0) | (scores == -np.inf)
        return added
