"""The sources of actions, and the one place that says which of them apply."""

from dataclasses import dataclass
from typing import NamedTuple

from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import NO_LIMIT, Context
from stepswarm.planner.simulation.simulator import Root

PLAN = "plan"
SEQUENCE = "sequence"
TABLE = "table"
CONDITIONAL_PLAN = "conditional plan"
NETWORK = "network"
POLICY = "policy"  # The user's.
RANDOM = "random"
BACKUP = "backup"  # Under limits on costs, in place of an action that could break them.
# Steps that belong to no one source.
RACE = "race"
CHECKS = "checks"
# In the schedule, whichever source a swarm searches for.
SEARCH = "search"


@dataclass(frozen=True)
class SourceTuning:
    # With a smaller budget, a decision has too few noisy rollouts to learn from.
    least_learning_budget: int = 2048
    # The same for a gait, whose samples have no noise.
    least_gait_budget: int = 512
    # In a shorter episode, plans alone do better than learning a gait.
    least_gait_episode: int = 300
    # With fewer steps left in a budget, only one source is worked on.
    least_shared_budget: int = 64


TUNING = SourceTuning()


class Sources(NamedTuple):
    """Which apply. Of the first four, the first that has anything to offer is the decision's search.

    Attributes:
        gait: A network that is learnt for a sustained motion with no noise.
        sequence: A plan to the episode's end, which is annealed, if that beats the next two.
        table: A transposition table, for as long as states are seen to repeat.
        plan: An open-loop sequence.
        policy: The user's.
        portfolio: Networks that are learnt under noise.
        whole_episodes: Whether searches over those may challenge the portfolio.
    """

    gait: bool = False
    sequence: bool = False
    table: bool = False
    plan: bool = True
    policy: bool = False
    portfolio: bool = False
    whole_episodes: bool = False


def choose_sources(
    context: Context, root: Root, budget: int, has_network: bool, is_tabulated: bool
) -> Sources:
    """A simulator may turn out to be stochastic in mid-search, so the answer is not to be kept.

    Args:
        budget: The steps that are left for this decision.
        has_network: Whether one has been learnt or loaded.
        is_tabulated: Whether the table is more precise than any network could be.
    """
    settings = context.settings
    simulator = context.simulator
    # A value is a sum of rewards, so only plans can be judged by their last reward alone.
    if not settings.accumulate_rewards:
        return Sources()
    is_shared = budget >= TUNING.least_shared_budget
    if simulator.suggests and not is_shared:
        return Sources(plan=False, policy=True)
    # A network's outputs span the action space, of which the user's sampler may allow only a part.
    may_learn = isinstance(context.sampler, SpaceSampler)
    parts = [may_learn and settings.uses("actor"), may_learn and settings.uses("critic")]
    usual = settings.budget or simulator.default_budget
    portfolio = gait = False
    # The beam and whole episodes know nothing of a horizon, or of the user's policy or value.
    is_guided = settings.horizon or simulator.suggests or simulator.estimates
    # Under noise, the prices of costs change too often for either. With none, they hold for a whole sequence.
    is_priced = isinstance(simulator, Priced)
    whole_episodes = may_learn and settings.uses("whole_episodes") and not is_guided
    is_long = (root.steps_left or NO_LIMIT) + (root.elapsed or 0) >= TUNING.least_gait_episode
    # A slow simulator affords them only by borrowing from later decisions, which a set limit forbids.
    may_borrow = settings.budget is None and settings.time_limit is None
    is_short_motion = simulator.step_seconds is not None and not is_long and root.mask is None
    whole_episodes &= simulator.is_quick or (may_borrow and is_short_motion and not simulator.random)
    if context.luck_matters:
        portfolio = any(parts) and simulator.learning_helps and not is_tabulated
        portfolio &= is_shared and (has_network or usual >= TUNING.least_learning_budget)
    elif simulator.step_seconds is not None and all(parts):
        gait = not (is_guided or is_priced) and 4 * budget >= TUNING.least_shared_budget
        gait &= has_network or (is_long and usual >= TUNING.least_gait_budget)
    # A table of known size is searched in full.
    sequence = whole_episodes and not simulator.random and simulator.n_states is None
    sequence &= settings.step_epochs is None  # That setting fixes the horizon.
    return Sources(
        gait,
        sequence,
        settings.uses("table"),
        True,
        simulator.suggests,
        portfolio,
        whole_episodes and not is_priced,
    )
