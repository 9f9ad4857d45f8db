"""Compiled simulators for envs that step by a table: ours, and Gymnasium's toy text."""

from abc import abstractmethod
from typing import Any, cast

import numpy as np
from gymnasium.envs import toy_text

from stepswarm.envs.simulators.base import Env, EnvSimulator, Info
from stepswarm.envs.simulators.wrappers import is_stock, read_stack
from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.maze import FourRoomsEnv, MazeEnv
from stepswarm.envs.tabular.table import Table, copy_toy_text, from_toy_text
from stepswarm.planner import Outcome, Root
from stepswarm.planner.arrays import Flags, Floats, Integers, kernel


class TableSimulator(EnvSimulator):
    """Samples a table. A state is its number."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.masks: Flags | None = None
        self._key_offset = 0
        self.table = self._read_table()
        self._adopt(self.table)

    @abstractmethod
    def _read_table(self) -> Table:
        """The live env's table: the same object for as long as it is unchanged."""

    @abstractmethod
    def _read_position(self) -> tuple[int | None, bool]:
        """The live env's state, and whether it is known to have just been reset."""

    def _adopt(self, table: Table) -> None:
        # New keys keep what a planner has learnt about the old table from being applied to this one.
        self._key_offset += self.table.n_states
        self.table, self.n_states, self.random = table, table.n_states, table.is_random

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack, (state, fresh) = read_stack(self.env), self._read_position()
        stack.require_reset(state is not None)
        assert state is not None
        if (table := self._read_table()) is not self.table:
            self._adopt(table)
        if not 0 <= state < table.n_states:
            raise ValueError(f"the env's state, {state}, is not one of its {table.n_states} states")
        # With no time limit there is no count of steps, but a new episode can still be told apart.
        elapsed = int(not fresh) if stack.elapsed is None else stack.elapsed
        mask = None if self.masks is None else self.masks[state]
        return Root(
            np.full(1, state, dtype=np.int64), stack.steps_left, elapsed, mask, int(state) + self._key_offset
        )

    def observe(self, states: Integers) -> list[Any]:
        return list(states.tolist())

    def advance(self, states: Integers, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        self.check_batch(states, (), actions, lengths, noise)
        table = self.table
        columns = table.starts, table.thresholds, table.next_states, table.rewards, table.ends
        states, rewards, steps, ended = _sample(*columns, table.n_actions, states, actions, lengths, noise)
        masks = None if self.masks is None else self.masks.take(states, axis=0)
        return Outcome(
            states,
            rewards,
            steps,
            ended,
            states[:, None].astype(np.float64),
            states + self._key_offset,
            masks,
        )


class TabularSimulator(TableSimulator):
    name = "tabular"

    @classmethod
    def applies(cls, env: Env) -> bool:
        return is_stock(env, TabularEnv, MazeEnv, FourRoomsEnv)

    def _read_table(self) -> Table:
        table = cast(TabularEnv, self.env.unwrapped).table
        self.masks = table.masks
        return table

    def _read_position(self) -> tuple[int | None, bool]:
        base = cast(TabularEnv, self.env.unwrapped)
        return base.state, base.last_action is None


class ToyTextSimulator(TableSimulator):
    name = "toy-text"
    _outcomes: Any = None

    @classmethod
    def applies(cls, env: Env) -> bool:
        # The fickle passenger changes destination behind the table's back.
        stock = is_stock(env, toy_text.FrozenLakeEnv, toy_text.CliffWalkingEnv, toy_text.TaxiEnv)
        return stock and not getattr(env.unwrapped, "fickle_passenger", False)

    def _read_table(self) -> Table:
        base: Any = self.env.unwrapped
        if self._outcomes == base.P:
            return self.table
        table = from_toy_text(base.P, int(base.observation_space.n), int(base.action_space.n))
        self._outcomes = copy_toy_text(base.P)
        if isinstance(base, toy_text.TaxiEnv):
            self.masks = np.array(
                [base.action_mask(state) for state in range(table.n_states)], dtype=np.bool_
            )
        return table

    def _read_position(self) -> tuple[int | None, bool]:
        base = self.env.unwrapped
        return getattr(base, "s", None), getattr(base, "lastaction", None) is None


@kernel
def _sample(
    starts: Integers,
    thresholds: Floats,
    next_states: Integers,
    payments: Floats,
    ends: Flags,
    n_actions: int,
    states: Integers,
    actions: Floats,
    lengths: Integers,
    noise: Floats,
) -> tuple[Integers, Floats, Integers, Flags]:
    states, rewards = states.copy(), np.zeros(noise.shape)
    steps, ended = np.zeros(len(states), dtype=np.int64), np.zeros(len(states), dtype=np.bool_)
    for walker in range(len(states)):
        for step in range(lengths[walker]):
            action = int(actions[step, walker, 0])
            pair = states[walker] * n_actions + action
            if not (0 <= action < n_actions and 0 <= pair < len(starts) - 1):
                raise ValueError("a state or an action is outside the table")
            low, high = starts[pair], starts[pair + 1] - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if noise[step, walker] >= thresholds[middle] else (low, middle)
            states[walker], rewards[step, walker], ended[walker] = next_states[low], payments[low], ends[low]
            steps[walker] += 1
            if ended[walker]:
                break
    return states, rewards, steps, ended
