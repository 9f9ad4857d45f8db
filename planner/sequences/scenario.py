"""The sequence under noise: it is annealed on one scenario, and has to beat the learners on others.

It can do so only where the noise is too faint to be worth reacting to.
"""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.learning.judging import EPISODES, proven_gain
from stepswarm.planner.learning.observer import HistoryObserver
from stepswarm.planner.racing.offers import Offer, final_offer
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rollouts.policies import WithFallback, random_policy
from stepswarm.planner.rollouts.replay import replay
from stepswarm.planner.rollouts.rollout import Policy, StateBatch, rollout
from stepswarm.planner.rounds import Rounds
from stepswarm.planner.sequences.annealing import Annealer, overhead_nanoseconds
from stepswarm.planner.sequences.source import MOST_NUMBERS
from stepswarm.planner.sequences.source import TUNING as SEQUENCE
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.swarm.search import OpenLoop


@dataclass(frozen=True)
class ScenarioTuning:
    # The share of the first round's gain that must remain on other noise. The rest was fitted to luck.
    least_kept_share: float = 0.5
    # Rollouts that check the sequence at each decision.
    checks: int = 16
    # It is given up if it earns less than was foreseen by so many standard deviations of a return.
    surprise_z: float = 5.0


TUNING = ScenarioTuning()


class ScenarioSource:
    """That of one episode. It offers nothing until it has won its challenge, or after a surprise."""

    name = sources.SEQUENCE

    def __init__(self, context: Context, reserve: Reserve) -> None:
        self._context = context
        self._reserve = reserve
        self._plan: Floats | None = None
        self._least = -np.inf
        self._moment: tuple[int | None, bytes] | None = None

    def challenge(self, root: Root, rival: Policy, observer: HistoryObserver) -> bool:
        """Returns whether it has beaten `rival`, which reads the inputs of `observer`."""
        context = self._context
        length = self._reserve.episode_length(root, MOST_NUMBERS, 2 * SEQUENCE.first_episodes)
        if length is None:
            return False
        depth = root.steps_left or max(2 * length, SIZING.learning_horizon)
        with self._reserve.drawn(length, overhead_nanoseconds(context, length)):
            if context.remaining < SEQUENCE.first_episodes * length + 4 * EPISODES * depth:
                return False
            noise = context.noise.random((depth, 1))
            start = StateBatch.at(root, 1, observer)
            none = np.zeros((0, 1, context.codec.width))
            played = rollout(context, start, none, noise, lambda at: rival(context, at, noise[0]), observer)
            if played.lasts[played.steps[0] - 1, 0]:
                return False
            annealer = Annealer(context, root, played.actions[: played.steps[0], 0], noise[:, 0])
            before = annealer.score

            def gain() -> float:
                incumbent = rival if self._plan is None else _following(self._plan)
                share = proven_gain(observer, incumbent, _following(annealer.plan), depth)
                fitted = (annealer.score - before) / (abs(before) or 1)
                if share <= 0 or (self._plan is None and share < TUNING.least_kept_share * fitted):
                    return 0.0
                self._plan = annealer.plan
                return share

            first_size = SEQUENCE.first_episodes * length
            judging = 2 * EPISODES * depth
            with context.limited(first_size + judging):
                Rounds(context, first_size, 1).run(annealer.generation, gain, judging)
            if self._plan is not None:
                Rounds(context, first_size, SEQUENCE.patience).run(annealer.generation, gain, judging)
        return self._plan is not None

    def offers(self, root: Root) -> list[Offer]:
        """The rest of the sequence. At each new root, its last offer's first action is taken as played."""
        assert self._plan is not None
        moment = root.elapsed, root.state.tobytes()
        if self._moment not in (None, moment):
            self._plan = self._plan[1:]
        self._moment = moment
        if not self._still_holds(root, self._plan):
            return []
        return [final_offer(self._context, root, self.name, _following(self._plan))]

    def _still_holds(self, root: Root, plan: Floats) -> bool:
        """Whether `plan` earns about what the last decision foresaw. If not, another action was played."""
        context = self._context
        if not 0 < 2 * TUNING.checks * len(plan) <= context.remaining:
            return len(plan) > 0
        scores = context.settings.sign * replay(context, root, plan[:, None], TUNING.checks)[0][:, :, 0]
        has_held = scores.sum(axis=0).mean() >= self._least
        later = scores[1:].sum(axis=0)
        self._least = later.mean() - TUNING.surprise_z * later.std() - 1e-9 * abs(later.mean())
        return bool(has_held)


def _following(plan: Floats) -> Policy:
    return WithFallback(OpenLoop(plan), random_policy)
