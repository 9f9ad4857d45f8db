"""Model predictive path integral control (Williams et al., 2017).

A nominal sequence is perturbed, and replaced by the mean of the results, weighted by
exp(return / temperature). Returns are first divided by the gap between the best and the median, so that
one temperature suits rewards of any scale.
"""

from typing import Any

import numpy as np

from stepswarm.agents.baselines.planners.gaussian import GaussianAgent, GaussianPlanner
from stepswarm.envs.simulators.base import Env
from stepswarm.planner import Decision, Root, Simulator
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.toolkit import Context

ITERATIONS, FEWEST_SAMPLES = 4, 64
CLIFF = 10  # The ratio of a gap to the next smaller one that marks a penalty.


class MPPIPlanner(GaussianPlanner):
    def __init__(self, context: Context, agent: "MPPIAgent") -> None:
        super().__init__(context, agent)
        self._temperature = agent.temperature

    def search(self, root: Root, horizon: int) -> Decision:
        mean, coordinates = self.warm_start(horizon), self.coordinates
        for count in self.batches(horizon, 1 if self._n_samples else ITERATIONS, FEWEST_SAMPLES):
            noise = self.spread * self.noise(horizon, count)
            noise[:, 0] *= count == 1
            points = coordinates.clip(mean + noise)
            values = self.returns(root, coordinates.rows(points, root.mask))
            gaps = values.max() - values
            weights = np.exp(-gaps / (_typical_gap(gaps) * self._temperature))
            mean = (weights / weights.sum() @ points)[:, None]
        self.mean = mean
        return self.choose(root, coordinates.rows(mean, root.mask)[:, 0])


def _typical_gap(gaps: Floats) -> float:
    """The median of `gaps` (samples,), less those past a cliff, which would make all the rest look alike."""
    gaps = np.sort(gaps)
    is_cliff = (gaps[1:] > CLIFF * gaps[:-1]) & (gaps[:-1] > 0)
    is_cliff[:2] = False  # The two best may be close by luck.
    gaps = gaps[: is_cliff.argmax() + 1] if is_cliff.any() else gaps
    return float(np.median(gaps) or gaps.max() or 1.0)


class MPPIAgent(GaussianAgent):
    """Model predictive path integral control. `BaselineAgent` has the other arguments.

    Args:
        n_samples, iterations: By default, about four iterations share the budget; given `n_samples`, one.
        temperature: The lower, the more the best sequences dominate the mean.
        noise_scale: The perturbations' standard deviation, where an action runs from -1 to 1.
        colour: As for `CEMAgent`.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        n_samples: int | None = None,
        iterations: int | None = None,
        temperature: float = 0.05,
        noise_scale: float = 1.0,
        colour: float = 2.0,
        **options: Any,
    ) -> None:
        self._set_sizes(n_samples, iterations)
        self.temperature = check_real("temperature", temperature, minimum=1e-9)
        self._set_noise(noise_scale, colour)
        super().__init__(env, seed=seed, **options)

    def _make_planner(self, simulator: Simulator, seed: int | None) -> MPPIPlanner:
        return MPPIPlanner(self._context(simulator, seed), self)
