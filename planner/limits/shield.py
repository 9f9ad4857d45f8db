"""A simulator around another, which masks the moves that would end the episode badly.

Some envs punish an illegal move by ending the episode, and give no mask. Where most moves are like that, no
search or learner gets far enough to see what good play earns.
"""

from dataclasses import dataclass, replace

import numpy as np

from stepswarm.planner.limits.stepwise import stepwise
from stepswarm.planner.limits.wrappers import Wrapper
from stepswarm.planner.simulation.simulator import Outcome, Root, Simulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers, States


@dataclass(frozen=True)
class ShieldTuning:
    # The fewest and the most actions. A search avoids a few by itself, and each costs a trial at every step.
    actions: tuple[int, int] = (5, 64)
    # The share of moves that must be fatal. With fewer, the trials would cost more than they gain.
    fatal_share: float = 1 / 3
    # Random walkers on which that share is measured.
    walkers: int = 8
    # The most steps that each of them takes.
    steps: int = 64
    # What a trial costs besides its step, since each needs a copy of the state.
    trial_nanoseconds: float = 40.0


TUNING = ShieldTuning()


class Shielded(Wrapper):
    """It tries every action in each state. One is fatal if it ends the episode, and earns the least.

    Args:
        sign: That of `Settings`.
    """

    def __init__(self, inner: Simulator, sign: float) -> None:
        super().__init__(inner)
        self._sign = sign
        rows = inner.codec.all_rows(TUNING.actions[1])
        assert rows is not None
        self._rows = rows
        self.step_nanoseconds = (1 + len(rows)) * (inner.step_nanoseconds + TUNING.trial_nanoseconds)

    def enter(self, root: Root) -> Root:
        self._mirror()
        return replace(root, mask=self.masks(root.state, np.zeros(1))[0])

    def unconstrained(self) -> Simulator:
        return self.inner

    def masks(self, states: States, noise: Floats) -> Flags:
        """(walkers, choices) the actions that are not fatal in `states`, by trials on `noise` (walkers,)."""
        n_actions = len(self._rows)
        actions = np.tile(self._rows, (1, len(states), 1))
        lengths = np.ones(actions.shape[1], np.int64)
        tried = self.inner.advance(
            states.repeat(n_actions, 0), actions, lengths, noise.repeat(n_actions)[None]
        )
        scores = self._sign * tried.rewards.reshape(-1, n_actions)
        goes_on = ~tried.ended.reshape(-1, n_actions)
        worst = scores.min(axis=1, where=goes_on, initial=np.inf, keepdims=True)
        return np.asarray(goes_on | (scores >= worst) | (scores == scores.max(axis=1, keepdims=True)))

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        outcome, _ = stepwise(self._step, states, actions, lengths, noise)
        self.random = self.inner.random
        return outcome

    def _step(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        outcome = self.inner.advance(states, actions, lengths, noise)
        masks = np.ones((len(states), len(self._rows)), np.bool_)
        live = np.flatnonzero((outcome.steps > 0) & ~outcome.ended)
        masks[live] = self.masks(outcome.states[live], noise[0, live])
        return outcome._replace(masks=masks, n_trials=len(live) * len(self._rows))


def shield_for(simulator: Simulator, root: Root, sign: float) -> tuple[Shielded | None, int]:
    """A shield, if many moves are fatal whatever the noise; and the steps that it took to find out."""
    codec = simulator.codec
    fewest, most = TUNING.actions
    suits = codec.width == 1 and fewest <= codec.n_choices <= most and root.mask is None
    # A table learns each fatal move at once. A mask of a hidden state would give that state away.
    suits &= simulator.is_quick and simulator.n_states is None and not isinstance(simulator, Wrapper)
    if not suits or simulator.latents(root.state, np.zeros(1)) is not None:
        return None, 0
    shield = Shielded(simulator, sign)
    rng = np.random.default_rng(0)
    states = root.state.repeat(TUNING.walkers, axis=0)
    shares: list[float] = []
    n_steps = 0
    while len(states) and len(shares) < min(TUNING.steps, root.steps_left or TUNING.steps):
        masks, again = (shield.masks(states, noise) for noise in rng.random((2, len(states))))
        n_steps += 2 * masks.size + len(states)
        shares.append(1 - masks.mean())
        actions = codec.low + (masks * rng.random(masks.shape)).argmax(axis=1)[None, :, None]
        outcome = simulator.advance(
            states, actions, np.ones(len(states), np.int64), rng.random((1, len(states)))
        )
        if outcome.masks is not None or (masks != again).any():
            return None, n_steps
        states = outcome.states[~outcome.ended]
    return shield if np.mean(shares) >= TUNING.fatal_share else None, n_steps
