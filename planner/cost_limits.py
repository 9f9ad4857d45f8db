"""Keeping an episode's expected costs, and its probability of any violation, within limits, with any planner.

The planner proposes on a simulator in which costs have prices. A backup judges each proposal on whole
episodes. Under noise, a learnt policy that has been calibrated to the limits plays by itself, since any
departure from it would need an allowance that it has not left.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stepswarm.planner.costs.backups import MOST_PATHS, PathBackup, PolicyBackup, Verdict, as_policy
from stepswarm.planner.costs.multipliers import Multipliers
from stepswarm.planner.decision import Decision, Outlook
from stepswarm.planner.forecast.episodes import Allowance, EpisodeSampler
from stepswarm.planner.forecast.plan import Limits
from stepswarm.planner.forecast.scenarios import Intention, Scenarios, roll_scenarios
from stepswarm.planner.limits.wrappers import VIOLATIONS, Priced
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.settings import Settings
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.standalone.shortlist import Shortlist
from stepswarm.planner.step_swarm import StepSwarm
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.penalties import shown
from stepswarm.planner.vote.voting import action_keys


@dataclass(frozen=True)
class LimitTuning:
    # The share of a budget that measures an intention's costs, to steer the multipliers.
    steering_share: float = 1 / 8
    # The share of a budget in which a backup judges.
    judging_share: float = 1 / 4
    # Rollouts that steer, or that only serve a decision's report. A risk is then known to about two points.
    rollouts: int = 512
    # If so many all end at their first step, an episode with no clock is taken to be over.
    ending_rollouts: int = 16
    # Steps of random play that find the size of an ordinary reward and cost.
    survey_steps: int = 16
    # Repeats of the first decision, in which the Lagrange multipliers settle.
    first_rounds: int = 32
    # The same on a simulator that is not compiled, where more would take minutes.
    slow_first_rounds: int = 8
    # A repeat on a smaller budget would not show how play responds to a multiplier.
    least_round_budget: int = 4096
    # Default budgets in which the first backup is found under noise, for each of those repeats.
    backup_budgets: int = 16
    # With fewer steps than this for it, a learnt policy could not be calibrated.
    least_calibration: int = 2**18


TUNING = LimitTuning()


class Planner(Protocol):
    """Chooses actions at roots, as `StepSwarm` does."""

    @property
    def spent(self) -> int: ...

    def decide(self, root: Root, *, spent: int = 0) -> Decision: ...

    def reset(self) -> None: ...


class CostLimiter:
    """A `Planner` around one that plans on `simulator`. Its roots are those of the innermost simulator.

    Attributes:
        has_seen_costs: Whether the simulator has reported any, even of 0.
    """

    _sampler: EpisodeSampler
    _multipliers: Multipliers
    _source: Root | None = None

    def __init__(
        self, planner: Planner, simulator: Priced, settings: Settings, limits: Limits, seed: int | None
    ) -> None:
        self._planner = planner
        self._simulator = simulator
        self._settings = settings
        self._limits = limits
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
        self._allowances = self._limits.amounts
        self._charge = np.zeros(len(self._allowances))
        self._is_first = True
        self._elapsed = 0
        self._length: int | None = None
        self._simulator.now = 0
        self._simulator.latest = 0
        self._path = PathBackup()
        self.note_change()

    def note_change(self) -> None:
        """Under noise, find another backup at the next decision, since the simulator has changed."""
        self._policy = PolicyBackup()
        self._is_calibrated = False

    def note_costs(self, costs: list[float]) -> None:
        """Told what the last real step cost, where the env says so."""
        if not (self._is_first or self._simulator.is_noisy):
            self._charge[:VIOLATIONS] = costs

    def decide(self, root: Root, *, spent: int = 0) -> Decision:
        if (root.elapsed or 0) < self._elapsed or root.steps_left == 0:
            self.reset()
        if root.steps_left == 0:
            return self._planner.decide(self._simulator.enter(root), spent=spent)
        self._spent = spent
        self._is_planning = False
        self._budget = decision_budget(self._settings, self._simulator)
        self._allowances = self._allowances - self._charge * np.isfinite(self._allowances)
        if self._is_first:
            self._start(root)
        elif self._is_calibrated:
            self._enter(root)
        if self._is_calibrated:
            decision = None
            verdict = self._policy.follow(self._sampler, self._judging_steps, TUNING.rollouts // 8)
        else:
            decision, scenarios, policies = self._propose(root)
            verdict = self._judge(decision, scenarios, policies)
        return self._close(decision, verdict)

    def _start(self, root: Root) -> None:
        """Find the multipliers' units. A policy with ample training under these limits needs no rounds."""
        n_rounds, share = self._rounds()
        # With few rounds, the multipliers must get there in longer steps.
        first_gain = np.sqrt(TUNING.first_rounds / max(2, n_rounds))
        self.survey(root, int(TUNING.steering_share * share), first_gain, not self._simulator.is_noisy)
        shortlist = self._shortlist
        if (
            self._simulator.is_noisy
            and shortlist is not None
            and 2 * shortlist.steps >= self._backup_steps / TUNING.backup_budgets > 0
        ):
            self._find_backup([], self._backup_steps)
        if not self._is_calibrated:
            self.note_change()

    def train(self, root: Root, train: Callable[[Root, int], int], budget: int) -> int:
        """One round of `train`, which returns its steps, and no decision. Returns the steps of all."""
        self._spent = 0
        self._is_planning = False
        steering = int(TUNING.steering_share * budget)
        if self._is_first:
            self.survey(root, steering)
            self._is_first = False
        self._multipliers.impose(self._allowances)
        entered = self._enter(root, keeps_state=True)
        self._spent += train(entered, budget - steering - self._spent)
        assert self._shortlist is not None
        if steering and (policies := self._shortlist.candidates()):
            scenarios = self._roll(entered, Intention.of_feedback(policies[0]), steering)
            self._multipliers.steer(scenarios, root.steps_left, self._allowances)
        return self._spent

    @property
    def whole_allowance(self) -> Allowance:
        """That of an episode. It needs a `survey`, which each first decision makes."""
        return self._allowance_of(self._limits.amounts)

    def _allowance_of(self, amounts: Floats) -> Allowance:
        """With no noise, it allows for the rounding in a sum."""
        if self._simulator.is_noisy:
            return Allowance(amounts, self._multipliers.typical)
        return Allowance(amounts + 1e-9 * self._limits.amounts, np.zeros(len(amounts)))

    @property
    def _allowance(self) -> Allowance:
        return self._allowance_of(self._allowances)

    @property
    def _shortlist(self) -> Shortlist | None:
        return self._planner.shortlist if isinstance(self._planner, StepSwarm) else None

    @property
    def _backup_steps(self) -> int:
        """Those for finding the first backup under noise, beyond the budget; or 0 if the user limits that."""
        is_default = self._settings.budget is None and not self._settings.time_limit
        return TUNING.backup_budgets * self._rounds()[0] * self._budget * (is_default and self._is_first)

    @property
    def _opening_steps(self) -> int:
        """Those that measure what the action itself costs."""
        return int(np.clip(self._budget // 64, 1, TUNING.rollouts))

    @property
    def _judging_steps(self) -> int:
        steps = max(1, int(TUNING.judging_share * (self._budget - self._settings.least_budget)))
        return steps if self._simulator.is_noisy else min(steps, MOST_PATHS * (self._length or steps))

    def _enter(self, root: Root, keeps_state: bool = False) -> Root:
        """`root` under the present multipliers. The sampler then starts from it."""
        simulator = self._simulator
        if keeps_state and root is self._source:
            entered = simulator.priced_anew(self._sampler.root, root.key)
        else:
            entered = simulator.enter(root).within(self._settings.horizon)
        self._source = root
        if hasattr(self, "_sampler"):
            self._spent += self._sampler.spent
        self._sampler = EpisodeSampler(
            simulator.frozen(), entered, self._settings, int(self._rng.integers(2**62))
        )
        self._sampler.length = min(self._sampler.depth, self._length or self._sampler.depth)
        return entered

    def survey(self, root: Root, steps: int, first_gain: float = 1, is_hard: bool = False) -> None:
        """Start the multipliers afresh, with their units from `steps` of random play."""
        scenarios = self._roll(self._enter(root), Intention(None, TUNING.survey_steps), steps)
        self._multipliers = Multipliers(
            self._simulator, self._limits.amounts, scenarios.rollouts, first_gain, is_hard
        )

    def _propose(self, root: Root) -> tuple[Decision, Scenarios, list[Intention]]:
        """The planner's decision and its rollouts; and its policies, of which the last is the latest."""
        n_rounds, share = self._rounds()
        steering = int(TUNING.steering_share * share)
        policies = []
        for number in range(n_rounds):
            self._multipliers.impose(self._allowance.amounts)
            entered = self._enter(root, keeps_state=number > 0)
            decision = self._plan(entered, share - steering)
            assert decision.outlook is not None
            intention = decision.outlook.intention
            scenarios = self._roll(entered, intention, steering)
            if self._simulator.is_noisy and (policy := as_policy(intention, self._simulator)) is not None:
                policies.append(policy)
            keeps_pace = self._multipliers.steer(scenarios, root.steps_left, self._allowances)
            if keeps_pace and not self._simulator.is_noisy:
                break
        return decision, scenarios, policies

    def _rounds(self) -> tuple[int, int]:
        """How often to decide, to find the multipliers; and the steps for each time."""
        settings = self._settings
        left = self._budget - self._spent - self._judging_steps - self._opening_steps
        if not self._is_first or settings.time_limit:
            return 1, left
        if settings.budget is None:
            return TUNING.first_rounds if self._simulator.is_quick else TUNING.slow_first_rounds, self._budget
        least = max(TUNING.least_round_budget, 2 * settings.least_budget)
        n_rounds = max(1, min(TUNING.first_rounds, left // least))
        return n_rounds, left // n_rounds

    def _plan(self, root: Root, steps: int) -> Decision:
        self._withheld = self._budget - min(self._budget, max(steps, self._settings.least_budget))
        self._is_planning = True
        decision = self._planner.decide(root, spent=self._withheld)
        self._spent = self._spent + decision.simulated_steps - self._withheld
        self._is_planning = False
        return decision

    def _roll(self, root: Root, intention: Intention, steps: int) -> Scenarios:
        """Rollouts of `intention`, on noise that the planner has not seen."""
        length = max(1, min(intention.length, self._sampler.length, steps))
        count = min(steps // length, TUNING.rollouts)
        free = self._simulator.frozen()
        scenarios = roll_scenarios(free, root, intention._replace(length=length), count, self._sampler.seed)
        self._sampler.seed += 1
        self._spent += scenarios.steps
        self._simulator.latest = free.latest
        self._sampler.simulator = free
        if scenarios.rollouts.ended.all():
            self._length = self._sampler.length = min(
                self._sampler.depth, 2 * len(scenarios.rollouts.rewards)
            )
        self.has_seen_costs |= scenarios.rollouts.costs is not None
        return scenarios

    def _judge(self, decision: Decision, scenarios: Scenarios, policies: list[Intention]) -> Verdict:
        sampler = self._sampler
        settings = self._settings
        allowance = self._allowance
        assert decision.outlook is not None
        proposal = decision.outlook.intention
        assert proposal.first is not None
        is_default = settings.budget is None and not settings.time_limit
        steps = self._judging_steps
        if not self._simulator.is_noisy:
            plan = scenarios.rollouts.actions[: scenarios.rollouts.steps[0], 0]
            return self._path.judge(sampler, plan, allowance, 2**62 if is_default else steps)
        backup = self._policy
        if backup.intention is None:
            steps -= 0 if self._backup_steps else steps // 2
            self._find_backup(policies, self._backup_steps or steps)
        if backup.intention is None:
            episodes = sampler.sample(policies[-1] if policies else proposal, steps, TUNING.rollouts)
            is_over = bool(policies) and (episodes.needs.mean(axis=0) > allowance.amounts).any()
            return Verdict(proposal, episodes, False if is_over or not policies else None)
        if self._is_calibrated:
            return backup.follow(sampler, steps)
        return backup.judge(sampler, proposal.first, policies[-1] if policies else None, allowance, steps)

    def _find_backup(self, policies: list[Intention], steps: int) -> None:
        """Among the last policies of the rounds, the constant actions, and learnt policies, calibrated."""
        shortlist = self._shortlist
        can_calibrate = shortlist is not None and steps >= TUNING.least_calibration and shortlist.candidates()
        share = steps // 8 if can_calibrate else steps
        self._policy.find(self._sampler, policies[-4:], self._allowance, share)
        if shortlist is not None and can_calibrate and not self._sampler.root.is_cut:
            feedback, episodes, _ = shortlist.choose(self._sampler, self._allowance, steps - share)
            # A planner is not told the real rewards, so it could not keep a memory of them.
            if feedback.memory is None or not feedback.memory.reads_rewards:
                self._is_calibrated = self._policy.offer(
                    Intention.of_feedback(feedback), episodes, self._allowance
                )

    def _close(self, decision: Decision | None, verdict: Verdict) -> Decision:
        """Charge the first step of `verdict`, and report it. `decision` is the planner's, if it made one."""
        sampler = self._sampler
        simulator = self._simulator
        root = sampler.root
        intention, episodes, within_limits = verdict
        count = self._opening_steps
        opening = roll_scenarios(
            sampler.simulator, root, intention._replace(length=1), count, sampler.seed
        ).rollouts
        first = simulator.allowed(root, opening.actions[0, :1])
        self._spent += sampler.spent + int(opening.steps.sum())
        sampler.spent = 0
        self._charge = opening.last.states["tally"].mean(axis=0)
        if self._policy.intention is not None:
            context = Context(sampler.simulator, self._settings, 0)
            self._policy.intention = self._policy.intention.played(context, root, first[0])
        if self._is_first and isinstance(self._planner, StepSwarm):
            self._planner.start = sampler.simulator, root
            self._planner.opening = Outlook(sampler.simulator, root, intention)
        self._length = sampler.length
        self._is_first = False
        self._elapsed = root.elapsed or 0
        simulator.now += 1
        is_ample = root.elapsed is None and len(opening.steps) >= TUNING.ending_rollouts
        if not (opening.lasts[0].any() or root.is_cut) and (is_ample or not simulator.random):
            self._elapsed = 2**62  # The episode ends here, whether or not it has a clock to say so.

        if decision is None or not np.allclose(simulator.codec.encode(decision.action), first[0], 1e-6, 1e-9):
            source = sources.NETWORK if self._is_calibrated else sources.BACKUP
            votes = {action_keys(first, simulator.codec)[0]: 1}
            outlook = Outlook(sampler.simulator, root, intention._replace(first=first[0]))
            action = simulator.codec.decode(first[0])
            decision = Decision(action, votes, 0, simulator.name, outlook=outlook, source=source, _charges={})
        assert decision.outlook is not None
        needs = episodes.needs.mean(axis=0)
        expected = shown(self._settings.sign * float(episodes.scores.mean()))
        # A backup is seldom what will be played to the end.
        is_played = self._is_calibrated or (decision.expected_return is not None and not simulator.is_noisy)
        return dataclasses.replace(
            decision,
            outlook=decision.outlook._replace(limits=self._limits.left(self._allowances)),
            simulated_steps=self._spent,
            expected_return=expected if is_played and episodes.is_whole else None,
            expected_cost=self._limits.by_name(needs[:VIOLATIONS]),
            risk=float(needs[VIOLATIONS]),
            within_limits=within_limits,
        )
