"""Random shooting: try random action sequences, and play the first action of the best."""

from typing import Any

import numpy as np

from stepswarm.agents.baselines.planners.sampling import SamplingAgent, SamplingPlanner
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Ballot, Decision, Root, Simulator
from stepswarm.planner.toolkit import draw_plans

SAMPLES_FOR_A_MEAN = 4


class ShootingPlanner(SamplingPlanner):
    averages = False  # It pools the samples of each first action instead.

    def search(self, root: Root, horizon: int) -> Decision:
        context = self.context
        batches = []
        for count in self.batches(horizon, 1, 1):
            plans = draw_plans(context, horizon, count)
            if root.mask is not None:
                plans[0] = context.codec.obey(np.tile(root.mask, (count, 1)), plans[0], context.rng)
            batches.append((plans.swapaxes(0, 1), self.returns(root, plans)))
        plans, values = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
        firsts = context.simulator.allowed(root, np.ascontiguousarray(plans[:, 0]))
        returns = values
        if context.reevaluates and context.codec.whole.all():
            # The best sequence would be the luckiest, so first actions are judged by their mean.
            parties = Ballot(firsts, values).parties
            sizes = np.bincount(parties)
            if len(values) >= SAMPLES_FOR_A_MEAN * len(sizes):
                values = (np.bincount(parties, values) / sizes)[parties]
        best = np.flatnonzero(values == values.max())
        # Where many sequences tie, as while a pole stays up, the action that most of them share is safest.
        parties = Ballot(firsts[best], values[best]).parties
        best = best[parties == parties[np.bincount(parties)[parties].argmax()]]
        return self.choose(root, plans[best[returns[best].argmax()]].copy())


class RandomShootingAgent(SamplingAgent):
    """Draws `n_samples` sequences from the swarm's own sampler, hold times included. See `BaselineAgent`."""

    def __init__(
        self, env: Env, *, seed: int | None = None, n_samples: int | None = None, **options: Any
    ) -> None:
        self._set_sizes(n_samples, None)
        super().__init__(env, seed=seed, **options)

    def _make_planner(self, simulator: Simulator, seed: int | None) -> ShootingPlanner:
        return ShootingPlanner(self._context(simulator, seed), self)
