"""The sources of actions, and the one place that says which of them apply.

Plans always do. Which source wins is decided by simulation, at each decision.
"""

from dataclasses import dataclass
from typing import NamedTuple

from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.sampling.samplers import SpaceSampler
from stepswarm.planner.settings.context import Context

PLAN = "plan"
TABLE = "table"
NETWORK = "network"
POLICY = "policy"  # The user's.
RANDOM = "random"
# Steps that belong to no one source.
RACE = "race"
CHECKS = "checks"


@dataclass(frozen=True)
class SourceTuning:
    # With a smaller budget, a decision has too few rollouts to learn from.
    least_learning_budget: int = 2048


TUNING = SourceTuning()


class Sources(NamedTuple):
    """Which apply, besides plans.

    Attributes:
        table: A transposition table, for as long as states are seen to repeat.
        feedback: A network that is learnt under chance.
        gait: A network that is learnt for a sustained motion with no chance.
        policy: The user's.
    """

    table: bool
    feedback: bool
    gait: bool
    policy: bool


def choose_sources(context: Context) -> Sources:
    """A simulator may turn out to be stochastic in mid-search, so the answer is not to be kept."""
    settings = context.settings
    simulator = context.simulator
    # A value is a sum of rewards, so only plans can be judged by their last reward alone.
    if not settings.accumulate_rewards:
        return Sources(table=False, feedback=False, gait=False, policy=False)
    # A network's outputs span the action space, of which the user's sampler may allow only a part.
    may_learn = isinstance(context.sampler, SpaceSampler)
    feedback = (
        context.luck_matters
        and simulator.learning_helps
        and (settings.uses("actor") or settings.uses("critic"))
        and (settings.budget or simulator.default_budget) >= TUNING.least_learning_budget
    )
    # The gait's search knows nothing of a horizon, of the user's policy or value, or of prices that change.
    is_guided = settings.horizon or simulator.suggests or simulator.estimates or isinstance(simulator, Priced)
    gait = (
        simulator.step_seconds is not None
        and settings.uses("actor")
        and settings.uses("critic")
        and not (context.luck_matters or is_guided)
    )
    return Sources(settings.uses("pooling"), may_learn and feedback, may_learn and gait, simulator.suggests)
