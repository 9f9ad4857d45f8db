"""Tabular Q-learning with a replay buffer, trained on a private copy of the env."""

from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.agents.baselines.learners.base import LONGEST_EPISODE, LearningAgent, step_copy
from stepswarm.envs.inspection.conventions import reset_env
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.planner import Decision
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.checks import NotApplicableError, check_integer, check_real
from stepswarm.planner.support.compiler import kernel
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.vote.voting import action_keys

MAX_ACTIONS, MAX_ENTRIES = 1024, 2**24
LEARN_EVERY = 32
LAST_EPSILON, EXPLORING_SHARE = 0.1, 0.5
# The nth update of an action's value has the weight n ** -RATE_DECAY.
RATE_DECAY = 0.6


class QLearningAgent(LearningAgent):
    """Trains at its first `act`, and then plays greedily. `reset` keeps what it has learnt.

    Exploration is epsilon-greedy, with epsilon falling from 1 to 0.1 over the first half of the training.

    Args:
        env: Its observations and actions must be discrete.
        training_steps: Steps of the copy to learn from.
        buffer_size: How many of the latest steps are kept.
        replays: Updates from the buffer for each new step.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        training_steps: int = 200_000,
        buffer_size: int = 100_000,
        replays: int = 16,
        discount: float = 0.99,
    ) -> None:
        super().__init__(env, seed, training_steps)
        self._buffer_size = min(check_integer("buffer_size", buffer_size, minimum=1), self.training_steps)
        self._replays = check_integer("replays", replays, minimum=1, maximum=1024)
        self._discount = check_real("discount", discount, minimum=0, maximum=1)
        menu = self._codec.all_rows(MAX_ACTIONS)
        if menu is None:
            raise NotApplicableError(f"it needs at most {MAX_ACTIONS:,} discrete actions")
        if not _is_discrete(env.observation_space):
            raise NotApplicableError("it needs discrete observations")
        self._menu, self._entries = menu, self._codec.mask_entries(menu)
        self._observations = ActionCodec(env.observation_space)
        self._numbers: dict[Hashable, int] = {}
        self._values, self._updates = np.zeros((2, 64, len(menu)))
        self._allowed = np.ones(self._values.shape, dtype=np.bool_)

    def act(self, obs: Any, info: Info | None = None) -> Any:
        self.train()
        state = self._number(self.env, obs, info)
        row = self._menu[_choose(self._values[state], self._allowed[state], False, 0.0)]
        votes = {action_keys(row[None], self._codec)[0]: 1}
        self.last_decision = Decision(self._codec.decode(row), votes, 0, "none")
        return self.last_decision.action

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = None

    def _number(self, env: Env, observation: Any, info: Info | None) -> int:
        """The row of the table for `observation`, whose mask is noted on the way."""
        plain = isinstance(observation, (int, np.integer))
        key = (observation,) if plain else tuple(self._observations.encode(observation).tolist())
        state = self._numbers.setdefault(key, len(self._numbers))
        if state == len(self._values):
            if self._values.size > MAX_ENTRIES:
                raise NotApplicableError(f"it met more than {state:,} different observations")
            self._values, self._updates = (np.vstack([old, 0 * old]) for old in (self._values, self._updates))
            self._allowed = np.vstack([self._allowed, np.ones_like(self._allowed)])
        if (mask := self._mask(env, observation, info)) is not None:
            self._allowed[state] = mask[self._entries].all(axis=1)
        return state

    def _train(self, env: Env) -> None:
        rng = self._rng
        size = self._buffer_size
        state = -1
        age = 0
        moves = np.zeros((size, 3), dtype=np.int64)
        rewards = np.zeros(size)
        seed = int(rng.integers(2**62))
        for step in range(self.training_steps):
            if state < 0:
                state = self._number(env, *reset_env(env, None if step else seed))
                age = 0
            epsilon = max(LAST_EPSILON, 1 - step / (EXPLORING_SHARE * self.training_steps))
            action = _choose(self._values[state], self._allowed[state], rng.random() < epsilon, rng.random())
            # Decoded anew, because an env may change the action that it is given.
            observation, reward, terminated, truncated, info = step_copy(
                env, self._codec.decode(self._menu[action])
            )
            reached = -1 if terminated else self._number(env, observation, info)
            age = age + 1
            moves[step % size] = (state, action, reached)
            rewards[step % size] = reward
            state = -1 if truncated or age == LONGEST_EPISODE else reached
            if (step + 1) % LEARN_EVERY == 0 or step + 1 == self.training_steps:
                newest = np.arange(step, step - step % LEARN_EVERY - 1, -1) % size
                replayed = rng.integers(min(step + 1, size), size=len(newest) * self._replays)
                picks = np.concatenate([newest, replayed])
                _learn(self._values, self._updates, self._allowed, moves, rewards, picks, self._discount)
        if not np.isfinite(self._values).all():
            raise UserValueError("a step in training gave a reward that is NaN or infinite")


def _is_discrete(space: gym.spaces.Space[Any]) -> bool:
    try:
        return not ActionCodec(space).ordered.any()
    except NotApplicableError:
        return False


@kernel
def _choose(values: Floats, allowed: Flags, explore: bool, draw: float) -> int:
    """An allowed action: any if `explore`, and else one of the best."""
    options = np.flatnonzero(allowed)
    if len(options) == 0:
        return 0
    if not explore:
        best = options[values[options] == values[options].max()]
        options = best if len(best) else options
    return int(options[int(draw * len(options))])


@kernel
def _learn(
    values: Floats,
    updates: Floats,
    allowed: Flags,
    moves: Integers,
    rewards: Floats,
    picks: Integers,
    discount: float,
) -> None:
    """Update from each of `picks`. `moves` (buffer, 3) has state, action, and next state or -1."""
    for pick in picks:
        state = moves[pick, 0]
        action = moves[pick, 1]
        reached = moves[pick, 2]
        best = -np.inf
        for option in range(values.shape[1] if reached >= 0 else 0):
            if allowed[reached, option]:
                best = max(best, values[reached, option])
        target = rewards[pick] + (discount * best if best > -np.inf else 0.0)
        updates[state, action] += 1
        values[state, action] += updates[state, action] ** -RATE_DECAY * (target - values[state, action])
