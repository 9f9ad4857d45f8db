"""A backup is a way to play to the episode's end that has been seen to keep the limits.

A planner's action is played only if the limits still hold with the backup after it. Otherwise the backup's
own action is. While no backup is known, the planner's action is played, and nothing is promised.
"""

from typing import NamedTuple

import numpy as np

from stepswarm.planner.forecast.episodes import Allowance, Episodes, EpisodeSampler
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.graph.search import GreedyPolicy
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.rollouts.policies import Held, WithFallback, random_policy
from stepswarm.planner.rollouts.rollout import Policy, StateBatch, rollout
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats

MOST_CONSTANTS = 6  # With no more actions, each is tried as a constant.
MOST_PATHS = 2 * (MOST_CONSTANTS + 2) + 1  # That a `PathBackup` tries.
MOST_EPISODES = 2**15


class Verdict(NamedTuple):
    """What to play, with its `episodes`, and `Decision.within_limits`."""

    intention: Intention
    episodes: Episodes
    within_limits: bool | None


def constant_actions(codec: ActionCodec) -> Floats:
    """(actions, width) those that may be safe to hold: doing nothing, the middle, and the two extremes."""
    rows = codec.all_rows(MOST_CONSTANTS)
    rows = codec.snap(np.vstack([codec.zero, codec.centre, codec.span])) if rows is None else rows
    return np.asarray(rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])])


class PathBackup:
    """With no noise, the backup is a sequence of actions. It is simulated again at every decision."""

    def __init__(self) -> None:
        self._actions: Floats | None = None

    def judge(self, sampler: EpisodeSampler, plan: Floats, allowance: Allowance, steps: int) -> Verdict:
        """Try `plan` (steps, width), or only its first action, before the backup and before held actions."""
        tails = [plan[-1:], *constant_actions(sampler.simulator.codec)[:, None]]
        tails = tails if self._actions is None else [self._actions, *tails]
        heads = [plan] if len(plan) == 1 else [plan, plan[:1]]
        pairs = [(head, tail) for tail in tails for head in heads]
        if self._actions is not None:
            pairs.insert(0, (plan[:0], self._actions))
        n_wanted = len(pairs)
        pairs = pairs[: max(1, steps // sampler.length)]
        times = np.arange(max(1, min(sampler.depth, steps // len(pairs))))
        paths = np.stack([tail.take(times, axis=0, mode="clip") for _, tail in pairs], axis=1)
        for place, (head, _) in enumerate(pairs):
            paths[: len(head), place] = head[: len(times)]

        context = Context(sampler.simulator, sampler.settings, sampler.seed)
        played = rollout(context, StateBatch.at(sampler.root, len(pairs)), paths, np.zeros(paths.shape[:2]))
        sampler.spent += context.spent
        scores = sampler.settings.sign * sampler.settings.worth(played.rewards)
        tallies = played.last.states["tally"]
        is_whole = played.ended | (played.steps == sampler.root.end)
        if played.ended.all():
            sampler.length = min(sampler.depth, 2 * int(played.steps.max()))
        found = [Episodes(scores[[at]], tallies[[at]], bool(is_whole[at])) for at in range(len(pairs))]
        is_safe = np.array([allowance.holds(each.needs) for each in found])
        is_planned = np.array([len(head) > 0 for head, _ in pairs])
        best = np.lexsort((scores, is_planned, is_whole & is_safe, is_safe))[-1]
        if not is_safe[best]:
            # The episode has proved shorter than was assumed, so more paths can be tried.
            if len(pairs) < min(n_wanted, (steps - context.spent) // sampler.length):
                return self.judge(sampler, plan, allowance, steps - context.spent)
            self._actions = None
            best = min(np.flatnonzero(is_planned).tolist() or [0], key=lambda at: allowance.rank(found[at]))
            return Verdict(Intention.of_actions(plan), found[best], False)
        path = played.actions[: played.steps[best], best]
        self._actions = path[1:] if len(path) > 1 else None
        return Verdict(Intention.of_actions(path), found[best], found[best].is_whole or None)


class Salted(NamedTuple):
    """A `Policy` whose table was keyed under other multipliers, which gave that `salt`."""

    policy: Policy
    salt: int

    def __call__(self, context: Context, batch: StateBatch, draws: Floats) -> Floats:
        assert isinstance(context.simulator, Priced)
        keys = None if batch.keys is None else batch.keys ^ self.salt ^ context.simulator.salt
        return self.policy(context, batch._replace(keys=keys), draws)


def as_policy(intention: Intention, simulator: Priced) -> Intention | None:
    """The part of `intention` that reacts to the state, as it is now; or None, if it is only a plan."""
    policy = intention.policy
    if isinstance(intention.partial, GreedyPolicy):
        policy = Salted(WithFallback(intention.partial.frozen(), policy), simulator.salt)
    return (
        None
        if policy is random_policy
        else Intention(None, intention.length, None, policy, intention.observer)
    )


class PolicyBackup:
    """Under noise, the backup is a policy, and the limits are on the mean over all episodes.

    By the performance difference lemma, that mean is the first backup's, plus what each departure from the
    backup was expected to add. The slack is what the limits leave for those departures.

    Attributes:
        intention: The backup, if there is one.
    """

    _slack: Allowance
    _is_shown: bool

    def __init__(self) -> None:
        self.intention: Intention | None = None
        self._rank = (np.inf, np.inf)

    def offer(self, intention: Intention, episodes: Episodes, allowance: Allowance) -> bool:
        """Take it as the first backup, if it keeps the limits and is the best so far. Returns whether so."""
        rank = allowance.rank(episodes)
        if rank[0] > 0 or rank >= self._rank:
            return False
        self.intention = intention
        self._rank = rank
        self._slack = allowance._replace(amounts=allowance.amounts - allowance.bounds(episodes.needs))
        self._is_shown = episodes.is_whole and allowance.holds(episodes.needs)
        return True

    def find(self, sampler: EpisodeSampler, own: list[Intention], allowance: Allowance, steps: int) -> None:
        """`offer` the best of the planner's `own` policies and the constant actions, on a fresh sample."""
        stop_at = sampler.spent + steps
        held = map(Held, constant_actions(sampler.simulator.codec))
        pool = own + [Intention(None, SIZING.learning_horizon, None, each) for each in held]
        each = steps // 2 // len(pool)
        best = min(pool, key=lambda policy: allowance.rank(sampler.sample(policy, each, MOST_EPISODES)))
        sampler.seed += 1
        self.offer(best, sampler.sample(best, stop_at - sampler.spent, MOST_EPISODES), allowance)

    def follow(self, sampler: EpisodeSampler, steps: int, most: int = MOST_EPISODES) -> Verdict:
        assert self.intention is not None
        return Verdict(self.intention, sampler.sample(self.intention, steps, most), self._is_shown or None)

    def judge(
        self, sampler: EpisodeSampler, first: Floats, own: Intention | None, allowance: Allowance, steps: int
    ) -> Verdict:
        """Try the planner's `own` policy in the backup's place, and then its `first` action before it."""
        backup = self.intention
        assert backup is not None
        steps //= 2 + (own is not None)
        verdict = self.follow(sampler, steps)
        base = verdict.episodes
        count = len(base.scores)
        for policy in [backup] if own is None else [own, backup]:
            intention = policy._replace(first=first)
            found = sampler.play(intention, count, min(sampler.depth, steps // count))
            extra = found.needs - base.needs
            # Where the limit is 0, it is enough that nothing is seen.
            slack = self._slack._replace(units=self._slack.units * (allowance.amounts > 0))
            slack = slack._replace(amounts=np.maximum(0, slack.amounts))
            is_wanted = policy is backup or found.scores.mean() > base.scores.mean()
            if is_wanted and found.is_whole >= base.is_whole and slack.holds(extra):
                self._slack = self._slack._replace(amounts=slack.amounts - np.maximum(0, extra.mean(axis=0)))
                self.intention = policy
                return verdict._replace(intention=intention, episodes=found)
        return verdict
