"""Compiled simulators for envs that step by a table: ours, and Gymnasium's toy text."""

from abc import abstractmethod
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium.envs import toy_text

from stepswarm.envs.inspection.wrappers import is_stock, read_stack
from stepswarm.envs.simulators.base import Env, EnvSimulator, Info
from stepswarm.envs.tabular.env import TabularEnv
from stepswarm.envs.tabular.maze import FourRoomsEnv, MazeEnv
from stepswarm.envs.tabular.table import Table, copy_toy_text, from_toy_text
from stepswarm.planner import Root
from stepswarm.planner.simulation.compiled import Batch, CompiledSimulator
from stepswarm.planner.support.arrays import Flags, Floats, Integers
from stepswarm.planner.support.compiler import addressable
from stepswarm.planner.support.errors import UserValueError

FEW_OUTCOMES = 4


class GeneratorProxies(NamedTuple):
    """What the kernel needs of a `Table`. With no columns, `masks` allows all."""

    starts: Integers
    thresholds: Floats
    next_states: Integers
    rewards: Floats
    ends: Flags
    masks: Flags
    n_actions: int
    key_offset: int


class TableSimulator(EnvSimulator, CompiledSimulator):
    """Samples a table. A state is its number."""

    n_features = 1
    gives_keys = True
    reads_copies = True

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.kernel = _sample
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
        self.table = table
        self.n_states = table.n_states
        self.random = table.is_random
        self.callable_by_address = bool(self.codec.low[0] >= 0 and self.codec.high[0] < table.n_actions)
        self.gives_masks = self.masks is not None
        masks = np.zeros((0, 0), dtype=np.bool_) if self.masks is None else self.masks.copy()
        columns = table.starts, table.thresholds, table.next_states, table.rewards, table.ends
        self.model = GeneratorProxies(*columns, masks, table.n_actions, self._key_offset)

    @property
    def parameters(self) -> int:
        return self._key_offset

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env)
        state, fresh = self._read_position()
        stack.require_reset(state is not None)
        assert state is not None
        if (table := self._read_table()) is not self.table:
            self._adopt(table)
        if not 0 <= state < table.n_states:
            raise UserValueError(f"the env's state, {state}, is not one of its {table.n_states} states")
        # With no time limit there is no count of steps, but a new episode can still be told apart.
        elapsed = int(not fresh) if stack.elapsed is None else stack.elapsed
        mask = None if self.masks is None else self.masks[state]
        return Root(
            np.full(1, state, dtype=np.int64), stack.steps_left, elapsed, mask, int(state) + self._key_offset
        )

    def observe(self, states: Integers) -> list[Any]:
        return list(states.tolist())

    def check_states(self, states: Integers) -> None:
        if states.ndim != 1:
            raise UserValueError(f"a {self.name} state has shape (), not {states.shape[1:]}")
        if len(states) and not 0 <= states.min() <= states.max() < self.table.n_states:
            raise UserValueError("a state is outside the table")

    def check_actions(self, actions: Floats) -> None:
        if actions.size and not 0 <= actions.min() <= actions.max() < self.table.n_actions:
            raise UserValueError("an action is outside the table")

    def use_workers(self, count: int) -> None:
        self.threads = count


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

    def shown(self, states: Integers) -> Any:
        return int(states[0])

    def _read_position(self) -> tuple[int | None, bool]:
        base = self.env.unwrapped
        return getattr(base, "s", None), getattr(base, "lastaction", None) is None


@addressable
def _sample(proxies: GeneratorProxies, batch: Batch, actions: Floats) -> None:
    states = batch.states[0]
    steps = batch.steps
    ended = batch.ended
    for walker in range(len(states)):
        steps[walker] = 0
        ended[walker] = False
    for step in range(len(actions)):
        for walker in range(len(states)):
            pair = np.uint32(states[walker] * proxies.n_actions + actions[step, walker, 0])
            outcome = proxies.starts[pair]
            size = proxies.starts[pair + 1] - proxies.starts[pair]
            noise = batch.noise[step, walker]
            while size > FEW_OUTCOMES:
                half = size >> 1
                outcome = outcome + half * (noise >= proxies.thresholds[outcome + half - 1])
                size = size - half
            # A few are counted through, because a branch on the noise cannot be predicted.
            first = outcome
            for other in range(FEW_OUTCOMES - 1):
                outcome += (other + 1 < size) & (
                    noise >= proxies.thresholds[np.uint32(first + min(other, size - 1))]
                )
            batch.rewards[step, walker] = 0.0
            if step < batch.lengths[walker] and not ended[walker]:
                found = np.uint32(outcome)
                states[walker] = proxies.next_states[found]
                ended[walker] = proxies.ends[found]
                batch.rewards[step, walker] = proxies.rewards[found]
                steps[walker] = step + 1
    for walker in range(len(states)):
        batch.features[0, walker], batch.keys[walker] = (
            states[walker],
            int(states[walker]) + proxies.key_offset,
        )
    for choice in range(min(batch.masks.shape[1], proxies.masks.shape[1])):
        for walker in range(len(states)):
            batch.masks[walker, choice] = proxies.masks[np.uint32(states[walker]), choice]
