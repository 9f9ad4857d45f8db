"""Sequential quadratic programming on a plan of continuous actions, by finite differences in the simulator.

Random variations stall in a narrow valley, and in a corner between limits, which is where a plant's best
plan usually lies. Here a walker branches off the plan for each of its numbers, which gives the gradients of
the score, the cost and the states. BFGS learns the Hessian, and keeps it from one decision to the next. Each
step is only a proposal: it is played at several lengths, and the true score decides.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepswarm.planner.limits.constraints import Constraints
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.plans.quadratic import solve_quadratic
from stepswarm.planner.plans.sliding_window import can_optimise
from stepswarm.planner.plans.state_limits import StateLimits
from stepswarm.planner.rollouts.replay import draw_plans
from stepswarm.planner.rollouts.rollout import score
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import timescale
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers

MOST_NUMBERS, FEWEST_STEPS = 192, 8  # Of the part of a plan that is optimised.
MOST_FEATURES = 256


@dataclass(frozen=True)
class NewtonTuning:
    # The finite difference, as a share of a number's range. It stays above single precision.
    difference: float = 3e-5
    # The line search, as multiples of the Newton step. All are tried in one batch.
    step_lengths: tuple[float, ...] = (1, 2, 4, 0.5, 0.2, 0.05, 0.01)
    # With a budget for fewer iterations, BFGS would learn nothing of the Hessian.
    fewest_iterations: int = 2
    # Failed iterations that end the descent. The next decision tries again.
    most_failures: int = 1
    # An iteration that gains a smaller share of the score has failed.
    least_gain: float = 1e-6
    # The first Hessian, as a share of the curvature along the gradient, which is among the highest.
    first_hessian: float = 0.1
    # A multiple of the move that would undo an excess cost if it were linear, since it seldom is.
    overcorrection: float = 1.2


TUNING = NewtonTuning()


def can_descend(context: Context, root: Root) -> bool:
    """With one number and no limits, the evolution strategy is as precise, and quicker."""
    codec = context.codec
    simulator = context.simulator
    is_smooth = can_optimise(context, root) and not (codec.whole.any() or simulator.random)
    is_wanted = (codec.width > 1 or isinstance(simulator, Priced)) and not timescale(context).is_continuing
    return is_smooth and is_wanted and FEWEST_STEPS * codec.width <= MOST_NUMBERS


class Runs(NamedTuple):
    """What some plans did.

    Attributes:
        scores, steps: (plans,)
        costs, features: (steps, plans, costs) and (steps, plans, features) after each step.
        observations: Before each step of the first plan, where constraints depend on them.
    """

    scores: Floats
    steps: Integers
    costs: Floats
    features: Floats
    observations: list[object]


class Gradients(NamedTuple):
    """By a plan's numbers: (numbers,), (costs, numbers) and (steps, features, numbers)."""

    score: Floats
    cost: Floats
    features: Floats


class QuasiNewton:
    """Improves the plans of one episode. It measures each number in units of its range."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._hessian = np.zeros((0, 0))
        self._limits: StateLimits | None = None
        self._state: object = None

    def improve(self, root: Root, plan: Floats, budget: int) -> Floats:
        """(steps, width) `plan`, or a better one that was found within `budget`."""
        context = self._context
        width = plan.shape[1]
        stop_at = self._context.spent + budget
        window = min(len(plan), MOST_NUMBERS // width)
        each = window * width * (len(plan) - (window - 1) // 2) + 2 * len(plan) * (
            1 + len(TUNING.step_lengths)
        )
        if budget < TUNING.fewest_iterations * each:
            return plan
        self._root = root
        self._units = np.where((ranges := np.ptp(context.span, axis=0)) > 0, ranges, 1)
        surveyed = draw_plans(context, len(plan), (self._limits is None) * window * width // 2 + 1)
        plans = np.hstack([plan[:, None], surveyed])
        runs = self._try(plans)
        plan = plans[:, 0]
        top = runs.scores[0]
        window = min(window, int(runs.steps[0]))
        self._shift(window * width, width * (root.state is not self._state))
        self._state = root.state
        n_failures = 0
        last: tuple[Floats, Gradients] | None = None
        while context.spent + each <= stop_at and n_failures < TUNING.most_failures and not context.overdue:
            gradients, here = self._measure(plan, window, runs.observations)
            if last is not None:
                # The Hessian is that of the Lagrangian, with least-squares multipliers on the costs.
                binds = (self._allowances > 0) & (self._allowances < 2 * here.costs[:, 0].sum(axis=0))
                multipliers = np.maximum(0, np.linalg.lstsq(gradients.cost[binds].T, gradients.score)[0])
                change = multipliers @ (last[1].cost - gradients.cost)[binds]
                self._learn(last[0], last[1].score - gradients.score - change)
            bounds = self._bounds()
            if (move := self._solve(plan[:window], gradients, here, runs.observations)) is None:
                break
            plans = plan[:, None].repeat(1 + len(TUNING.step_lengths), axis=1)
            plans[:window, 1:] += (
                np.array(TUNING.step_lengths)[:, None] * self._units * move.reshape(-1, 1, width)
            )
            runs = self._try(plans := context.codec.snap(plans))
            excess = np.maximum(0, runs.costs.sum(axis=0) - self._allowances) * (self._allowances > 0)
            if excess.any():
                # A curved limit is passed by any step along it, so each is bent back.
                back = (np.linalg.pinv(gradients.cost) @ excess[1:].T).reshape(window, width, -1)
                plans[:window, 1:] -= TUNING.overcorrection * self._units * back.swapaxes(1, 2)
                runs = self._try(plans := context.codec.snap(plans))
            best = int(runs.scores.argmax())
            last = ((plans[:window, best] - plan[:window]) / self._units).ravel(), gradients
            has_gained = runs.scores[best] - top > TUNING.least_gain * abs(top)
            n_failures = 0 if has_gained else n_failures + np.array_equal(bounds, self._bounds())
            plan = plans[:, best]
            top = runs.scores[best]
        return plan

    def _bounds(self) -> Floats:
        return np.zeros(0) if self._limits is None else self._limits.bounds()

    @property
    def _allowances(self) -> Floats:
        """(costs,) what a plan may have."""
        simulator = self._context.simulator
        if not isinstance(simulator, Priced):
            return np.full(1, np.inf)
        return np.where(simulator.allowances[VIOLATIONS] == 0, 0, simulator.allowances[:VIOLATIONS])

    def _try(self, plans: Floats) -> Runs:
        """Play `plans` (steps, plans, width), and learn from those that fare worse than the first."""
        runs = _play(self._context, self._root, plans, np.zeros(plans.shape[1], np.int64))
        times = np.arange(len(plans))[:, None]
        n_features = runs.features.shape[2]
        if self._limits is None or self._limits.n_features != n_features:
            self._limits = StateLimits(n_features)
        has_failed = (runs.steps < runs.steps[0]) & (runs.scores < runs.scores[0])
        is_last = (times == runs.steps - 1) & (runs.steps < len(plans))
        is_violation = (is_last & has_failed) | ((runs.costs > 0) & (self._allowances == 0)).any(axis=2)
        is_known = (times < runs.steps) & (is_violation | ~is_last)
        self._limits.note(runs.features[is_known], is_violation[is_known])
        return runs

    def _measure(self, plan: Floats, window: int, observations: list[object]) -> tuple[Gradients, Runs]:
        """By forward differences, each taken away from the nearest constraints."""
        context = self._context
        width = plan.shape[1]
        matrix, room = self._action_limits(plan[:window], observations)
        pushes = (room < 4 * TUNING.difference) @ matrix
        times, columns = np.divmod(np.arange(window * width), width)
        plans = plan[:, None].repeat(1 + len(times), axis=1)
        plans[times, 1 + np.arange(len(times)), columns] += (
            np.where(pushes > 0, -1, 1) * TUNING.difference * self._units[columns]
        )
        # A penalty has no gradient.
        plain = copy.copy(context)
        plain.simulator = context.simulator.frozen()
        runs = _play(plain, self._root, plans := context.codec.snap(plans), np.append(0, times))
        context.spent = plain.spent
        # A repair may have turned a difference, so those of each step are solved together.
        moves = (plans[times, 1 + np.arange(len(times))] - plans[times, 0]) / self._units
        inverses = np.linalg.pinv(moves.reshape(window, width, width), rtol=0.01)

        def gradients(values: Floats) -> Floats:
            changes = np.nan_to_num(values[..., 1:] - values[..., :1], posinf=0, neginf=0)
            changes = (changes * (runs.steps[1:] == runs.steps[0])).reshape(*values.shape[:-1], window, width)
            return np.asarray(
                np.einsum("tij,...tj->...ti", inverses, changes).reshape(*changes.shape[:-2], -1)
            )

        return Gradients(
            *map(gradients, (runs.scores, runs.costs.sum(axis=0).T, runs.features.swapaxes(1, 2)))
        ), runs

    def _action_limits(self, rows: Floats, observations: list[object]) -> tuple[Floats, Floats]:
        """`matrix @ move <= room` keeps `rows` (steps, width) within their bounds and constraints."""
        from scipy.linalg import block_diag

        codec = self._context.codec
        blocks = []
        rooms = []
        for step, row in enumerate(rows):
            matrix = np.eye(codec.width)
            lower = codec.low
            upper = codec.high
            if isinstance(codec.constraints, Constraints):
                more = codec.constraints.at(observations[min(step, len(observations) - 1)]).linearised(row)
                matrix, lower, upper = map(np.concatenate, zip((matrix, lower, upper), more, strict=True))
            sizes = np.linalg.norm(matrix * self._units, axis=1) + 1e-300
            blocks.append(np.vstack([matrix, -matrix]) * self._units / np.tile(sizes, 2)[:, None])
            rooms.append(np.append(upper - matrix @ row, matrix @ row - lower) / np.tile(sizes, 2))
        return block_diag(*blocks), np.maximum(0, np.concatenate(rooms))

    def _solve(
        self, rows: Floats, gradients: Gradients, here: Runs, observations: list[object]
    ) -> Floats | None:
        """(numbers,) the best move of `rows` by the quadratic model, within the linearised limits."""
        if not (size := np.linalg.norm(gradients.score)) > 0:
            return None
        matrix, room = self._action_limits(rows, observations)
        lived = slice(here.steps[0])
        bounds = self._bounds()
        sides = np.flatnonzero(np.isfinite(bounds))
        signs, columns = np.divmod(sides, len(bounds) // 2 or 1)
        lines = ((1 - 2 * signs)[:, None] * gradients.features[lived, columns]).reshape(-1, rows.size)
        gaps = (bounds[sides] - (1 - 2 * signs) * here.features[lived, 0, columns]).ravel()
        is_limited = (self._allowances > 0) & (self._allowances < np.inf)
        lines = np.vstack([lines, gradients.cost[is_limited]])
        gaps = np.append(gaps, ((1 - 1e-4) * self._allowances - here.costs[:, 0].sum(axis=0))[is_limited])
        sizes = np.linalg.norm(lines, axis=1)
        lines = lines[sizes > 0] / sizes[sizes > 0, None]
        gaps = gaps[sizes > 0] / sizes[sizes > 0]
        hessian = self._hessian if self._hessian.any() else size * np.eye(rows.size)
        # Limits that cannot all be met are at least not passed any further.
        for wanted in (gaps, np.maximum(0, gaps)):
            move = solve_quadratic(
                hessian, gradients.score, np.vstack([matrix, lines]), np.append(room, wanted)
            )
            if move is not None:
                return move
        return None

    def _learn(self, move: Floats, change: Floats) -> None:
        """The BFGS update, with Powell's damping, for a `change` in the gradients of the loss."""
        if not self._hessian.any() and move @ change > 0:
            self._hessian = np.eye(len(move)) * TUNING.first_hessian * (move @ change) / (move @ move)
        if (expected := move @ (image := self._hessian @ move)) > 0 and abs(move).max() > TUNING.difference:
            if move @ change < 0.2 * expected:
                change = image + (change - image) * 0.8 * expected / (expected - move @ change)
            self._hessian += np.outer(change, change) / (move @ change) - np.outer(image, image) / expected

    def _shift(self, size: int, n_played: int) -> None:
        kept = self._hessian[n_played:, n_played:][:size, :size]
        self._hessian = np.eye(size) * (np.diag(kept).min() if len(kept) else 0)
        self._hessian[: len(kept), : len(kept)] = kept


def _play(context: Context, root: Root, plans: Floats, starts: Integers) -> Runs:
    """Each of `plans` (steps, plans, width) is repaired, and leaves the first at its one of `starts`."""
    length, count, _ = plans.shape
    constraints = context.codec.constraints
    states = root.state.repeat(count, axis=0)
    steps = np.zeros(count, np.int64)
    alive = np.ones(count, np.bool_)
    simulator = context.simulator
    rewards = np.zeros((length, count))
    costs = np.zeros((length, count, len(simulator.allowances) - 1 if isinstance(simulator, Priced) else 1))
    features = None
    seen = [root.observation]
    for time in range(length):
        moving = alive & (starts <= time)
        is_own = starts <= time
        outcome = context.advance(
            states, plans[time : time + 1], moving.astype(np.int64), np.zeros((1, count))
        )
        sources = np.where(is_own, np.arange(count), 0)
        states = outcome.states[sources]
        alive = (moving & ~outcome.ended)[sources]
        found = np.nan_to_num(outcome.features[sources, :MOST_FEATURES])
        features = np.zeros((length, *found.shape)) if features is None else features
        features[time, :, : found.shape[1]] = found[:, : features.shape[2]]
        rewards[time], steps = outcome.rewards[0, sources], steps + moving[sources]
        if outcome.costs is not None:
            costs[time] = np.where(moving[:, None], outcome.costs.reshape(count, -1), 0)[sources]
        if isinstance(constraints, Constraints) and constraints.fixed is None and alive[0]:
            seen += context.simulator.observations(states[:1]) or []
        if not alive.any():
            break
    if context.simulator.estimates and length != root.end and alive.any():
        rewards[-1, alive] += context.settings.discount * context.simulator.estimate(states[alive])
    assert features is not None
    return Runs(score(context, rewards, steps), steps, costs, features, seen)
