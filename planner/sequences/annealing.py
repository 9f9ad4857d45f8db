"""Population annealing on whole sequences.

Each chain holds a sequence, and its walkers each try one edit of it. The chain moves to one of them, or
stays, by a softmax of their scores at the temperature. Now and then the worst chain clones the best.

The temperature is steered so that the share of worse edits that Metropolis's rule would accept falls on a
fixed schedule. So no scale of the rewards has to be known.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.plans.edits import N_KINDS, edit, suited_kinds
from stepswarm.planner.rollouts.replay import draw_plans
from stepswarm.planner.sequences.repair import Played, play_repaired
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Integers

MOST_NUMBERS = 2**19  # In the plans of one generation, which then stay in the processor's cache.


@dataclass(frozen=True)
class AnnealingTuning:
    # The most chains. With more, each makes too few moves.
    chains: int = 8
    # Edits that a chain tries at once. Few are accepted, so they seldom compete.
    tries: int = 16
    # The share of worse edits that is accepted, at the start and at the end of a round.
    acceptance: tuple[float, float] = (0.08, 0.0007)
    # The temperature's relative change in a generation, which averages out the noise in that share.
    steering: float = 0.05
    # Clonings in a round. More would soon leave one chain.
    clonings: int = 12
    # The least share of each kind of edit, so that one which has not gained lately is still tried.
    least_share: float = 0.01
    # The weight of a kind's latest generation, in its mean gain and cost.
    forgetting: float = 0.2
    # What a further call of the simulator for repairs costs.
    repair_nanoseconds: float = 55_000.0
    # An edit may lengthen an episode by this share, and by one more step.
    stretch: float = 0.1
    # What editing and scoring cost, for each number of an action.
    number_nanoseconds: float = 3.0
    # What Python's part in a generation costs, for each walker.
    walker_nanoseconds: float = 1600.0


TUNING = AnnealingTuning()


def overhead_nanoseconds(context: Context, length: int) -> float:
    """What annealing adds to each simulated step, in episodes of `length` steps."""
    return TUNING.number_nanoseconds * context.codec.width + TUNING.walker_nanoseconds / length


class Annealer:
    """Its chains start from `plan` (steps, width), which runs from `root` to the episode's end.

    Args:
        scenario: (steps,) the noise that every walker gets, on a stochastic simulator.

    Attributes:
        plan, score: The best so far.
    """

    def __init__(self, context: Context, root: Root, plan: Floats, scenario: Floats | None = None) -> None:
        self._context = context
        self._scenario = scenario
        self._root = root
        self._suits = suited_kinds(context.codec)
        self._gains = np.full(N_KINDS, 1e-300)
        self._costs = np.zeros(N_KINDS)
        self._temperature = 0.0
        self._n_clonings = 0
        n_chains = int(np.clip(MOST_NUMBERS // (TUNING.tries * plan.size), 1, TUNING.chains))
        self._plans = plan[:, None].repeat(n_chains, axis=1)
        self._scores, self._steps, _ = play_repaired(context, root, self._plans, scenario)
        self.plan = plan
        self.score = float(self._scores[0])

    def generation(self, done: float) -> bool:
        """Try one kind of edit, when so much of a round is `done`. Returns False if the budget is spent."""
        context = self._context
        plans = self._padded().repeat(TUNING.tries, axis=1)
        if len(plans) * plans.shape[1] > context.remaining:
            return False
        kind = self._draw_kind()
        edit(context, plans, self._steps.repeat(TUNING.tries), np.full(plans.shape[1], kind))
        played = play_repaired(context, self._root, plans, self._scenario)
        best = int(played.scores.argmax())
        if played.scores[best] > self.score:
            self.score = float(played.scores[best])
            self.plan = plans[: played.steps[best], best].copy()

        gains = played.scores.reshape(-1, TUNING.tries) - self._scores[:, None]
        gains[abs(gains) <= 1e-12 * abs(self._scores[:, None])] = 0
        # Repairs take time, and few steps.
        step_cost = context.simulator.step_nanoseconds + overhead_nanoseconds(context, len(plans))
        delay = int(played.n_repairs * TUNING.repair_nanoseconds / step_cost)
        if context.settings.budget is None:
            context.forgo(delay)
        cost = 1 + delay / played.steps.sum()
        weight = TUNING.forgetting if self._costs[kind] else 1
        self._gains[kind] += weight * (np.maximum(gains, 1e-300).sum() - self._gains[kind])
        self._costs[kind] += weight * (cost - self._costs[kind])
        first, last = TUNING.acceptance
        self._steer(gains, first * (last / first) ** done)
        self._move(plans, played, gains)
        if self._n_clonings != int(done * TUNING.clonings):
            self._n_clonings = int(done * TUNING.clonings)
            worst = self._scores.argsort()[:1]
            leader = self._scores.argsort()[-1:]
            self._copy(worst, self._plans, Played(self._scores, self._steps, 0), leader)
        return True

    def _padded(self) -> Floats:
        """(steps, chains, width) the chains' plans, with room for a longer episode."""
        longest = int(self._steps.max())
        room = min(longest + 1 + int(TUNING.stretch * longest), self._root.steps_left or NO_LIMIT)
        if room > len(self._plans):
            more = draw_plans(self._context, room - len(self._plans), len(self._steps))
            self._plans = np.concatenate([self._plans, more])
        return self._plans[:room]

    def _draw_kind(self) -> int:
        """Each gets a share of the time in proportion to what it has lately gained for its cost."""
        if len(untried := np.flatnonzero(self._suits & (self._costs == 0))):
            return int(untried[0])
        costs = np.maximum(1, self._costs)
        rates = self._suits * self._gains / costs
        shares = ((rates / rates.sum() + TUNING.least_share * self._suits) / costs).cumsum()
        return int(shares.searchsorted(shares[-1] * self._context.rng.random(), side="right"))

    def _steer(self, gains: Floats, acceptance: float) -> None:
        losses = -gains[(gains < 0) & (gains > -np.inf)]
        if len(losses):
            self._temperature = self._temperature or float(losses.min())
            accepted = np.exp(-losses / self._temperature).mean()
            # At a low share a single acceptance is a large excess, so the steps must then be smaller.
            excess = (accepted - acceptance) / max(acceptance, 1 / (4 * gains.size))
            self._temperature *= np.exp(-TUNING.steering * min(excess, 4))

    def _move(self, plans: Floats, played: Played, gains: Floats) -> None:
        """Sample the softmax of `gains` (chains, tries) and of staying, by adding Gumbel noise."""
        rng = self._context.rng
        # All edits that change nothing together count as one, or they would crowd out the others.
        keys = gains + self._temperature * (
            rng.gumbel(size=gains.shape) - np.log(TUNING.tries) * (gains == 0)
        )
        chains = np.flatnonzero(keys.max(axis=1) >= self._temperature * rng.gumbel(size=len(gains)))
        self._copy(chains, plans, played, TUNING.tries * chains + keys.argmax(axis=1)[chains])

    def _copy(self, chains: Integers, plans: Floats, played: Played, walkers: Integers) -> None:
        self._plans[: len(plans), chains] = plans[:, walkers]
        self._scores[chains] = played.scores[walkers]
        self._steps[chains] = played.steps[walkers]
