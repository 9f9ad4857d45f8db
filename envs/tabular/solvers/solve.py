"""Optimal and soft-optimal play, as a yardstick. No planner may use it."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.tabular.solvers import endings
from stepswarm.envs.tabular.solvers.bellman import Dynamics, back_up, read_dynamics, relax, spread, sum_series
from stepswarm.envs.tabular.solvers.chains import ROUNDING, accurate_sum, follow, policy_values, solve_chain
from stepswarm.envs.tabular.solvers.endings import Endless
from stepswarm.envs.tabular.table import Table
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.errors import UserValueError

LONGEST_HORIZON = 10_000  # For agents and comparisons.
MAX_POLICY_BYTES = 2**30
DEFAULT_PRECISION = 1e-10  # Of the largest reward that is some state's best.
LEAST_PRECISION = 1e-6  # Of any one state's own rewards and values.
CLEAR_GAIN = 1e-12  # Of an action's value: more than rounding, so that policy iteration cannot cycle.
FEW_SWEEPS, MANY_SWEEPS = 16, 1024
RELAXATIONS = 8
MOST_BACKUPS, MOST_SETTLING = 100_000, 200


class Problem(NamedTuple):
    """What to maximise: the rewards, plus `entropy_weight` times the policy's entropy at each step."""

    dynamics: Dynamics
    discount: float
    entropy_weight: float = 0.0

    def policy(self, by_action: Floats, best: Integers) -> Any:
        """(states,) `best`; or with an entropy weight, (states, actions) probabilities."""
        if self.entropy_weight == 0:
            return best
        with np.errstate(over="ignore"):
            weights = np.exp((by_action - by_action.max(axis=1, keepdims=True)) / self.entropy_weight)
        return weights / weights.sum(axis=1, keepdims=True)

    def rounding(self, values: Floats) -> float:
        """The most that float64 can be off in one backup of `values`."""
        dynamics = self.dynamics
        n_actions = self.dynamics.rewards.shape[1]
        # An action matters only if it is near the best, and then its reward is within twice the values.
        size = max(-values.min(), values.max())
        size += min(dynamics.largest_reward, dynamics.cancelled + 2 * size) + self.entropy_weight * n_actions
        if not size < 1e300:
            raise UserValueError("the values overflow: scale the rewards down")
        return float((3 * dynamics.most_outcomes + 8) * ROUNDING * size)

    def steps_back(self, horizon: int) -> Iterator[tuple[Floats, Floats, Integers]]:
        """Values, action values and best actions with 1, 2, ... steps left. The last two are reused."""
        dynamics, discount, entropy_weight = self
        by_action, best = _blank(dynamics)
        values = np.zeros(len(best))
        settled = False
        for _ in range(horizon):
            if not settled:
                before = values
                values = back_up(dynamics, values, discount, entropy_weight, by_action, best)[0]
                settled = np.array_equal(before, values)
            yield values, by_action, best


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The best play in an MDP. With a horizon, these are for the first step.

    Attributes:
        values: (states,)
        action_values: (states, actions); -inf for an action that the state lacks.
        policy: (states,) action numbers; or if soft, (states, actions) probabilities.
        error_bound: No value is further from the truth, rounding included. The policy loses at most
            twice this.
    """

    values: Floats
    action_values: Floats
    policy: Any
    error_bound: float
    _problem: Problem
    _horizon: int | None

    @functools.cached_property
    def policy_by_step(self) -> Any:
        """(horizon, ...) the policy for step 0, 1, and so on. It is computed when first asked for."""
        if self._horizon is None:
            raise AttributeError("with no horizon, `policy` serves for every step")
        kind = (
            self.policy.dtype if self.policy.ndim == 2 else np.min_scalar_type(-self.action_values.shape[1])
        )
        if self._horizon * self.policy.size * kind.itemsize > MAX_POLICY_BYTES:
            raise UserValueError(f"the policy for every step would take over {MAX_POLICY_BYTES >> 30} GB")
        policies = np.empty((self._horizon, *self.policy.shape), dtype=kind)
        for steps_left, (_, by_action, best) in enumerate(self._problem.steps_back(self._horizon), start=1):
            policies[-steps_left] = self._problem.policy(by_action, best)
        return policies

    def __repr__(self) -> str:
        return f"<Solution for {len(self.values):,} states, with values within {self.error_bound:.2g}>"


def solve(problem: Problem, horizon: int | None, tolerance: float | None) -> Solution:
    if horizon is None:
        values, policy, bound = _solve_for_ever(problem, tolerance)
        by_action, best = _blank(problem.dynamics)
        back_up(problem.dynamics, values, problem.discount, 0.0, by_action, best)
    else:
        bound = 0.0
        for values, by_action, best in problem.steps_back(horizon):  # noqa: B007
            bound = problem.discount * bound + 2 * problem.rounding(values)
        policy = problem.policy(by_action, best)
    if tolerance is not None and bound > tolerance:
        raise UserValueError(
            f"float64 cannot vouch for a tolerance of {tolerance:g} here, only for {bound:.2g}"
        )
    return Solution(values, by_action, policy, bound, problem, horizon)


def _blank(dynamics: Dynamics) -> tuple[Floats, Integers]:
    return np.empty(dynamics.rewards.shape), np.zeros(len(dynamics.rewards), dtype=np.int64)


def _solve_for_ever(problem: Problem, tolerance: float | None) -> tuple[Floats, Any, float]:
    """Values, a policy and an error bound, with no horizon."""
    dynamics, discount, entropy_weight = problem
    if discount == 1:
        return _iterate_policies(problem, *_ending_policy(problem))
    values, policy, bound = _solve_discounted(problem, tolerance)
    # One bound for all states says little about the small values, if others are huge.
    least = abs(dynamics.rewards[dynamics.rewards != 0]).min(initial=np.inf)
    if tolerance is None and bound > LEAST_PRECISION * (least + entropy_weight + abs(values).min()):
        return _iterate_policies(problem, policy, np.zeros(len(values), dtype=np.bool_))
    return values, policy, bound


def _ending_policy(problem: Problem) -> tuple[Any, Flags]:
    """A policy that ends every episode, if the states (states,) that can idle for ever at no cost end too."""
    dynamics = problem.dynamics
    allowed = problem.dynamics.allowed
    if problem.entropy_weight:
        if (lasting := np.asarray(endings.lasting_actions(dynamics, allowed).any(axis=1))).any():
            raise Endless("an episode need not end, so its entropy may add up for ever", lasting)
        return allowed / allowed.sum(axis=1, keepdims=True), lasting
    idle = endings.lasting_actions(dynamics, allowed & (dynamics.rewards == 0))
    ways = endings.ways_to(dynamics.rows, endings.can_end(dynamics.rows) | idle.ravel(), allowed)
    if (ways == endings.NO_WAY).any():
        raise Endless("no episode can end, so its rewards add up for ever", ways == endings.NO_WAY)
    resting = np.asarray(idle.any(axis=1))
    return np.where(resting, idle.argmax(axis=1), ways % allowed.shape[1]), resting


def _iterate_policies(problem: Problem, policy: Any, resting: Flags) -> tuple[Floats, Any, float]:
    """Howard's policy iteration. A state in `resting` is worth 0, until it finds a better action.

    From a policy that ends, a strict improvement also ends, unless it has found a cycle that pays.
    """
    dynamics, discount, weight = problem
    by_action, best = _blank(dynamics)
    states = np.arange(len(resting))
    matrix = endings.as_matrix(dynamics.rows, len(states))
    before = None
    least = abs(dynamics.rewards[dynamics.rewards != 0]).min(initial=weight or np.inf)
    for _ in range(MOST_BACKUPS):
        chain = endings.stopped(follow(dynamics, policy), resting)
        if weight:
            bonus = -weight * np.log(np.where(policy > 0, policy, 1)) * ~dynamics.terminal[:, None]
            rewards = (policy * (dynamics.rewards + bonus)).sum(axis=1)
        else:
            rewards = dynamics.rewards[states, policy]
        if before is not None and discount == 1 and (endless := endings.never_ending(chain)).any():
            if (paying := endless & (rewards > 0)).any():
                raise Endless("a cycle of actions pays for ever, so the value is unbounded", paying)
            policy, resting = before  # Only rounding can have led here.
            break
        values = accurate_sum(chain, rewards, discount)
        updated = back_up(dynamics, values, discount, weight, by_action, best)[0]
        sizes = (
            abs(dynamics.rewards[states, best])
            + (matrix @ abs(values)).reshape(by_action.shape)[states, best]
        )
        better = updated - values > CLEAR_GAIN * (sizes + abs(values) + least)
        before = (policy, resting)
        if not better.any():
            break
        policy = problem.policy(by_action, best) if weight else np.where(better, best, policy)
        resting = resting & ~better
    chain = endings.stopped(follow(dynamics, policy), resting)
    n_steps = 1 / (1 - discount) if discount < 1 else solve_chain(chain, np.ones(len(states)), 1).max()
    return values, policy, float((abs(updated - values).max() + problem.rounding(values)) * n_steps)


def _solve_discounted(problem: Problem, tolerance: float | None) -> tuple[Floats, Any, float]:
    """Modified policy iteration. Between backups, the present policy is evaluated for as long as that pays.

    Only a backup can end it, by MacQueen's bound: if every value changed by c +- d, then the true ones
    lie (c +- d) discount / (1 - discount) further on.
    """
    dynamics, discount, entropy_weight = problem
    offers = functools.reduce(np.maximum, dynamics.offers.T)
    largest = abs(offers).max() or abs(dynamics.rewards[dynamics.rewards != 0]).min(initial=math.inf)
    scale = min(largest, 1000 * entropy_weight or math.inf)
    wanted = (DEFAULT_PRECISION * scale if tolerance is None else tolerance) * (1 - discount)
    by_action, best = _blank(dynamics)
    # From below, because news of a better way spreads at once, while false hopes have to fade.
    lowest = min(0.0, offers.min())
    values = np.full(len(best), lowest / (1 - discount))
    n_sweeps = FEW_SWEEPS
    n_settling = 0
    for count in range(1, MOST_BACKUPS):
        updated, n_changes = back_up(dynamics, values, discount, entropy_weight, by_action, best)
        changes = updated - values
        centre, size = spread(changes, dynamics.can_end)
        estimate = updated + centre * discount / (1 - discount)
        rounding = problem.rounding(updated)
        least_rounding = problem.rounding(estimate)
        rounding = max(rounding, least_rounding)
        enough = max(wanted - rounding, rounding)
        if discount * size <= enough:
            bound = (discount * size + rounding) / (1 - discount)
            # Far from any reward, values are below every tolerance, and yet they tell the way.
            settling = tolerance is None and n_changes and abs(estimate).min() < 1000 * bound
            n_settling = n_settling + 1
            values = estimate
            if settling and not entropy_weight and n_settling < MOST_SETTLING:
                relax(dynamics, values, discount, RELAXATIONS)
            # An offset that all values share costs digits. One more backup, without it, wins them back.
            elif rounding <= max(wanted / 2, 2 * least_rounding):
                return estimate, problem.policy(by_action, best), bound
            continue

        n_sweeps = FEW_SWEEPS if n_changes else 4 * n_sweeps
        chain = follow(dynamics, problem.policy(by_action, best))
        mixes = False
        # Exact evaluation is dear, but it makes this plain policy iteration, which no discount slows.
        if len(chain.shares) == len(best) or n_sweeps > MANY_SWEEPS or count > 16 + len(best) ** 0.5 / 2:
            step = solve_chain(chain, changes, discount)
        else:
            goal = max(enough / 2, size * (0.1 if n_changes > len(best) // 50 or entropy_weight else 0.01))
            step, mixes = sum_series(chain, changes - centre, discount, dynamics.can_end, n_sweeps, goal)
            step += centre * (1 if mixes else 1 - discount ** (n_sweeps + 1)) / (1 - discount)
        values = values + step
        if n_changes and not (mixes or entropy_weight):
            # Where states are far apart, a backup alone would carry news of a better way by only one step.
            relax(dynamics, values, discount, RELAXATIONS)
    raise UserValueError(
        f"no convergence in {MOST_BACKUPS:,} sweeps: lower the discount, or raise the tolerance"
    )


def expected_returns(table: Table, masks: Flags | None, horizon: int | None, *, optimal: bool) -> Floats:
    """(states,) the return of optimal play, or else of random play within `masks`. May raise `Endless`."""
    dynamics = read_dynamics(table, masks)
    if optimal:
        return solve(Problem(dynamics, 1.0), horizon, None).values
    uniform = dynamics.allowed / dynamics.allowed.sum(axis=1, keepdims=True)
    return policy_values(dynamics, uniform[None], 1.0, horizon)


def optimal_policies(table: Table, masks: Flags | None, horizon: int, discount: float) -> list[Any]:
    """The best action (states,) with 1, 2, ... steps left."""
    policies: list[Any] = []
    for _, _, best in Problem(read_dynamics(table, masks), discount).steps_back(horizon):
        # Most times share a policy, and so they can share its memory.
        same = policies and np.array_equal(best, policies[-1])
        policies.append(policies[-1] if same else best.astype(np.min_scalar_type(table.n_actions)))
    return policies


def decision_regrets(
    table: Table, states: Integers, actions: Integers, steps_left: Integers | None
) -> Floats:
    """(decisions,) how much less each action is worth than the best, over the steps that were left."""
    # With no masks: an action that is masked is never the best, but an agent may have taken it.
    problem = Problem(read_dynamics(table, None), 1.0)

    def gaps(by_action: Floats, now: Any) -> Floats:
        best = by_action[states[now]].max(axis=1)
        lost = best - by_action[states[now], actions[now]]
        return np.where(lost > 1e-12 * abs(best), lost, 0.0)

    if steps_left is None:
        return gaps(solve(problem, None, None).action_values, slice(None))
    order = np.argsort(steps_left)
    regrets = np.zeros(len(states))
    horizon = int(steps_left.max(initial=0))
    edges = np.searchsorted(steps_left[order], np.arange(1, horizon + 2))
    for (low, high), (_, by_action, _) in zip(
        itertools.pairwise(edges), problem.steps_back(horizon), strict=True
    ):
        regrets[order[low:high]] = gaps(by_action, order[low:high])
    return regrets
