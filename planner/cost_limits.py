"""Keeping an episode's expected cost, and its probability of any violation, within limits, with any planner.

Each limit has a Lagrange multiplier, which rises while rollouts of the planner's intention need more than is
allowed. On a stochastic simulator the limit is on the mean over all episodes, so noise is not charged to it.
A decision is charged what it is expected to cost to the end. At the next root, what its remainder is then
expected to cost is given back. On a deterministic one, real costs are charged, and passing the limit is worse
than any other loss.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stepswarm.planner.decision import Decision
from stepswarm.planner.forecast.plan import Limits
from stepswarm.planner.forecast.scenarios import Intention, Scenarios, roll_scenarios
from stepswarm.planner.limits.wrappers import COST, VIOLATIONS, Priced
from stepswarm.planner.settings.context import NO_LIMIT
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.penalties import ordinary_size


@dataclass(frozen=True)
class MultiplierTuning:
    # The share of a budget that estimates costs, before planning and again after.
    evaluation_share: float = 1 / 8
    # Rollouts in such an estimate. A risk is then known to about two points.
    most_rollouts: int = 512
    # If so many all end at their first step, an episode with no clock is taken to be over.
    ending_rollouts: int = 16
    # Steps of random play that find the size of an ordinary reward and cost.
    calibration_steps: int = 16
    # Repeats of the first decision, in which the Lagrange multipliers settle.
    first_rounds: int = 32
    # The same on a simulator that is not compiled, where more would take minutes.
    slow_first_rounds: int = 8
    # A repeat on a smaller budget would not show how play responds to a multiplier.
    least_round_budget: int = 4096
    # The range of a multiplier's logarithm, in ordinary rewards for a cost. At the lower end it is 0.
    levels: tuple[float, float] = (-5.0, 8.0)
    # Levels in one unit of that logarithm. A table of states can be used again while the level stands.
    grid: int = 8
    # The first move of the logarithm, for a relative excess of 1.
    first_gain: float = 1.0
    # Rounds after which that move is halved, so that it converges.
    halving_rounds: int = 8
    # The least such move, so that it follows the episode.
    least_gain: float = 0.2
    # A further move that lasts for one decision, which damps the oscillation.
    proportional_gain: float = 0.5
    # The share of a limit that is kept in hand against the error of an estimate.
    margin: float = 0.03
    # The least unit of an excess, as a share of the limit, for when little allowance is left.
    least_scale: float = 0.25
    # With no noise, the penalty for passing a limit, in ordinary rewards. It outweighs any return.
    penalty: float = 1e5
    # A limit that is still passed, at a level this near the highest, cannot be met.
    infeasible_margin: float = 2.0


TUNING = MultiplierTuning()


class Planner(Protocol):
    """Chooses actions at roots, as `StepSwarm` does."""

    @property
    def spent(self) -> int: ...

    def decide(self, root: Root, *, spent: int = 0) -> Decision: ...

    def reset(self) -> None: ...


class Needs(NamedTuple):
    """(2,) the cost and the risk to the episode's end, the simulated part of each, and their errors."""

    whole: Floats
    simulated: Floats
    errors: Floats


class CostLimiter:
    """A `Planner` around one that plans on `simulator`. Its roots are those of the innermost simulator.

    Attributes:
        has_seen_costs: Whether the simulator has reported any, even of 0.
    """

    def __init__(
        self, planner: Planner, simulator: Priced, settings: Settings, limits: Limits, seed: int | None
    ) -> None:
        self._planner = planner
        self._simulator = simulator
        self._settings = settings
        self._limits = np.array([np.inf if each is None else each for each in (limits.cost, limits.risk)])
        self._limits[VIOLATIONS] = np.inf if limits.risk == 1 else self._limits[VIOLATIONS]
        self._given = limits
        self._rng = np.random.default_rng(seed).spawn(4)[3]
        self.has_seen_costs = False
        self._spent = 0
        self._is_planning = False
        self.reset()

    @property
    def spent(self) -> int:
        return self._spent + self._is_planning * (self._planner.spent - self._withheld)

    def reset(self) -> None:
        self._planner.reset()
        self._allowances = self._limits.copy()
        self._charge = np.zeros(2)
        self._levels = np.zeros(2)
        self._last: Intention | None = None
        self._elapsed = 0
        self._simulator.now = 0
        self._simulator.latest = 0
        self._reach = NO_LIMIT

    def note_cost(self, cost: float) -> None:
        """Told what the last real step cost, where the env says so."""
        if self._last is not None and not self._is_stochastic:
            self._charge[COST] = cost

    @property
    def _is_stochastic(self) -> bool:
        return self._simulator.random and self._simulator.luck_matters

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        if (root.elapsed or 0) < self._elapsed or root.steps_left == 0:
            self.reset()
        if root.steps_left == 0:
            return self._planner.decide(self._simulator.enter(root), spent=spent)
        self._spent = spent
        self._is_planning = False
        self._seed = int(self._rng.integers(2**62))
        simulator = self._simulator
        settings = self._settings
        self._left = root.steps_left
        key = root.key
        root = simulator.enter(root).within(settings.horizon)
        budget = decision_budget(settings, simulator)
        allowances = self._allowances - self._charge
        self._evaluation_steps = max(
            0, int(TUNING.evaluation_share * (budget - spent - settings.least_budget))
        )
        if self._last is None:
            self._calibrate(root)
        elif self._is_stochastic:
            allowances += self._needs(self._evaluate(root, self._last.remainder())).whole

        n_rounds, each = self._rounds(budget)
        if self._last is None:
            # With few rounds, the multipliers must get there in longer steps.
            self._first_gain_factor = np.sqrt(TUNING.first_rounds / max(2, n_rounds))
            self._n_turns = 0
        for rounds_left in range(n_rounds, 0, -1):
            self._set_terms(allowances)
            root = simulator.priced_anew(root, key)
            stop_at = self._spent + each if each else self._spent + (budget - self._spent) // rounds_left
            decision = self._plan(root, budget, stop_at - self._spent - self._evaluation_steps)
            outlook = decision.outlook
            assert outlook is not None
            # Multipliers that were tuned on one sample of noise must be judged on another.
            self._seed += n_rounds > 1
            scenarios = self._evaluate(root, outlook.intention, 4 if each and rounds_left == 1 else 1)
            needs = self._needs(scenarios)
            is_settled = self._steer(needs, allowances)
            if is_settled and not self._is_stochastic:
                break
        assert outlook is not None
        self._close(outlook.intention, scenarios, needs, allowances)
        cost = None if self._given.cost is None else max(0.0, float(allowances[COST]))
        outlook = outlook._replace(limits=self._given._replace(cost=cost))
        return self._report(dataclasses.replace(decision, outlook=outlook), scenarios, needs, allowances)

    def _rounds(self, budget: int) -> tuple[int, int]:
        """How often to decide, to find the multipliers; and the steps for each, or 0 for a share."""
        settings = self._settings
        if self._last is not None or settings.time_limit:
            return 1, 0
        if settings.budget is None:
            return TUNING.first_rounds if self._simulator.is_quick else TUNING.slow_first_rounds, budget
        least = max(TUNING.least_round_budget, 2 * settings.least_budget)
        n_rounds = max(1, min(TUNING.first_rounds, (budget - self._spent) // least))
        self._evaluation_steps //= n_rounds
        return n_rounds, 0

    def _plan(self, root: Root, budget: int, steps: int) -> Decision:
        self._withheld = budget - min(budget, max(steps, self._settings.least_budget))
        self._is_planning = True
        decision = self._planner.decide(root, spent=self._withheld)
        self._spent = self._spent + decision.simulated_steps - self._withheld
        self._is_planning = False
        return decision

    def _evaluate(self, root: Root, intention: Intention, size: int = 1) -> Scenarios:
        """Rollouts of `intention`, on noise that the planner has not seen."""
        steps = size * self._evaluation_steps
        length = max(1, min(intention.length, root.steps_left or intention.length, steps, self._reach))
        count = min(steps // length, size * TUNING.most_rollouts)
        free = self._simulator.frozen()
        scenarios = roll_scenarios(
            free, root, intention._replace(length=length), count, self._seed, tracks=False
        )
        self._spent = self._spent + scenarios.steps
        self._simulator.latest = free.latest
        # Where episodes end by themselves, shorter rollouts leave room for more of them.
        lasts = scenarios.rollouts.lasts
        self._reach = NO_LIMIT if lasts[-1].any() else len(lasts) + len(lasts) // 2 + 1
        self.has_seen_costs |= scenarios.rollouts.costs is not None
        return scenarios

    def _calibrate(self, root: Root) -> None:
        """Find the units of multipliers from random play: an ordinary reward for a cost or violation."""
        rollouts = self._evaluate(root, Intention(None, TUNING.calibration_steps)).rollouts
        lasting = self._settings.sign * rollouts.rewards[rollouts.lasts]
        size = ordinary_size(lasting) or ordinary_size(rollouts.rewards) or 1.0
        lasting = lasting[abs(lasting) <= size]
        self._simulator.usual = float(lasting.mean()) if len(lasting) else 0.0
        costs = np.zeros(0) if rollouts.costs is None else rollouts.costs[rollouts.costs > 0]
        self._units = size / np.array([np.median(costs) if len(costs) else 1.0, 1.0])
        self._bases = np.full(2, 0.0 if self._is_stochastic else TUNING.levels[0])
        self._levels = self._bases.copy()

    def _needs(self, scenarios: Scenarios) -> Needs:
        """Past the end of the rollouts, costs and violations are taken to go on at their mean rates."""
        samples = np.array([scenarios.costs, scenarios.violated])
        lasts = scenarios.rollouts.lasts
        simulated = samples.mean(axis=1)
        length = len(lasts)
        goes_on = scenarios.rollouts.moved[-1] if scenarios.root.is_cut else lasts[-1]
        repeats = goes_on.mean() * max(0, (self._left or 0) - length) / length
        whole = np.array([simulated[COST] * (1 + repeats), 1 - (1 - simulated[VIOLATIONS]) ** (1 + repeats)])
        return Needs(whole, simulated, samples.std(axis=1) / np.sqrt(samples.shape[1]))

    def _set_terms(self, allowances: Floats) -> None:
        simulator = self._simulator
        applies = np.isfinite(self._limits)
        # Multipliers lie on a grid, so that a graph of states can be used again.
        multipliers = self._units * np.exp(np.round(TUNING.grid * self._levels) / TUNING.grid)
        simulator.multipliers = np.where(applies & (self._levels > TUNING.levels[0]), multipliers, 0)
        if not self._is_stochastic:
            slack = np.array([1 + 1e-9, 0])
            simulator.allowances = np.where(applies, np.maximum(0, np.nan_to_num(allowances)) * slack, np.inf)
        simulator.penalties = TUNING.penalty * self._units * (not self._is_stochastic)

    def _steer(self, needs: Needs, allowances: Floats) -> bool:
        """Move the multipliers, by ever smaller steps. Returns whether the limits hold."""
        applies = np.isfinite(self._limits)
        limits = np.where(applies, self._limits, 1)
        allowed = np.where(applies, allowances, 1)
        if self._is_stochastic:
            wanted = needs.whole
            allowed = np.maximum(0, allowed - TUNING.margin * limits)
        else:
            # What was simulated is held by the penalties.
            wanted = np.where(needs.whole > needs.simulated, needs.whole, 0) * (np.arange(2) == COST)
        scales = np.maximum(np.maximum(wanted, allowed), TUNING.least_scale * limits)
        errors = np.clip((wanted - allowed) / np.where(scales > 0, scales, 1), -1, 1) * applies
        gain = TUNING.first_gain / (1 / self._first_gain_factor + self._n_turns / TUNING.halving_rounds)
        gain = max(gain, TUNING.least_gain)
        self._n_turns = self._n_turns + 1
        self._bases = np.clip(self._bases + gain * errors, *TUNING.levels)
        self._levels = np.clip(self._bases + TUNING.proportional_gain * errors, *TUNING.levels)
        return bool((errors <= 0).all())

    def _close(self, intention: Intention, scenarios: Scenarios, needs: Needs, allowances: Floats) -> None:
        rollouts = scenarios.rollouts
        root = scenarios.root
        first_cost = 0.0 if rollouts.costs is None else rollouts.costs[0].mean()
        self._allowances, self._charge = (
            allowances,
            needs.whole if self._is_stochastic else np.array([first_cost, 0]),
        )
        self._last = intention
        self._elapsed = root.elapsed or 0
        self._simulator.now = self._simulator.now + 1
        is_ample = root.elapsed is None and len(rollouts.steps) >= TUNING.ending_rollouts
        if not (rollouts.lasts[0].any() or root.is_cut) and (is_ample or not self._simulator.random):
            self._elapsed = 2**62  # The episode ends here, whether or not it has a clock to say so.

    def _report(self, decision: Decision, scenarios: Scenarios, needs: Needs, allowances: Floats) -> Decision:
        if self._is_stochastic:
            is_dear = self._levels >= TUNING.levels[1] - TUNING.infeasible_margin
            exceeds = is_dear & (needs.whole - 2 * needs.errors > allowances)
        else:
            exceeds = needs.simulated > allowances + 1e-9 * abs(self._limits)
        expected = (
            None
            if decision.expected_return is None
            else scenarios.expected_return(self._settings, self._left)
        )
        return dataclasses.replace(
            decision,
            simulated_steps=self._spent,
            expected_return=expected,
            expected_cost=float(needs.whole[COST]),
            risk=float(needs.whole[VIOLATIONS]),
            within_limits=not exceeds.any(),
        )
