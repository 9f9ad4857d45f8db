"""What a planner's own play earns at least, as a standard for a policy that is to play without it."""

from dataclasses import dataclass

import numpy as np

from stepswarm.planner.forecast.episodes import Episodes, EpisodeSampler
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.graph.search import action_menu
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.racing.offers import SWITCH_Z
from stepswarm.planner.sequences.trial import run_trial
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import decision_budget, near_horizon


@dataclass(frozen=True)
class OwnPlayTuning:
    # Episodes of a decision's intention, and of random play.
    episodes: int = 256
    # Searches for each horizon, where receding plans have to be tried.
    searches_a_horizon: int = 4
    # A policy is far below the planner if it loses this share of the return.
    far_share: float = 0.5
    # For that, the return counts as at least this share of the lead over random play, since it may be near 0.
    least_scale: float = 0.2


TUNING = OwnPlayTuning()


def own_scores(sampler: EpisodeSampler, intention: Intention, steps: int) -> Episodes:
    """Of a first decision's `intention`; or with no noise, of receding plans if those earn more."""
    found = sampler.sample(intention, steps, TUNING.episodes)
    simulator = sampler.simulator
    if simulator.random or isinstance(simulator, Priced):
        return found
    context = Context(simulator, sampler.settings, sampler.seed)
    context.set_budget(steps)
    budget = decision_budget(sampler.settings, simulator)
    n_followed = max(1, near_horizon(budget) // TUNING.searches_a_horizon)
    trial = run_trial(context, sampler.root, action_menu(context), sampler.length, budget, n_followed)
    sampler.spent += context.total
    if trial is None:
        return found
    score = sampler.settings.sign * sampler.settings.worth(trial.path.rewards)
    return found._replace(scores=np.maximum(found.scores, score))


def is_far_below(policy: Episodes, own: Episodes, sampler: EpisodeSampler, steps: int) -> bool:
    gap = own.scores.mean() - policy.scores.mean()
    error = np.sqrt(sum(each.scores.var() / len(each.scores) for each in (own, policy)))
    aimless = sampler.sample(Intention(None, 1), steps, TUNING.episodes)
    lead = own.scores.mean() - aimless.scores.mean()
    scale = (
        np.clip(abs(own.scores.mean()), TUNING.least_scale * lead, lead)
        if lead > 0
        else abs(own.scores.mean())
    )
    return bool(gap - SWITCH_Z * error > TUNING.far_share * scale)
