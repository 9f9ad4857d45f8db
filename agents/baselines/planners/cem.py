"""The cross-entropy method, with the additions of iCEM (Pinneri et al., 2020).

Each iteration samples sequences from a Gaussian and refits it to the best of them. The noise is coloured,
a part of the elites is kept across iterations and decisions, and the mean is itself a candidate.
"""

from typing import Any

import numpy as np

from stepswarm.agents.baselines.planners.gaussian import GaussianAgent, GaussianPlanner, shifted
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Decision, Root, Simulator
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.toolkit import Context

ITERATIONS, FEWEST_SAMPLES = 5, 16
KEPT_SHARE = 0.3  # Of the elites.
MOMENTUM = 0.1


class CEMPlanner(GaussianPlanner):
    def __init__(self, context: Context, agent: "CEMAgent") -> None:
        super().__init__(context, agent)
        self._elite_share, self._kept = agent.elite_share, np.zeros(0)

    def search(self, root: Root, horizon: int) -> Decision:
        mean, coordinates = self.warm_start(horizon), self.coordinates
        kept = mean[:, :0] if self.mean is None else shifted(self._kept, horizon)
        spread = np.full(mean.shape, self.spread)
        for count in self.batches(horizon, ITERATIONS, FEWEST_SAMPLES):
            n_elites = min(count, max(2, round(self._elite_share * count)))
            points = mean + spread * self.noise(horizon, count)
            known = np.concatenate([kept, mean], axis=1)[:, : count // 2]
            points[:, : known.shape[1]] = known
            values = self.returns(root, coordinates.rows(coordinates.clip(points), root.mask))
            # Where all score alike, the kept elites must not win for coming first, or nothing new is tried.
            elites = points[:, np.lexsort((self.context.rng.random(count), -values))[:n_elites]]
            mean = MOMENTUM * mean + (1 - MOMENTUM) * elites.mean(axis=1, keepdims=True)
            spread = MOMENTUM * spread + (1 - MOMENTUM) * elites.std(axis=1, keepdims=True)
            kept = elites[:, : max(1, round(KEPT_SHARE * n_elites))]
        self.mean, self._kept = mean, kept
        # In a random simulator the best sequence is also the luckiest.
        return self.choose(
            root, coordinates.rows(mean if self.context.reevaluates else kept, root.mask)[:, 0]
        )


class CEMAgent(GaussianAgent):
    """The cross-entropy method. `BaselineAgent` has the other arguments.

    Args:
        n_samples, iterations: By default, about five iterations share the budget.
        elite_share: The share of the samples that the Gaussian is refitted to.
        noise_scale: Its first standard deviation, where an action runs from -1 to 1.
        colour: The noise's power falls as 1 / frequency ** colour: 0 is white, and 2 a random walk.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        n_samples: int | None = None,
        iterations: int | None = None,
        elite_share: float = 0.1,
        noise_scale: float = 1.0,
        colour: float = 2.0,
        **options: Any,
    ) -> None:
        self._set_sizes(n_samples, iterations)
        self.elite_share = check_real("elite_share", elite_share, minimum=0, maximum=1)
        self._set_noise(noise_scale, colour)
        super().__init__(env, seed=seed, **options)

    def _make_planner(self, simulator: Simulator, seed: int | None) -> CEMPlanner:
        return CEMPlanner(self._context(simulator, seed), self)
