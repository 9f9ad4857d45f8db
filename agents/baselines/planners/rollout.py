"""The rollout algorithm (Bertsekas, Tsitsiklis and Wu, 1997): try first actions, and then follow a policy."""

from typing import Any

import numpy as np

from stepswarm.agents.baselines.planners.base import LONG_HORIZON, BaselineAgent, BaselinePlanner
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Decision, Root, Simulator
from stepswarm.planner.decision import sole_decision
from stepswarm.planner.toolkit import (
    FirstActions,
    Intention,
    RolloutPolicy,
    StateBatch,
    random_policy,
    user_policy,
    user_value,
)

FEWEST_ROLLOUTS = 4


class RolloutPlanner(BaselinePlanner):
    def _choose_horizon(self, root: Root) -> int:
        return LONG_HORIZON if self.context.simulator.suggests else super()._choose_horizon(root)

    def search(self, root: Root, horizon: int) -> Decision:
        context = self.context
        policy = user_policy if context.simulator.suggests else random_policy
        first = policy(context, StateBatch.at(root), context.rng.random(1))
        first = first if root.mask is None else context.codec.obey(root.mask[None], first, context.rng)
        depth = max(1, min(horizon, context.remaining // FEWEST_ROLLOUTS))
        switch_z = float(context.simulator.suggests)
        tail = RolloutPolicy(policy, depth, context.settings.discount, user_value(context), switch_z)
        found = FirstActions(context, root, None, tail, first).finalists(np.zeros(1))
        row = first[0] if found is None else found.ballot.first_actions[found.ballot.values.argmax()]
        return sole_decision(context, root, Intention(row, depth, policy=policy))


class RolloutAgent(BaselineAgent):
    """Races first actions on common random numbers, by successive halving, and learns nothing.

    Args:
        policy: What follows the first action, as for `StepSwarmAgent`; by default, random play. Its own
            action is kept unless another is better by a standard error.
        horizon: With a policy, 128 by default. `BaselineAgent` has the other arguments.
    """

    def __init__(self, env: Env, *, seed: int | None = None, policy: Any = None, **options: Any) -> None:
        self._policy = policy
        super().__init__(env, seed=seed, **options)

    def _make_planner(self, simulator: Simulator, seed: int | None) -> RolloutPlanner:
        return RolloutPlanner(self._context(simulator, seed), self.horizon)
