"""The probe for a JAX env. Its fields are the arrays of the state, the parameters and the captured tables."""

import linecache
import sys
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from stepswarm.envs.inspection.conventions import read_mask
from stepswarm.envs.simulators.functional.program import Parameters, Program
from stepswarm.envs.simulators.functional.systems import System
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.probe import MASK, Moment, Probe, Values, shown_by
from stepswarm.envs.simulators.hidden.random_trace import SALT, RandomTrace
from stepswarm.planner.simulation.actions import ActionCodec

STATE, PARAMETER, TABLE = "state", "parameter", "table"  # A path is one of these, and a number.


class JaxProbe(Probe):
    """A snapshot is a dict of the state's arrays, and of any others that have been edited.

    No trace reaches a key's draws, so what they hide is told from many repeats alone.

    Attributes:
        words: (words,) the real state. The caller sets it before each `refresh`.
    """

    def __init__(self, program: Program, codec: ActionCodec, system: System) -> None:
        super().__init__(codec)
        self._program = program
        self._system = system
        self._parameters = program.parameters(system)
        self._steps = 0
        self.words: Any = None
        named, self._tree = jax.tree.flatten_with_path(system.parameters)
        self._constants = {(PARAMETER, number): np.asarray(leaf) for number, (_, leaf) in enumerate(named)}
        self._constants |= {(TABLE, number): table for number, table in enumerate(program.tables)}
        self._names = {
            (PARAMETER, number): f"params{jax.tree_util.keystr(path)}"
            for number, (path, _) in enumerate(named)
        }
        self._names |= {(TABLE, number): f"table{number + 1}" for number in range(len(program.tables))}
        for number, name in enumerate(program.layout.names):
            # The observation that a state keeps is no part of what the env holds.
            if not program.keeps_observation or name.startswith(".env_state"):
                self._names[STATE, number] = f"state{name.removeprefix('.env_state')}"

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def is_random(self) -> bool:
        return self._program.is_random

    def refresh(self) -> None:
        self.now = Moment(self._snapshot(self.words, {}), {})

    def paths(self, snapshot: Values) -> list[Path]:
        return list(self._names)

    def name(self, path: Path) -> str:
        return self._names[path]

    def values(self, snapshot: Values, paths: Iterable[Path]) -> list[Any]:
        return [snapshot[path] if path in snapshot else self._constants[path] for path in paths]

    def sources(self) -> list[str]:
        owners = (getattr(each, "__wrapped__", each) for each in self._system.sources)
        files = (
            getattr(sys.modules.get(getattr(each, "__module__", "")), "__file__", None) for each in owners
        )
        return [file for file in dict.fromkeys(files) if file and linecache.getlines(file)]

    def pack(self, snapshot: Values) -> Any:
        """(words,) the state in `snapshot`."""
        layout = self._program.layout
        return layout.pack_on_host([snapshot[STATE, number] for number in range(len(layout.names))])

    def parameters(self, values: Values) -> Parameters:
        """The env's, with those among `values` in their place."""
        if all(path[0] == STATE for path in values):
            return self._parameters
        own = [
            values.get((PARAMETER, number), leaf)
            for number, leaf in enumerate(jax.tree.leaves(self._parameters.own))
        ]
        tables = {path[1]: table for path, table in values.items() if path[0] == TABLE}
        return Parameters(self._tree.unflatten(own), tables)

    def reset(
        self, seed: int, edits: Values | None = None, trace: RandomTrace | None = None
    ) -> Moment | None:
        bits = np.array([SALT, seed], np.uint32)
        return self._moment(*self._program.start(bits, self.parameters(edits or {})), edits=edits or {})

    def step(
        self,
        start: Moment,
        action: Any,
        noise: float,
        edits: Values | None = None,
        trace: RandomTrace | None = None,
    ) -> Moment | None:
        self._steps += 1
        values = {**start.snapshot, **(edits or {})}
        bits = np.array([noise]).view(np.uint32)
        row = self.codec.encode(action)
        return self._moment(
            *self._program.step(self.pack(values), bits, row, self.parameters(values)), edits=values
        )

    def replay(self, start: Moment, action: Any, generator: Any) -> Moment | None:
        return None if self.is_random else self.step(start, action, 0.0)

    def is_same(self, first: Moment, second: Moment) -> bool:
        paths = [path for path in self._names if path[0] == STATE]
        return all(np.allclose(first.snapshot[path], second.snapshot[path], 1e-5, 1e-7) for path in paths)

    def _snapshot(self, words: Any, edits: Values) -> Values:
        arrays = self._program.layout.unpack(np.asarray(words))
        return {**edits, **{(STATE, number): array for number, array in enumerate(arrays)}}

    def _moment(
        self, words: Any, seen: Any, reward: Any = 0.0, ended: Any = False, *, edits: Values
    ) -> Moment:
        snapshot = self._snapshot(words, edits)
        observation = jax.tree.map(np.asarray, seen)
        mask = read_mask(self.codec, observation, None, None)
        is_over = bool(ended) or (mask is not None and not self.codec.has_action(mask[None])[0])
        shown = shown_by(observation, None) | ({} if mask is None else {MASK: mask.astype(float)})
        return Moment(snapshot, self.with_granted(snapshot, shown), observation, mask, float(reward), is_over)
