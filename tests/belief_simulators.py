"""Small problems with hidden state, as simulators whose root stands for the exact posterior."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.special import ndtri

from stepswarm.planner import Outcome, Root, Simulator

N_PARTICLES = 256
QUANTILES = (np.arange(N_PARTICLES) + 0.5) / N_PARTICLES


def uniform(noise, number):
    """Another uniform draw from the later digits of `noise`."""
    return (noise * (4099, 262_147, 16_777_259)[number] % 1).clip(1e-9, 1 - 1e-9)


class Hidden(Simulator):
    """A state is whether it is a root, the latents, and the observation.

    A subclass writes `particles(belief)`, Bayes' rule as `update`, and `step`, which works in place.
    """

    default_budget, is_quick, hides = 65_536, True, True

    def __init__(self):
        super().__init__(self.action_space)
        self.drawn = self.particles(self.prior)
        self.steps = self.questions = 0

    def root(self, belief=None, seen=None, time=0):
        self.drawn = self.particles(self.prior if belief is None else belief)
        seen = np.array([self.first if seen is None else seen])
        return Root(np.array([[1.0, *self.drawn[0] * 0, *seen]]), self.length - time, time, observation=seen)

    def resolved(self, states, noise):
        states, is_root = states.copy(), states[:, 0] == 1
        states[is_root, 1:-1] = self.drawn[(noise[is_root] * N_PARTICLES).astype(int)]
        states[:, 0] = 0
        return states

    def latents(self, states, noise):
        self.questions += 1
        return self.resolved(states, noise)[:, 1:-1] if self.hides else None

    def advance(self, states, actions, lengths, noise):
        rewards = np.zeros(noise.shape)
        for time in range(len(actions)):
            reached = self.resolved(states, noise[time])
            earned = self.step(reached[:, 1:-1], reached[:, -1], actions[time, :, 0], noise[time])
            rewards[time] = np.where(time < lengths, earned, 0)
            states = np.where((time < lengths)[:, None], reached, states)
        self.steps += lengths.sum()
        return Outcome(states, rewards, lengths.copy(), np.zeros(len(states), bool), states[:, -1:])

    def play(self, act, seed):
        """The return of `act(belief, observation, last reward, time)` in one episode."""
        rng, belief, rewards = np.random.default_rng(seed), self.prior, [None]
        latents, seen = self.particles(belief)[[rng.integers(N_PARTICLES)]], np.array([self.first])
        for time in range(self.length):
            action = np.ravel(act(belief, seen[0], rewards[-1], time)).astype(float)
            rewards.append(self.step(latents, seen, action, rng.random(1))[0])
            belief = self.update(belief, action[0], seen[0], rewards[-1])
        return sum(rewards[1:])


class Tiger(Hidden):
    """Open a door, or listen. The belief is the chance that the tiger is behind door 1."""

    action_space, observation_space = Discrete(3), Discrete(3)
    prior, first, length = 0.5, 2.0, 20

    def particles(self, belief):
        return 1.0 * (belief > QUANTILES)[:, None]

    def step(self, latents, seen, actions, noise):
        tiger, draws = latents[:, 0].copy(), uniform(noise, 0)
        seen[:] = np.where(actions == 2, np.where(draws < 0.85, tiger, 1 - tiger), 2)
        latents[:, 0] = np.where(actions == 2, tiger, draws < 0.5)
        return np.where(actions == 2, -1.0, np.where(actions == tiger, -100, 10))

    def update(self, belief, action, seen, reward):
        likelihood = 0.85 if seen == 1 else 0.15
        return 0.5 if action != 2 else 1 / (1 + (1 - belief) * (1 - likelihood) / (belief * likelihood))


class ShownTiger(Tiger):
    """The observation is the tiger's door."""

    def step(self, latents, seen, actions, noise):
        rewards = super().step(latents, seen, actions, noise)
        seen[:] = latents[:, 0]
        return rewards


class Drift(Hidden):
    """Hold a random walk at 0, reading it through noise. The belief is Kalman's mean and variance."""

    action_space, observation_space = Box(-1, 1, (1,)), Box(-np.inf, np.inf, (1,))
    prior, first, length = (0.0, 0.25), 0.0, 30

    def particles(self, belief):
        return (belief[0] + belief[1] ** 0.5 * ndtri(QUANTILES))[:, None]

    def step(self, latents, seen, actions, noise):
        latents[:, 0] += actions + 0.3 * ndtri(uniform(noise, 0))
        seen[:] = latents[:, 0] + ndtri(uniform(noise, 1))
        return -(latents[:, 0] ** 2)

    def update(self, belief, action, seen, reward):
        mean, variance = belief[0] + action, belief[1] + 0.09
        gain = variance / (variance + 1)
        return mean + gain * (seen - mean), (1 - gain) * variance


class Lever(Tiger):
    """One of two levers pays 80% of the time, and the other 20%. Only the reward is shown."""

    action_space, observation_space, first = Discrete(2), Discrete(1), 0.0

    def step(self, latents, seen, actions, noise):
        return 1.0 * (uniform(noise, 0) < np.where(actions == latents[:, 0], 0.8, 0.2))

    def update(self, belief, action, seen, reward):
        return 1 / (1 + (1 - belief) / belief * (0.25 if action == reward else 4))
