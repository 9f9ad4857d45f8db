"""Gaussians over action sequences, for CEM and MPPI."""

from functools import lru_cache

import numpy as np

from stepswarm.agents.baselines.planners.sampling import SamplingAgent, SamplingPlanner
from stepswarm.planner.sampling.coordinates import Coordinates
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_real
from stepswarm.planner.toolkit import Context


class GaussianAgent(SamplingAgent):
    """Perturbs a mean sequence by coloured noise."""

    def _set_noise(self, noise_scale: float, colour: float) -> None:
        self.noise_scale = check_real("noise_scale", noise_scale, minimum=0, maximum=1e6)
        self.colour = check_real("colour", colour, minimum=0, maximum=10)


class GaussianPlanner(SamplingPlanner):
    """Keeps a mean (steps, 1, size) from one decision to the next."""

    def __init__(self, context: Context, agent: GaussianAgent) -> None:
        super().__init__(context, agent)
        self.coordinates, self.spread, self._colour = (
            Coordinates(context.codec, context.span),
            agent.noise_scale,
            agent.colour,
        )

    def reset(self) -> None:
        super().reset()
        self.mean: Floats | None = None

    def warm_start(self, horizon: int) -> Floats:
        """The last mean, a step further on; or zeros, if there is none in the present coordinates."""
        if self.coordinates.span is not self.context.span:
            self.coordinates, self.mean = Coordinates(self.context.codec, self.context.span), None
        return (
            np.zeros((horizon, 1, self.coordinates.size))
            if self.mean is None
            else shifted(self.mean, horizon)
        )

    def noise(self, horizon: int, count: int) -> Floats:
        """(horizon, count, size) of variance 1."""
        return coloured_noise((horizon, count, self.coordinates.size), self._colour, self.context.rng)


def shifted(points: Floats, horizon: int) -> Floats:
    """(horizon, ...) `points` from their second step on, with the last one held."""
    return points[np.minimum(np.arange(1, horizon + 1), len(points) - 1)]


def coloured_noise(shape: tuple[int, ...], colour: float, rng: np.random.Generator) -> Floats:
    """Noise of variance 1 whose power along the first axis falls as 1 / frequency ** `colour`."""
    white = rng.standard_normal(shape).reshape(shape[0], -1)
    return np.asarray(_colouring(shape[0], colour) @ white).reshape(shape)


@lru_cache(maxsize=8)
def _colouring(n_steps: int, colour: float) -> Floats:
    """(steps, steps) the filter as a matrix, which at these lengths is quicker than a transform."""
    gains = np.maximum(np.fft.rfftfreq(n_steps), 1 / n_steps) ** (-colour / 2)
    matrix = np.fft.irfft(gains[:, None] * np.fft.rfft(np.eye(n_steps), axis=0), n_steps, axis=0)
    return np.asarray(matrix / np.linalg.norm(matrix[0]))
